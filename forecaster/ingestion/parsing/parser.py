"""Converts a raw table to observations by a schema, without guessing."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.observations import Observations
from forecaster.errors import format_count
from forecaster.ingestion.base.numbers import find_empty_rows, has_ambiguous_marks, infer_decimal_mark, parse_numbers
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from forecaster.ingestion.parsing.flags import parse_flags
from forecaster.ingestion.parsing.identifiers import (
    parse_categories,
    parse_group_values,
    parse_row_keys,
    parse_series_ids,
)
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.parsing.unpivot import LongTable
from forecaster.ingestion.timestamps.grid_alignment import align_to_grid, make_timed_rows
from forecaster.ingestion.timestamps.periods import find_coarser_rows
from forecaster.ingestion.timestamps.time_format import TimeFormat, apply_calendar
from forecaster.ingestion.timestamps.timezones import find_skipped_hour_rows
from forecaster.ingestion.timestamps.types import TimedRows, sort_by_series


@dataclass(frozen=True)
class DataRows:
    """The rows of a table that are data, with their series."""

    table: RawTable
    column_names: dict[str, str]
    """The table's spelling of each column that is read, by the config's spelling."""
    value_columns: list[str]
    time_columns: list[str]
    ids: list[str]
    series: np.ndarray
    stored_ids: Sequence[str]
    notices: list[str]


@dataclass(frozen=True)
class ParsedTable:
    rows: Observations
    """In the order of `table`. Without `timestamps` unless the schema keeps source rows."""
    table: RawTable
    schema: DataSchema
    """Extended by what these rows show for the first time: UTC offsets, new series' phases, a decimal mark."""
    group_values: dict[str, dict[str, Any]]
    """For each id or hierarchy column, its value by series."""
    units: dict[str, str]
    notices: list[str]
    time_description: str

    @cached_property
    def step_order(self) -> np.ndarray | slice:
        """The stable order of the rows by series and position; a slice if they are sorted and unique."""
        series = self.rows.series
        positions = self.rows.positions
        if ((series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & (positions[1:] > positions[:-1]))).all():
            return slice(None)
        return sort_by_series(series, positions)

    def with_schema(self, schema: DataSchema) -> ParsedTable:
        """Return a copy with another schema. Unlike `replace`, it keeps `step_order`."""
        parsed = copy(self)
        vars(parsed).update(schema=schema)
        return parsed


def select_data_rows(
    long_table: LongTable, experiment: Experiment, stored_ids: Sequence[str] = (), only_future: bool = False
) -> DataRows:
    """Resolve the config's columns, drop titles, totals and notes, and parse the series ids.

    Args:
        stored_ids: The series of a run that the rows continue.
        only_future: Whether the table has only the series, the time and the future covariates.
    """
    table = long_table.table
    roles = {role: names for role, names in experiment.column_roles.items() if role != "time"}
    roles = {"series": experiment.series, "covariates.future": experiment.covariates.future} if only_future else roles
    key_roles = {} if only_future else {"key": experiment.key}
    column_names = table.resolve_columns({**roles, "time": long_table.time_columns, **key_roles})
    value_columns = (
        experiment.covariates.future
        if only_future
        else [*experiment.target, *experiment.covariates.columns, *experiment.flag_columns]
    )
    required_values = [column_names[name] for name in (value_columns if only_future else experiment.target)]
    time_columns = [column_names[name] for name in long_table.time_columns]
    notices = [*table.notices, *long_table.notices]
    table = drop_non_data_rows(table, time_columns, required_values, notices)
    if time_columns and (is_coarser := find_coarser_rows(table, time_columns)).any():
        count = format_count(int(is_coarser.sum()), "row")
        notices.append(
            f"Left out {count} of longer periods than the rest; see {table.locate_row(int(is_coarser.argmax()))}."
        )
        table = table.take(~is_coarser)
    ids, series = parse_series_ids(table, [column_names[name] for name in experiment.series], stored_ids)
    return DataRows(table, column_names, value_columns, time_columns, ids, series, stored_ids, notices)


