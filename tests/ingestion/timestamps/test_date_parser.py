from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from forecaster.config.sections import Read
from forecaster.ingestion.timestamps.date_parser import infer_time_format, make_row_numbers, parse_timestamps
from forecaster.ingestion.timestamps.time_format import TimeFormat
from tests.ingestion.timestamps.helpers import align_rows, catch_error, make_table, parse_rows


@pytest.mark.parametrize("day", range(13, 31, 4))
@pytest.mark.parametrize(("order", "pattern"), [("dmy", "04/{}/2024"), ("mdy", "{}/04/2024")])
def test_known_order_binds(order, pattern, day):
    error = catch_error(parse_rows, ["04/04/2024", pattern.format(day)], TimeFormat(date_order=order))
    assert (error.code, error.location, error.value) == ("date_order_mismatch", "data.csv:3", pattern.format(day))


def test_unknown_order_accepts_only_a_single_reading():
    assert list(parse_rows(["13/03/2024"], TimeFormat())) == [pd.Timestamp("2024-03-13")]
    assert list(parse_rows(["03/03/2024"], TimeFormat())) == [pd.Timestamp("2024-03-03")]
    error = catch_error(parse_rows, ["02/03/2024"], TimeFormat())
    assert (error.code, error.value) == ("ambiguous_date_order", "02/03/2024")
    assert "2024-03-02" in str(error)
    assert "2024-02-03" in str(error)


@pytest.mark.parametrize("text", ["soon", "2024-02-30", "2024-01-02 25:00", "2024-01-02 13:00 pm", ""])
def test_text_that_is_no_time_is_refused(text):
    error = catch_error(parse_rows, ["2024-01-01", text], TimeFormat(date_order="dmy"))
    assert (error.code, error.location, error.value) == ("invalid_time", "data.csv:3", text)


@pytest.mark.parametrize(
    ("time_format", "text"),
    [
        (TimeFormat(date_order="dmy"), "03/01/2024"),
        (TimeFormat(date_format="%d.%m.%y"), "03.01.24"),
        (TimeFormat(date_format="excel"), "45294"),
        (TimeFormat(number_format="epoch_s"), "1704240000"),
    ],
)
def test_iso_and_typed_cells_fit_any_format(time_format, text):
    expected = list(pd.date_range("2024-01-02", periods=2))
    for rows in (["2024-01-02", "2024-01-03"], pa.array(expected), ["2024-01-02", text]):
        assert list(parse_rows(rows, time_format)) == expected


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
@pytest.mark.parametrize(("is_typed", "repeats"), [(True, 1), (True, 50), (False, 1)])
def test_typed_and_distinct_iso_times_are_not_converted_to_text(monkeypatch, zone, is_typed, repeats):
    times = pd.date_range("2024-03-09", periods=90, freq="h", tz=zone).repeat(repeats)
    table = make_table(pa.array(times) if is_typed else times)
    monkeypatch.delattr(type(table), "get_text_column")
    parsed = parse_timestamps(table, ["date"], infer_time_format(table, ["date"], None, Read()))
    assert parsed.ticks[parsed.codes].tolist() == times.tz_localize(None).as_unit("us").asi8.tolist()
    assert (parsed.ticks - (parsed.offsets if zone else 0))[parsed.codes].tolist() == times.as_unit("us").asi8.tolist()


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("count", range(1600, 2200, 157))
def test_new_step_is_not_a_year(count, is_stored):
    aligned = align_rows(range(1, count), "d", time="d")
    aligned = aligned if is_stored else replace(aligned, time_format=TimeFormat())
    assert aligned.align_new_rows([count]).format_next_time() == str(count + 1)


@pytest.mark.parametrize("zone", ["EST", "CEST", "Europe/Berlin", "UTC"])
@pytest.mark.parametrize("pattern", ["%Y-%m-%d %H:%M %Z", "%a %b %d %H:%M:%S %Z %Y"])
def test_zone_name_in_date_format_keeps_the_local_clock(pattern, zone):
    times = pd.date_range("2024-10-05", periods=3, freq="h")
    aligned = align_rows(times.strftime(pattern.replace("%Z", zone)), read={"date_format": pattern})
    assert aligned.format_next_time() == "2024-10-05 03:00:00" + "+00:00" * (zone == "UTC")


def test_rows_are_numbered_per_series():
    timestamps = make_row_numbers(np.array([0, 1, 0, 0, 1]))
    assert (timestamps.ticks[timestamps.codes].tolist(), timestamps.are_steps) == ([0, 0, 1, 2, 1], True)
