import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from forecaster.core.forecast import Forecast
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import TINY_MLP_SETTINGS, make_job, make_long_table, make_weekly_series, train_job


def test_ensemble_weights_are_fitted_on_validation_rows():
    def predict_test_points(model):
        return train_job(make_weekly_series(), model=model, horizon=3).split_forecasts["test"].forecast.points

    ensemble = {"type": "ensemble", "members": ["naive", "seasonal_naive"]}
    np.testing.assert_allclose(
        predict_test_points(ensemble | {"weights": "equal"}),
        (predict_test_points("naive") + predict_test_points("seasonal_naive")) / 2,
    )
    assert (
        train_job(make_weekly_series(), model=ensemble, horizon=3).state["model"]["state"]["weights"]["points"][1].min()
        > 0.8
    )
    seed_members = train_job(
        make_weekly_series(),
        **TINY_MLP_SETTINGS | {"model": {"type": "ensemble", "members": [TINY_MLP_SETTINGS["model"]], "seeds": 2}},
    ).state["model"]["state"]["members"]
    assert not np.array_equal(*(member["state"]["weights"]["dense#1/0"] for member in seed_members))


def test_member_with_nan_forecasts_is_dropped(monkeypatch):
    def predict_nan(self, panel, origins, steps):
        return Forecast(np.full((len(origins), steps, 1), np.nan))

    monkeypatch.setattr("forecaster.models.baselines.Mean.predict", predict_nan)
    job_result = train_job(make_weekly_series(), model={"type": "ensemble", "members": ["mean", "naive"]})
    assert job_result.split_forecasts["future"].forecast.points.item() == make_weekly_series()["y"].iloc[-1]


def test_members_without_covariates_need_no_future_values():
    model = {"type": "ensemble", "members": ["naive", "drift"]}
    job_result = train_job(make_weekly_series().assign(price=1.0), model=model, covariates={"future": "price"})
    assert len(job_result.split_forecasts["future"].origins) == 1


@pytest.mark.parametrize(
    ("member", "message"),
    [({"n_steps": 5000}, "Lower n_steps"), ({"strategy": "recursive"}, "cannot be recursive")],
)
def test_check_rejects_invalid_members(member, message):
    model = {"type": "ensemble", "members": ["naive", {"model": "linear"} | member]}
    with pytest.raises(InputError, match=f"member 2, linear.*{message}"):
        forecaster.check(
            {"target": "y", "model": model, "covariates": {"past": "x"}}, make_weekly_series().assign(x=1.5)
        )


def test_large_panel_is_weighted_on_a_sample_and_predicted_in_blocks(monkeypatch):
    values = make_weekly_series(120)["y"].to_numpy() * np.random.default_rng(0).uniform(1, 9, (40, 1))
    job = make_job(make_long_table(values), series="id", horizon=7, quantiles=[0.1, 0.9])
    monkeypatch.setattr("forecaster.models.ensembles.ensemble.MAX_WEIGHTING_ROWS", 1500)
    monkeypatch.setattr("forecaster.models.global_model.MAX_TRAINING_ROWS", 1500)
    predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
    unblocked = predictor.predict(job.panel, job.panel.forecast_origins)
    monkeypatch.setattr("forecaster.models.parallel.BLOCK_ROWS", 1000)
    np.testing.assert_allclose(predictor.predict(job.panel, job.panel.forecast_origins).quantiles, unblocked.quantiles)
    assert len(predictor.model.members) <= 5
    np.testing.assert_allclose(unblocked.points[..., 0], values[:, -7:], rtol=0.1)


@pytest.mark.slow
def test_results_do_not_depend_on_the_job_count():
    config = {"target": "y", "series": "id", "horizon": 3, "quantiles": [0.1, 0.9]}
    config |= TINY_MLP_SETTINGS | {
        "model": {"type": "ensemble", "members": ["arima", "lightgbm", TINY_MLP_SETTINGS["model"], "auto"]}
    }
    data = pd.concat([make_weekly_series(80, seed).assign(id=seed) for seed in range(3)])
    sequential, parallel = (forecaster.train(config, data, jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(parallel.predictions, sequential.predictions)
    assert parallel.record.choices == sequential.record.choices
