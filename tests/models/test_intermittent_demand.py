"""Mean and median point forecasts of intermittent demand."""

import numpy as np
import pytest

import forecaster
from tests.datasets import FAST_SETTINGS, INTERMITTENT_DEMAND, RATES
from tests.helpers import train_job


@pytest.mark.parametrize("model", ["linear", {"type": "mlp", "units": [16]}, "auto", "ses", "croston"], ids=str)
@pytest.mark.slow
def test_point_forecast_is_the_mean_and_middle_quantile_is_the_median(model):
    forecast = (
        train_job(INTERMITTENT_DEMAND, **FAST_SETTINGS, model=model, quantiles=[0.5, 0.9])
        .split_forecasts["future"]
        .forecast
    )
    assert forecast.points.mean() == pytest.approx(RATES.mean(), rel=0.12)
    assert np.mean(forecast.quantiles[RATES < 0.5, :, :, 0] == 0) > 0.95


@pytest.mark.parametrize("settings", [{"point": "median"}, {"training": {"loss": "mae"}}], ids=str)
def test_median_point_forecast_reports_its_bias(settings):
    run = forecaster.train({"target": "y", "model": "linear"} | FAST_SETTINGS | settings, INTERMITTENT_DEMAND)
    assert (run.experiment.point, run.metrics["test"]["bias_pct"] < -50) == ("median", True)
    assert any("Medians do not add up" in finding for finding in run.record.findings)


def test_all_zero_forecast_does_not_win_under_the_default_metric():
    run = forecaster.train({"target": "y", "model": "ses"} | FAST_SETTINGS, INTERMITTENT_DEMAND)
    run.predictions.assign(forecast=0).query("split == 'test'")[["series", "time", "forecast"]].to_csv("zeros.csv")
    table = forecaster.compare([run, "zeros.csv"])
    assert table[["run", "metric"]].to_numpy().tolist() == [[str(run.path), "rmsse"], ["zeros.csv", "rmsse"]]
    assert forecaster.compare([run, "zeros.csv"], metric="mase").loc[0, "run"] == "zeros.csv"
