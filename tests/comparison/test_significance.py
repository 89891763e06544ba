import numpy as np
import pytest
from scipy.signal import lfilter

from forecaster.comparison.significance import DependenceStructure, estimate_paired_difference


def simulate_worse_verdict_rate(origins, series, horizon, stride, candidate_count, error_inflation=0.0, repeats=400):
    """Return the rate of "worse" verdicts: for any candidate, or for the first if `error_inflation` is set.

    The simulated errors are autocorrelated, and correlated across series.
    """
    rng, significant_count = np.random.default_rng(0), 0
    origin, series_index, step = (index.ravel() for index in np.indices((origins, series, horizon)))
    structure = DependenceStructure(origin, series_index, origin * horizon + step, -(-horizon // stride))

    def sample_errors(count):
        size = origins * stride + horizon + 20
        noise = 0.6 * rng.normal(size=(count, 1, size)) + 0.8 * rng.normal(size=(count, series, size))
        return lfilter([1], [1, -0.6], noise)[:, series_index, 20 + origin * stride + step]

    for _ in range(repeats):
        losses = np.abs(
            sample_errors(1)
            + sample_errors(candidate_count) * np.r_[1 + error_inflation, np.ones(candidate_count - 1)][:, None]
        ) / len(origin)
        best_loss = losses[losses.sum(axis=1).argmin()]
        significant_count += any(
            estimate_paired_difference(loss - best_loss, structure, candidate_count).is_significant
            for loss in (losses[:1] if error_inflation else losses)
        )
    return significant_count / repeats


SIMULATION_SETTINGS = [
    (200, 1, 1, 1, 2),
    (200, 1, 12, 1, 5),
    (20, 1, 7, 7, 3),
    (5, 20, 14, 14, 2),
    (30, 20, 4, 4, 10),
    (1, 100, 18, 18, 4),
]


@pytest.mark.parametrize("simulation_setting", SIMULATION_SETTINGS, ids=str)
def test_false_positive_rate_is_low_for_equal_models(simulation_setting):
    assert simulate_worse_verdict_rate(*simulation_setting) <= 0.07


@pytest.mark.parametrize("simulation_setting", SIMULATION_SETTINGS, ids=str)
def test_large_error_difference_is_significant(simulation_setting):
    assert simulate_worse_verdict_rate(*simulation_setting, error_inflation=1.5, repeats=50) >= 0.75
