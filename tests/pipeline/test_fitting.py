import numpy as np
import pytest

from forecaster.models.base import Hooks
from forecaster.pipeline.fitting import fit_predictor, refit_predictor
from forecaster.splitting.origins import select_scored_origins
from tests.helpers import TINY_MLP_SETTINGS, make_job, make_weekly_series


@pytest.mark.slow
def test_refit_keeps_the_input_channels_when_a_category_is_new():
    temperature = np.random.default_rng(0).normal(size=400)
    data = make_weekly_series(400).assign(
        y=20 + 5 * abs(temperature), temperature=temperature, sky=["sun", "rain"] * 200
    )
    data.loc[300, "sky"] = "snow"
    for model in ({"type": "linear", "curves": True}, TINY_MLP_SETTINGS["model"]):
        training = {"refit": "onward", "epochs": 30, "learning_rate": 0.01}
        job = make_job(
            data,
            model=model,
            n_steps=7,
            scaling="standard",
            covariates={"future": ["sky", "temperature"]},
            training=training,
        )
        predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
        refit_predictor(predictor, job.panel.slice_rows(0, job.fold.val_end), Hooks())
        origins = select_scored_origins(job.panel, job.fold, "test", job.experiment)
        assert (
            np.mean(
                abs(predictor.predict(job.panel, origins).points - job.panel.get_future_targets(origins, np.array([1])))
            )
            < 1
        )
