"""Excel and OpenDocument workbooks."""

import io
import math
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, time, timedelta
from itertools import chain

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotLoaded,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from forecaster.errors import InputError, format_list, suggest_choice
from forecaster.ingestion.base.limits import check_byte_count
from forecaster.ingestion.base.names import count_matching_names
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.base.source import Source
from forecaster.ingestion.formats.cell_rows import make_table_from_rows
from forecaster.ingestion.formats.cell_types import format_cell
from forecaster.ingestion.formats.excel_xml import CELL_BYTES, UNCALCULATED, prepare_workbook
from forecaster.ingestion.formats.header_detection import HEAD_ROWS, MAX_TITLE_ROWS
from forecaster.ingestion.formats.non_data_rows import SUMMARY
from forecaster.ingestion.timestamps.time_columns import list_time_candidates

SERIAL_ONE = date(1900, 1, 1)
"""What calamine returns for the time 24:00, which is stored as 1."""


def read_workbook(source: Source) -> list[RawTable]:
    """Return the table of the selected sheet, and those of the sheets that continue it in time."""
    content = source.read_bytes()
    try:
        content = prepare_workbook(content, source.name) if content.startswith(b"PK") else content
        table, *others = [_read_sheet(sheet, source) for sheet in _select_sheets(content, source)]
    except (CalamineError, zipfile.BadZipFile, RuntimeError, ValueError) as error:
        message = f"{source.name} is not a readable workbook: {error}."
        raise InputError(message, code="unreadable_file", remedy="Save it again as .xlsx.") from None
    if not (others := [other for other in others if other.column_names == table.column_names and len(other)]):
        return [table]
    tables, time_columns = [table, *others], next(iter(list_time_candidates(table, set())), [])
    times = [set(zip(*(part.get_column(name).to_pylist() for name in time_columns), strict=True)) for part in tables]
    # A sheet for each year or month shares no time with another, except for a footer's cell.
    if time_columns and sum(map(len, times)) - len(set().union(*times)) < min(len(tables), *map(len, times)):
        return [replace(part, source_name=f"{source.name}/{part.read_settings.sheet}") for part in tables]
    sheet, *skipped = (part.read_settings.sheet for part in tables)
    notice = f'Read the sheet "{sheet}", and not {format_list(skipped)} with the same columns. read.sheet chooses one.'
    return [replace(table, notices=(*table.notices, notice))]


def _select_sheets(content: bytes, source: Source) -> list[CalamineSheet]:
    """Return `read.sheet`, or else the visible sheet with the required columns and those with the same header."""

    def rank_sheet(sheet: CalamineSheet) -> tuple[int, int]:
        check_byte_count(source.name, math.prod(sheet.end or [0]) * CELL_BYTES)
        rows = [list(map(format_cell, row)) for row in sheet.to_python(nrows=HEAD_ROWS)]
        match_count = count_matching_names((cell for row in rows for cell in row), source.required_columns)
        return match_count, min(sum(map(any, rows)), MAX_TITLE_ROWS)

    book, name = CalamineWorkbook.from_filelike(io.BytesIO(content)), source.read.sheet
    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if name not in book.sheet_names and (name or not visible):
        message = f'{source.name} has no sheet "{name}".' if name else f"{source.name} has no visible sheet of cells."
        remedy = suggest_choice(name, book.sheet_names) if name else "Name one under read.sheet."
        raise InputError(message, code="missing_sheet", setting="read.sheet", value=name, remedy=remedy)
    # Finding the merged cells takes a second pass, which calamine lacks for OpenDocument.
    has_merges = b"mergeCell " in content or not content.startswith(b"PK")
    sheets = [book.get_sheet_by_name(title, load_merged_cells=has_merges) for title in ([name] if name else visible)]
    best = max(sheets, key=rank_sheet)
    return [best, *(sheet for sheet in sheets if sheet is not best and _list_headers(sheet) & _list_headers(best))]


def _list_headers(sheet: CalamineSheet) -> set[tuple[object, ...]]:
    """Return those of the first rows that could be a header."""
    rows = (tuple(cell for cell in row if cell != "") for row in sheet.to_python(nrows=MAX_TITLE_ROWS))
    return {row for row in rows if len(row) > 1 and all(isinstance(cell, str) for cell in row)}


def _read_sheet(sheet: CalamineSheet, source: Source) -> RawTable:
    rows: list[list] = sheet.to_python(skip_empty_area=False)
    for row, column in (formulas := _find_cells(rows, UNCALCULATED)):
        rows[row][column] = ""
    for row, column in _find_cells(rows, SERIAL_ONE):
        neighbors = [*rows[row][:column][-1:], *(cells[column] for cells in rows[max(row - 1, 0) : row + 2])]
        if any(isinstance(cell, time | timedelta) for cell in neighbors):
            rows[row][column] = timedelta(days=1)
    source = replace(source, read=source.read.copy_with_changes(sheet=sheet.name))
    table = make_table_from_rows(rows, source)
    with suppress(MergedCellsNotLoaded, MergedCellsNotSupported):
        if _fill_merged_cells(rows, sheet.merged_cell_ranges or [], table, source.required_columns):
            table = make_table_from_rows(rows, replace(source, read=table.read_settings))
    _reject_required_formulas(formulas, rows, table, source.required_columns)
    return table


def _find_cells(rows: list[list], value: object) -> list[tuple[int, int]]:
    matching_rows = ((row, cells) for row, cells in enumerate(rows) if value in cells)
    return [(row, column) for row, cells in matching_rows for column, cell in enumerate(cells) if cell == value]


def _fill_merged_cells(rows: list[list], merged_ranges: list, table: RawTable, required: Sequence[str]) -> bool:
    """Copy the label of each vertically merged range to all of its rows. Return whether there was any."""
    targets = [table.column_names.index(match) for name in required[:1] for match in table.match_columns(name)]
    has_changed = False
    for (top, column), (bottom, _) in merged_ranges:
        if not (table.read_settings.header or 0) <= top < min(bottom, len(rows)) or column >= len(rows[top]):
            continue
        # A number left of the target is an identifier. Any other is an amount, which a copy would count twice.
        if not isinstance(rows[top][column], int | float) or column < min(targets, default=math.inf):
            for cells in rows[top : bottom + 1]:
                cells[column], has_changed = rows[top][column], True
    return has_changed


def _reject_required_formulas(
    formulas: list[tuple[int, int]], rows: list[list], table: RawTable, required_columns: Sequence[str]
) -> None:
    """Refuse an uncalculated formula, unless it is in a title, a total or an unused column."""
    if not formulas:
        return
    names, matches = table.column_names, [table.match_columns(name) for name in required_columns]
    # Until the columns are known, any may be required; and the time column is often not named.
    required = {names[0], *(chain(*matches) if matches and all(matches) else names)}
    for cells in rows[:HEAD_ROWS]:
        required |= {name for name, cell in zip(names, cells, strict=False) if isinstance(cell, date | time)}
    for row, column in formulas:
        if row + 1 < (table.read_settings.header or 0) or (name := names[column]) not in required:
            continue
        labels = [*rows[row], *([] if [name] in matches else [name])]
        if not any(re.fullmatch(SUMMARY, format_cell(label).strip(), re.I) for label in labels):
            raise InputError(
                f"{name} is a formula that was never calculated, so it has no value.",
                code="uncalculated_formula",
                location=table.locate_line(row + 1),
                remedy="Open the workbook in a spreadsheet program, and save it again.",
            )
