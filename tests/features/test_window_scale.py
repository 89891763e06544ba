"""The floor on a window's scale, for models with future covariates."""

import numpy as np
import pytest

from forecaster.features.windows import WINDOW_SCALE_FLOOR
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import make_job, make_long_table
from tests.pipeline.helpers import predict_future

SETTINGS = {"series": "id", "model": "linear", "n_steps": 24, "horizon": 6, "covariates": {"future": ["wind"]}}


def fit_scale_floor(seed, growth_factor, **settings):
    rng = np.random.default_rng(seed)
    wind = rng.uniform(1, 10, 600)
    data = make_long_table(wind[None] * np.geomspace(1, growth_factor, 600) * 10 ** rng.uniform(-3, 3))
    job = make_job(data.assign(wind=wind), **SETTINGS | settings)
    return fit_predictor(job.experiment, job.panel, job.fold)[0].model.shape.scale_floor


@pytest.mark.parametrize("seed", range(3))
def test_floor_exceeds_the_standard_deviation_of_a_stationary_series(seed):
    assert 1 < fit_scale_floor(seed, 1) < 4


@pytest.mark.parametrize("growth_factor", [1e-4, 1e-2, 1e2, 1e4])
def test_floor_stays_low_for_growth_or_decay_by_orders_of_magnitude(growth_factor):
    assert fit_scale_floor(0, growth_factor) == WINDOW_SCALE_FLOOR


def test_floor_stays_low_without_future_covariates():
    assert fit_scale_floor(0, 1, covariates={"past": ["wind"]}) == WINDOW_SCALE_FLOOR


@pytest.mark.parametrize("model", ["linear", pytest.param("mlp", marks=pytest.mark.slow)])
def test_forecast_follows_a_covariate_after_a_constant_window(model):
    wind = np.random.default_rng(0).uniform(0, 10, 1200)
    wind[-50:] = [0] * 44 + [8] * 6
    data = make_long_table(np.append(10 * wind[:-6], np.full(6, np.nan))[None]).assign(wind=wind)
    np.testing.assert_allclose(predict_future(data, **SETTINGS | {"model": model}).points, 80, rtol=0.05)
