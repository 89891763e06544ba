"""`covariates.monotonic`: the direction is exact, and a real effect keeps its size."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.errors import InputError
from forecaster.pipeline.fitting import fit_predictor
from forecaster.pipeline.preprocessing.monotonic import MonotonicResponse
from tests.helpers import TINY_MLP_SETTINGS, make_job, make_long_table

HORIZON = 7
COVARIATES = {"future": ["price", "promotion"], "monotonic": {"price": "decreasing", "promotion": "increasing"}}
SETTINGS = {"series": "id", "horizon": HORIZON, "model": "linear", "covariates": COVARIATES}
PRICE_COVARIATES = {"future": ["price"], "monotonic": {"price": "decreasing"}}


def build_table(values, **covariates):
    """Return a long table from [series, step] arrays, whose last `HORIZON` steps are future rows."""
    values = np.array(values, float)
    values[:, -HORIZON:] = np.nan
    return make_long_table(values).assign(**{name: column.ravel() for name, column in covariates.items()})


def make_sales_table(seed, elasticities, uplift=2.0, row_count=250):
    """Return sales of products with different levels and prices. Prices are highest at the weekly and yearly peaks."""
    rng = np.random.default_rng(seed)
    shape = (len(elasticities), row_count)
    days = np.arange(row_count)
    season = 0.3 * (days % 7 >= 5) + 0.3 * np.sin(2 * np.pi * days / 365)
    relative_price = np.exp(0.3 * season + rng.uniform(-0.15, 0.15, shape))
    promotion = (rng.random(shape) < 0.15).astype(float)
    mean = rng.uniform(50, 500, (shape[0], 1)) * np.exp(season) * uplift**promotion
    sales = mean * relative_price ** np.array(elasticities)[:, None] * rng.normal(1, 0.03, shape)
    return build_table(sales, price=relative_price * rng.uniform(1, 100, (shape[0], 1)), promotion=promotion)


def fit_scenario_function(data, **settings):
    """Return a function from the future values of covariates, each broadcastable to [series, step], to a forecast."""
    job = make_job(data, **SETTINGS | settings)
    predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
    origins = job.panel.forecast_origins
    future_rows = job.panel.get_flat_rows(origins)[:, None] + 1 + np.arange(HORIZON)

    def predict_scenario(**future_values):
        covariates = {name: column.copy() for name, column in job.panel.covariates.items()}
        for name, values in future_values.items():
            covariates[name][future_rows] = values
        return predictor.predict(replace(job.panel, covariates=covariates), origins)

    return predict_scenario


def compute_mean_prices(data):
    return data.groupby("id").price.mean().to_numpy()[:, None]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "regression", "transform": "log", "totals": [3]},
        {"model": {"type": "ensemble", "members": ["linear", "naive"]}, "point": "median"},
        pytest.param(TINY_MLP_SETTINGS, marks=pytest.mark.slow),
        pytest.param({"model": "lightgbm"}, marks=pytest.mark.slow),
    ],
)
def test_forecast_and_quantiles_never_rise_with_prices(settings):
    data = make_sales_table(0, [-2, 1, 0], row_count=150)
    predict_scenario = fit_scenario_function(data, quantiles=[0.05, 0.5, 0.95], **settings)
    rng = np.random.default_rng(0)
    for _ in range(8):
        prices = compute_mean_prices(data) * rng.lognormal(0, 0.3, (3, HORIZON))
        low = predict_scenario(price=prices)
        high = predict_scenario(price=prices * rng.choice([1, 1.01, 1.3, 100], prices.shape))
        assert (high.points <= low.points + 1e-9).all()
        assert (high.quantiles <= low.quantiles + 1e-9).all()
        assert not high.totals or (high.totals.quantiles <= low.totals.quantiles + 1e-9).all()


def test_every_level_of_a_hierarchy_is_monotone():
    data = make_sales_table(1, [-3, 0, -1], row_count=150)
    predict_scenario = fit_scenario_function(data, hierarchy=["id"], quantiles=[0.1, 0.9])
    prices = np.vstack([data.price.mean(), *[compute_mean_prices(data)] * 2])
    low, high = (predict_scenario(price=prices * factor) for factor in (0.9, 1.1))
    assert (high.points <= low.points + 1e-9).all()
    assert (high.quantiles <= low.quantiles + 1e-9).all()


@pytest.mark.parametrize("seed", range(4))
def test_each_series_keeps_its_elasticity_and_uplift_despite_a_confounded_season(seed):
    rng = np.random.default_rng(seed)
    elasticities, uplift = rng.uniform(-3, -0.5, 1 + 2 * seed), rng.uniform(1.2, 6)
    data = make_sales_table(seed, elasticities, uplift, row_count=400)
    predict_scenario = fit_scenario_function(data)
    low, high, promoted = (
        predict_scenario(price=compute_mean_prices(data) * factor, promotion=promotion).points[:, 0, 0]
        for factor, promotion in [(0.9, 0), (1.1, 0), (1.1, 1)]
    )
    np.testing.assert_allclose(np.log(high / low) / np.log(1.1 / 0.9), elasticities, rtol=0.1, atol=0.1)
    np.testing.assert_allclose(promoted / high, uplift, rtol=0.05)


def test_uplift_of_sparse_counts_is_unbiased_and_shared_with_a_first_promotion():
    rng = np.random.default_rng(0)
    promotion = (rng.random((30, 300)) < 0.15).astype(float)
    promotion[0] = 0
    data = build_table(rng.poisson(0.7 * 3**promotion), promotion=promotion)
    covariates = {"future": ["promotion"], "monotonic": {"promotion": "increasing"}}
    predict_scenario = fit_scenario_function(data, covariates=covariates)
    ratios = predict_scenario(promotion=1).points / predict_scenario(promotion=0).points
    np.testing.assert_allclose([ratios[0].mean(), ratios.mean()], 3, rtol=0.1)


def test_signed_target_gets_an_additive_effect():
    rng = np.random.default_rng(0)
    price = rng.uniform(-2, 2, (2, 300))
    data = build_table(np.array([[-5], [-50]]) * (price + rng.normal(0, 0.1, price.shape)), price=price)
    points = fit_scenario_function(data, covariates=PRICE_COVARIATES)(price=1.5).points
    np.testing.assert_allclose(points.mean(axis=(1, 2)), [-7.5, -75], rtol=0.05)


def test_curve_that_reaches_zero_is_followed_after_a_span_of_zeros():
    rng = np.random.default_rng(0)
    wind = rng.uniform(0, 14, (1, 900))
    wind[:, -60:] = 1
    data = build_table(100 * ((wind - 3) / 8).clip(0, 1) ** 1.5 * rng.normal(1, 0.02, wind.shape), wind=wind)
    predict_scenario = fit_scenario_function(data, covariates={"future": ["wind"], "monotonic": {"wind": "increasing"}})
    points = predict_scenario(wind=np.array([0, 2, 7, 9, 13, 14, 30])).points.ravel()
    np.testing.assert_allclose(points, [0, 0, 35.4, 65, 100, 100, 100], atol=6)


@pytest.mark.parametrize("price_noise", [0, 0.002])
def test_near_constant_price_has_a_bounded_effect(price_noise):
    rng = np.random.default_rng(0)
    data = build_table(rng.normal(100, 5, (1, 300)), price=rng.normal(10, price_noise, (1, 300)))
    points = fit_scenario_function(data, covariates=PRICE_COVARIATES)(price=13.2).points
    np.testing.assert_allclose(points, 100, rtol=0.1)


def test_fit_ignores_the_rows_after_its_stops():
    job = make_job(make_sales_table(0, [-1, -2]), **SETTINGS)
    stops = np.array([150, 0])
    targets = job.panel.targets.copy()
    targets[150:] *= job.panel.covariates["price"][150:, None]
    original, changed = (
        MonotonicResponse.fit(job.experiment, panel, stops).apply(job.panel).panel.targets
        for panel in (job.panel, replace(job.panel, targets=targets))
    )
    np.testing.assert_array_equal(original, changed)


def test_stored_run_repeats_its_forecast_and_handles_a_new_series(without_report):
    data = make_sales_table(0, [-2, -2, -2], row_count=150)
    run = forecaster.train({"target": "y"} | SETTINGS, data[data.id < 2])
    np.testing.assert_allclose(forecaster.predict(run).forecast, pd.read_csv(run.path / "forecast.csv").forecast)
    assert len(forecaster.predict(run, data).forecast.dropna()) == 3 * HORIZON


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": PRICE_COVARIATES | {"future": ["promotion"]}}, '"price", which is not a future covariate'),
        ({"covariates": COVARIATES | {"categorical": ["promotion"]}}, '"promotion", which is categorical'),
        ({"model": "ets"}, "ets uses no future covariates"),
    ],
)
def test_invalid_setting_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        forecaster.train({"target": "y"} | SETTINGS | settings, make_sales_table(0, [-1]))


@pytest.mark.slow
def test_export_is_refused(without_report):
    run = forecaster.train({"target": "y"} | SETTINGS | TINY_MLP_SETTINGS, make_sales_table(0, [-1]))
    with pytest.raises(InputError, match=r"covariates\.monotonic cannot be exported"):
        forecaster.export(run, "model.keras")


def test_stock_out_after_a_price_cut_is_estimated_without_its_uplift():
    random = np.random.default_rng(0)
    price = np.repeat(random.choice([8.0, 10, 12], 60), 3)
    price[-16:] = [8] * 3 + [10] * 13
    demand = 200 * (price / 10) ** -2 * random.normal(1, 0.02, 180)
    is_censored = np.isin(np.arange(180), np.arange(167, 173))
    sales = np.where(np.arange(180) < 173, demand * ~is_censored, np.nan)
    data = pd.DataFrame(
        {"date": pd.date_range("2025-01-06", periods=180), "y": sales, "price": price, "out": is_censored}
    )
    covariates = {"future": ["price"], "monotonic": {"price": "decreasing"}}
    config = {"target": "y", "model": "regression", "horizon": 7, "censored": "out", "covariates": covariates}
    np.testing.assert_allclose(forecaster.train(config, data).forecast["forecast"], 200, rtol=0.05)
