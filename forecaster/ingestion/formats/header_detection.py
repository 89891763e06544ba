"""Detection of the header row among titles, comments and units."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from forecaster.errors import InputError
from forecaster.ingestion.base.names import count_matching_names
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.timestamps.time_headers import MIN_HEADER_TIMES, find_header_runs, select_main_run

type Row = Sequence[str]

HEAD_ROWS = 200
"""The rows in which the layout is detected: more than twice as many as a long preamble has."""
MAX_PREAMBLE_LINES = 2000
"""Scientific data files may start with hundreds of lines of comments."""
MAX_TITLE_ROWS = 20
"""A table's titles, header and units fit in this many rows, so a sheet with more is data and not a cover."""
MIN_INTEGER_HEADERS = 6
"""Fewer integers that count from 1, or that rise unevenly, may be a row of data."""
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
VALUE = re.compile(rf"[-+−(]?[$€£¥]?\s?[.,]?\d[\d\s.,:/+\-−TZEe%)']*|{MONTH}[ ./-]+\d[\d ,./:-]*|q[1-4][ -]?\d+", re.I)
SERIAL_DATE = re.compile(r"[2-6]\d{4}")
UNIT = re.compile(
    r"[(\[].*[)\]]|[^\w\s].{0,5}|\w{1,3}[/^]\w{1,3}|units?|[kMG]?Wh?|kg|mm|cm|hPa|usd|eur|(y+|d+|m+)\W.*", re.I
)


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    """Return whether `cell` looks like a number or a date."""
    return VALUE.fullmatch(cell.strip()) is not None


def count_filled_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def make_column_names(header: Row) -> list[str]:
    return [" ".join(cell.split()) or f"column{index + 1}" for index, cell in enumerate(header)]


def get_header(rows_by_line: Mapping[int, Row], source: Source) -> tuple[int, Row]:
    """Return the header's line number, which is 0 if there is none, and its cells. `read.header` binds."""
    if not (filled := {line: row for line, row in rows_by_line.items() if "".join(row).strip()}):
        raise InputError(f"{source.name} is empty.", code="empty_file", remedy="Export it with a header and rows.")
    if (line := source.read.header) is None:
        rows, names = list(filled.values()), source.required_columns
        if (index := find_time_header(rows, names)) is None:
            index = _find_text_header(rows, names)
        line = 0 if index is None else list(filled)[index]
    if line and line not in filled:
        message = f"read.header is {line}, but {source.name} has no row that starts on that line."
        raise InputError(message, code="invalid_setting", setting="read.header", value=line)
    return line, filled[line] if line else [""] * max(map(len, rows_by_line.values()))


def _is_comment(row: Row) -> bool:
    return re.match(r"\s*#\s*\S", row[0]) is not None


def _is_unit_row(row: Row) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    unit_count = sum(UNIT.fullmatch(cell) is not None for cell in cells)
    return unit_count >= len(cells) - unit_count


def _find_text_header(rows: Sequence[Row], required_columns: Sequence[str]) -> int | None:
    """Return the index of the best row above the data, or None if the data starts in the first row."""
    body = rows[len(rows) // 2 :]
    counts = Counter(column for row in body for column, cell in enumerate(row) if is_value(cell))
    value_columns = [column for column, count in counts.items() if count >= len(body) - count]

    def count_values(index: int) -> int:
        return sum(is_value(rows[index][column]) for column in value_columns if column < len(rows[index]))

    candidates = list[int]()
    for index in range(len(rows)):
        if not value_columns or count_values(index) < len(value_columns):
            candidates.append(index)
        elif candidates:
            break
    has_header = 0 in candidates or any(
        count_matching_names(rows[index], required_columns)
        or (not count_values(index) and count_filled_cells(rows[index]) > 1)
        for index in candidates
    )
    if not has_header:
        return 0 if count_matching_names(rows[0], required_columns) else None

    def rank_position(index: int) -> tuple[int, ...]:
        row = rows[index]
        return len(row) > 1, not _is_comment(row), bool(row[0]), not _is_unit_row(row), index

    # Of equal candidates, the one next to the data is the header. Failing that, the first has metadata below it.
    nearest = max(candidates, key=rank_position) if value_columns else 0

    def rank_candidate(index: int) -> tuple[int, ...]:
        cells = [cell.strip() for cell in rows[index] if cell.strip()]
        return (
            count_matching_names(cells, required_columns),
            not is_value(cells[0]),
            not _is_comment(cells),
            len({cell for cell in cells if not is_value(cell)}),
            not _is_unit_row(cells),
            index == nearest,
        )

    return max(candidates, key=rank_candidate)


def find_time_header(rows: Sequence[Row], required_columns: Sequence[str]) -> int | None:
    """Return the index of the first row with several values, if these are the times of the numbers below them."""
    index = next((index for index, row in enumerate(rows) if sum(map(is_value, row)) >= MIN_HEADER_TIMES), len(rows))
    if index >= len(rows) - 1 or not (run := select_main_run(find_header_runs(rows[index]))):
        return None
    header, match_count = rows[index], count_matching_names(rows[index], required_columns)

    def select_cells(row: Row) -> list[str]:
        return [row[column].strip() for column in run.columns if column < len(row) and row[column].strip()]

    def has_times(row: Row) -> bool:
        times = select_main_run(find_header_runs(cells := select_cells(row)))
        if not times or times.kind != run.kind or len(times) < max(MIN_HEADER_TIMES, len(cells)):
            return False
        if times.kind not in ("year", "number"):
            return True
        steps = {int(after) - int(before) for before, after in pairwise(times.times)}
        is_long = len(times) >= MIN_INTEGER_HEADERS
        if times.kind == "year" or all(map(SERIAL_DATE.fullmatch, times.times)):
            return (len(steps) == 1 and 0 not in steps) or (is_long and min(steps) > 0)
        starts_at_one = int(times.times[0]) <= 1
        if row is header:
            return steps == {1} and bool(match_count or (starts_at_one and is_long))
        return steps == {1} and (starts_at_one or cells == select_cells(header))

    def has_names(row: Row) -> bool:
        if count_matching_names(row, required_columns) > max(match_count, count_filled_cells(row) == 1):
            return True
        # A title or a row of group labels has fewer distinct cells than there are columns.
        return len(set(select_cells(row))) == len(run)

    is_dense = len(run) > run.columns[-1] - run.columns[0] - len(run)
    is_header = is_dense and has_times(header) and not has_times(rows[index + 1])
    return index if is_header and not any(map(has_names, rows[:index])) else None
