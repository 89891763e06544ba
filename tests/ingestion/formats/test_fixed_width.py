import numpy as np
import pandas as pd
import pytest

from forecaster.ingestion.formats.fixed_width import convert_spaces_to_tabs
from tests.ingestion.formats.samples import get_error, parse_values, read_content

STATION = """Heathrow, 25m amsl
   yyyy  mm   tmax    sun
              degC  hours
   2020   8   18.9
   2020   9   17.9    ---
   2020  10   14.2*  52.0
   2020  11   12.0   60.1
   2020  12          36.5#  Provisional
   2021   1    7.0   29.4#  Provisional
Site closed"""


def split_cells(text, *required):
    tabbed = convert_spaces_to_tabs(text.encode(), "d.txt", required)
    return tabbed and [line.split("\t") for line in tabbed.decode().split("\n")]


def test_aligned_cells_keep_their_columns_and_lines():
    rows = split_cells(STATION)
    assert rows[1] == ["yyyy", "mm", "tmax", "sun"] and rows[-1] == ["Site closed"]
    assert [row[2] for row in rows[3:-1]] == ["18.9", "17.9", "14.2", "12.0", "", "7.0"]
    assert [row[3] for row in rows[3:-1]] == ["", "---", "52.0", "60.1", "36.5", "29.4"]
    np.testing.assert_array_equal(
        parse_values(read_content(STATION, ".txt"), "tmax"), [18.9, 17.9, 14.2, 12, np.nan, 7]
    )


@pytest.mark.parametrize(
    ("text", "header", "last"),
    [
        ('"day" "y"\n"1" "2024-01-01" 9\n"2" "2024-01-02" 10', ["", '"day"', '"y"'], ['"2"', '"2024-01-02"', "10"]),
        ("when y\n2024-01-01 10:00 9\n2024-01-01 11:00 8", ["when", "y"], ["2024-01-01 11:00", "8"]),
        ("day hour y\n2024-01-01 10:00 9\n2024-01-01 11:00 8", ["day", "hour", "y"], ["2024-01-01", "11:00", "8"]),
        ("City name  Max temp\nRome       19\nNew York   8", ["City name", "Max temp"], ["New York", "8"]),
        ("# year y\n2001 1.5\n2002 12.5", ["year", "y"], ["2002", "12.5"]),
        ("2001 1.5\n2002 12.5", ["2001", "1.5"], ["2002", "12.5"]),
    ],
)
def test_header_determines_which_spaces_separate(text, header, last):
    assert (split_cells(text)[0], split_cells(text)[-1]) == (header, last)


@pytest.mark.parametrize("text", ["y\n1\n2", "Net sales\n1 200\n1 300", "weight\n12 kg\n13 kg", "Net y\n1 kg\n2 kg"])
def test_single_column_is_not_split(text):
    assert split_cells(text, "Net y") is None


def test_short_row_without_alignment_is_refused():
    error = get_error(split_cells, "t a b\n1 10 5\n2 1000 6\n3 1 7\n4 8\n5 2 2")
    assert (error.code, error.location) == ("misaligned_row", "d.txt:5")


@pytest.mark.parametrize("seed", range(20))
def test_printed_frame_round_trips(seed):
    random = np.random.default_rng(seed)
    values = random.normal(0, 10.0 ** random.integers(0, 4, 3), (30, 3)).round(1).astype(str)
    values[random.random(values.shape) < 0.05] = ""
    frame = pd.DataFrame(values, columns=["a", "b", "c"])
    frame.insert(0, "day", pd.date_range("2020-01-01", periods=30).astype(str))
    assert split_cells(frame.to_string(index=False)) == [list(frame), *frame.to_numpy().tolist()]
