from dataclasses import replace

import pandas as pd
import pytest

from forecaster.ingestion.timestamps.time_format import TimeFormat
from forecaster.ingestion.timestamps.timezones import find_skipped_hour_rows
from tests.ingestion.timestamps.helpers import align_rows, catch_error, make_table

AUTUMN = pd.date_range("2022-10-29", "2022-10-31 23:00", freq="h", tz="Europe/Berlin")


def make_period_rows(start, minutes=30):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(days=3), freq=f"{minutes}min", tz="Europe/London")
    numbers = pd.Series(times[:-1].date).groupby(times[:-1].date).cumcount() + 1
    return [f"{time:%F},{number}" for time, number in zip(times, numbers, strict=False)], str(times[-1])


def test_clock_change_with_offsets_or_a_timezone():
    for aligned in (align_rows(AUTUMN), align_rows(AUTUMN.tz_localize(None), timezone="Europe/Berlin")):
        assert (aligned.steps, aligned.format_next_time()) == (list(range(73)), "2022-11-01 00:00:00+01:00")
    assert align_rows(AUTUMN.tz_localize(None)[::-1], timezone="Europe/Berlin").steps == list(range(73))[::-1]


@pytest.mark.parametrize(
    "pattern",
    [
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}",
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M} (CET/CEST)",
        "{0:%d/%m/%Y %H:%M:%S} ({0:%Z}) - {1:%d/%m/%Y %H:%M:%S} ({1:%Z})",
        "{0:%Y-%m-%d %H:%M}–{1:%H:%M}",
        "{0:%Y-%m-%dT%H:%M%z}/{1:%Y-%m-%dT%H:%M%z}",
        "{0:%Y-%m-%d},{0:%H:%M} - {1:%H:%M}",
        "{0:%Y-%m-%d},{0:%H:%M}-{1:%H:%M}",
        "{0:%Y-%m-%d},{0:%H:%M %Z}",
        "{0:%m/%d/%Y %I:%M %p %Z}",
        "{0:%Y-%m-%d %H:%M} Europe/Berlin",
        "{0:%Y-%m-%d %I %p} Central European Time",
        "{0:%a %b %d %Y %H:%M:%S GMT%z} (Central European Time)",
    ],
)
def test_ranges_and_zone_names_over_a_clock_change(pattern):
    rows = [pattern.format(time, time + pd.Timedelta("1h")) for time in AUTUMN]
    aligned = align_rows(rows[:-1], "day,slot" if "," in pattern else "MTU", timezone="Europe/Berlin")
    assert aligned.steps == list(range(72))
    assert aligned.align_new_rows(rows[-1:]).format_next_time() == "2022-11-01 00:00:00+01:00"


def test_gmt_is_local_beside_bst_and_otherwise_an_offset():
    rows = AUTUMN.tz_convert("Europe/London").strftime("%Y-%m-%d %H:%M %Z")
    assert align_rows(rows, timezone="Europe/London").format_next_time() == align_rows(rows[-9:]).format_next_time()


def test_skipped_hour_is_found_and_refused():
    times = pd.date_range("2024-03-31", periods=4, freq="h")
    mask = find_skipped_hour_rows(make_table(times), ["date"], TimeFormat(), "Europe/Berlin")
    assert mask.tolist() == [False, False, True, False]
    error = catch_error(align_rows, times, timezone="Europe/Berlin")
    assert (error.code, error.setting, error.location) == ("clock_change", "timezone", "data.csv:4")


@pytest.mark.parametrize("start", ["2022-03-26", "2022-10-29"])
@pytest.mark.parametrize("minutes", [5, 15, 30])
def test_numbered_periods_need_the_timezone_when_clocks_change(start, minutes):
    rows, expected = make_period_rows(start, minutes)
    aligned = align_rows(rows, "date,period", timezone="Europe/London")
    assert (aligned.steps, aligned.format_next_time()) == (list(range(len(rows))), expected)
    assert catch_error(align_rows, rows, "date,period").setting == "timezone"


def test_period_past_the_end_of_its_day_is_refused():
    rows = [*make_period_rows("2022-06-01")[0], "2022-06-03,49"]
    assert catch_error(align_rows, rows, "date,period", timezone="Europe/London").location == "data.csv:146"


def test_new_periods_keep_their_duration():
    aligned = align_rows(make_period_rows("2022-06-01", 15)[0], "date,period")
    for stored in (aligned, replace(aligned, time_format=TimeFormat())):
        assert stored.align_new_rows(["2022-06-04,1", "2022-06-04,2"]).format_next_time() == "2022-06-04 00:30:00"


def test_hour_25_ends_the_long_day():
    aligned = align_rows(make_period_rows("2022-10-29", 60)[0], "date,hour", timezone="Europe/London")
    assert (aligned.steps, aligned.format_next_time()) == (list(range(73)), "2022-11-01 01:00:00+00:00")
