"""`boosted_mlp` and `residual_mlp`."""

import numpy as np
import pytest

from tests.helpers import make_long_table, make_weekly_series, train_job


def compute_test_mae(data, **settings):
    test_split = train_job(data, **settings).split_forecasts["test"]
    return np.nanmean(np.abs(test_split.forecast.points - test_split.actual))


@pytest.mark.slow
def test_boosted_mlp_learns_a_product_of_covariates_better_than_trees_alone():
    first, second, noise = np.random.default_rng(0).normal(size=(3, 3000))
    data = make_weekly_series(3000).assign(y=50 + 5 * first * second + 0.1 * noise, first=first, second=second)
    boosted_mlp, lightgbm, regression = (
        compute_test_mae(data, model=model, covariates={"future": ["first", "second"]})
        for model in ({"type": "boosted_mlp", "perceptrons": 2}, "lightgbm", "regression")
    )
    assert boosted_mlp < lightgbm < regression / 2


def test_residual_mlp_learns_a_nonlinear_recurrence_that_linear_cannot():
    values = np.random.default_rng(0).uniform(0.2, 0.8, (40, 150))
    for step in range(1, 150):
        values[:, step] = 3.9 * values[:, step - 1] * (1 - values[:, step - 1])
    residual_mlp, linear = (
        compute_test_mae(make_long_table(values), model=model, series="id", n_steps=4, scaling="none", season=1)
        for model in ("residual_mlp", "linear")
    )
    assert residual_mlp < linear / 2


@pytest.mark.slow
@pytest.mark.parametrize("model", ["boosted_mlp", "residual_mlp"])
@pytest.mark.parametrize("mean_rate", [0.1, 0.5, 5])
def test_mean_of_counts_is_unbiased(model, mean_rate):
    rng = np.random.default_rng(0)
    rates = mean_rate * rng.uniform(0.5, 1.5, 100)
    counts = rng.poisson(rates[:, None] * rng.gamma(2, 0.5, (100, 300)))
    result = train_job(make_long_table(counts), model=model, series="id", horizon=7, point="mean", quantiles=[0.9])
    assert result.split_forecasts["test"].forecast.points.mean() == pytest.approx(rates.mean(), rel=0.05)
