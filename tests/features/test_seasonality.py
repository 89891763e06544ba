"""Detection of seasonal periods."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forecaster
from tests.helpers import make_job, make_weekly_series, train_job


def make_periodic_values(period, row_count, seed=0):
    rng = np.random.default_rng(seed)
    return np.resize(rng.permutation(np.linspace(50, 150, period)), row_count) + rng.normal(0, 1, row_count)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 60))
def test_period_is_detected_in_periodic_data_and_not_in_noise(seed, period):
    noise = np.random.default_rng(seed).normal(size=500)
    for values, cycles in [(make_periodic_values(period, 500, seed), [period]), (noise, []), (noise.cumsum(), [])]:
        assert make_job(pd.DataFrame({"y": values}), model="naive").experiment.cycles == cycles


@pytest.mark.parametrize("model", ["ets", "theta", "linear"])
def test_models_use_the_detected_period_while_metrics_keep_the_default_season(model):
    data = make_weekly_series(311).assign(y=make_periodic_values(11, 311))
    run = forecaster.train({"target": "y", "model": model, "horizon": 11}, data[:300])
    np.testing.assert_allclose(run.forecast["forecast"], data["y"][300:], atol=5)
    assert (run.experiment.season, run.record.data["Cycles"]) == (7, "11 steps")


def test_hourly_data_has_daily_and_weekly_periods():
    hours = np.arange(24 * 69)
    values = 100 * (hours // 24 % 7 < 5) * np.sin(np.pi * hours / 24) ** 2 + np.random.default_rng(0).normal(
        20, 1, len(hours)
    )
    data = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=len(hours), freq="h"), "y": values})
    job_result = train_job(data[:-24], model="linear", horizon=24)
    assert job_result.experiment.cycles == [24, 168]
    np.testing.assert_allclose(job_result.split_forecasts["future"].forecast.points.ravel(), values[-24:], atol=8)


def test_periods_are_detected_from_training_rows_only():
    values = np.append(np.random.default_rng(0).normal(100, 1, 200), make_periodic_values(11, 300))
    assert (
        make_job(make_weekly_series(500).assign(y=values), model="naive", split={"train": 200}).experiment.cycles == []
    )
