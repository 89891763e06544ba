"""Converts a wide table to a long one, with a row for each filled cell."""

import re
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.config.schema import Experiment
from forecaster.errors import InputError, format_count, format_list
from forecaster.ingestion.base.names import count_matching_names
from forecaster.ingestion.base.numbers import match_missing, match_numbers
from forecaster.ingestion.base.raw_table import RawTable, TextColumn, encode_text_column, match_pattern
from forecaster.ingestion.formats.cell_types import remove_decimal_mark
from forecaster.ingestion.parsing.identifiers import parse_series_ids
from forecaster.ingestion.parsing.wide_times import compute_calendar_years, format_header_times, validate_headers
from forecaster.ingestion.timestamps.time_headers import HeaderRun

TOTAL_ROW = r"((grand|sub)[ -]?)?totals?:?|(sum|average|annual|summe|gesamt|合计|总计):?"


class WideLayout(NamedTuple):
    run: HeaderRun
    """The columns whose headers are times."""
    unit: str | None
    """date, year or step; or, with `time_columns`, quarter, month, week, day, hour or period. None if incomplete."""
    time_columns: list[str]
    """The columns that hold the rest of the time."""


class LongTable(NamedTuple):
    table: RawTable
    time_columns: list[str]
    notices: list[str]
    config_time: list[str]
    """The value of `time` in a config that reads the wide table."""


@dataclass(frozen=True)
class UnpivotedTable(RawTable):
    """Its rows share line numbers, so a location also names the original column."""

    header_column: str = ""
    headers_by_time: dict[str, str] = field(default_factory=dict)

    def locate_row(self, row: int) -> str:
        header = self.headers_by_time[self.get_text_column(self.header_column).get_text(row)]
        return f"{super().locate_row(row)} (column {header})"


def unpivot(table: RawTable, layout: WideLayout, experiment: Experiment) -> LongTable:
    """Convert a wide table to a long one.

    Args:
        table: The wide table.
        layout: Its time headers.
        experiment: `target[0]` names the new value column. Columns with any other role are repeated for each cell.

    Returns:
        The long table, without notes, totals and empty cells.
    """
    run, unit, time_columns = layout
    roles = {role: names for role, names in experiment.column_roles.items() if role not in ("target", "time")}
    spelling = table.resolve_columns(dict(roles))
    validate_headers(table, run, unit, time_columns)
    kept_columns = list(dict.fromkeys([*spelling.values(), *time_columns]))
    series, target = [spelling[name] for name in experiment.series], experiment.target[0]
    if count_matching_names(kept_columns, [target]):
        message = f'target is "{target}", which names another column.'
        raise InputError(message, code="invalid_setting", setting="target", value=target, remedy="Choose a new name.")
    notices = [_describe_columns(table, run, kept_columns, target)]
    texts, cells = _encode_cells([table.columns[column] for column in run.columns])
    if texts is None:
        is_filled = is_number = ~np.isnan(cells)
    else:
        # The 31st of a shorter month is often marked as missing, and is no date.
        is_empty = match_missing(texts, experiment.missing_values) if unit == "day" else match_pattern(texts, "")
        is_filled, is_number = ~is_empty[cells], match_numbers(texts)[cells]
    is_data = _find_data_rows(table, layout, series, is_filled.any(axis=1), is_number.any(axis=1), notices)
    table = table.take(is_data)
    order = np.arange(len(table)) if time_columns else _order_by_series(table, run, series, experiment)
    is_filled = is_filled[source_rows := np.flatnonzero(is_data)[order]]
    if experiment.aggregate == "sum" and (empty_count := int((~is_filled[:, is_filled.any(axis=0)]).sum())):
        notices.append(f"The sums omit {format_count(empty_count, 'empty cell')}.")
    if not time_columns:
        # A series without values keeps one empty cell, so that it is reported.
        is_filled[~is_filled.any(axis=1), is_filled.any(axis=0).argmax()] = True
    values, rows = cells[source_rows][is_filled], np.repeat(order.astype(np.int32), is_filled.sum(axis=1))
    del cells, is_number
    headers = np.broadcast_to(np.arange(len(run), dtype=np.int16), is_filled.shape)[is_filled]

    columns = {target: pa.chunked_array([values]) if texts is None else TextColumn(texts, values)}
    for name in kept_columns:
        is_typed = pa.types.is_primitive(table.get_column(name).type)
        columns[name] = table.get_column(name).take(rows) if is_typed else _take_rows(table.get_text_column(name), rows)
    has_years = unit in ("month", "week") or (unit == "quarter" and run.times[0] > run.times[-1])
    if has_years and (years := compute_calendar_years(table, run, time_columns[0], rows, headers)):
        time_columns = [_make_unique_name("calendar year", [*columns])]
        columns[time_columns[0]] = years
    name, times = format_header_times(run, str(unit), experiment.timezone)
    name = _make_unique_name(name, [*columns, *([] if time_columns else table.column_names)])
    columns[name] = _take_rows(encode_text_column(pa.chunked_array([times], pa.string())), headers)
    headers_by_time = {time: table.column_names[column] for time, column in zip(times, run.columns, strict=True)}
    long_table = _build_table(table, columns, rows, name, headers_by_time)
    time_columns = [name, *time_columns] if run.kind in ("date", "year") else [*time_columns, name]
    return LongTable(long_table, time_columns, notices, experiment.time or layout.time_columns or [name])


