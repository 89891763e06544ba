from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster.ingestion.timestamps.periods import find_coarser_rows
from forecaster.ingestion.timestamps.time_columns import list_time_candidates, match_dates
from forecaster.ingestion.timestamps.time_format import TimeFormat
from tests.ingestion.timestamps.helpers import align_rows, catch_error, make_table


@settings(max_examples=25, derandomize=True)
@given(st.integers(0, 2000), st.sampled_from(["MON", "SUN"]), st.sampled_from(["{},{}", "{}{:02}", "{}-W{:02}"]))
def test_weeks_of_either_calendar_are_parsed(start, weekday, pattern):
    times = pd.date_range(pd.Timestamp("1980") + pd.Timedelta(weeks=start), periods=700, freq=f"W-{weekday}")
    rows = [pattern.format(day.year, (day.day_of_year + 6) // 7) for day in times[:-1] + pd.Timedelta(days=3)]
    aligned = align_rows(rows, "year,week" if "," in pattern else "period")
    assert (aligned.steps, aligned.format_next_time()) == (list(range(699)), f"{times[-1]:%F}")


def test_frequency_names_the_calendar_and_new_weeks_keep_it():
    aligned = align_rows(["2025,50", "2025,51", "2025,52"], "year,week", frequency="W-SUN")
    assert aligned.format_next_time() == "2025-12-28"
    assert aligned.align_new_rows(["2025,53"]).format_next_time() == "2026-01-04"
    assert align_rows([202401, 202402, 202403], "period", frequency="W").format_next_time() == "2024-01-22"


def test_week_that_no_calendar_has_is_refused():
    error = catch_error(align_rows, ["2021,52", "2021,53", "2022,1"], "year,week")
    assert (error.code, error.location) == ("invalid_week", "data.csv:3")


@pytest.mark.parametrize(("days", "expected"), [((1, 11, 21), "2025-01-01"), ((10, 20, 31), "2025-01-10")])
def test_dekads(days, expected):
    months = pd.period_range("2024-01", periods=12, freq="M")
    rows = [f"{month}-{min(day, month.days_in_month):02}" for month in months for day in days]
    for aligned in (align_rows(rows), align_rows(rows, frequency="dekad")):
        assert (aligned.steps, aligned.timeline.season, aligned.format_next_time()) == (list(range(36)), 36, expected)


@pytest.mark.parametrize(
    ("header", "cells", "frequency", "expected"),
    [
        ("year", ["2021/22", "2022/23", "2023/24"], "YS-APR", "2024-04-01"),
        ("year", ["2021/22", "2022/23", "2023/24"], "YE-MAR", "2025-03-31"),
        ("when", ["FY2022", "FY2023", "FY2024"], "YS-OCT", "2024-10-01"),
        ("when", ["Q3 FY24", "Q4 FY24", "Q1 FY25"], "QS-JUL", "2024-10-01"),
        ("fiscal year,quarter", ["2024,3", "2024,4", "2025,1"], "QE-JUN", "2024-12-31"),
        ("year,quarter", ["2023-24,Q3", "2023-24,Q4", "2024-25,Q1"], "QS-APR", "2024-07-01"),
    ],
)
def test_fiscal_labels_start_in_the_month_that_frequency_names(header, cells, frequency, expected):
    aligned = align_rows(cells, header, frequency=frequency)
    for stored in (aligned, replace(aligned, time_format=TimeFormat())):
        assert stored.align_new_rows(cells[-1:]).format_next_time() == expected


@pytest.mark.parametrize("year_count", [2, 5, 40])
@pytest.mark.parametrize("month_pattern", [None, "%Y %b", "%Y-%m", "%B %Y"])
def test_coarser_periods_are_found(month_pattern, year_count):
    months = pd.date_range("1980", periods=12 * year_count, freq="MS")
    years, quarters = list(months[::12].strftime("%Y")), [f"{time.year} Q{time.quarter}" for time in months[::3]]
    coarser, finest = (years + quarters, list(months.strftime(month_pattern))) if month_pattern else (years, quarters)
    table = make_table(coarser + finest, "Title")
    assert find_coarser_rows(table, ["Title"]).tolist() == [True] * len(coarser) + [False] * len(finest)
    assert match_dates(pa.array(coarser + finest)).all()
    assert list_time_candidates(table, set()) == [["Title"]]


@pytest.mark.parametrize("frequency", ["D", "M", "Q", "Y"])
@pytest.mark.parametrize("mistyped", ["1990", "1990 Q1"])
def test_one_mistyped_cell_is_no_coarser_period(frequency, mistyped):
    table = make_table([*pd.period_range("2000", periods=30, freq=frequency), mistyped])
    assert not find_coarser_rows(table, ["date"]).any()


@pytest.mark.parametrize("flag", [" P", " [p]", " (r)", "*"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [(["2022", "2023", "2024"], "2025-01-01"), (["2024 Q4", "2025 Q1", "2025 Q2"], "2025-07-01")],
)
def test_flags_are_ignored(rows, expected, flag):
    assert match_dates(pa.array([rows[-1] + flag])).all()
    assert align_rows([*rows[:-1], rows[-1] + flag], "Period").format_next_time() == expected


@pytest.mark.parametrize("year_count", [1, 3])
@pytest.mark.parametrize("separator", [",", "-"])
@pytest.mark.parametrize(("letter", "count"), [("M", 12), ("Q", 4), ("S", 2)])
def test_annual_averages_are_coarser_rows(letter, count, separator, year_count):
    rows = [
        f"{2015 + year}{separator}{letter}{index + 1:02}" for year in range(year_count) for index in range(count + 1)
    ]
    table = make_table(rows, f"year{separator}period")
    assert find_coarser_rows(table, table.column_names).tolist() == ([False] * count + [True]) * year_count
