import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import forecaster
from forecaster.errors import InputError
from forecaster.serving.app import build_app
from forecaster.serving.model_reloader import ModelReloader
from tests.helpers import make_job, make_long_table
from tests.pipeline.helpers import INTERVAL_SETTINGS, predict_future

RNG = np.random.default_rng(0)
STEPS = np.arange(140)
INCREMENTS = RNG.poisson(20 * (STEPS % 7 < 5), (3, 140)).astype(float)
SETTINGS = {"series": "id", "model": "ets", "horizon": 7}


@pytest.mark.parametrize(
    ("values", "frequency", "expected"),
    [
        (5000 + INCREMENTS.cumsum(axis=1), "D", True),
        (RNG.poisson(20, (1, 140)).cumsum(axis=1), "MS", True),
        (1e6 * (1 + RNG.uniform(0.005, 0.02, (1, 140))).cumprod(axis=1), "YS", False),
        (10.0 * STEPS[None], "D", False),
        (10.0 * STEPS + RNG.normal(0, 1, (1, 140)), "D", False),
        (STEPS[None] // 30, "D", False),
        (INCREMENTS, "D", False),
    ],
    ids=["meter", "monthly total", "population", "line", "noisy trend", "price list", "sales"],
)
def test_only_clear_running_totals_are_inferred(values, frequency, expected):
    assert make_job(make_long_table(values, frequency), **SETTINGS).experiment.cumulative is expected


def test_inference_ignores_test_rows_and_cycles_are_those_of_the_increments():
    totals = INCREMENTS.cumsum(axis=1)
    totals[:, -3] = 0
    experiment = make_job(make_long_table(totals), **SETTINGS).experiment
    assert (experiment.cumulative, experiment.cycles) == (True, [7])


@pytest.mark.parametrize("settings", [{}, {"model": "regression"}, {"hierarchy": "id"}, {"point": "median", "gap": 7}])
def test_forecast_continues_the_total_and_never_decreases(settings):
    totals = INCREMENTS.cumsum(axis=1)
    forecast = predict_future(make_long_table(totals), **SETTINGS | INTERVAL_SETTINGS | settings)[-3:]
    expected_growth = 20 * (np.minimum(np.arange(1, 8), 5) + 5 * ("gap" in settings))
    np.testing.assert_allclose(forecast.points[..., 0] - totals[:, -1:], [expected_growth] * 3, rtol=0.3)
    assert (forecast.quantiles >= totals[:, -1, None, None, None]).all()
    assert (np.diff(forecast.quantiles, axis=1) >= 0).all()
    assert (np.diff(forecast.points, axis=1) >= 0).all()


def test_reset_missing_readings_and_a_new_series_are_forecast():
    totals = np.tile(10.0 * STEPS, (3, 1))
    totals[0, 130:] -= 1200
    totals[1, -3:] = totals[1, 50:55] = totals[2, :-1] = np.nan
    points = predict_future(make_long_table(totals), cumulative=True, **SETTINGS).points[:, 0, 0]
    np.testing.assert_allclose(points, [200, 1400, 1400], atol=10)


def test_run_records_the_inference_and_continues_new_rows():
    data = make_long_table(INCREMENTS.cumsum(axis=1)[:1])
    run = forecaster.train({"target": "y", **SETTINGS}, data[:-7])
    assert "cumulative: true" in (run.path / "config.yaml").read_text()
    assert forecaster.predict(run, data=data[-7:])["forecast"][0] == pytest.approx(data["y"].iloc[-1] + 20, abs=6)


@pytest.mark.parametrize("excluded_count", [1, 10, 130])
def test_excluded_last_values_are_imputed_from_the_earlier_growth(excluded_count):
    totals = np.random.default_rng(0).poisson(20, (1, 400)).cumsum(axis=1)
    data = make_long_table(totals)
    data.loc[400 - excluded_count :, "y"] = 0
    exclude = [{"start": str(data["date"].iloc[-excluded_count].date()), "end": "2030"}]
    run = forecaster.train({"target": "y", **SETTINGS, "cumulative": True, "exclude": exclude}, data)
    last_total = totals[0, -excluded_count - 1]
    expected_growth = 20 * (excluded_count + np.arange(1, 8))
    for forecast in (run.forecast, forecaster.predict(run)):
        np.testing.assert_allclose(forecast["forecast"] - last_total, expected_growth, rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("reset", [0, 1500], ids=["growth", "reset"])
def test_server_continues_the_totals_of_a_request(reset):
    totals = INCREMENTS.cumsum(axis=1)
    totals[:, -4:] -= reset
    data = make_long_table(totals).astype({"date": str})
    is_new = data["date"] > data["date"][132]
    run = forecaster.train({"target": "y", **SETTINGS, **INTERVAL_SETTINGS}, data[~is_new])
    client = TestClient(build_app(ModelReloader(str(run.path), run.path.parent, print), None), "http://127.0.0.1:8000")
    for body, last_totals in (({"data": data[is_new].to_dict("records")}, totals[:, -1:]), ({}, totals[:, -8:-7])):
        rows = pd.DataFrame(client.post("/predict", json=body).json()["forecast"])
        growth = rows["forecast"].to_numpy().reshape(3, 7) - last_totals
        np.testing.assert_allclose(growth, [20 * np.minimum(np.arange(1, 8), 5)] * 3, rtol=0.3)
        assert (rows["q0.1"].to_numpy().reshape(3, 7) >= last_totals).all()


def test_baseline_stays_naive_on_the_totals():
    totals = INCREMENTS.cumsum(axis=1)
    forecast = predict_future(make_long_table(totals), series="id", model="naive", cumulative=True)
    np.testing.assert_array_equal(forecast.points.ravel(), totals[:, -1])


def test_target_that_often_decreases_is_refused():
    with pytest.raises(InputError, match="not a running total"):
        make_job(make_long_table(INCREMENTS), cumulative=True, **SETTINGS)
