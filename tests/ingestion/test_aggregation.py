"""A sum or mean of an incomplete set of readings is missing."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import format_future_times
from tests.ingestion.export_helpers import (
    DAILY,
    MONDAY,
    WEEKLY,
    assert_refused,
    assert_steps_equal,
    assert_sums_equal,
    compute_steps,
    load_rows,
    make_readings,
    merge_exports,
    merge_rows,
)


@pytest.mark.parametrize(
    ("readings", "settings", "expected_values", "expected_next_time"),
    [
        (("2024-01-03", "2024-01-24"), WEEKLY, [7, 7], "2024-01-22"),
        (("2024-01-01", "2024-01-19", "B"), WEEKLY, [5, 5, 5], "2024-01-22"),
        (("2024-01-01", "2024-01-17"), WEEKLY | {"as_of": "2024-01-21"}, [7, 7, 3], "2024-01-22"),
        (("2024-01-01", "2024-01-03 09:00", "h"), DAILY, [24, 24], "2024-01-03"),
        (("2024-01-01", "2024-01-03 09:00", "h"), DAILY | {"aggregate": "mean"}, [1, 1], "2024-01-03"),
        (("2024-01-15", "2024-04-10"), {"frequency": "ME", "aggregate": "sum"}, [29, 31], "2024-04-30"),
        (("2021-06-01", "2024-02-01", "MS"), {"frequency": "Y", "aggregate": "sum"}, [12, 12], "2024-01-01"),
    ],
)
def test_partly_covered_step_is_dropped(readings, settings, expected_values, expected_next_time):
    dataset = load_rows(make_readings(*readings), **settings)
    assert dataset.panel.targets.ravel().tolist() == expected_values
    assert format_future_times(dataset) == [expected_next_time]


def test_sum_with_an_empty_cell_is_missing():
    rows = make_readings("2024-01-01", "2024-01-21")
    rows.loc[8, "y"] = np.nan
    np.testing.assert_array_equal(load_rows(rows, **WEEKLY).panel.targets.ravel(), [7, np.nan, 7])


@pytest.mark.parametrize("ids", ["a", "ab"])
@pytest.mark.parametrize(("aggregate", "daily_value"), [("sum", 60), ("mean", 2.5)])
def test_day_with_an_outage_is_missing_until_its_readings_arrive(ids, aggregate, daily_value):
    rows = make_readings(MONDAY, "2025-03-12 23:00", "h", ids, 2.5)
    dataset = load_rows(rows.drop(range(100, 106)), frequency="D", aggregate=aggregate)
    np.testing.assert_array_equal(dataset.panel.targets[3:6, 0], [daily_value, np.nan, daily_value])
    assert_steps_equal(merge_rows(dataset, rows[100:106]).panel, compute_steps(rows, "D", aggregate))


@pytest.mark.parametrize(("absent_count", "expected"), [(2, 2.5), (3, np.nan)])
def test_min_coverage_accepts_a_share_of_absent_readings(absent_count, expected):
    rows = make_readings(MONDAY, "2025-03-12 23:00", "h", value=2.5).drop(range(100, 100 + absent_count))
    panel = load_rows(rows, frequency="D", aggregate="mean", min_coverage=0.9).panel
    np.testing.assert_array_equal(panel.targets[4], [expected])


@pytest.mark.parametrize("absent", [None, "missing"])
def test_hours_that_are_always_closed_are_no_outage(absent):
    rows = make_readings(MONDAY, "2025-04-11 23:00", "h").assign(y=np.arange(960) % 5 + 1)
    rows = rows[~rows["date"].dt.hour.isin([2, 3, 4])]
    assert_sums_equal(load_rows(rows, absent=absent, **DAILY), rows)


def test_hourly_counts_with_scattered_gaps_need_absent():
    rows = make_readings(MONDAY, "2025-04-11 23:00", "h").assign(y=np.arange(960) % 5 + 1)
    rows = rows[(np.random.default_rng(0).random(960) > 0.1) | (rows["date"].dt.hour == 23)]
    with assert_refused("ambiguous_absent", "absent"):
        load_rows(rows, **DAILY)
    assert_sums_equal(load_rows(rows, absent="zero", **DAILY), rows)


def test_single_readings_complete_an_hour():
    rows = pd.DataFrame({"date": pd.date_range(MONDAY, periods=400, freq="15min"), "id": "a", "y": np.arange(400) % 7})
    exports = [rows[:390], *(rows[index : index + 1] for index in range(390, 397))]
    assert_sums_equal(merge_exports(exports, aggregate="sum", frequency="h"), rows[:396], "h")


def test_meter_that_reports_late_is_missing_and_not_closed():
    rows = make_readings(MONDAY, "2025-03-07 03:45", "15min", "ab", 2.5)
    is_new = rows["date"] >= "2025-03-06 18:00"
    panel = merge_exports([rows[~is_new], rows[is_new][:-14]], aggregate="sum", frequency="h").panel
    assert_steps_equal(panel, compute_steps(rows[:-16], "h", absent="missing"))
    assert panel.closed_ids == []


def test_day_of_a_clock_change_is_complete():
    times = pd.date_range("2025-10-01", "2025-10-31 23:00", freq="h", tz="Europe/Berlin").tz_localize(None)
    rows = pd.DataFrame({"date": times, "id": "a", "y": np.arange(len(times))})
    assert_sums_equal(merge_exports([rows[:590], rows[590:]], timezone="Europe/Berlin", **DAILY), rows)


@pytest.mark.parametrize(("file_zone", "timezone"), [("America/New_York", None), ("UTC", "America/New_York")])
def test_transactions_with_offsets_are_summed_by_local_day(file_zone, timezone):
    minutes = np.sort(np.random.default_rng(0).choice(30 * 1440, 900, replace=False))
    times = pd.Timestamp("2024-03-01", tz="America/New_York") + pd.to_timedelta(minutes, "min")
    rows = pd.DataFrame({"date": times.tz_convert(file_zone).astype(str), "id": "a", "y": 1})
    for exports in ([rows], [rows, rows]):
        panel = merge_exports(exports, timezone=timezone, **DAILY).panel
        assert panel.targets.ravel().tolist() == rows.groupby(times.date).size().tolist()


def test_series_that_starts_within_a_covered_step_keeps_it():
    rows = pd.concat([make_readings("2024-01-01", "2024-01-21"), make_readings("2024-01-16", "2024-01-21", ids="b")])
    assert load_rows(rows, **WEEKLY).panel.targets.ravel().tolist() == [7, 7, 7, 6]


def test_weekly_rows_are_not_summed_to_months():
    with assert_refused("straddling_rows", "frequency"):
        load_rows(make_readings("2024-01-01", "2024-12-30", "W-MON", value=2.5), aggregate="sum", frequency="MS")


@pytest.mark.parametrize("absent_share", [0.02, 0.2, 0.45, 0.5, 0.55, 0.7, 0.85])
def test_days_with_absent_readings_are_missing_at_any_dropout_rate(absent_share):
    rows = make_readings("2024-01-01", "2024-04-30 23:00", "h", value=1.5)
    is_absent = np.random.default_rng(0).random(len(rows)) < absent_share
    rows = rows[~is_absent | (rows["date"].dt.day_of_year % 30 == 1)]
    expected = compute_steps(rows).where(compute_steps(rows, aggregate="count") == 24)
    assert_steps_equal(load_rows(rows, absent="missing", **DAILY).panel, expected)


def test_finer_readings_do_not_hide_an_outage():
    hourly = make_readings("2024-01-01", "2024-02-29 23:00", "h", value=4.0)
    finer = make_readings("2024-03-01", "2024-03-03 23:45", "15min")
    finer = finer[~finer["date"].between("2024-03-02 02:00", "2024-03-02 17:00")]
    expected = compute_steps(pd.concat([hourly, finer])).drop(pd.Timestamp("2024-03-02"))
    assert_steps_equal(merge_exports([hourly, finer], **DAILY).panel, expected)
