import pandas as pd
import pytest

from forecaster.ingestion.formats.non_data_rows import drop_non_data_rows
from tests.ingestion.formats.samples import parse_values, read_content

ROWS = "2024-01-01,1\n2024-01-02,2\n2024-01-03,3\n"


@pytest.mark.parametrize("gap", ["", "\n", "\nNotes\n"])
@pytest.mark.parametrize(
    "footnote",
    [
        "1. Figures are provisional",
        "1,Figures are provisional",
        "2) Revised in March, 2024",
        "[note 1] Includes online, phone, and mail orders",
        "* Estimated from a sample, 2023",
        "Source: Statistics Office, 2024",
        "Note 2: revised on 5 May, 2024",
        "2024 figures are provisional",
        '"Notes:\nSee the annex, table 4"',
        "© Crown copyright 2024",
        "Last updated,2024-05-01",
    ],
)
def test_footnotes_are_dropped(gap, footnote):
    assert parse_values(read_content(f"date,y\n{ROWS}{gap}{footnote}\n")) == [1, 2, 3]


def test_metadata_below_the_header_is_dropped():
    assert parse_values(read_content(f"date,y\nUnit,%\nScale,1000\nRelease date,16-09-2026\n{ROWS}")) == [1, 2, 3]


@pytest.mark.parametrize("cell", ["2024-13-45", "unknown", "5 Marchh 2024", "7"])
def test_last_row_with_an_invalid_time_and_a_number_is_kept_for_the_parser(cell):
    table = read_content(f"date,y\n{ROWS}{cell},4\n")
    assert drop_non_data_rows(table, ["date"], ["y"]) is table


def test_only_dropped_rows_with_a_number_get_a_notice():
    table, notices = read_content("date,y\n2024-01-01,1\n# recount,2\n2024-01-03,3\nTotal,6\nSource: us,\n"), []
    assert len(drop_non_data_rows(table, ["date"], ["y"], notices)) == 2
    assert [notice.partition(": ")[2] for notice in notices] == ["data.csv:3, data.csv:5."]


@pytest.mark.parametrize("time_columns", [["date"], []])
def test_typed_columns_are_not_converted_to_text(time_columns):
    frame = pd.DataFrame({"date": pd.date_range("2024", periods=100), "y": 1.5})
    table = read_content(frame.to_parquet(), ".parquet")
    assert drop_non_data_rows(table, time_columns, ["y"]) is table
    assert not table._text_columns