def parse_times(data_rows: DataRows, experiment: Experiment, time_format: TimeFormat) -> tuple[DataRows, TimedRows]:
    """Parse the time columns. A row without a value in an hour that the clocks skip is dropped."""
    table = data_rows.table
    if experiment.timezone and data_rows.time_columns:
        is_skipped = find_skipped_hour_rows(table, data_rows.time_columns, time_format, experiment.timezone)
        for name in data_rows.value_columns[: len(experiment.target)] if is_skipped.any() else ():
            is_skipped = is_skipped & find_empty_rows(table, data_rows.column_names[name], experiment.missing_values)
        data_rows = replace(data_rows, table=table.take(~is_skipped), series=data_rows.series[~is_skipped])
    timed_rows = make_timed_rows(data_rows.table, data_rows.time_columns, time_format, data_rows.series, data_rows.ids)
    return data_rows, timed_rows


def parse_table(data_rows: DataRows, schema: DataSchema) -> ParsedTable:
    """Convert every cell as `schema` says.

    Raises:
        InputError: With the location of the first cell that does not fit the schema.
    """
    experiment = schema.experiment
    data_rows, timed_rows = parse_times(data_rows, experiment, apply_calendar(schema.time_format, schema.timeline))
    aligned = align_to_grid(timed_rows, schema.timeline, experiment, data_rows.stored_ids)
    table = data_rows.table
    names = data_rows.column_names
    label_columns = {*experiment.covariates.categorical, *experiment.key_columns, *experiment.flag_columns}
    numeric_columns = [name for name in data_rows.value_columns if name not in label_columns]
    decimal = _choose_decimal_mark(table, [names[name] for name in numeric_columns], schema)
    numbers = {name: parse_numbers(table, names[name], decimal, experiment.missing_values) for name in numeric_columns}
    columns = {
        name: numbers[name].values
        if name in numbers
        else (parse_flags if name in experiment.flag_columns else parse_categories)(
            table, names[name], experiment.missing_values
        )
        for name in data_rows.value_columns
    }
    rows = Observations(
        data_rows.ids, data_rows.series, aligned.positions, columns, np.broadcast_to(np.int32(1), len(table))
    )
    if schema.keeps_source_rows:
        # With their own phases, series are compared by step.
        has_phases = aligned.timeline.series_overrides and not aligned.timeline.is_resampled
        timestamps = aligned.timeline.get_timestamps(rows.positions) if has_phases else aligned.ticks[aligned.codes]
        rows = replace(rows, timestamps=timestamps)
    if key_columns := [names[name] for name in experiment.key if name in names]:
        other_columns = [name for name in key_columns if name not in data_rows.time_columns]
        times = _get_instants(timed_rows, rows) if other_columns != key_columns else None
        rows = replace(rows, keys=parse_row_keys(table, other_columns, times))
    return ParsedTable(
        rows,
        table,
        replace(schema, timeline=aligned.timeline, decimal=schema.decimal or decimal),
        {
            name: parse_group_values(table, names[name], rows.ids, rows.series, name in experiment.series)
            for name in experiment.key_columns
            if name in names
        },
        {name: parsed.unit for name, parsed in numbers.items() if parsed.unit},
        [*data_rows.notices, *(notice for parsed in numbers.values() for notice in parsed.notices)],
        timed_rows.timestamps.description,
    )


def _get_instants(timed_rows: TimedRows, rows: Observations) -> np.ndarray:
    """Return times that tell apart the two local hours of an autumn clock change, where offsets allow it."""
    timestamps = timed_rows.timestamps
    return rows.times if timestamps.offsets is None else (timestamps.ticks - timestamps.offsets)[timestamps.codes]


def _choose_decimal_mark(table: RawTable, columns: list[str], schema: DataSchema) -> Any:
    """Return the schema's mark. A file may show another, by its cells or its separator, unless the user set it."""
    if schema.explicit_read.decimal:
        return schema.decimal
    # A spreadsheet switches to semicolons in a locale with decimal commas.
    is_resaved = schema.decimal == "." and schema.experiment.read.separator != table.read_settings.separator == ";"
    if schema.decimal and not is_resaved and any(has_ambiguous_marks(table, name) for name in columns):
        return schema.decimal
    return infer_decimal_mark(table, columns, schema.experiment.missing_values)
