from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster.neural
from forecaster import InputError, TrainingError
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series, train_job


def test_early_stopping_restores_the_best_weights():
    callbacks = {"early_stopping": {"patience": 3}, "reduce_lr": {"patience": 2}}
    job_result = train_job(
        make_weekly_series(noise_scale=8),
        **TINY_MLP_SETTINGS | {"training": {"epochs": 200, "learning_rate": 0.05, "loss": "mse"}},
        callbacks=callbacks,
        point="median",
    )
    history, validation_split = pd.DataFrame(job_result.history), job_result.split_forecasts["val"]
    assert len(history) == history["val_loss"].idxmin() + 1 + 3
    assert history["learning_rate"].iloc[-1] <= 0.025
    scale = job_result.state["model"]["state"]["encoder"]["scalers"][1, 0, 0]
    assert np.mean(((validation_split.forecast.points - validation_split.actual) / scale) ** 2) == pytest.approx(
        history["val_loss"].min(), rel=1e-3
    )


def test_cosine_schedule_decays_and_time_limit_stops_training():
    rates = [
        epoch["learning_rate"]
        for epoch in train_job(
            make_weekly_series(), **TINY_MLP_SETTINGS | {"training": {"epochs": 10, "schedule": "cosine"}}
        ).history
    ]
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < rates[0] / 100
    assert (
        len(
            train_job(
                make_weekly_series(), **TINY_MLP_SETTINGS | {"training": {"epochs": 10**6, "time_limit": 1e-6}}
            ).history
        )
        == 1
    )


def test_nan_loss_fails_the_run_with_the_cause():
    training = {"epochs": 20, "optimizer": "sgd", "learning_rate": 100}
    with pytest.raises(TrainingError, match=r"NaN.*learning_rate"):
        forecaster.train(
            TINY_MLP_SETTINGS | {"target": "y", "scaling": "none", "training": training}, make_weekly_series()
        )
    with pytest.raises(InputError, match="status is failed"):
        forecaster.Run.open(next(Path("runs").iterdir()))
