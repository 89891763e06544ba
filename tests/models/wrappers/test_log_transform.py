import numpy as np
import pytest

import forecaster
from forecaster import InputError
from tests.helpers import make_long_table, make_weekly_series, train_job


@pytest.mark.parametrize("model", ["linear", "theta"])
def test_log_transformed_model_forecasts_the_mean(model):
    log_scales = np.repeat([0.3, 0.8], 10)[:, None]
    data = make_long_table(100 * np.exp(log_scales * np.random.default_rng(0).normal(size=(20, 400))))
    test_split = train_job(data, model=model, series="id", horizon=3, n_steps=60, transform="log").split_forecasts[
        "test"
    ]
    for origin_mask in (test_split.origins.series < 10, test_split.origins.series >= 10):
        assert test_split.forecast.points[origin_mask].mean() == pytest.approx(
            np.nanmean(test_split.actual[origin_mask]), rel=0.07
        )


def test_explicit_log_transform_rejects_negative_values_in_check_predict_and_refit():
    config, declining_data = (
        {"target": "y", "model": "linear", "transform": "log"},
        make_weekly_series(210).assign(y=200.0 - np.arange(210)),
    )
    run = forecaster.train(config, declining_data[:200])
    for function in (forecaster.train_final, forecaster.predict):
        with pytest.raises(InputError, match="negative at 2021-07-29"):
            function(run, declining_data)
    with pytest.raises(InputError, match="negative at 2021-07-29"):
        forecaster.check(config, declining_data)


def test_log_transform_extrapolates_exponential_growth():
    data = make_weekly_series(40).assign(y=1.1 ** np.arange(40))
    actual = train_job(data, model="drift", transform="log", horizon=2).split_forecasts["future"].forecast.points
    np.testing.assert_allclose(actual.ravel(), [1.1**40, 1.1**41])
    with pytest.raises(InputError, match="negative"):
        train_job(data.assign(y=-1.0), model="drift", transform="log")