def _build_table(
    wide: RawTable,
    columns: dict[str, TextColumn | pa.ChunkedArray],
    rows: np.ndarray,
    name: str,
    headers: dict[str, str],
) -> UnpivotedTable:
    # Passing the text columns too avoids encoding each again.
    encoded = {key: column.take(slice(None)) for key, column in columns.items() if isinstance(column, TextColumn)}
    arrays = {
        key: pa.chunked_array([pa.DictionaryArray.from_arrays(text.codes, text.texts)]) for key, text in encoded.items()
    }
    state = {attribute.name: getattr(wide, attribute.name) for attribute in fields(RawTable) if attribute.init}
    state.update(column_names=[*columns], columns=[*(columns | arrays).values()], _text_columns=encoded)
    state.update(line_numbers=wide.line_numbers.astype(np.int32)[rows])
    return UnpivotedTable(**state, header_column=name, headers_by_time=headers)


def _make_unique_name(name: str, used_names: list[str]) -> str:
    return _make_unique_name(f"header {name}", used_names) if count_matching_names(used_names, [name]) else name


def _encode_cells(columns: list[pa.ChunkedArray]) -> tuple[pa.Array | None, np.ndarray]:
    """Return the distinct texts and their indices, shape [row, column]; or None and the numbers, if all are typed."""
    type_tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_null)
    if all(any(has_type(column.type) for has_type in type_tests) for column in columns):
        return None, np.array([pc.cast(column, pa.float64(), safe=False).to_numpy() for column in columns]).T
    cells, texts, offset = np.empty((len(columns), len(columns[0])), np.int32), [], 0
    for index, column in enumerate(map(encode_text_column, columns)):
        cells[index] = column.codes.astype(np.int32) + offset
        offset += len(column.texts)
        texts.append(column.texts)
        if pa.types.is_floating(columns[index].type):
            texts[-1] = [remove_decimal_mark(text) if "." in text else text for text in column.texts.to_pylist()]
    encoded = _take_rows(encode_text_column(pa.chunked_array(texts, pa.string())), cells)
    return encoded.texts, encoded.codes.T


def _take_rows(column: TextColumn, rows: np.ndarray) -> TextColumn:
    """Index `column` by `rows`, with 16-bit codes if they suffice."""
    dtype = np.int16 if len(column.texts) < np.iinfo(np.int16).max else np.int32
    return TextColumn(column.texts, column.codes.astype(dtype)[rows])


