import numpy as np
import pandas as pd
import pytest
from scipy import stats

import forecaster
from forecaster.errors import InputError
from forecaster.jobs.job import Job, run_job
from forecaster.models.base import Hooks
from forecaster.pipeline.preprocessing.censoring import CensoringPreprocessor
from forecaster.pipeline.preprocessing.censoring_filter import DemandDistribution
from tests.helpers import make_job, make_long_table, train_job
from tests.pipeline.helpers import INTERVAL_SETTINGS, predict_future

SETTINGS = {"series": "id", "censored": "sold_out", "model": "ses", "horizon": 7}


def make_sales_table(demand, stock):
    return make_long_table(np.minimum(demand, stock)).assign(sold_out=(demand >= stock).ravel())


def estimate_demand(data, **settings):
    job = make_job(data, **SETTINGS | settings)
    return CensoringPreprocessor(job.experiment, "sold_out", 0.05).apply(job.panel).panel


@pytest.mark.parametrize("relative_bound", [0, 0.5, 1, 2])
@pytest.mark.parametrize(
    ("reference", "is_count"),
    [(stats.gamma(25, scale=4), False), (stats.nbinom(2, 0.5), True), (stats.poisson(4), True)],
)
def test_tail_moments_match_numerical_integration(reference, is_count, relative_bound):
    bound = round(relative_bound * reference.mean())
    expected_mean = reference.expect(lb=bound, conditional=True)
    expected_variance = reference.expect(lambda x: (x - expected_mean) ** 2, lb=bound, conditional=True)
    distribution = DemandDistribution(*(np.array([value]) for value in (reference.mean(), reference.var(), is_count)))
    moments = np.ravel(distribution.compute_tail_moments(np.array([bound])))
    np.testing.assert_allclose(moments, [expected_mean, expected_variance], rtol=1e-3)


@pytest.mark.parametrize("rate", [0.5, 5, 100])
@pytest.mark.parametrize("is_whole_day", [True, False])
def test_estimates_of_seasonal_counts_are_unbiased(rate, is_whole_day):
    rng = np.random.default_rng(0)
    demand = rng.poisson(rate * np.resize([0.7, 0.8, 0.9, 1, 1.2, 1.5, 0.9], 210), (30, 210))
    stock = np.where(rng.random(demand.shape) < 0.2, 0, np.inf)
    stock = stock if is_whole_day else np.ceil(rate * rng.uniform(0.8, 2.2, demand.shape))
    panel = estimate_demand(make_sales_table(demand, stock))
    estimates = panel.targets.reshape(demand.shape)
    assert not panel.covariates
    assert (estimates == demand)[demand < stock].all()
    assert estimates[:, 35:].mean() == pytest.approx(demand[:, 35:].mean(), rel=0.04)


def test_estimate_follows_a_promotion_and_ignores_later_rows():
    rng = np.random.default_rng(0)
    is_promoted = (rng.random(200) < 0.15) | (np.arange(200) == 150)
    demand = rng.normal(100, 3, (1, 200)) * (1 + is_promoted)
    data = make_sales_table(demand, np.where(np.arange(200) == 150, 0, np.inf)).assign(promotion=is_promoted)
    full, truncated = (
        estimate_demand(rows, covariates={"future": ["promotion"]}).targets[150, 0] for rows in (data, data[:151])
    )
    assert full == truncated == pytest.approx(200, rel=0.05)


def test_intervals_cover_demand_and_censored_steps_are_not_scored():
    rng = np.random.default_rng(0)
    demand, stock = rng.normal(100, 15, (20, 210)), rng.uniform(80, 140, (20, 210))
    result = train_job(make_sales_table(demand, stock), split={"test": 14}, **SETTINGS, **INTERVAL_SETTINGS)
    quantiles = result.split_forecasts["future"].forecast.quantiles.mean(axis=(0, 1, 2))
    np.testing.assert_allclose(quantiles, stats.norm(100, 15).ppf([0.1, 0.9]), atol=4)
    test = result.split_forecasts["test"]
    steps = test.origins.series[:, None], test.origins.rows[:, None] + np.arange(1, 8)
    np.testing.assert_array_equal(np.isnan(test.actual[..., 0]), (demand >= stock)[steps])
    assert any("not scored" in line for line in result.choices)


def test_trial_is_ranked_on_estimated_demand():
    job = make_job(make_sales_table(np.full((1, 100), 50.0), np.resize([99, 99, 0], 100)), **SETTINGS)
    actual = run_job(Job(job.experiment, job.panel, job.fold, ("val",)), Hooks()).split_forecasts["val"].actual
    np.testing.assert_allclose(actual[0], 50, rtol=1e-3)


def test_aggregates_include_the_lost_sales_of_their_series():
    stock = np.where(np.random.default_rng(0).random((3, 100)) < 0.2, 0, np.inf)
    stock[:, 0] = np.inf
    data = make_sales_table(np.full((3, 100), 50.0), stock).assign(shop=np.repeat(["a", "a", "b"], 100))
    points = predict_future(data, hierarchy="shop", **SETTINGS, **INTERVAL_SETTINGS).points
    np.testing.assert_allclose(points[:, 0, 0], [150, 100, 50, 50, 50, 50], rtol=0.01)


@pytest.mark.parametrize("model", ["ses", "regression"])
def test_stock_out_on_every_sunday_or_in_a_whole_series_is_no_structural_zero(model):
    stock = np.tile(np.resize([99] * 6 + [0], 140), (2, 1)) * [[1], [0]]
    forecast = predict_future(make_sales_table(np.full((2, 140), 50.0), stock), **SETTINGS | {"model": model})
    np.testing.assert_allclose(forecast.points[0], 50, rtol=0.02)


@pytest.mark.parametrize("labels", [("false", "TRUE"), ("No", "yes"), (0, 1), ("", "1")])
@pytest.mark.parametrize("aggregate", ["sum", "last"])
def test_step_is_censored_if_any_row_is(labels, aggregate):
    is_flagged = np.arange(80) % 8 == 2
    times = pd.date_range("2021-01-04", periods=80, freq="12h")
    data = pd.DataFrame({"id": 0, "date": times, "y": 5.0, "sold_out": np.array(labels)[is_flagged.astype(int)]})
    panel = make_job(data, frequency="D", aggregate=aggregate, **SETTINGS).panel
    np.testing.assert_array_equal(panel.covariates["sold_out"] == 1, is_flagged[::2])


@pytest.mark.parametrize(("flag", "message"), [("maybe", "not true or false"), (2, "not true or"), (1, "every train")])
def test_unusable_flags_are_refused(flag, message):
    with pytest.raises(InputError, match=message):
        make_job(make_long_table(np.ones((1, 60))).assign(sold_out=flag), **SETTINGS)


def test_update_during_a_stock_out_keeps_the_forecast_and_scores_no_censored_step():
    demand = np.random.default_rng(0).normal(50, 1, (1, 107))
    data = make_sales_table(demand, np.where(np.arange(107) < 102, np.inf, 0))
    run = forecaster.update(forecaster.train({"target": "y", **SETTINGS}, data[:100]), data[100:], refit=True)
    assert run.metrics["test"]["count"] == 2
    np.testing.assert_allclose(forecaster.predict(run)["forecast"], 50, atol=2)
