import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.errors import InputError
from tests.helpers import make_job, make_long_table, make_weekly_series, train_job
from tests.pipeline.helpers import INTERVAL_SETTINGS, predict_future


def make_declining_series(negatives):
    values = np.linspace(200, 2, 100).round()
    values[list(negatives)] = list(negatives.values())
    return make_weekly_series(100).assign(y=values)


@pytest.mark.parametrize(
    ("negatives", "is_floored"),
    [({10: -1, 11: -2, 40: -1}, True), ({99: -1}, True), ({90: -0.5, 91: -1.5}, False), ({99: -0.5}, False)],
    ids=str,
)
def test_zero_floor_is_kept_for_returns_and_removed_for_negative_prices(negatives, is_floored):
    assert (predict_future(make_declining_series(negatives), model="drift", horizon=9).points.min() == 0) == is_floored


def test_zero_floor_ignores_rows_after_the_origin():
    run = forecaster.train({"target": "y", "model": "drift"}, make_declining_series({97: -0.5, 98: -1.5}))
    assert forecaster.predict(run, origin=make_weekly_series()["date"][90], horizon=30)["forecast"].min() == 0


@pytest.mark.parametrize(
    ("name", "unit", "settings", "upper_bound"),
    [("y", "%", {}, 100), ("share_pct", "", {}, 100), ("y", "", {}, 108), ("y", "", {"bounds": [None, 104]}, 104)],
)
def test_percentage_or_bounded_target_has_an_upper_bound(name, unit, settings, upper_bound):
    data = make_weekly_series(50).assign(**{name: [f"{50 + step}{unit}" for step in range(50)]})
    forecast = predict_future(data, target=name, model="drift", horizon=9, **INTERVAL_SETTINGS, **settings)
    assert forecast.points.max() == upper_bound
    assert forecast.quantiles.max() < upper_bound + 0.1


def test_forecasts_are_non_negative_unless_disabled():
    declining_data = make_weekly_series(30).assign(y=np.arange(30.0)[::-1])
    minimums = [
        train_job(declining_data, model="drift", horizon=5, **settings).split_forecasts["future"].forecast.points.min()
        for settings in ({}, {"non_negative": False})
    ]
    assert minimums == [0, -5]


def test_series_with_negative_values_is_not_clipped():
    declining_data = make_weekly_series(100).assign(y=90.0 - np.arange(100))
    assert train_job(declining_data, model="naive").split_forecasts["future"].forecast.points.item() == -9
    assert (
        train_job(declining_data, model="naive", non_negative=True).split_forecasts["future"].forecast.points.item()
        == 0
    )


def make_capacity_data(capacities):
    """Return 60 days of about 50 for each row of `capacities`, which holds the capacity of the following days."""
    capacities = np.pad(np.array(capacities, float), ((0, 0), (60, 0)), constant_values=99)
    values = np.random.default_rng(0).normal(50, 2, capacities.shape)
    values[:, 60:] = np.nan
    return make_long_table(values).assign(capacity=capacities.ravel())


CAPACITY_SETTINGS = {"series": "id", "model": "ses", "horizon": 3, "covariates": {"future": ["capacity"]}}


def test_covariate_bounds_each_step_after_the_gap_and_each_total():
    data = make_capacity_data([[1, 10, 20, 99]])
    forecast = predict_future(data, bounds=[0, "capacity"], gap=1, totals=[2], **CAPACITY_SETTINGS, **INTERVAL_SETTINGS)
    np.testing.assert_allclose(forecast.points.ravel(), [10, 20, 50], rtol=0.05)
    assert forecast.quantiles[0, :2, 0, 1].tolist() == [10, 20]
    assert forecast.totals.quantiles.max() == 30


def test_bound_of_an_aggregate_is_the_sum_of_its_series_bounds():
    data = make_capacity_data([[10, 20, -1], [30, 5, 7]])
    forecast = predict_future(data, bounds=[0, "capacity"], hierarchy="id", **CAPACITY_SETTINGS, **INTERVAL_SETTINGS)
    assert forecast.points[0].ravel().tolist() == forecast.quantiles[0, :, 0, 1].tolist() == [40, 25, 7]


def test_covariate_bound_is_required_by_a_model_without_covariates():
    result = train_job(make_capacity_data([[10, 20]]), bounds=["capacity", None], **CAPACITY_SETTINGS)
    assert any("Values of capacity are needed" in notice for notice in result.notices)


def test_target_without_its_own_bounds_keeps_the_default_floor():
    data = make_weekly_series(30).assign(y=np.arange(30.0)[::-1], z=np.arange(30.0)[::-1])
    forecast = predict_future(data, target=["y", "z"], model="drift", horizon=5, bounds={"z": [-2, None]})
    assert forecast.points[0, -1].tolist() == [0, -2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": [0, "capacty"]}, "add it to covariates.future"),
        ({"bounds": {"z": [0, 1]}}, "not a target"),
        ({"bounds": {"y": [1, 0]}}, "greater upper bound"),
        ({"bounds": [0, True]}, "Give a number"),
        ({"bounds": [0, "capacity"], "covariates": {"future": "capacity", "categorical": "capacity"}}, "categorical"),
    ],
)
def test_invalid_bounds_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_job(make_capacity_data([[1, 2, 3]]), **CAPACITY_SETTINGS | settings)


def test_daily_capacity_is_refused_as_the_bound_of_weekly_sums():
    data = pd.DataFrame({"date": pd.date_range("2025-01-06", periods=210), "y": 100.0, "capacity": 250.0})
    settings = {"aggregate": "sum", "frequency": "W", "bounds": [0, "capacity"], "covariates": {"future": ["capacity"]}}
    with pytest.raises(forecaster.InputError) as raised:
        train_job(data, model="naive", **settings)
    assert raised.value.setting == "bounds"
