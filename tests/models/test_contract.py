import numpy as np
import pandas as pd
import pytest

from forecaster.config.registry import BUILT_IN_MODELS
from tests.helpers import (
    SHOP_SETTINGS,
    TINY_MLP_SETTINGS,
    collect_arrays,
    make_shop_data,
    make_weekly_series,
    mark_slow_except,
    train_job,
)
from tests.models.contract import check_model_contract

FAST_MODELS = {"mlp", "lstm", "cnn", *(name for name, entry in BUILT_IN_MODELS.items() if not entry.is_network)}


@pytest.mark.parametrize("name", mark_slow_except(BUILT_IN_MODELS.keys() - {"pretrained"}, FAST_MODELS))
def test_model_satisfies_the_contract(name):
    check_model_contract(name)


def test_contract_rejects_an_architecture_that_returns_zeros(monkeypatch):
    from keras import layers

    monkeypatch.setattr(
        "forecaster.neural.architectures.mlp.build", lambda inputs, _: 0 * layers.Flatten()(inputs.past)
    )
    with pytest.raises(AssertionError, match="no better"):
        check_model_contract("mlp")


@pytest.mark.parametrize("model", ["mlp", "linear", "theta", "ensemble", "auto"])
def test_test_rows_do_not_affect_the_fitted_model(model):
    data = make_shop_data()
    is_test = data["date"].between("2021-03-16", "2021-03-31")
    altered = data.assign(
        **{
            name: data[name].mask(is_test, value)
            for name, value in {"sales": -7, "visits": 0, "price": 9, "promo": "new"}.items()
        }
    )
    original_arrays, altered_arrays = (
        collect_arrays(train_job(rows, **SHOP_SETTINGS, model=model).state) for rows in (data, altered)
    )
    assert len(original_arrays) == len(altered_arrays) > 3
    for original_array, altered_array in zip(original_arrays, altered_arrays, strict=True):
        np.testing.assert_array_equal(original_array, altered_array)


def test_forecast_depends_on_the_seed_and_not_on_row_order():
    def predict_test_points(data, seed):
        return train_job(data, **SHOP_SETTINGS, model="mlp", seed=seed).split_forecasts["test"].forecast.points

    np.testing.assert_array_equal(
        predict_test_points(make_shop_data(), 1),
        predict_test_points(make_shop_data().sample(frac=1, random_state=0), 1),
    )
    assert not np.allclose(predict_test_points(make_shop_data(), 1), predict_test_points(make_shop_data(), 2))


@pytest.mark.parametrize("model", ["linear", {"type": "mlp", "units": [16]}], ids=str)
def test_covariates_are_aligned_to_the_forecast_step(model):
    lead, price = np.random.default_rng(0).normal(size=(2, 600))
    data = make_weekly_series(600).assign(y=10 + 2 * np.roll(lead, 2) - 3 * price, lead=lead, price=price)
    test_split = train_job(
        data, model=model, n_steps=4, horizon=2, scaling="standard", covariates={"past": "lead", "future": "price"}
    ).split_forecasts["test"]
    assert np.nanmean(abs(test_split.forecast.points - test_split.actual)) < 0.4


@pytest.mark.parametrize("model", ["linear", TINY_MLP_SETTINGS["model"], "auto"], ids=str)
def test_constant_and_short_series_are_forecast_near_their_level(model):
    series = [
        make_weekly_series(100).assign(id="usual"),
        make_weekly_series(100).assign(id="constant", y=5.0),
        make_weekly_series(100)[-3:].assign(id="late", y=[900, 1000, 950]),
    ]
    job_result = train_job(pd.concat(series), **TINY_MLP_SETTINGS | {"model": model}, series="id")
    constant, late, regular = job_result.split_forecasts["future"].forecast.points.ravel()
    assert (constant, late, regular) == (
        pytest.approx(5, abs=0.1),
        pytest.approx(950, rel=0.25),
        pytest.approx(60, abs=5),
    )
