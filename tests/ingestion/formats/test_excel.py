import io
import re
import zipfile
from datetime import date
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pytest

from forecaster.config.sections import Read
from forecaster.ingestion.sources.files import read_table
from forecaster.reporting.writers.excel import write_workbook
from tests.ingestion.formats.samples import (
    DAYS,
    get_error,
    get_read_error,
    get_texts,
    make_open_document,
    make_random_panel,
    make_sheet_rows,
    make_workbook,
    make_zip,
    parse_values,
    read_content,
)


def read_values(content, **read):
    return parse_values(read_content(content, ".xlsx", **read))


@pytest.mark.parametrize("decimal", [None, ",", "."])
@pytest.mark.parametrize("last", [1.106, "n/a"])
def test_typed_numbers_ignore_the_decimal_mark_of_text(decimal, last):
    numbers = [1.101, 1.102, 1.103, 1.104, 1.105]
    rows = [[*row, "1200,5"] for row in make_sheet_rows([*numbers, last])]
    rows[0][2] = "volume"
    assert read_values(make_workbook(rows), decimal=decimal)[:5] == numbers
    assert parse_values(read_table(pd.DataFrame(rows[1:], columns=rows[0]), Read(decimal=decimal)))[:5] == numbers


def test_typed_numbers_and_text_share_a_column():
    content = make_workbook(make_sheet_rows([1.101, "2,5", 3, "1.200,5", 0.25, 6]))
    assert read_values(content) == [1.101, 2.5, 3, 1200.5, 0.25, 6]


def test_sheet_with_the_required_columns_is_selected():
    assert read_values(make_workbook([["Read me"]], [["Title"], [], *make_sheet_rows(range(6))])) == list(range(6))


def test_hidden_sheet_is_read_only_when_named():
    content = make_workbook(make_sheet_rows([1] * 6), make_sheet_rows([2] * 6), hidden=[0])
    assert [read_values(content, sheet=sheet)[0] for sheet in (None, "s0")] == [2, 1]
    assert get_error(read_values, content, sheet="s2").setting == "read.sheet"


@pytest.mark.parametrize("reference", ["XFD1", "A1048576", "XFD1048576"])
def test_outlying_cell_is_ignored(reference):
    table = read_content(make_workbook(make_sheet_rows(range(6)), cells={reference: "x"}), ".xlsx")
    assert (table.column_names, len(table)) == (["date", "y"], 6)


def test_outlying_cell_of_an_open_document_is_ignored():
    cells = b'<table:table-cell table:number-columns-repeated="16000"/><table:table-cell office:value="1"/>'
    archive, end = zipfile.ZipFile(io.BytesIO(make_open_document(make_random_panel(0)))), b"</table:table-row>"
    parts = {name: archive.read(name).replace(end, cells + end, 1) for name in archive.namelist()}
    assert read_content(make_zip(parts), ".ods").column_names == ["id", "date", "y"]


def test_oversized_cell_range_is_refused():
    content = make_workbook(make_sheet_rows(range(6)), cells={f"XFD{10**6 + row}": 1 for row in range(20)})
    assert get_error(read_values, content).code == "size_limit"


@pytest.mark.parametrize("number_format", ["h:mm", "[h]:mm"])
def test_typed_24_00_is_a_time(number_format):
    book = openpyxl.load_workbook(io.BytesIO(make_workbook([["date", "time", "y"]])))
    for hour in range(1, 25):
        book.active.append([DAYS[0], hour / 24, hour])
        book.active.cell(hour + 1, 2).number_format = number_format
    book.save("data.xlsx")
    assert get_texts(read_table("data.xlsx", Read()), "time")[-2:] == ["23:00:00", "24:00:00"]


@pytest.mark.parametrize("ids", [("north", "south"), (101, 102)])
@pytest.mark.parametrize("length", [2, 3, 6])
def test_merged_ids_are_repeated_but_merged_amounts_are_not(ids, length):
    rows = [[series_id, day, 5] for series_id in ids for day in DAYS[:length]]
    book = openpyxl.load_workbook(io.BytesIO(make_workbook([["id", "date", "y"], *rows])))
    for cell_range in (f"A2:A{length + 1}", f"A{length + 2}:A{2 * length + 1}", "C2:C3"):
        book.active.merge_cells(cell_range)
    book.save("data.xlsx")
    table = read_table("data.xlsx", Read(), ["y", "id"])
    assert get_texts(table, "id") == [str(row[0]) for row in rows]
    assert get_texts(table, "y")[:3] == ["5", "", "5"]


def test_uncalculated_formulas_are_refused_only_in_required_cells():
    for reference in ("B6", "A7"):
        content = make_workbook(make_sheet_rows(range(6)), cells={reference: "=B2*2"})
        assert get_read_error(content, ".xlsx") == ("uncalculated_formula", f"data.xlsx:{reference[1]}")
    unused = {"C1": "twice", "C2": "=B2*2", "A8": "Total", "B8": "=SUM(B2:B7)"}
    assert read_values(make_workbook(make_sheet_rows(range(6)), cells=unused)) == list(range(6))


def test_calculated_formula_is_its_value_but_a_placeholder_is_not():
    def store_result(value):
        archive = zipfile.ZipFile(io.BytesIO(make_workbook(make_sheet_rows([1, 2, 3, 4, 5, "=B2*7"]))))
        return make_zip(
            {part: archive.read(part).replace(b"<v />", b"<v>%d</v>" % value) for part in archive.namelist()}
        )

    assert read_values(store_result(7))[-1] == 7
    assert get_error(read_values, store_result(0)).code == "uncalculated_formula"


@pytest.mark.parametrize("years", [(2024, 2023), (2023, 2023)])
def test_sheets_with_different_times_are_read_together(years):
    sheets = ([["date", "y"], *([date(year, month, 1), month] for month in range(1, 13))] for year in years)
    table = read_content(make_workbook(*sheets), ".xlsx")
    if years[0] == years[1]:
        assert (len(table), len(table.notices), table.read_settings.sheet) == (12, 1, "s0")
    else:
        assert table.get_file_slices() == [("data.xlsx/s0", slice(0, 12)), ("data.xlsx/s1", slice(12, 24))]
        assert (table.locate_row(12), table.read_settings.sheet) == ("data.xlsx/s1:2", None)


@pytest.mark.parametrize("text", ["a_x1200_b", "_x005F_x0041_", "a\ufffeb", "a\x01b", "a_x1200\x01", "a\rb"])
def test_written_text_is_escaped(text):
    write_workbook(pd.DataFrame({"id": [text]}), ["id"], Path("out.xlsx"))
    archive = zipfile.ZipFile("out.xlsx")
    roots = [ElementTree.fromstring(archive.read(part)) for part in archive.namelist() if part.endswith(".xml")]
    texts = [element.text for root in roots for element in root.iterfind(".//{*}t")]
    assert re.sub("_x([0-9A-F]{4})_", lambda match: chr(int(match[1], 16)), texts[-1]) == text
