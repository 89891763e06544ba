"""Expansion of list cells: a row for each series becomes a row for each value."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.core.timeline import DAY, MINUTE, Timeline, get_month_start_days, to_epoch_months
from forecaster.errors import InputError, format_count
from forecaster.ingestion.base.limits import check_cell_count
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.cell_types import make_typed_column
from forecaster.ingestion.timestamps.date_parser import infer_time_format, parse_timestamps
from forecaster.ingestion.timestamps.frequency import parse_frequency
from forecaster.ingestion.timestamps.time_columns import find_time_columns, list_time_candidates

START_COLUMN = re.compile(r"start(date|time|timestamp)?")
MIN_LIST_LENGTH = 5
"""Where no target is named, a shorter list is taken for an attribute, such as a pair of coordinates."""


def expand_list_columns(table: RawTable, required_columns: Sequence[str], frequency: str | None) -> RawTable:
    """Return a row for each value if the target column holds lists, and otherwise `table`."""
    samples = {name: values for name in table.column_names if (values := _sample_list(table, name)) is not None}
    required = [match for name in required_columns for match in table.match_columns(name)]
    if required_columns and table.match_columns(required_columns[0]):
        targets = [name for name in required[:1] if name in samples]
    else:
        counts = {name: sum(type(cell) in (int, float) for cell in sample) for name, sample in samples.items()}
        targets = [name for name, count in counts.items() if count >= MIN_LIST_LENGTH]
    if not targets:
        return table
    target = min(targets, key=lambda name: name != "target")
    flat = [name for name in samples if name in (target, *required) or not {list, dict} & {*map(type, samples[name])}]
    lists = {name: _parse_list_column(table, name) for name in flat}
    lengths = np.array(list(map(len, lists[target])))
    if not lengths.any():
        raise InputError(f"{table.source_name}: the lists in {target} are empty. Export it again.", code="no_rows")
    scalars = [name for name in table.column_names if name not in samples]
    long_table = repeat_rows(table, scalars, lengths)
    for name, cells in lists.items():
        own_lengths = np.array(list(map(len, cells)))
        if (own_lengths == lengths).all() or (own_lengths == 1).all():
            column = make_typed_column([value for cell in cells for value in cell], table.read_settings)
            is_static = (own_lengths != lengths).any()
            long_table = long_table.with_columns({name: _repeat_cells(column, lengths) if is_static else column})
        elif name in required:
            row = int(np.argmax(own_lengths != lengths))
            message = f"{name} has {format_count(own_lengths[row], 'value')}, but {target} has {lengths[row]:,}."
            remedy = "Give the lists one length."
            raise InputError(message, code="unequal_lists", location=table.locate_row(row), remedy=remedy)
    if list_time_candidates(long_table, {*scalars, target}):
        return long_table
    named_starts = [name for name in scalars if START_COLUMN.fullmatch(normalize_name(name))]
    start, *other_starts = named_starts or find_time_columns(table, set(samples)) or [""]
    if other_starts:
        message = f"{table.source_name} has lists of values, and their start in several columns."
        raise InputError(message, code="multiple_start_columns", remedy="Combine those in one.")
    times = make_list_times(table, start, lengths, _get_frequency_cell(table) or frequency)
    return long_table.with_columns({start or "step": times})


def repeat_rows(table: RawTable, names: list[str], lengths: np.ndarray) -> RawTable:
    """Return the columns `names`, with row i repeated `lengths[i]` times."""
    check_cell_count(table.source_name, (len(table.column_names) + 1) * int(lengths.sum()))
    columns = [_repeat_cells(table.get_column(name), lengths) for name in names]
    lines = np.repeat(table.line_numbers, lengths)
    return replace(table, column_names=names, columns=columns, line_numbers=lines, _text_columns={})


def make_list_times(table: RawTable, start: str | None, lengths: np.ndarray, frequency: str | None) -> pa.ChunkedArray:
    """Return the time of each value. Row i has `lengths[i]` values, from the column `start` or else from 0."""
    steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if not start:
        return pa.chunked_array([steps])
    timestamps = parse_timestamps(table, [start], infer_time_format(table, [start], None, table.read_settings))
    timeline = parse_frequency(frequency or "1").timeline
    if timestamps.are_steps != (timeline.unit == "step"):
        raise InputError(
            f"{table.source_name} has lists of values, and the step from {start} to the next is not known.",
            code="unknown_frequency",
            setting="frequency",
            remedy="Set `frequency`, such as D, without `aggregate`; or give the file a column freq.",
        )
    codes = np.repeat(timestamps.codes, lengths)
    ticks = _add_steps(timeline, timestamps.ticks[codes], steps)
    if timestamps.are_steps:
        return pa.chunked_array([ticks])
    times = pa.chunked_array([pa.array(ticks, pa.timestamp("us"))])
    if timestamps.offsets is None:
        return times
    minutes = timestamps.offsets // MINUTE
    offsets = [f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}" for offset in minutes]
    return pc.binary_join_element_wise(times.cast(pa.string()), pa.array(offsets).take(codes), "")


def _add_steps(timeline: Timeline, starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the times `steps` after `starts`. Each series keeps its own time of day, weekday or day of the month."""
    if timeline.unit != "month" or len(timeline.slots) > 1:
        positions = timeline.floor_to_positions(starts)
        return np.asarray(timeline.get_timestamps(positions + steps) + starts - timeline.get_timestamps(positions))
    start_times = pd.DatetimeIndex(starts.astype("M8[us]"))
    months = to_epoch_months(starts) + steps * timeline.period
    last_day = get_month_start_days(months + 1) - 1
    days = np.minimum(get_month_start_days(months) + start_times.day.to_numpy() - 1, last_day)
    return np.asarray(np.where(start_times.is_month_end, last_day, days) * DAY + starts % DAY)


def _get_frequency_cell(table: RawTable) -> str | None:
    for name in table.match_columns("freq") + table.match_columns("frequency"):
        if len((column := table.get_text_column(name)).texts) > 1:
            is_other = np.arange(len(column.texts)) != column.codes[0]
            raise table.make_cell_error(name, is_other, "unlike above.", "mixed_frequencies", "Keep one in each file.")
        return column.get_text(0)
    return None


def _parse_list(cell: object) -> list | None:
    if not (isinstance(cell, str) and cell.startswith("[")):
        return None
    try:
        return list(json.loads(cell))
    except ValueError, RecursionError:
        return None


def _sample_list(table: RawTable, name: str) -> list | None:
    """Return the longest list in the first cells of the column `name`, if any."""
    lists = map(_parse_list, table.get_column(name)[:3].to_pylist())
    return max((values for values in lists if values is not None), key=len, default=None)


def _parse_list_column(table: RawTable, name: str) -> list[list]:
    column = table.get_text_column(name)
    lists = [_parse_list(text or "[]") for text in column.texts.to_pylist()]
    if (is_invalid := np.array([values is None for values in lists])).any():
        raise table.make_cell_error(name, is_invalid, "not a list.", "invalid_list", "Write it like [1, 2, 3].")
    return [lists[code] or [] for code in column.codes]


def _repeat_cells(cells: pa.ChunkedArray, lengths: np.ndarray) -> pa.ChunkedArray:
    """Return cell i `lengths[i]` times, with text dictionary-encoded so that it is not copied for every value."""
    row_indices = np.repeat(np.arange(len(cells), dtype=np.int32), lengths)
    return (cells.dictionary_encode() if pa.types.is_string(cells.type) else cells).take(row_indices)
