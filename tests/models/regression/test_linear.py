import tracemalloc

import numpy as np
import pandas as pd
import pytest

from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import make_job, make_weekly_series, train_job


def test_linear_matches_least_squares_with_missing_labels_masked():
    data = make_weekly_series(150)
    data.loc[[30, 60, 90], "y"] = np.nan
    job_result = train_job(
        data, model={"type": "linear", "alpha": 1e-9}, n_steps=3, scaling="none", split={"val": 0, "test": 0}
    )
    inputs = np.column_stack([np.lib.stride_tricks.sliding_window_view(data["y"].ffill(), 3), np.ones(148)])
    labels = data["y"].to_numpy()[3:]
    weights = np.linalg.lstsq(inputs[:-1][~np.isnan(labels)], labels[~np.isnan(labels)])[0]
    assert job_result.split_forecasts["future"].forecast.points.item() == pytest.approx(inputs[-1] @ weights, rel=1e-4)


def test_linear_respects_its_memory_limit_with_many_targets(monkeypatch):
    monkeypatch.setattr("forecaster.models.regression.linear.MAX_VALUES", 500_000)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 21))).add_prefix("c")
    job = make_job(data, target=list(data)[1:], covariates={"past": "c0"}, model="linear", n_steps=12)
    tracemalloc.start()
    fit_predictor(job.experiment, job.panel, job.fold)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6
