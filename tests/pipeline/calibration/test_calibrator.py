"""Prediction intervals, checked against known distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import forecaster
from forecaster.scoring.metrics import compute_scores
from forecaster.scoring.tables import build_scored_rows
from tests.helpers import TINY_MLP_SETTINGS, make_long_table, make_weekly_series, train_job
from tests.pipeline.helpers import INTERVAL_SETTINGS, predict_future


def compute_interval_widths(forecast):
    return np.diff(forecast.quantiles)[:, :, 0, 0]


def test_interval_width_follows_the_forecast_hour():
    noise = np.where(np.arange(24 * 41 + 5) % 24 < 12, 10.0, 1.0)
    data = make_long_table(np.random.default_rng(0).normal(300, noise, (15, len(noise)))[:, :-24], "h")
    forecast = predict_future(
        data, **INTERVAL_SETTINGS, series="id", model="mean", horizon=24, split={"val": 240, "test": 60}
    )
    coverage = np.diff(norm.cdf(forecast.quantiles[:, :, 0], 300, noise[-24:, None]))[..., 0]
    assert [coverage[:, noise[-24:] == noise_scale].mean() for noise_scale in (1, 10)] == pytest.approx(
        [0.8, 0.8], abs=0.06
    )


@pytest.mark.parametrize("model", ["mean", TINY_MLP_SETTINGS["model"]], ids=str)
@pytest.mark.slow
def test_asymmetric_quantile_levels_are_calibrated_separately(model):
    data = make_weekly_series(5000).assign(y=30 + np.random.default_rng(0).exponential(10, 5000))
    test_split = train_job(
        data, **TINY_MLP_SETTINGS | {"model": model}, quantiles=[0.2, 0.9], split={"val": 0.3, "test": 0.3}
    ).split_forecasts["test"]
    assert (test_split.actual[..., None] <= test_split.forecast.quantiles).mean(axis=(0, 1, 2)) == pytest.approx(
        [0.2, 0.9], abs=0.04
    )


def test_widths_grow_smoothly_with_few_origins():
    weather = pd.Series(np.random.default_rng(0).normal(0, 8, 500)).ewm(alpha=0.3).mean()
    interval_widths = compute_interval_widths(
        predict_future(
            make_weekly_series(500).assign(y=40 + weather),
            **INTERVAL_SETTINGS | TINY_MLP_SETTINGS,
            horizon=14,
            scaling="standard",
        )
    )[0]
    assert (interval_widths / np.maximum.accumulate(interval_widths)).min() > 0.95


def test_intervals_are_not_empty_for_series_with_little_history():
    data = make_long_table(np.random.default_rng(0).normal(100, 10, (5, 400)))
    day = data.index % 400
    data.loc[(data["id"] == 1) & (day > 250) & (day < 399), "y"] = np.nan
    interval_widths = compute_interval_widths(
        predict_future(
            data[(data["id"] > 0) | (day == 399)], **INTERVAL_SETTINGS, series="id", model="naive", horizon=3
        )
    )
    assert (interval_widths > 20).all()


def test_intervals_widen_with_errors_after_training_and_after_a_refit():
    """A level shift increases the forecast errors but not the variance of the differences."""
    data = make_weekly_series(400).assign(
        y=100 + np.random.default_rng(0).normal(size=400) + 6 * (np.arange(400) >= 340)
    )
    run = forecaster.train({"target": "y", "model": "mean", "horizon": 5} | INTERVAL_SETTINGS, data[:340])

    def compute_mean_width(table):
        return (table["q0.9"] - table["q0.1"]).mean()

    assert compute_mean_width(forecaster.predict(run, data[340:])) > 2 * compute_mean_width(run.forecast)
    assert compute_mean_width(forecaster.train_final(run, data).forecast) > 2 * compute_mean_width(run.forecast)
    pd.testing.assert_frame_equal(
        forecaster.predict(run, data, origin=data["date"][339])[:2], forecaster.predict(run, horizon=2)
    )


def test_point_forecast_is_inside_its_interval():
    forecast = predict_future(
        make_weekly_series().assign(y=lambda frame: 100.0 + 2 * frame.index),
        **INTERVAL_SETTINGS,
        model="naive",
        horizon=7,
    )
    assert ((forecast.quantiles[..., 0] <= forecast.points) & (forecast.points <= forecast.quantiles[..., 1])).all()


def test_discontinued_series_does_not_widen_other_intervals():
    sales = np.random.default_rng(0).poisson(np.array([[140], [35], [20], [70]]), (4, 80))
    sales[3, 60:] = 0
    weeks = pd.date_range("2024-01-01", periods=80, freq="7D")
    config = {"target": "y", "series": "id", "model": "ses", "horizon": 4, "totals": [4], "quantiles": [0.05, 0.95]}
    margins = [
        forecaster.train(config, make_long_table(values).assign(date=np.tile(weeks, len(values)))).totals.eval(
            "`q0.95` - forecast"
        )[0]
        for values in (sales, sales[:3])
    ]
    assert margins[0] == pytest.approx(margins[1], rel=0.3)


@pytest.mark.parametrize("model", ["naive", "linear", {"type": "mlp", "units": [8]}], ids=str)
@pytest.mark.slow
def test_calibrated_intervals_reach_nominal_coverage_at_every_step(model):
    rng = np.random.default_rng(0)
    walks = [
        make_weekly_series(300).assign(id=index, y=np.cumsum(rng.normal(size=300)) * 10 ** (index % 3))
        for index in range(30)
    ]
    options = {
        "series": "id",
        "horizon": 4,
        "n_steps": 7,
        "season": 1,
        "non_negative": False,
        "training": {"epochs": 1},
    }
    job_result = train_job(
        pd.concat(walks), model=model, quantiles=[0.1, 0.5, 0.9], split={"val": 100, "test": 100}, **options
    )
    scores = compute_scores(
        build_scored_rows(job_result.split_forecasts["test"], job_result.experiment, np.ones((2, 30, 1)))
    )
    assert all(0.74 < step["coverage"] < 0.86 for step in scores["by_step"].values())
    assert scores["by_step"]["4"]["width"] / scores["by_step"]["1"]["width"] == pytest.approx(2, rel=0.2)


def test_quantiles_without_validation_rows_are_labelled_uncalibrated():
    job_result = train_job(make_weekly_series(), model="naive", quantiles=[0.1, 0.9], split={"val": 0})
    assert "uncalibrated" in job_result.choices[-1]


def test_interval_of_a_series_with_one_value_is_not_empty():
    """`ses` estimates no spread from one value, and the other series are too short for a cold start."""
    data = make_long_table(np.random.default_rng(0).poisson(20, (5, 80)), "7D")
    data = data[(data["id"] > 0) | (data["date"] == data["date"].max())]
    settings = {"series": "id", "model": "ses", "horizon": 3, "cycles": [52]}
    interval_widths = compute_interval_widths(predict_future(data, **settings, **INTERVAL_SETTINGS))
    assert interval_widths[0].mean() > 0.5 * interval_widths[1:].mean()
