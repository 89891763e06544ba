"""The quantiles of weighted sums, against distributions that are known exactly."""

import numpy as np
import pytest
from scipy import stats

from forecaster.core.error_paths import ErrorPaths

LEVELS = np.array([0.05, 0.5, 0.9, 0.99])
STEP_COUNT = 12
PATH_COUNT = 10_000
STEPS = np.arange(STEP_COUNT)
COVARIANCES = {
    "independent": np.eye(STEP_COUNT),
    "autoregressive": 0.7 ** np.abs(STEPS[:, None] - STEPS),
    "random walk": np.minimum.outer(STEPS, STEPS) + 1.0,
}
WEIGHTS = {
    "leading": 1.0 * (STEPS < 5),
    "prorated": np.array([0, 0, 0, 3, 7, 7, 7, 7, 1, 0, 0, 0]) / 7,
    "priced": np.linspace(2, 9, STEP_COUNT),
    "negative": -np.ones(STEP_COUNT),
}


def make_paths(values, step_factors=1.0):
    step_factors = np.broadcast_to(step_factors, values.shape[1])
    return ErrorPaths(values, np.zeros(len(values), int), np.array([values.size]), 100.0, step_factors).subsample()


def compute_quantiles(paths, weights, scales=1.0, group=0):
    scales = np.broadcast_to(scales, weights.shape)
    return paths.compute_sum_quantiles(weights[None], scales[None], np.array([group]), LEVELS[None])[0]


@pytest.mark.parametrize("missing_share", [0, 0.2])
@pytest.mark.parametrize("process", COVARIANCES)
def test_quantiles_match_those_of_a_gaussian_process(process, missing_share):
    rng = np.random.default_rng(0)
    covariance = COVARIANCES[process]
    scales = np.sqrt(np.diag(covariance))
    values = rng.multivariate_normal(np.zeros(STEP_COUNT), covariance, PATH_COUNT) / scales
    paths = make_paths(np.where(rng.random(values.shape) < missing_share, np.nan, values), scales)
    for weights in WEIGHTS.values():
        deviation = np.sqrt(weights @ covariance @ weights)
        assert compute_quantiles(paths, weights, scales) / deviation == pytest.approx(stats.norm.ppf(LEVELS), abs=0.13)


def test_skew_is_kept_and_mirrored_by_negative_weights():
    paths = make_paths(np.random.default_rng(0).exponential(size=(PATH_COUNT, STEP_COUNT)) - 1)
    weights = 1.0 * (STEPS < 2)
    assert compute_quantiles(paths, weights) == pytest.approx(stats.gamma(2, -2).ppf(LEVELS), rel=0.07)
    assert compute_quantiles(paths, -weights) == pytest.approx(-stats.gamma(2, -2).ppf(1 - LEVELS), rel=0.07)


def test_steps_past_the_paths_and_a_group_without_paths_use_the_others():
    paths = make_paths(np.random.default_rng(0).normal(size=(PATH_COUNT, 4)))
    for weights in (np.ones(STEP_COUNT), 1.0 * (STEPS >= 9)):
        quantiles = compute_quantiles(paths, weights, group=3)
        assert quantiles / np.sqrt(weights.sum()) == pytest.approx(stats.norm.ppf(LEVELS), abs=0.15)


def test_no_errors_give_fully_correlated_steps_and_no_weights_give_zero():
    paths = make_paths(np.full((3, STEP_COUNT), np.nan))
    expected = stats.logistic(scale=STEP_COUNT / np.log(4)).ppf(LEVELS)
    assert compute_quantiles(paths, np.ones(STEP_COUNT)) == pytest.approx(expected, abs=1e-9)
    assert not compute_quantiles(paths, np.zeros(STEP_COUNT)).any()


def test_group_whose_values_are_counted_in_another_has_finite_quantiles():
    values = np.random.default_rng(0).normal(size=(PATH_COUNT, STEP_COUNT))
    groups = 1 * (np.arange(PATH_COUNT) == 0)
    paths = ErrorPaths(values, groups, np.array([values.size, 0]), 100.0, np.ones(STEP_COUNT))
    quantiles = compute_quantiles(paths, np.ones(STEP_COUNT), group=1)
    assert quantiles / np.sqrt(STEP_COUNT) == pytest.approx(stats.norm.ppf(LEVELS), abs=0.2)
