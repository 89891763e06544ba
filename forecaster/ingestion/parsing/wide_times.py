"""Converts the headers of a wide table to times, and refuses headers that give none."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.core.timeline import DAY, MINUTE
from forecaster.errors import InputError, format_list, truncate_text
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.raw_table import RawTable, TextColumn, match_pattern
from forecaster.ingestion.timestamps.time_headers import YEAR_SPAN, HeaderRun, find_header_runs

SUMMARY_COLUMN = r"[\dq]*(grand|sub)?(totals?|sum|avg|average|mean|annual|ytd|min|max)\d*"


def format_header_times(run: HeaderRun, unit: str, timezone: str | None) -> tuple[str, list[str]]:
    """Return a column name for the headers of `run`, and their times as a long table would write them."""
    if unit == "period":
        # With daylight saving time, a period's number does not give its time of day.
        if timezone or DAY % (len(run) * MINUTE):
            return "settlement period", run.times
        indices = np.array(run.times, int) - min(map(int, run.times))
        return "hour", list(pd.to_datetime(indices * (DAY // len(run)), unit="us").strftime("%H:%M"))
    if run.kind == "clock" and not _parse_minutes(run.times[-1]) and _find_wraparound(run, is_strict=False):
        return "hour", [*run.times[:-1], "24:00"]
    return unit, run.times


def compute_calendar_years(
    table: RawTable, run: HeaderRun, name: str, rows: np.ndarray, headers: np.ndarray
) -> TextColumn | None:
    """Return the calendar year of each cell if the column `name` holds years such as 2019-20, and otherwise None.

    `rows` and `headers` are each cell's row index in `table` and header index in `run`.
    """
    column, wraparound = table.get_text_column(name), _find_wraparound(run)
    is_span = match_pattern(column.texts, YEAR_SPAN)
    if wraparound is None and not is_span.any():
        return None
    is_invalid = is_span if wraparound is None else ~is_span & np.isin(range(len(is_span)), column.codes[rows])
    if is_invalid.any():
        problem = f"which does not give the calendar year of each column from {table.column_names[run.columns[0]]} on."
        remedy = "Write a fiscal year as 2019-20, with month names as headers; or give calendar years, from January."
        raise table.make_cell_error(name, is_invalid, problem, "ambiguous_fiscal_year", remedy)
    starts = np.array([text[:4] for text in column.texts.to_pylist()])[column.codes[rows]].astype(int)
    codes, years = pd.factorize(starts + (headers >= wraparound))
    return TextColumn(pa.array(years.astype(str)), codes.astype(np.int32))


def make_header_error(
    table: RawTable, message: str, code: str, value: str, remedy: str, setting: str | None = None
) -> InputError:
    location = f"{table.source_name}:{table.read_settings.header or 1}"
    return InputError(message, code=code, setting=setting, location=location, value=value, remedy=remedy)


def validate_headers(table: RawTable, run: HeaderRun, unit: str | None, time_columns: list[str]) -> None:
    """Raise `InputError` unless each header of `run`, with `time_columns`, gives one time."""
    headers = [table.column_names[column] for column in run.columns]
    if not unit:
        part = "date" if run.kind == "clock" else "year"
        problem = f"give no time together with {format_list(time_columns)}" if time_columns else f"have no {part}"
        remedy = f"Write the {part} in each header, or name its column, as in `time: {part.title()}`."
        message = f"the headers {format_list(headers, 3)} {problem}."
        raise make_header_error(table, message, "incomplete_time_header", headers[0], remedy, "time")
    # An hour occurs twice when daylight saving time ends.
    if run.kind != "clock" and (is_duplicate := pd.Index(run.times).duplicated()).any():
        first, second = run.times.index(run.times[is_duplicate.argmax()]), is_duplicate.argmax()
        message = f'columns {run.columns[first] + 1} and {run.columns[second] + 1} are both "{headers[second]}".'
        raise make_header_error(table, message, "duplicate_time_header", headers[second], "Correct or remove one.")
    if run.kind == "clock" and (index := _find_wraparound(run)) and any(map(_parse_minutes, run.times[index:])):
        message = f"the headers pass midnight at {headers[index]}, so the date of the later ones is ambiguous."
        raise make_header_error(table, message, "headers_pass_midnight", headers[index], "Export whole days.")
    if name := _find_invalid_header(table, run):
        message = f'the header "{truncate_text(name)}" is among times such as {headers[0]}, but is not a time.'
        remedy = "Write every time in full and in the same format, or remove the column."
        raise make_header_error(table, message, "invalid_time_header", name, remedy)


def _find_invalid_header(table: RawTable, run: HeaderRun) -> str | None:
    """Return a header that is no time, although it lies between those of `run` or has their format."""

    def get_shape(name: str) -> str:
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", name))

    runs = [run, *(other for other in find_header_runs(table.column_names) if len(other) > 1 or other.kind != "number")]
    time_headers = {column for other in runs for column in other.columns}
    shapes = {get_shape(table.column_names[column]) for column in run.columns if run.kind == "date"}
    for column, name in enumerate(table.column_names):
        if column in time_headers or re.fullmatch(rf"\D*|{SUMMARY_COLUMN}|column\d+", normalize_name(name)):
            continue
        if run.columns[0] < column < run.columns[-1] or get_shape(name) in shapes:
            return name
    return None


def _find_wraparound(run: HeaderRun, is_strict: bool = True) -> int | None:
    """Return the index at which ascending headers restart below the first, as January does in April to March."""
    numbers = list(map(_parse_minutes if run.kind == "clock" else int, run.times))
    decreases = np.flatnonzero(np.diff(numbers) < 0)
    return int(decreases[0]) + 1 if len(decreases) == 1 and (numbers[-1] < numbers[0] or not is_strict) else None


def _parse_minutes(clock: str) -> int:
    hour, minute, *_ = map(int, [*re.findall(r"\d+", clock), "0"])
    return (hour % 12 + 12 * ("p" in clock) if "m" in clock else hour) * 60 + minute
