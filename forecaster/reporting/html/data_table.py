"""Embeds a table that `data_table.js` can search, sort and download."""

from dataclasses import dataclass

import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from forecaster.reporting.html.column_encoding import encode_columns
from forecaster.reporting.tables.formatting import TextTable, format_number

MAX_STATIC_ROWS = 20
"""The rows that a page without scripts shows: about one screen."""
MIN_ROW_BYTES = 20
"""No encoded row is smaller, so this bounds the rows that are worth encoding."""
SIGNIFICANT_DIGITS = 6
"""Enough for an exchange rate, since a table's rows may come from series of any precision."""


@dataclass(frozen=True)
class DataTable:
    json_text: str
    """JSON that is safe within a script element."""
    static_table: TextTable
    included_row_count: int
    total_row_count: int


def build_data_table(title: str, frame: pd.DataFrame, displayed_columns: list[str], max_bytes: int) -> DataTable:
    """Embed the first rows of `frame` that fit in `max_bytes`.

    Args:
        title: The caption, and the name of the downloaded file.
        frame: The rows in display order. A download has all of their columns.
        displayed_columns: The columns that the page shows. The first one names a row.
        max_bytes: The limit on the size of the embedded JSON.
    """
    settings = {"title": title, "displayedColumns": displayed_columns, "digits": SIGNIFICANT_DIGITS}
    row_count = min(len(frame), max_bytes // MIN_ROW_BYTES)
    while True:
        # Pairs, since JavaScript reorders an object's keys that look like integers.
        columns = list(encode_columns(frame[:row_count]).items())
        json_text = htmlsafe_json_dumps(settings | {"columns": columns}, separators=(",", ":"))
        if len(json_text) <= max_bytes or not row_count:
            break
        row_count = int(0.95 * row_count * max_bytes / len(json_text))
    cells = [list(map(_format_cell, row)) for row in frame[displayed_columns][:MAX_STATIC_ROWS].itertuples(False)]
    caption = title if len(cells) == len(frame) else f"{title}: the first {len(cells)} of {len(frame):,}"
    return DataTable(json_text, TextTable(caption, displayed_columns, cells), row_count, len(frame))


def _format_cell(cell: object) -> str:
    if pd.isna(cell):
        return ""
    return format_number(cell, SIGNIFICANT_DIGITS) if isinstance(cell, float) else str(cell)
