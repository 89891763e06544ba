"""Rows that are not data: empty ones, comments, units, metadata, repeated headers, totals and footnotes."""

import re
from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa

from forecaster.errors import InputError, format_count, format_list
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.numbers import match_numbers
from forecaster.ingestion.base.raw_table import RawTable, match_pattern
from forecaster.ingestion.timestamps.time_columns import match_dates

SUMMARY = r"((grand|sub)[ -]?)?totals?\b.*|(sum|average|mean|summe|gesamt|合计|总计):?"
FOOTNOTE_NUMBER = r"\d\d?[.)]?"
FOOTNOTE = r"(?s)(\d\d?[.)]|[\[(][\w ]+[\])]|[*†‡]+)\s*\pL+\s+\pL.*|\pL{3}[\pL ]*\d*:\s.*"
"""A marker before a sentence, or a label such as "Source: " or "Note 1: "."""
MAX_SUMMARY_ROWS = 3
"""Without a time column, only the last rows can be totals, such as a sum and a mean: "Total" may be a label."""


def drop_non_data_rows(
    table: RawTable, time_columns: list[str], value_columns: list[str], notices: list[str] | None = None
) -> RawTable:
    """Drop the rows that are not data.

    Args:
        table: The rows below the header.
        time_columns: The columns of the time. A row with a time in the first is always data.
        value_columns: The columns that hold a number in a row of data.
        notices: Receives a notice about the dropped rows that hold a number.

    Returns:
        The rows of data: `table` itself if no row is dropped.
    """
    is_candidate = _find_candidate_rows(table, time_columns, value_columns)
    if is_candidate.any():
        candidates, keep = table.take(is_candidate), ~is_candidate
        has_number = _find_rows_with_numbers(candidates, value_columns)
        is_dropped = _classify_candidates(candidates, is_candidate, has_number, time_columns, value_columns)
        keep[is_candidate] = ~is_dropped
        locations = [candidates.locate_row(row) for row in np.flatnonzero(is_dropped & has_number).tolist()]
        if locations and notices is not None:
            count = format_count(len(locations), "row")
            notices.append(f"Left out {count} with a number, as a total or a note: {format_list(locations, 3)}.")
        table = table.take(keep)
    if not len(table):
        message = f"{table.source_name} has no rows with both a time and a number."
        raise InputError(message, code="no_data_rows", remedy="Check `time` and `target`.")
    if len(table.overflow_lines) and len(lines := np.intersect1d(table.overflow_lines, table.line_numbers)):
        raise InputError(
            "this row has more cells than the header.",
            code="too_many_cells",
            location=table.locate_line(lines[0]),
            remedy="Quote the cells that hold the separator, or name every column.",
        )
    return table


def _match_any_cell(table: RawTable, names: list[str], match: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    columns = map(table.get_text_column, names)
    return reduce(np.logical_or, (match(column.texts)[column.codes] for column in columns), np.zeros(len(table), bool))


def _match_rows(table: RawTable, names: list[str], pattern: str) -> np.ndarray:
    return _match_any_cell(table, names, lambda texts: match_pattern(texts, pattern))


def _find_rows_with_numbers(table: RawTable, names: list[str]) -> np.ndarray:
    typed = [name for name in names if table.get_column(name).type in (pa.int64(), pa.float64())]
    masks = [~table.get_column(name).is_null(nan_is_null=True).to_numpy() for name in typed]
    return reduce(np.logical_or, masks, _match_any_cell(table, [*{*names} - {*typed}], match_numbers))


def _find_candidate_rows(table: RawTable, time_columns: list[str], value_columns: list[str]) -> np.ndarray:
    """Return a mask of the rows without a time or, if there is no time column, without a number."""
    if not time_columns:
        is_candidate = ~_find_rows_with_numbers(table, value_columns)
        is_last = np.arange(len(table)) >= len(table) - MAX_SUMMARY_ROWS
        is_candidate[is_last] |= _match_rows(table.take(is_last), table.column_names[:1], rf"#.*|{SUMMARY}")
        return is_candidate
    if pa.types.is_temporal((cells := table.get_column(time_columns[0])).type):
        return np.asarray(cells.is_null().to_numpy()) if cells.null_count else np.zeros(len(table), bool)
    column = table.get_text_column(time_columns[0])
    # Only the texts that are not plainly numeric go to the slower date parser.
    is_time = match_pattern(column.texts, r"[-+]?\d[\d\s:./+TZ-]{0,40}")
    if len(others := np.flatnonzero(~is_time)):
        is_time[others] = match_dates(column.texts.take(others))
    # Below dates or years, 1 is the number of a footnote.
    if is_time.any() and not re.fullmatch(r"[-+]?\d{1,3}(\.\d*)?", column.get_text(column.find_first_row(is_time))):
        is_time &= ~match_pattern(column.texts, FOOTNOTE_NUMBER)
    return np.zeros(len(table), bool) if is_time.all() else ~is_time[column.codes]


def _classify_candidates(
    candidates: RawTable,
    is_candidate: np.ndarray,
    has_number: np.ndarray,
    time_columns: list[str],
    value_columns: list[str],
) -> np.ndarray:
    """Return a mask of the `candidates` to drop. The others are refused later, or are rows with missing values."""
    names, rows, data_rows = candidates.column_names, np.flatnonzero(is_candidate), np.flatnonzero(~is_candidate)
    is_above, is_below = rows < data_rows.min(initial=len(is_candidate)), rows > data_rows.max(initial=-1)
    is_above, is_below = is_above & ~is_below, is_below & ~is_above
    is_filled = np.array([~_match_rows(candidates, [name], r"[\s,;]*|[-=_*]{3,}") for name in dict.fromkeys(names)])
    filled_counts, is_summary = is_filled.sum(axis=0), _match_rows(candidates, names, SUMMARY)
    is_header = _match_any_cell(
        candidates,
        value_columns[:1],
        lambda texts: np.array(list(map(normalize_name, texts.to_pylist()))) == normalize_name(value_columns[0]),
    )
    is_comment = _match_rows(candidates, names[:1], r"#.*|//.*" if time_columns else r"#([^a-z].*|[a-z]+ .*)?|//.*")
    is_dropped = (filled_counts == 0) | is_comment | is_header
    if not time_columns:
        is_note = (is_above | is_below) & (filled_counts == 1) & is_filled[0] & (names[0] not in value_columns)
        return np.asarray(is_dropped | is_note | (is_summary & (rows >= len(is_candidate) - MAX_SUMMARY_ROWS)))
    is_dropped |= is_summary | (~has_number & (is_above | is_below | (filled_counts == 1)))
    # Metadata is a label with a number, such as "Base year,2015". A separator may split a number off a footnote.
    is_metadata = is_above & _match_rows(candidates, time_columns[:1], r"\D*\pL{3}\D*")
    is_pair = (filled_counts - has_number == 1) & _match_rows(candidates, time_columns[:1], r"\D*\pL{3}\D*[:\s]\D*")
    is_footnote = is_below & (is_pair | _match_rows(candidates, time_columns[:1], FOOTNOTE))
    return np.asarray(is_dropped | is_metadata | is_footnote)
