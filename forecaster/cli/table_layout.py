"""Fits a table to the terminal's width, without splitting a number or hiding a column."""

from rich.cells import cell_len

from forecaster.reporting.tables.formatting import TextTable

COLUMN_GAP = 2
MAX_WORD_FRACTION = 0.45
"""A longer word is split, so that the row names and any one other column fit on a line."""


def measure_table_width(table: TextTable) -> int:
    """Return the width of `table` if no cell or heading wraps."""
    return _sum_widths(_measure_columns([table.header, *table.rows]))


def split_table(table: TextTable, width: int) -> list[TextTable]:
    """Split the columns of `table` into as few tables as fit `width`. Each repeats the first column."""
    minimum_widths = _measure_minimum_widths(table, width)
    blocks = [[0]]
    for index in range(1, len(table.header)):
        if len(blocks[-1]) > 1 and _sum_widths([minimum_widths[column] for column in [*blocks[-1], index]]) > width:
            blocks.append([0])
        blocks[-1].append(index)
    return [table.select_columns(block) for block in blocks]


def allocate_column_widths(table: TextTable, width: int) -> list[int]:
    """Return the width of each column of a `split_table` result. Spare width unwraps cells first, and then headings."""
    widths = _measure_minimum_widths(table, width)
    for rows in (table.rows, [table.header]):
        preferred_widths = _measure_columns(rows)
        for index in sorted(range(len(preferred_widths)), key=lambda index: preferred_widths[index] - widths[index]):
            spare_width = width - _sum_widths(widths)
            widths[index] += max(0, min(preferred_widths[index] - widths[index], spare_width))
    return widths


def _measure_minimum_widths(table: TextTable, width: int) -> list[int]:
    """Text wraps between words, and numeric cells do not wrap."""
    widths = []
    for index, heading in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        words = heading.split() + (cells if table.is_numeric(index) else " ".join(cells).split())
        widths.append(min(max(map(cell_len, words), default=1), int(MAX_WORD_FRACTION * width)))
    return widths


def _measure_columns(rows: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _sum_widths(widths: list[int]) -> int:
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)
