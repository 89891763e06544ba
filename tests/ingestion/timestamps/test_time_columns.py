import numpy as np
import pandas as pd
import pytest

from tests.ingestion.timestamps.helpers import align_rows, catch_error


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("when", ["2024-01-07 - 2024-01-13", "2024-01-14 - 2024-01-20"], "2024-01-21"),
        ("when", pd.period_range("2024-01-01", periods=3, freq="W").astype(str), "2024-01-22"),
        ("when", ["2024-01-01 01:00-02:00", "2024-01-01 02:00-03:00"], "2024-01-01 03:00:00"),
        ("when", ["2024-01-01 01:00-02:00", "2024-01-01 02:00-02:00"], "2024-01-01 03:00:00-02:00"),
        ("when", ["2024-01-01 01:00 (UTC)", "2024-01-01 02:00 (UTC)"], "2024-01-01 03:00:00+00:00"),
        ("date", [2024365, 2024366, 2025001], "2025-01-02"),
        ("week", [202401, 202402, 202403], "2024-01-22"),
        ("epiweek", [202401, 202402, 202403], "2024-01-21"),
        ("when", ["2020-51", "2020-52", "2020-53", "2021-01"], "2021-01-11"),
        ("season", ["2001-02", "2002-03", "2003-04"], "2004-01-01"),
        ("when", ["FY22", "FY23", "FY24"], "2025-01-01"),
        ("column", [1990, 1991, 1992], "1993-01-01"),
    ],
)
def test_time_column_is_found(name, cells, expected):
    assert align_rows(cells, name).format_next_time() == expected


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("Year,Month,Day,Hour", ["2024,Feb,28,23", "2024,Feb,29,0"], "2024-02-29 01:00:00"),
        ("d,t", ["28/02/2024,23.00.00", "29/02/2024,00.00.00"], "2024-02-29 01:00:00"),
        ("year,period", ["2023,M11", "2023,M12", "2024,M01"], "2024-02-01"),
        ("YEAR,DOY", ["2024,365", "2024,366", "2025,1"], "2025-01-02"),
        ("year,dekad", [f"2024,{number}" for number in range(1, 36)], "2024-12-21"),
        ("fy,day", ["FY24,2024-01-01", "FY24,2024-01-02"], "2024-01-03"),
    ],
)
def test_components_are_joined(header, rows, expected):
    assert align_rows(rows, header).format_next_time() == expected


def test_invalid_day_of_year_is_refused():
    error = catch_error(align_rows, ["2023,365", "2023,366", "2024,1"], "YEAR,DOY")
    assert (error.code, error.location, error.value) == ("invalid_time", "data.csv:3", "2023-366")


def test_fiscal_year_cannot_date_a_month():
    assert catch_error(align_rows, ["2024,Dec", "2024,Jan"], "fiscal year,month").setting == "time"


@pytest.mark.parametrize(
    ("name", "cell"),
    [("when", "2024-01-{:02} at noon"), ("Report period", "P{}"), ("time_s", "{}.5"), ("when", "week of Jan {}")],
)
def test_unparsable_time_column_is_refused_unless_time_is_false(name, cell):
    rows = [cell.format(day) for day in range(1, 30)]
    assert catch_error(align_rows, rows, name).code == "invalid_time"
    assert align_rows(rows, name, time=False).format_next_time() == "29"


def test_duration_is_no_time():
    assert align_rows(np.random.default_rng(0).random(30), "response_time").time_columns == []
