"""Selection of one of the tables that empty lines separate in a file or sheet."""

import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from forecaster.errors import format_count, format_list
from forecaster.ingestion.base.heuristics import MAJORITY
from forecaster.ingestion.base.names import count_matching_names, normalize_name
from forecaster.ingestion.base.numbers import MISSING
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.header_detection import (
    MAX_TITLE_ROWS,
    Row,
    count_filled_cells,
    find_time_header,
    is_value,
)


class TableRange(NamedTuple):
    """The line indices of the table to read. The default is the whole file."""

    start: int = 0
    stop: int = sys.maxsize
    notices: tuple[str, ...] = ()


class TableHead(NamedTuple):
    start: int
    header_index: int
    header: Row
    first_row: Row
    title: str


def find_table_range(
    get_row: Callable[[int], Row], starts: Sequence[int], is_filled: list[bool], source: Source
) -> TableRange:
    """Select the table with the line `read.header`, or else the first long one with the required columns.

    Args:
        get_row: Returns the cells of the record that starts at a line index.
        starts: The first line index of each record.
        is_filled: Whether each record has any content.
        source: The settings and the required columns.
    """
    heads = list(_find_table_heads(get_row, starts, is_filled, source.required_columns))
    if len(heads) <= 1:
        return TableRange()
    stops = [*(head.start for head in heads[1:]), sys.maxsize]
    filled = np.compress(is_filled, starts)
    sizes = np.searchsorted(filled, stops) - np.searchsorted(filled, [head.header_index + 1 for head in heads])
    if source.read.header is not None:
        selected = min(bisect_left(stops, source.read.header), len(heads) - 1)
    else:
        # A row of a wide table counts once for each of its times.
        lengths = sizes * [max(1, sum(map(is_value, head.header))) for head in heads]
        counts = np.array([count_matching_names(head.header, source.required_columns) for head in heads])
        lengths = np.where(counts == counts.max(), lengths, -1)
        # A much shorter table is a summary.
        selected = int(np.argmax(lengths >= MAJORITY * lengths.max()))
    others = [head.header_index + 1 for index, head in enumerate(heads) if index != selected and sizes[index] > 1]
    notice = (
        f"Read the table on line {heads[selected].header_index + 1}, and left out "
        f"{format_count(len(others), 'other')}, on line {format_list(others)}. read.header chooses one."
    )
    return TableRange(heads[selected].start if selected else 0, stops[selected], (notice,) if others else ())


def _find_table_heads(
    get_row: Callable[[int], Row], starts: Sequence[int], is_filled: list[bool], required_columns: Sequence[str]
) -> Iterator[TableHead]:
    previous, min_start = None, 0
    for position in np.flatnonzero(np.diff(np.array([False, *is_filled], np.int8)) == 1).tolist():
        if starts[position] < min_start:
            continue
        window = slice(position, position + MAX_TITLE_ROWS)
        rows = {index: get_row(index) for index in compress(starts[window], is_filled[window])}
        if head := _parse_table_head(rows, required_columns):
            min_start = head.header_index + 2
            if not (previous and _is_continuation(previous, head, required_columns)):
                yield (previous := head)


def _parse_table_head(rows: dict[int, Row], required_columns: Sequence[str]) -> TableHead | None:
    """Return the table that starts with `rows`: optional titles, a header, optional units, and a row with a value."""
    candidates, indices = list[int](), list(rows)
    for (index, row), next_row in zip(rows.items(), [*rows.values(), []][1:], strict=True):
        if count_filled_cells(row) <= 1 or row[0].startswith("# "):
            continue
        if not any(map(is_value, row)):
            if not any(re.fullmatch(MISSING, cell.strip(), re.I) for cell in row if cell.strip()):
                candidates.append(index)
        elif next_row and find_time_header([row, next_row], required_columns) == 0:
            candidates = [index]
        else:
            header = max(candidates, key=lambda candidate: count_filled_cells(rows[candidate]), default=None)
            if header is None or count_filled_cells(rows[header]) + 1 < count_filled_cells(row):
                return None
            title = " ".join(cell.strip() for above in indices if above < header for cell in rows[above]).strip()
            return TableHead(indices[0], header, rows[header], row, title)
    return None


def _is_continuation(earlier: TableHead, later: TableHead, required_columns: Sequence[str]) -> bool:
    """Return whether the header is only repeated, as on a new page: the rows neither restart nor change their unit."""
    names, keys = list(map(normalize_name, later.header)), set(map(normalize_name, required_columns[1:]))
    if list(filter(None, names)) != list(filter(None, map(normalize_name, earlier.header))):
        return False

    def get_labels(row: Row) -> list[str]:
        cells = enumerate(zip(names, row, strict=False))
        return [cell.strip() for column, (name, cell) in cells if not column or name in keys or not is_value(cell)]

    before, after = earlier.first_row[0].strip(), later.first_row[0].strip()
    # As from the month 202401 to the year 2024.
    changes_unit = len(before) != len(after) and all(re.fullmatch(r"(\d\d){2,4}", time) for time in (before, after))
    restarts = later.title != earlier.title and get_labels(earlier.first_row) == get_labels(later.first_row)
    return not (later.title and (restarts or changes_unit))
