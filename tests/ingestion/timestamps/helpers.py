"""Runs rows through the timestamps package alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from forecaster import InputError
from forecaster.config.load import validate_settings
from forecaster.config.schema import Experiment
from forecaster.core.timeline import Timeline
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.timestamps.date_parser import infer_time_format, parse_timestamps
from forecaster.ingestion.timestamps.grid_alignment import align_to_grid, infer_grid, make_timed_rows
from forecaster.ingestion.timestamps.time_columns import find_time_columns
from forecaster.ingestion.timestamps.time_format import TimeFormat, apply_calendar


def make_table(rows, header="date"):
    """`rows` are split at commas if `header` has several names. An Arrow array is one typed column."""
    names = header.split(",")
    if isinstance(rows, pa.Array):
        columns = [rows]
    else:
        columns = list(zip(*(str(row).split(",", len(names) - 1) for row in rows), strict=True))
    return RawTable("data.csv", names, [pa.chunked_array([cells]) for cells in columns], np.arange(len(rows)) + 2)


def parse_rows(rows, time_format, header="date"):
    timestamps = parse_timestamps(make_table(rows, header), header.split(","), time_format)
    return pd.DatetimeIndex(timestamps.ticks[timestamps.codes].astype("M8[us]"))


def encode_series(table):
    codes, ids = pd.factorize(table.get_column("id").to_numpy() if "id" in table.column_names else np.zeros(len(table)))
    return codes, list(map(str, ids))


@dataclass(frozen=True)
class AlignedRows:
    header: str
    time_columns: list[str]
    experiment: Experiment
    time_format: TimeFormat
    timeline: Timeline
    series_codes: np.ndarray
    series_ids: list[str]
    positions: np.ndarray

    @property
    def steps(self):
        return (self.positions - self.positions.min()).tolist()

    def format_next_time(self, series=0, lead=1):
        timeline = self.timeline.get_series_timeline(self.series_ids[series])
        return timeline.format_position(self.positions[self.series_codes == series].max() + lead)

    def align_new_rows(self, rows):
        table, time_format = make_table(rows, self.header), apply_calendar(self.time_format, self.timeline)
        codes, ids = encode_series(table)
        timed_rows = make_timed_rows(table, self.time_columns, time_format, codes, ids)
        aligned = align_to_grid(timed_rows, self.timeline, self.experiment, self.series_ids)
        return replace(self, timeline=aligned.timeline, series_codes=codes, series_ids=ids, positions=aligned.positions)


def align_rows(rows, header="date", **settings):
    table, experiment = make_table(rows, header), validate_settings({"target": "y"} | settings)
    columns = find_time_columns(table, {"id"}) if experiment.time is None else list(experiment.time)
    codes, ids = encode_series(table)
    time_format = infer_time_format(table, columns, codes, experiment.read, experiment.frequency)
    timed_rows = make_timed_rows(table, columns, time_format, codes, ids)
    aligned = align_to_grid(timed_rows, infer_grid(timed_rows, experiment), experiment)
    return AlignedRows(header, columns, experiment, time_format, aligned.timeline, codes, ids, aligned.positions)


def catch_error(function, *args, **kwargs):
    with pytest.raises(InputError) as caught:
        function(*args, **kwargs)
    return caught.value
