import numpy as np
import pandas as pd
import pytest

from forecaster.diagnostics.model_checks import diagnose_model
from forecaster.pipeline.baseline_metrics import compute_run_metrics
from tests.helpers import TINY_MLP_SETTINGS, make_job, make_long_table, make_weekly_series, train_job

RNG = np.random.default_rng(0)
RANDOM_WALK = make_weekly_series(900).assign(y=500 + np.cumsum(RNG.normal(size=900)))
WHITE_NOISE = make_weekly_series(150).assign(y=50 + RNG.normal(size=150))
INCREASING_VARIANCE = make_weekly_series(300).assign(
    y=lambda frame: frame["y"] + RNG.normal(size=300) * 12 * (frame.index >= 255)
)


def train_and_diagnose(data, **settings):
    """Return the message of each finding, by code."""
    job_result = train_job(data, **settings)
    panel = make_job(data, **settings).panel
    metric_scales = np.ones((2, len(panel.ids), 1))
    metrics = compute_run_metrics(job_result.split_forecasts, panel, job_result.experiment, metric_scales)
    return {finding.code: finding.message for finding in diagnose_model(job_result, metrics, panel)}


@pytest.mark.parametrize(
    ("data", "settings", "code"),
    [
        (make_weekly_series(), {"model": "mean"}, "worse_than_baseline"),
        (RANDOM_WALK, {"model": "linear", "n_steps": 3}, "repeats_last_value"),
        (
            WHITE_NOISE,
            {"model": "linear", "n_steps": 1, "scaling": "standard", "horizon": 12, "strategy": "recursive"},
            "flat_forecast",
        ),
        (
            WHITE_NOISE,
            {"model": "mlp", "n_steps": 20, "training": {"epochs": 150}, "callbacks": {"early_stopping": False}},
            "overfitting",
        ),
        (
            make_weekly_series(),
            TINY_MLP_SETTINGS | {"scaling": "standard", "training": {"epochs": 4, "learning_rate": 0.003}},
            "not_converged",
        ),
        (INCREASING_VARIANCE, {"model": "linear", "quantiles": [0.1, 0.9]}, "low_coverage"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_model_problem_is_reported_with_its_code(data, settings, code):
    assert code in train_and_diagnose(data, **settings)


def test_baseline_finding_names_the_best_baseline():
    assert "`model: seasonal_naive`" in train_and_diagnose(make_weekly_series(), model="mean")["worse_than_baseline"]


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_accurate_model_has_no_findings(model):
    assert train_and_diagnose(make_weekly_series(700), model=model, horizon=7, quantiles=[0.1, 0.9]) == {}


def test_series_with_low_coverage_is_named():
    data = pd.concat(
        [
            INCREASING_VARIANCE.assign(id="volatile"),
            *(make_weekly_series(300, seed).assign(id=seed) for seed in range(8)),
        ]
    )
    messages = train_and_diagnose(data, model="linear", series="id", quantiles=[0.1, 0.9])
    assert "values of volatile (" in messages["low_series_coverage"]


def test_no_finding_advises_auto_to_a_run_of_auto():
    values = 100 + RNG.normal(size=(10, 200)) + np.maximum(np.arange(200) - 170, 0) ** 2
    data = make_long_table(values)
    settings = {"series": "id", "quantiles": [0.1, 0.9]}
    job_result = train_job(data, model="mean", **settings)
    panel = make_job(data, model="mean", **settings).panel
    metrics = compute_run_metrics(job_result.split_forecasts, panel, job_result.experiment, np.ones((2, 10, 1)))

    def list_advising_codes():
        return [finding.code for finding in diagnose_model(job_result, metrics, panel) if "auto" in finding.message]

    assert list_advising_codes() == ["worse_than_baseline", "bias", "low_series_coverage"]
    job_result.experiment = make_job(data, model="auto", **settings).experiment
    assert list_advising_codes() == []
