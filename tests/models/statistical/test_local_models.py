"""Local statistical models, checked against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.arima_process import arma_generate_sample
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.forecasting.theta import ThetaModel

from tests.helpers import make_weekly_series, train_job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NO_SPLIT_SETTINGS = {"horizon": 16, "split": {"val": 0, "test": 0}, "non_negative": False}


def fit_local_model(values, model, **settings):
    """Fit `model` to `values`, and return the point forecast and the stored parameters."""
    job_result = train_job(
        make_weekly_series(len(values)).assign(y=values), model=model, **NO_SPLIT_SETTINGS | settings
    )
    return job_result.split_forecasts["future"].forecast.points.ravel(), job_result.state["model"]["state"]["fitted"][
        0
    ][1][0]


def make_trending_series(seed):
    rng = np.random.default_rng(seed)
    return make_weekly_series(150, seed)["y"].to_numpy() * (np.linspace(1, 2, 150) + rng.normal(0, 0.02, 150).cumsum())


@pytest.mark.parametrize("seasonal", ["none", "additive", "multiplicative"])
@pytest.mark.parametrize("trend", ["none", "linear", "damped"])
def test_ets_matches_statsmodels_in_forecast_and_likelihood(trend, seasonal):
    values = make_trending_series(len(trend + seasonal))
    actual, parameters = fit_local_model(values, {"type": "ets", "trend": trend, "seasonal": seasonal})
    form, scaled = parameters["form"], values / parameters["unit"]
    reference = ETSModel(pd.Series(scaled), **form, initialization_method="known")
    np.testing.assert_allclose(
        actual, parameters["unit"] * reference.smooth(parameters["weights"]).forecast(16), rtol=1e-9
    )
    structure = {name: value for name, value in form.items() if not name.startswith("initial")}
    reference_fit = ETSModel(scaled, **structure, initialization_method="heuristic").fit(disp=False)
    assert reference.loglike(np.array(parameters["weights"])) > reference_fit.llf - 5


@pytest.mark.parametrize("seed", range(3))
def test_theta_matches_statsmodels(seed):
    reference = ThetaModel(make_trending_series(seed), period=7).fit().forecast(16)
    np.testing.assert_allclose(fit_local_model(make_trending_series(seed), "theta")[0], reference, rtol=3e-3)


@pytest.mark.parametrize(
    ("order", "seasonal"), [([2, 0, 1], [0, 0, 0]), ([1, 1, 1], [1, 0, 0]), ([0, 1, 1], [0, 1, 1])]
)
def test_arima_matches_statsmodels(order, seasonal):
    rng = np.random.default_rng(sum(order + seasonal))
    ar = np.convolve([1, -0.6, 0.2][: order[0] + 1], [1, *[0] * 6, -0.5 * seasonal[0]])
    ma = np.convolve([1, 0.4], [1, *[0] * 6, -0.6 * seasonal[2]])
    values = arma_generate_sample(ar, ma, 399, distrvs=rng.standard_normal)
    values = values.reshape(-1, 7).cumsum(axis=0).ravel() if seasonal[1] else values
    values = 100 + (values.cumsum() if order[1] else values)
    actual, parameters = fit_local_model(
        values, {"type": "arima", "order": order, "seasonal_order": seasonal}, season=7
    )
    trend = "n" if not parameters["terms"][-1] else "t" if order[1] else "c"
    reference = ARIMA(values, order=order, seasonal_order=[*seasonal, 7], trend=trend).fit().get_forecast(16)
    assert np.abs((actual - reference.predicted_mean) / reference.se_mean).max() < 0.15


def test_arima_selects_the_differencing_orders():
    noise = np.random.default_rng(0).normal(size=300)
    cases = {(0, 0): 50 + noise, (1, 0): 50 + noise.cumsum(), (0, 1): make_weekly_series(300)["y"].to_numpy()}
    assert [tuple(fit_local_model(values, "arima", season=7)[1]["differences"]) for values in cases.values()] == list(
        cases
    )


@pytest.mark.parametrize("model", ["ets", "theta", "arima"])
def test_batched_fit_matches_the_single_series_fit(model):
    series = [make_trending_series(seed)[30 * seed :] - 60 * (seed == 2) for seed in range(4)]
    data = pd.concat(
        [make_weekly_series(150)[-len(values) :].assign(y=values, id=index) for index, values in enumerate(series)]
    )
    batched_points = (
        train_job(data, model=model, series="id", season=7, **NO_SPLIT_SETTINGS)
        .split_forecasts["future"]
        .forecast.points
    )
    np.testing.assert_allclose(
        batched_points[..., 0], [fit_local_model(values, model, season=7)[0] for values in series], rtol=1e-3
    )
