"""Hyperparameter search."""

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.jobs.planning import make_plan
from forecaster.jobs.search_spaces import resolve_search_space
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series
from tests.jobs.helpers import LINEAR_CONFIG

LEARNING_RATE_SPACE = {"training.learning_rate": {"low": 1e-5, "high": 1e-1, "log": True}}


@pytest.mark.draws
def test_tuning_selects_on_validation_rows_only_and_writes_a_normal_run():
    config = LINEAR_CONFIG | {"tune": {"space": {"n_steps": [1, 2, 14, 5000]}}}
    run = forecaster.tune(config, make_weekly_series())
    trials = run.read_table("trials").set_index("n_steps")
    assert (run.experiment.n_steps, trials.loc[5000, "state"]) == (14, "failed")
    assert run.metrics["val"]["rmsse"] == pytest.approx(trials["value"].min())
    assert run.get_plot_path("trials").exists()
    altered = forecaster.tune(
        config, make_weekly_series().assign(y=lambda frame: frame["y"].mask(frame.index >= 170, 0))
    )
    pd.testing.assert_series_equal(altered.read_table("trials")["value"], run.read_table("trials")["value"])


@pytest.mark.slow
def test_trials_are_pruned_and_do_not_depend_on_the_executor():
    config = TINY_MLP_SETTINGS | {
        "target": "y",
        "scaling": "standard",
        "training": {"epochs": 10},
        "tune": {"trials": 12, "space": LEARNING_RATE_SPACE},
    }
    sequential, parallel = (forecaster.tune(config, make_weekly_series(), jobs=jobs) for jobs in (1, 2))
    assert set(sequential.read_table("trials")["state"]) == {"complete", "pruned"}
    pd.testing.assert_frame_equal(
        sequential.read_table("trials").drop(columns="seconds"), parallel.read_table("trials").drop(columns="seconds")
    )
    pd.testing.assert_frame_equal(sequential.predictions, parallel.predictions)


@pytest.mark.parametrize(
    ("space", "message"), [({"horizon": [1, 2]}, "what is scored"), ({"model.alfa": [1]}, 'Did you mean "alpha"')]
)
def test_invalid_search_space_is_rejected(space, message):
    with pytest.raises(forecaster.InputError, match=message):
        forecaster.tune(LINEAR_CONFIG | {"tune": {"space": space}}, make_weekly_series())


@pytest.mark.parametrize(
    ("model", "searched_paths"),
    [
        ("linear", ["n_steps", "scaling", "transform"]),
        ("ets", ["model.trend", "model.seasonal", "transform"]),
        ("naive", ["model", "transform"]),
    ],
)
def test_default_space_is_searched_and_the_best_trial_is_kept(model, searched_paths):
    run = forecaster.tune({"target": "y", "model": model, "horizon": 5, "tune": {"trials": 8}}, make_weekly_series())
    trials = run.read_table("trials")
    assert trials["state"].tolist() == ["complete"] * 8
    assert [path for path in searched_paths if trials[path].nunique() < 2] == []
    assert trials["value"].min() < trials["value"].max()
    assert run.metrics["val"]["rmsse"] == pytest.approx(trials["value"].min())


@pytest.mark.parametrize("model", ["linear", "ets", "naive"])
def test_time_limit_stops_the_search_after_the_first_completed_trial(model):
    run = forecaster.tune(LINEAR_CONFIG | {"model": model, "tune": {"time_limit": 1e-6}}, make_weekly_series())
    assert run.read_table("trials")["state"].tolist() == ["complete"]


def test_covariates_can_be_searched():
    useful = np.random.default_rng(0).normal(size=200)
    data = make_weekly_series().assign(y=20 + 5 * useful, useful=useful, word=["a", "b"] * 100)
    space = {"covariates.future": [[], ["useful"]], "covariates.past": [[], ["word"]]}
    run = forecaster.tune(LINEAR_CONFIG | {"covariates": {"past": "word"}, "tune": {"space": space}}, data)
    assert (run.experiment.covariates.future, set(run.read_table("trials")["state"])) == (["useful"], {"complete"})


def test_ensemble_search_space_contains_the_settings_of_its_members():
    def resolve_space_paths(*members):
        return set(
            resolve_search_space(
                make_plan(LINEAR_CONFIG | {"model": {"type": "ensemble", "members": members}}, make_weekly_series())
            )
        )

    assert resolve_space_paths("theta", "ets") == {
        "model.members.1.model.trend",
        "model.members.1.model.seasonal",
        "transform",
    }
    assert resolve_space_paths("naive", {"model": "linear", "n_steps": 3}) == {"scaling", "transform"}
