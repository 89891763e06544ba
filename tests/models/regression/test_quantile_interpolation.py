import numpy as np
import pytest
from scipy import stats

from forecaster.core.forecast import Forecast
from forecaster.models.regression.quantile_interpolation import add_interpolated_quantiles

LEVELS = [0.01, 0.1, 0.2, 0.5, 0.6, 0.75, 0.999]


@pytest.mark.parametrize("fitted_levels", [(0.1, 0.9), (0.1, 0.25, 0.75, 0.9)])
def test_logistic_distribution_is_reproduced_at_any_level(fitted_levels):
    distribution = stats.logistic(7, 3)
    fitted = distribution.ppf(fitted_levels).reshape(1, 1, 1, -1)
    forecast = add_interpolated_quantiles(Forecast(np.full((1, 1, 1), 7.0)), fitted, fitted_levels, LEVELS)
    np.testing.assert_allclose(forecast.quantiles.ravel(), distribution.ppf(LEVELS))


def test_crossing_quantiles_become_sorted_and_keep_the_median():
    rng = np.random.default_rng(0)
    medians = rng.normal(size=(50, 3, 2))
    fitted = rng.normal(size=(50, 3, 2, 4))
    quantiles = add_interpolated_quantiles(Forecast(medians), fitted, (0.1, 0.25, 0.75, 0.9), LEVELS).quantiles
    assert (np.diff(quantiles) >= -1e-12).all()
    np.testing.assert_allclose(quantiles[..., LEVELS.index(0.5)], medians)