def _find_data_rows(
    table: RawTable,
    layout: WideLayout,
    series: list[str],
    has_text: np.ndarray,
    has_number: np.ndarray,
    notices: list[str],
) -> np.ndarray:
    """Return a mask of the rows that are no note, repeated header or total. Totals are added to `notices`."""

    def match_rows(name: str, pattern: str) -> np.ndarray:
        return np.asarray(match_pattern((column := table.get_text_column(name)).texts, pattern)[column.codes])

    headers = [table.column_names[column] for column in layout.run.columns]
    labels = table.column_names[: layout.run.columns[0]]
    is_header = np.all([match_rows(name, re.escape(name)) for name in [*labels[:1], *headers[:2], headers[-1]]], axis=0)
    if not len(numeric_rows := np.flatnonzero(has_number & ~is_header)):
        message = f"{table.source_name} has no numbers in {headers[0]} or the other time columns."
        raise InputError(message, code="no_rows", setting="wide", remedy="Check `wide`.")
    rows = np.arange(len(table))
    label_counts = sum((~match_rows(name, "") for name in {*labels, *series}), np.zeros(len(table), int))
    is_title = has_text & (rows < numeric_rows[0]) & (label_counts <= 1)
    is_footer = ~has_text & (label_counts <= (rows > numeric_rows[-1]))
    is_note = is_header | (~has_number & (is_title | is_footer | match_rows(table.column_names[0], "#.*|//.*")))
    is_total = np.zeros(len(table), bool)
    lacks_labels = label_counts < label_counts[has_number].max()
    for name in {*labels[:1], *series, *layout.time_columns}:
        # A pivot table's "North Total" follows the rows of North.
        column = table.get_text_column(name)
        groups = pc.replace_substring_regex(column.texts, r"(?i)^(sub)?total\s+|\s+(sub)?total$", "")
        is_subtotal = np.asarray(pc.and_(pc.not_equal(groups, column.texts), pc.is_in(groups, column.texts)))
        is_total |= match_rows(name, TOTAL_ROW) | (is_subtotal[column.codes] & lacks_labels)
    if is_total.any() and not is_total[numeric_rows].all():
        lines = table.line_numbers[is_total].tolist()
        notices.append(f"Skipped {format_count(len(lines), 'row')} of totals, on line {format_list(lines)}.")
        is_note |= is_total
    return np.asarray(~is_note)


def _order_by_series(table: RawTable, run: HeaderRun, series: list[str], experiment: Experiment) -> np.ndarray:
    """Return the row indices in the order of their ids, so that the long table needs no sorting."""
    codes = parse_series_ids(table, series)[1]
    for _, rows in [] if experiment.aggregate else table.get_file_slices():
        if (is_duplicate := pd.Index(codes[rows]).duplicated()).any():
            row = rows.start + int(is_duplicate.argmax())
            message = f"this row has the same series as line {table.line_numbers[np.argmax(codes == codes[row])]}."
            labels = format_list(table.column_names[: run.columns[0]]) or "the columns"
            remedy = f"Set `series` to those of {labels} that identify a row, or set `aggregate: sum`."
            location = table.locate_row(row)
            raise InputError(message, code="duplicate_series", setting="series", location=location, remedy=remedy)
    return np.arange(len(table)) if table.files else np.argsort(codes, kind="stable")


def _describe_columns(table: RawTable, run: HeaderRun, kept_columns: list[str], target: str) -> str:
    headers = [table.column_names[column] for column in run.columns]
    used_names = {*kept_columns, *headers}
    unused = [name for name in table.column_names[run.columns[0] :] if name not in used_names]
    unused = [name for name in unused if not re.fullmatch(r"column\d+", name)]
    notice = f"Read {format_count(len(headers), 'column')}, {headers[0]} to {headers[-1]}, as the times of {target}"
    return f"{notice}, and skipped {format_list(unused)}." if unused else f"{notice}."
