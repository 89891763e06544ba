import contextlib
import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster import InputError
from forecaster.config.sections import Read
from forecaster.ingestion.timestamps.date_parser import TimeParser, infer_time_format, parse_timestamps
from forecaster.ingestion.timestamps.time_format import TimeFormat
from tests.ingestion.timestamps.helpers import align_rows, catch_error, make_table, parse_rows


@pytest.mark.parametrize(
    "pattern",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%m-%d-%y",
        "%Y/%m/%d",
        "%Y%m%d",
        "%b %d, %Y",
        "%d-%b-%y",
        "%A, %d %B %Y",
        "%Y年%m月%d日",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_date_spellings_are_inferred(pattern):
    aligned = align_rows(pd.date_range("2023-12-20", periods=50).strftime(pattern))
    assert (aligned.steps, aligned.format_next_time()) == (list(range(50)), "2024-02-08")


@pytest.mark.parametrize(
    ("name", "times", "expected"),
    [
        ("date", pd.date_range("2024", periods=36, freq="MS").strftime("%d/%m/%Y"), "2027-01-01"),
        ("date", pd.date_range("2024", periods=36, freq="MS").strftime("%m/%d/%Y"), "2027-01-01"),
        ("month", pd.date_range("1965", periods=120, freq="MS").strftime("%b-%y"), "1975-01-01"),
        ("month", ["202311", "202312", "202401"], "2024-02-01"),
        ("period", ["2023Q3", "2023-Q4", "Q1 2024"], "2024-04-01"),
        ("week", ["2020-W52", "2020-W53", "2021-W01"], "2021-01-11"),
        ("year", [2019, 2020, 2021], "2022-01-01"),
        ("time", [1700000000, 1700003600, 1700007200], "2023-11-15 01:13:20"),
        ("timestamp", [1700000000000, 1700003600000], "2023-11-15 00:13:20"),
        ("date", [45292, 45293, 45294], "2024-01-04"),
        ("step", [2019, 2020, 2021], "2022"),
        ("t", [0, 10, 20, 40], "50"),
        ("date", ["2024-01-01 22:00", "2024-01-01 23:00", "2024-01-01 24:00"], "2024-01-02 01:00:00"),
        ("date", ["2024-01-01 12:00", "2024-01-02 12:00", "2024-01-04 12:00"], "2024-01-05 12:00:00"),
        (
            "date",
            ["2024-03-15", "2024-03-22", "2024-03-28", "2024-04-05", "2024-04-12", "2024-04-19", "2024-04-26"],
            "2024-05-03",
        ),
    ],
)
def test_next_time_continues_the_column(name, times, expected):
    assert align_rows(times, name).format_next_time() == expected


def test_ambiguous_order_is_refused_until_it_is_set():
    times = ["01/01/2024", "01/02/2024", "01/03/2024"]
    error = catch_error(align_rows, times)
    assert (error.code, error.setting, error.location) == ("ambiguous_date_order", "read.date_order", "data.csv:3")
    assert align_rows(times, read={"date_order": "mdy"}).format_next_time() == "2024-01-04"
    assert align_rows(times, read={"date_format": "%d/%m/%Y"}).format_next_time() == "2024-04-01"


def test_dates_that_fit_both_orders_alike_leave_the_order_unknown():
    assert align_rows(["01/01/20", "01/01/21", "01/01/22"]).time_format.date_order is None


@pytest.mark.parametrize("read", [{"date_order": "dmy"}, {"date_format": "%d/%m/%y"}])
@pytest.mark.parametrize("first_year", range(1930, 2020, 13))
def test_two_digit_years_stay_together(read, first_year):
    times = pd.date_range(f"{first_year}", "2023-12-01", freq="QS")
    aligned = align_rows(times.strftime("%d/%m/%y"), read=read)
    assert parse_rows([f"{times[0]:%d/%m/%y}"], aligned.time_format)[0] == times[0]
    assert aligned.align_new_rows(["01/01/24"]).format_next_time() == "2024-04-01"


@pytest.mark.parametrize(
    ("header", "frequency", "pattern"),
    [
        ("date", "D", "%m/%d/%y"),
        ("date", "D", "%d/%m/%Y"),
        ("date", "D", "%Y%j"),
        ("period", "W-MON", "%G%V"),
        ("date", "W-MON", "%G-%V"),
        ("month", "MS", "%Y%m"),
        ("date,hour", "15min", "%Y-%m-%d,%-H%M"),
        ("date,hour", "h", "%Y-%m-%d,%H"),
    ],
)
def test_single_row_is_parsed_as_among_all_rows(header, frequency, pattern):
    times = pd.date_range("2011-01-03", periods=200, freq=frequency)
    rows = [row.replace(",0", ",") if "%-H" in pattern else row for row in times.strftime(pattern)]
    stored = json.dumps(asdict(align_rows(rows, header).time_format))
    for index in [0, 1, *np.random.default_rng(0).integers(len(rows), size=6)]:
        assert parse_rows([rows[index]], TimeFormat(**json.loads(stored)), header)[0] == times[index]


def test_inferring_and_parsing_cost_one_parse(monkeypatch):
    calls, parse = [], TimeParser.parse_texts
    monkeypatch.setattr(TimeParser, "parse_texts", lambda *args: calls.append(args) or parse(*args))
    table = make_table(pd.date_range("2024", periods=40).strftime("%d/%m/%Y"))
    parse_timestamps(table, ["date"], infer_time_format(table, ["date"], None, Read()))
    assert len(calls) == 1


PIECES = [
    "2024",
    "2021",
    "24",
    "53",
    "1",
    "0",
    "366",
    "-",
    "/",
    " ",
    " - ",
    "W",
    "Q",
    "FY",
    ":00",
    " CET",
    "2024-03-31",
    "٣",
]


@settings(max_examples=100, derandomize=True)
@given(
    st.lists(
        st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=2, max_size=2),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["date,period", "year,week", "year,doy", "fy,quarter", "year,dekad", "week,note", "date,hour"]),
    st.sampled_from([{}, {"timezone": "Europe/Berlin"}, {"frequency": "QE-MAR"}, {"frequency": "W-SUN"}]),
)
def test_any_text_gives_a_grid_or_an_input_error(cells, header, options):
    with contextlib.suppress(InputError):
        assert align_rows(list(map(",".join, cells)), header, **options).format_next_time()


def test_memoized_result_is_not_reused_for_other_settings():
    table = make_table(["FY2022", "FY2023", "FY2024"])
    assert infer_time_format(table, ["date"], None, Read()).fiscal_start_month is None
    assert infer_time_format(table, ["date"], None, Read(), "YS-APR").fiscal_start_month == 4
    timestamps = parse_timestamps(table, ["date"], TimeFormat(fiscal_start_month=10))
    assert pd.Timestamp(timestamps.ticks[0], unit="us") == pd.Timestamp("2021-10-01")
