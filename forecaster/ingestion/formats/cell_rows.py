"""Tables from rows of typed cells, as in a sheet or a JSON array of arrays."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from forecaster.ingestion.base.limits import check_cell_count, check_column_count
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.cell_types import format_cell, make_typed_column
from forecaster.ingestion.formats.header_detection import HEAD_ROWS, get_header, make_column_names
from forecaster.ingestion.formats.table_detection import find_table_range


def make_table_from_rows(rows: Sequence[Sequence[object]], source: Source) -> RawTable:
    """Detect the table and its header in `rows`, which start at line 1."""
    is_filled = [row.count("") < len(row) for row in rows]
    start, stop, notices = find_table_range(
        lambda index: list(map(format_cell, rows[index])), range(len(rows)), is_filled, source
    )
    lines = [index + 1 for index in range(len(rows))[start:stop] if is_filled[index]]
    head = {line: list(map(format_cell, rows[line - 1])) for line in lines[: HEAD_ROWS + (source.read.header or 0)]}
    header_line, header = get_header(head, source)
    lines, read = [line for line in lines if line > header_line], source.read.copy_with_changes(header=header_line)
    check_column_count(source.name, width := max(map(len, rows[start:stop])))
    check_cell_count(source.name, width * len(lines))
    transposed = list(zip_longest(header, *(rows[line - 1] for line in lines), fillvalue=""))
    names = make_column_names([str(cells[0]) for cells in transposed])
    columns = [make_typed_column(cells[1:], read) for cells in transposed]
    return RawTable(source.name, names, columns, np.array(lines, int), read, notices=notices)
