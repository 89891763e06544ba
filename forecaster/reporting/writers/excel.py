"""Writes a table as an Excel workbook in which every cell is typed and no cell is a formula."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter

from forecaster.errors import InputError
from forecaster.files import write_atomically

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MIN_EXCEL_YEAR = 1900
MAX_EXACT_INTEGER = 10**15
"""Excel rounds longer numbers."""
ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
"""Written as _xHHHH_ (ECMA-376): what XML forbids or normalizes, and an underscore that could start an escape."""


def write_workbook(frame: pd.DataFrame, header: Sequence[object], path: Path) -> None:
    if len(frame) >= MAX_SHEET_ROWS or len(header) > MAX_SHEET_COLUMNS:
        raise InputError(
            f"{path} would have {len(frame) + 1:,} rows and {len(header):,} columns, "
            f"and a sheet holds {MAX_SHEET_ROWS:,} and {MAX_SHEET_COLUMNS:,}. "
            f"Write .parquet or .csv, or {'leave out' if len(frame) < MAX_SHEET_ROWS else 'try'} --wide."
        )
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("forecast")
    sheet.freeze_panes = "A2"
    times = [*header, *(time for _, column in frame.select_dtypes("datetime").items() for time in column.unique())]
    has_time_of_day = any(isinstance(time, pd.Timestamp) and time != time.normalize() for time in times)
    for index in range(len(header)):
        # Excel displays a date as #### if its column is too narrow.
        sheet.column_dimensions[get_column_letter(index + 1)].width = 20 if has_time_of_day else 13

    def convert_cell(value: Any) -> Any:
        if isinstance(value, pd.Timestamp) and value.year >= MIN_EXCEL_YEAR:
            date_cell = WriteOnlyCell(sheet, value.to_pydatetime())
            date_cell.number_format = "yyyy-mm-dd hh:mm:ss" if has_time_of_day else "yyyy-mm-dd"
            return date_cell
        if pd.isna(value):
            return None
        if isinstance(value, pd.Timestamp):
            value = str(value if has_time_of_day else value.date())
        if not isinstance(value, str) and (isinstance(value, float) or abs(value) < MAX_EXACT_INTEGER):
            return value
        text_cell = WriteOnlyCell(sheet, ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value)))
        # The data type keeps a leading = from being a formula on load, and the number format does so after an edit.
        text_cell.data_type = "s"
        text_cell.number_format = "@"
        return text_cell

    with write_atomically(path) as temporary_path:
        sheet.append(list(map(convert_cell, header)))
        for row in frame.itertuples(index=False, name=None):
            sheet.append(list(map(convert_cell, row)))
        workbook.save(temporary_path)
