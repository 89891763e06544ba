"""A covariate far outside its training range has a bounded effect, and one a little outside it keeps its effect."""

from dataclasses import replace

import numpy as np
import pytest

from forecaster.core.vintages import MAX_LEAD, VintageTable
from forecaster.features.encoding import PanelEncoder
from forecaster.features.saturation import fit_saturation_limits, saturate_values
from tests.helpers import make_job, make_long_table
from tests.pipeline.helpers import predict_future

HORIZON = 7


def build_table(values, **covariates):
    values[-HORIZON:] = np.nan
    return make_long_table(values[None]).drop(columns="id").assign(**covariates)


@pytest.mark.parametrize("seed", range(5))
def test_saturation_is_the_identity_in_range_and_bounded_and_fading_beyond(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.normal(), 10 ** rng.uniform(-2, 2), 200)
    limits = fit_saturation_limits(np.append(values, np.nan))
    np.testing.assert_array_equal(saturate_values(np, values, limits), values)
    inputs = values.mean() + np.ptp(values) * np.linspace(-50, 50, 10_001)
    outputs = saturate_values(np, inputs, limits)
    slopes = np.diff(outputs) / np.diff(inputs)
    assert slopes[np.abs(inputs[1:] - values.mean()) < np.ptp(values)].min() > 0
    assert np.abs(outputs - values.mean()).max() < 1.5 * np.ptp(values)
    assert np.abs(np.diff(slopes)).max() < 0.1
    np.testing.assert_allclose(outputs[[0, -1]], (values.min() + values.max()) / 2, atol=0.01 * np.ptp(values))


@pytest.mark.parametrize("model", ["linear", "regression", pytest.param("mlp", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("kind", "steps_before_origin"), [("future", 0), ("future", 10), ("past", 3)])
def test_jump_in_a_near_constant_covariate_has_little_effect(model, kind, steps_before_origin):
    rng = np.random.default_rng(0)
    price = rng.normal(10, 0.002, 350)
    price[-HORIZON - steps_before_origin :] = 13.2
    data = build_table(rng.normal(100, 5, 350), price=price)
    forecast = predict_future(data, model=model, horizon=HORIZON, covariates={kind: ["price"]})
    np.testing.assert_allclose(forecast.points, 100, rtol=0.15)


@pytest.mark.parametrize("is_trend", [False, True])
def test_real_effect_continues_outside_the_range(is_trend):
    rng = np.random.default_rng(0)
    price = np.linspace(9, 13, 300) + rng.normal(0, 0.1, 300) if is_trend else rng.uniform(9, 11, 300)
    price[-HORIZON:] = 14 if is_trend else 11.6
    data = build_table(300 - 15 * price + rng.normal(0, 0.5, 300), price=price)
    forecast = predict_future(data, model="linear", horizon=HORIZON, covariates={"future": ["price"]})
    np.testing.assert_allclose(forecast.points, 300 - 15 * price[-1], rtol=0.02)


def test_vintages_and_static_covariates_saturate_as_rows_do():
    rng = np.random.default_rng(0)
    data = make_long_table(rng.normal(size=(2, 60))).assign(price=rng.uniform(9, 11, 120), area=np.repeat([5, 7], 60))
    job = make_job(data, series="id", model="linear", covariates={"future": ["price"], "static": ["area"]})
    encoder = PanelEncoder.fit(job.panel, job.experiment)
    keys = np.array([[0, job.panel.start_positions[0] + 31, MAX_LEAD]])
    panel = replace(
        job.panel,
        covariates={"price": np.full(120, 1e6)},
        static={"area": np.array([5, 1e6])},
        vintage_tables=(VintageTable(["price"], [], [""], {"0": 0}, keys, np.array([[2e6]])),),
    )
    features = encoder.encode(panel)
    assert features.values[31, 1] < 5
    assert features.get_vintage_values(np.array([31]), np.array([30])).item() == pytest.approx(
        features.values[31, 1], abs=1e-5
    )
    np.testing.assert_allclose(features.static.ravel(), [-1, 0], atol=1e-6)
