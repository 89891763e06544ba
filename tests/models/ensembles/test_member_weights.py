from statistics import NormalDist

import numpy as np

from forecaster.core.forecast import Forecast
from forecaster.models.ensembles.member_weights import MemberWeights, combine_forecasts, fit_median_weights


def test_combined_quantiles_have_the_mixture_variance():
    levels = [NormalDist().cdf(-1), NormalDist().cdf(1)]
    means, weights = np.array([10.0, 14.0]), np.array([0.75, 0.25])
    members = [Forecast(np.full((1, 1, 1), mean), np.reshape([mean - 2, mean + 2], (1, 1, 1, 2))) for mean in means]
    rng = np.random.default_rng(0)
    sample = rng.normal(rng.choice(means, 100_000, p=weights), 2)
    expected = sample.mean() + sample.std() * np.array([-1, 1])
    np.testing.assert_allclose(
        combine_forecasts(
            members, MemberWeights.from_vector(weights), np.zeros(1), np.ones((2, 1), bool), levels
        ).quantiles.ravel(),
        expected,
        rtol=0.005,
    )


def test_early_and_late_steps_get_separate_weights():
    rng = np.random.default_rng(0)
    error_scales = np.array([[1, 1, 4, 4, 4, 4], [3, 3, 1, 1, 1, 1]])[:, None, :, None]
    weights = fit_median_weights(rng.normal(size=(2, 500, 6, 1)) * error_scales, np.ones(2))
    assert weights[0, 0] > 0.6 > 0.1 > weights[0, 1]
    np.testing.assert_allclose(weights.sum(axis=0), 1)


def test_weight_of_the_best_member_grows_with_the_origin_count():
    errors = np.random.default_rng(0).normal(size=(1, 2000, 1, 1)) * np.array([1, 1.2])[:, None, None, None]
    weight_with_few, weight_with_many = (
        fit_median_weights(errors[:, :origin_count], np.ones(2))[0, 0] for origin_count in (5, 2000)
    )
    assert 0.5 < weight_with_few < 0.65 < 0.9 < weight_with_many
