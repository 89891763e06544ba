import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from forecaster.core.imputation import fill_forward, fill_seasonally
from tests.helpers import train_job


def fill_reference(values, season):
    result, last_observed_row = pd.Series(values).ffill().to_numpy(copy=True), 0
    for row, value in enumerate(values):
        if not np.isnan(value):
            last_observed_row = row
        elif season > 1 and row - last_observed_row > 2:
            seasonal_values = [candidate for candidate in values[row::-season][1:5] if not np.isnan(candidate)]
            result[row] = seasonal_values[0] if seasonal_values else result[row]
    return result


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_imputation_matches_a_per_series_reference(seed, season):
    rng = np.random.default_rng(seed)
    values, offsets = np.where(rng.random(60) < 0.6, np.nan, rng.normal(size=60)), np.array([0, 25, 25, 60])
    series = np.split(values, offsets[1:-1])
    for actual, period in [
        (fill_forward(values[:, None], offsets), 1),
        (fill_seasonally(values[:, None], offsets, season), season),
    ]:
        np.testing.assert_array_equal(
            actual[:, 0], np.concatenate([fill_reference(series_values, period) for series_values in series])
        )


def test_gap_before_the_origin_keeps_the_daily_seasonality():
    steps = np.arange(984)
    expected = 20 + 3 * np.sin(2 * np.pi * steps / 24)
    values = expected + np.random.default_rng(0).normal(0, 0.3, len(steps))
    data = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=len(steps), freq="h"), "y": values})
    job_result = train_job(data[:960].drop(index=range(942, 958)), model="linear", horizon=24)
    assert np.abs(job_result.split_forecasts["future"].forecast.points.ravel() - expected[960:]).max() < 0.8
