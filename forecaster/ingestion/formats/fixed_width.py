"""Text whose cells are separated by spaces, converted line for line to tab-separated text."""

import io
import re
from collections.abc import Sequence
from itertools import compress, filterfalse, islice
from statistics import mode
from typing import NamedTuple

import pandas as pd

from forecaster.errors import InputError
from forecaster.ingestion.base.names import count_matching_names
from forecaster.ingestion.formats.header_detection import HEAD_ROWS, MAX_PREAMBLE_LINES, is_value

QUOTED = r'"[^"]*"(?!\S)'
CELL_PATTERNS = [
    re.compile(rf"{QUOTED}|\d+[-/.]\d+[-/.]\d+ \d\d?:\d\d\S*|\S+"),
    re.compile(rf"{QUOTED}|\S+"),
    re.compile(r"\S+(?:(?:(?<!\d) | (?![-+.]?\d)| (?=\d\d?:))\S+)*"),
]
"""A cell is a word or a timestamp; a word; or a phrase, in which one space joins words but not two numbers."""
MISSING_MARK = re.compile(r"\W+|n/?an?|null|m", re.I)
FOOTNOTE_MARK = re.compile(r"(?<=\d)[*#](?!\S)")
INNER_SPACE = "\ue000"
"""Stands for a space inside a cell, so that `pandas.read_fwf` does not split there."""


class Layout(NamedTuple):
    cell_pattern: re.Pattern[str]
    is_value_column: list[bool]
    start: int
    """The index of the first line of data."""


def convert_spaces_to_tabs(text: bytes, name: str, required_columns: Sequence[str]) -> bytes | None:
    """Return the tab-separated text, or None if `text` has a single column."""
    head = [_clean_line(line) for line in islice(io.BytesIO(text), MAX_PREAMBLE_LINES)]
    if count_matching_names((line.strip('" ') for line in head), required_columns[:1]):
        return None
    layouts = [layout for pattern in CELL_PATTERNS if (layout := _detect_layout(head, pattern))]
    # R and pandas write no header above the row names.
    candidates = [(layout, _find_headers(head, layout, unnamed)) for unnamed in (0, 1) for layout in layouts]
    candidates.sort(key=lambda candidate: not candidate[1])
    if not candidates:
        return None
    layout, headers = candidates[0]
    if not headers and not all(layout.is_value_column):
        return None
    if all(re.fullmatch(r"\s*(-?\d{1,3}( \d{3})*([.,]\d+)?)?\s*", line) for line in head[layout.start :]):
        return None
    rows = [headers.get(index, []) for index in range(layout.start)]
    rows += _split_lines(list(map(_clean_line, text.split(b"\n")[layout.start :])), layout, name)
    return "\n".join(map("\t".join, rows)).encode()


def _clean_line(line: bytes) -> str:
    return FOOTNOTE_MARK.sub(" ", line.decode().expandtabs()).rstrip()


def _is_value(cell: str) -> bool:
    return is_value(cell.strip('"'))


def _is_complete(cells: list[str], is_value_column: list[bool]) -> bool:
    """Return whether there is a cell for each column, and each value column has a value or a missing mark."""
    values = list(compress(cells, is_value_column))
    marks = list(filterfalse(_is_value, values))
    return len(cells) == len(is_value_column) and len(marks) < len(values) and all(map(MISSING_MARK.fullmatch, marks))


def _detect_layout(lines: list[str], cell_pattern: re.Pattern[str]) -> Layout | None:
    rows = [[] if line.lstrip().startswith("#") else cell_pattern.findall(line) for line in lines]
    body = [row for row in rows if any(map(_is_value, row))]
    width = mode(map(len, body[len(body) // 3 :] or [[]]))
    if len(body) <= 1 or width <= 1:
        return None
    columns = zip(*(row for row in body if len(row) == width), strict=True)
    masks = [list(map(_is_value, filterfalse(MISSING_MARK.fullmatch, column))) for column in columns]
    is_value_column = [mask.count(True) >= mask.count(False) for mask in masks]
    if (start := next((index for index, row in enumerate(rows) if _is_complete(row, is_value_column)), None)) is None:
        return None
    # The first rows may have empty cells.
    while start and any(mask := list(map(_is_value, rows[start - 1]))) and (mask[0] or not is_value_column[0]):
        start -= 1
    return Layout(cell_pattern, is_value_column, start)


def _find_headers(lines: list[str], layout: Layout, unnamed_count: int) -> dict[int, list[str]]:
    """Return, by index, those of the last lines above the data that have a name for each column."""
    indices = [index for index in range(layout.start) if re.search(r"\w", lines[index])][-3:]
    rows = {index: layout.cell_pattern.findall(lines[index].lstrip("# ")) for index in indices}
    width = len(layout.is_value_column) - unnamed_count
    # One word above two columns more often names values with a unit.
    if width <= 1 and not all(layout.is_value_column):
        return {}
    return {index: [""] * unnamed_count + row for index, row in rows.items() if len(row) == width}


def _split_lines(lines: list[str], layout: Layout, name: str) -> list[list[str]]:
    """Split complete rows at their spaces, and the others at the positions of the columns."""
    rows, width = list(map(layout.cell_pattern.findall, lines)), len(layout.is_value_column)
    complete, incomplete = list[int](), list[int]()
    for index, cells in enumerate(rows):
        if _is_complete(cells, layout.is_value_column) and not cells[0].startswith("#"):
            complete.append(index)
        elif any(map(_is_value, cells[:1] if layout.is_value_column[0] else cells)) and not cells[0].startswith("#"):
            incomplete.append(index)
        elif len(cells) != width or any(map(_is_value, cells)):
            rows[index] = [lines[index].strip().replace('"', "")]
    if not incomplete:
        return rows
    indices = complete[:HEAD_ROWS] + complete[-HEAD_ROWS:] + incomplete
    text = "\n".join(layout.cell_pattern.sub(lambda cell: cell[0].replace(" ", INNER_SPACE), lines[i]) for i in indices)
    frame = pd.read_fwf(io.StringIO(text), infer_nrows=len(indices), header=None, dtype=str, na_filter=False)
    aligned = dict(zip(indices, frame.replace(INNER_SPACE, " ", regex=True).to_numpy().tolist(), strict=True))
    is_aligned = all(aligned[index][:width] == rows[index] for index in indices[: -len(incomplete)])
    for index in incomplete:
        cells = aligned[index] if is_aligned else rows[index]
        # Words after the last column are remarks.
        remark = next(filter(None, cells[width:]), "")
        has_remark = not _is_value(remark) and (is_aligned or _is_complete(cells[:width], layout.is_value_column))
        if len(cells) < width or (remark and not has_remark):
            raise InputError(
                f"this row has {len(rows[index])} cells and the others {width}, so its columns are ambiguous.",
                code="misaligned_row",
                location=f"{name}:{layout.start + index + 1}",
                remedy="Write NA in an empty cell, and quote a cell that holds a space.",
            )
        rows[index] = cells[:width]
    return rows
