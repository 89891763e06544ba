import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecaster.core.timeline import MINUTE, SECOND
from tests.ingestion.timestamps.helpers import align_rows, catch_error

OFFSETS = [
    "15min",
    "h",
    "6h",
    "D",
    "3D",
    "B",
    "W-MON",
    "2W-THU",
    "4W-SUN",
    "MS",
    "ME",
    "BME",
    "BMS",
    "SMS",
    "QS",
    "QE-NOV",
    "YE",
    "WOM-3FRI",
    "bh",
]
OFFSETS += [pd.offsets.CustomBusinessDay(weekmask=days) for days in ("Mon Wed Fri", "Sun Mon Tue Wed Thu", "Sat Sun")]


@settings(max_examples=80, derandomize=True)
@given(st.sampled_from(OFFSETS), st.integers(0, 3000), st.sets(st.integers(1, 78), max_size=8))
def test_grid_matches_pandas_despite_gaps_and_its_name_reproduces_it(offset, start, gaps):
    times = pd.date_range(pd.Timestamp("2000-01-01 09:00") + pd.Timedelta(days=start), periods=85, freq=offset)
    rows = times[:80].delete(list(gaps))
    inferred = align_rows(rows, time="date")
    for aligned in (inferred, align_rows(rows, time="date", frequency=inferred.timeline.name)):
        assert [pd.Timestamp(aligned.format_next_time(lead=lead)) for lead in range(1, 6)] == list(times[80:])
        assert set(range(80)) - set(aligned.steps) == gaps


@pytest.mark.parametrize("frequency", ["M", "H", "B"])
def test_contradicting_frequency_is_refused(frequency):
    error = catch_error(align_rows, pd.date_range("2024-01-01", periods=91), frequency=frequency)
    assert (error.code, error.setting) == ("frequency_mismatch", "frequency")


@pytest.mark.parametrize("drift_rate", [0.02, 0.1, 0.3, 0.6])
@pytest.mark.parametrize(("step", "unit"), [(15, "s"), (30, "s"), (15, "m")])
def test_drifting_times_are_irregular_and_get_a_round_step(step, unit, drift_rate):
    intervals = step + (np.random.default_rng(0).random(600) < drift_rate)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(intervals.cumsum(), unit)
    error = catch_error(align_rows, times)
    assert (error.code, error.setting) == ("irregular_times", "aggregate")
    assert align_rows(times, aggregate="mean").timeline.step_duration == step * (SECOND if unit == "s" else MINUTE)


@pytest.mark.parametrize("mean_seconds", [4, 16, 50, 400, 1500, 9000])
def test_random_events_get_a_round_step_near_their_median_interval(mean_seconds):
    intervals = np.random.default_rng(0).exponential(mean_seconds, 500).round(3)
    timeline = align_rows(
        pd.Timestamp("2024") + pd.to_timedelta(intervals.cumsum(), "s").round("ms"), aggregate="mean"
    ).timeline
    assert timeline.name.rstrip("sminh") in ("", "2", "5", "10", "15", "30")
    assert 0.6 < timeline.step_duration / SECOND / np.median(intervals) < 1.6


@pytest.mark.parametrize("year", ["1024", "2014", "2042", "2204"])
@pytest.mark.parametrize("frequency", ["min", "h", "D", "MS"])
def test_frequency_survives_mistyped_years(frequency, year):
    rows = list(pd.date_range("2024-01-01", periods=100, freq=frequency).astype(str))
    rows[20], rows[70] = (year + rows[index][4:] for index in (20, 70))
    assert align_rows(rows).timeline.name == frequency
