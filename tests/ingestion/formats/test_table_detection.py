import pytest

from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from tests.ingestion.formats.samples import get_texts, make_workbook, read_content

REPORT = """# Report

Channel,Visits
Search,5
Mail,4

By day
Date,Visits
2024-01-01,1
2024-01-02,2
2024-01-03,3
2024-01-04,4
2024-01-05,5

Date,Orders
2024-01-01,7
2024-01-02,8"""


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("required", "header", "header_line", "last_line"),
    [
        ([], None, 8, 13),
        (["Visits"], None, 8, 13),
        (["Visits", "Channel"], None, 3, 5),
        (["Orders"], None, 15, 17),
        (["Visits"], 3, 3, 5),
        ([], 15, 15, 17),
    ],
)
def test_required_columns_or_header_select_a_table(suffix, required, header, header_line, last_line):
    content = REPORT if suffix == ".csv" else make_workbook([line.split(",") for line in REPORT.split("\n")])
    table = read_content(content, suffix, required, header=header)
    assert (table.read_settings.header, len(table.notices)) == (header_line, 1)
    table = drop_non_data_rows(table, [], table.column_names[1:])
    assert table.line_numbers.tolist() == list(range(header_line + 1, last_line + 1))


@pytest.mark.parametrize(
    ("rest", "is_continued"),
    [
        ("Page 2\nmonth,id,y\n202003,1,3\n202004,1,4", True),
        ("Store 2\nmonth,id,y\n202001,2,3\n202002,2,4", True),
        ("202003,1,3\n202004,1,4", True),
        ("NA,NA,NA\n202004,1,4", True),
        ("Annual\nmonth,id,y\n2020,1,3\n2021,1,4", False),
        ("Weighted\nmonth,id,y\n202001,1,3\n202002,1,4", False),
    ],
)
def test_repeated_header_continues_a_table_unless_its_rows_restart(rest, is_continued):
    table = read_content(f"month,id,y\n202001,1,1\n202002,1,2\n\n{rest}", required=["y", "id"])
    assert ("4" in get_texts(table, "y"), not table.notices) == (is_continued, is_continued)
