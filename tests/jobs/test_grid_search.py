import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import forecaster
from forecaster.config.grid import parse_grid_axes
from forecaster.errors import TrainingError
from forecaster.ingestion import dataset_cache
from forecaster.jobs import job
from forecaster.jobs.grid_search import make_grid_plans
from forecaster.jobs.planning import make_plan
from tests.helpers import SHOP_SETTINGS, make_shop_data, make_weekly_series, write_config

pytestmark = pytest.mark.usefixtures("without_report")
LINEAR_CONFIG = {"target": "y", "model": "linear"}


def plan_grid(config, *grid, overrides=(), seeds=1, data=None):
    axes = parse_grid_axes(grid, overrides, seeds, 1)
    return make_grid_plans(
        [config], make_weekly_series() if data is None else data, overrides, axes, seeds, is_local=True
    )


def test_grid_trains_all_combinations_and_prints_the_comparison(run_cli):
    config = write_config(make_weekly_series(), model="linear")
    result = run_cli("train", config, "--grid", "n_steps=3,7", "--grid", "model.alpha=0.1,10")
    names = [f"config-n_steps={steps}-alpha={alpha}" for steps in (3, 7) for alpha in (0.1, 10)]
    runs = {run.experiment.name: run for run in map(forecaster.Run.open, Path("runs").iterdir())}
    assert (result.code, sorted(runs), result.err.count("data.csv")) == (0, names, 1)
    assert result.out == run_cli("compare").out
    single = forecaster.train(config, overrides={"n_steps": 7, "model.alpha": 10})
    assert single.metrics == runs[names[-1]].metrics != runs[names[-2]].metrics


def test_verdicts_fit_a_narrow_terminal_with_long_run_names(run_cli, monkeypatch):
    monkeypatch.setattr("forecaster.cli.terminal.create_console", lambda stderr=False: Console(stderr=stderr, width=80))
    config = write_config(make_weekly_series(), "a-long-name-for-an-experiment", model="linear")
    output = run_cli("train", config, "--grid", "n_steps=1,14", "--seeds", 2).out
    assert [line.split()[-1] for line in output.splitlines() if line.startswith(("1 ", "2 "))] == ["best", "worse"]


def test_single_combination_returns_a_list_and_needs_no_scores(run_cli):
    config = write_config(make_weekly_series(), model="naive", split={"val": 0, "test": 0})
    result = run_cli("train", config, "--grid", "horizon=2", "--json")
    assert (result.code, len(json.loads(result.out)["runs"]), "no scores" in result.err) == (0, 1, True)
    (run,) = forecaster.train(config, grid={"horizon": np.arange(3, 4)})
    assert (len(run.forecast), run.experiment.name) == (3, "config-horizon=3")


def test_grid_values_may_contain_commas_and_run_names_include_the_seed():
    plans = plan_grid({"target": "y", "model": "mlp", "seed": 1}, "model.units=[8,8],[16]", seeds=2)
    assert [(plan.experiment.name, plan.experiment.model.units, plan.experiment.seed) for plan in plans] == [
        ("run-units=8_8-seed=1", [8, 8], 1),
        ("run-units=8_8-seed=2", [8, 8], 2),
        ("run-units=16-seed=1", [16], 1),
        ("run-units=16-seed=2", [16], 2),
    ]


@pytest.mark.parametrize(
    ("grid", "overrides", "expected"),
    [
        (["model=mlp,LSTM"], [], [("mlp", [128, 128]), ("lstm", [5])]),
        (["model.type=mlp,linear,lstm"], [], [("mlp", [5]), ("linear", None), ("lstm", [5])]),
        (["model=linear,mlp"], ["model.units=[4]"], [("linear", None), ("mlp", [4])]),
        (["model.units=2,3", "model=linear,gru"], [], [("linear", None), ("gru", [2]), ("gru", [3])]),
        (["model={type: mlp, units: [2, 3]},lstm"], [], [("mlp", [2, 3]), ("lstm", [5])]),
        (["model.units=2,3"], ["model=gru"], [("gru", [2]), ("gru", [3])]),
    ],
)
def test_model_options_apply_only_to_models_that_define_them(grid, overrides, expected):
    config = {"target": "y", "model": {"type": "lstm", "units": [5], "bidirectional": True}}
    models = [plan.experiment.model for plan in plan_grid(config, *grid, overrides=overrides)]
    assert [(model.type, getattr(model, "units", None)) for model in models] == expected


def test_build_function_names_its_runs_and_accepts_any_option():
    def build_identity(inputs, options):
        return inputs.past

    axes = parse_grid_axes({"model": [build_identity, "linear"], "model.units": [2, 3]}, (), 1, 1)
    plans = make_grid_plans([LINEAR_CONFIG], make_weekly_series(), (), axes, 1, is_local=True)
    assert [(plan.experiment.name, getattr(plan.experiment.model, "units", None)) for plan in plans] == [
        ("run-model=build_identity-units=2", 2),
        ("run-model=build_identity-units=3", 3),
        ("run-model=linear", None),
    ]


def test_dataset_is_loaded_once_per_read_setting_and_plans_match_single_configs(monkeypatch):
    load_calls, load_dataset = [], dataset_cache.load_dataset
    monkeypatch.setattr(
        dataset_cache, "load_dataset", lambda *arguments: load_calls.append(1) or load_dataset(*arguments)
    )
    grid = ["horizon=2,3", "covariates.calendar=[],[week]", "covariates.past=[],[visits]", "split.test=12,16"]
    plans = plan_grid(SHOP_SETTINGS | {"model": "linear"}, *grid, data=make_shop_data())
    assert (len(plans), len(load_calls)) == (16, 2)
    for plan in plans[::5]:
        single = make_plan(plan.config, make_shop_data())
        assert (plan.resolved, plan.data_summary, plan.panel.data_hash) == (
            single.resolved,
            single.data_summary,
            single.panel.data_hash,
        )


def test_all_grid_errors_are_reported_once_before_training(run_cli):
    config = write_config(make_weekly_series())
    result = run_cli("train", config, "--grid", "model=linear,lstn", "--grid", "n_steps=3,0,900")
    lines = result.err.splitlines()
    assert (result.code, len(lines), Path("runs").exists()) == (2, 3, False)
    assert lines[0] == "--grid n_steps: n_steps is 0, and must be at least 1. (With n_steps=0.)"
    assert lines[1].endswith("(With model=linear, n_steps=900.)")
    assert 'Did you mean "lstm"?' in lines[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "n_steps"], "needs the form KEY=VALUE,VALUE"),
        (["--grid", "n_steps="], "has no list of values"),
        (["--grid", "n_steps=3,3"], "has 3 twice"),
        (["--grid", "n_steps=[3,5"], "not valid YAML"),
        (["--grid", "n_step=3,5"], 'Did you mean "n_steps"?'),
        (["--grid", "n_steps=3", "--grid", "N-steps=5"], "given twice"),
        (["--grid", "n_steps=3,5", "--set", "n_steps=7"], "in both --set and --grid"),
        (["--grid", "seed=1,2", "--seeds", "2"], "both choose the seeds"),
        (["--grid", "n_steps=1,2,3", "--seeds", "100"], "300 runs, and the limit is 200"),
        (["--grid", "model=naive,theta", "--grid", "model.units=4"], "is not an option of theta"),
        (["--grid", "dataset=a.csv,b.csv", "--data", "data.csv"], "replaces every file"),
    ],
)
def test_invalid_grid_is_rejected(run_cli, arguments, message):
    result = run_cli("train", write_config(make_weekly_series(), model="linear"), *arguments)
    assert (result.code, message in result.err, Path("runs").exists()) == (2, True, False), result.err


def test_failed_combination_keeps_the_other_runs_and_the_comparison(run_cli, monkeypatch):
    def run_or_fail(current_job, hooks, run_job=job.run_job):
        if current_job.experiment.n_steps == 3:
            raise TrainingError("The loss is NaN.")
        return run_job(current_job, hooks)

    monkeypatch.setattr(job, "run_job", run_or_fail)
    arguments = ["train", write_config(make_weekly_series(), model="linear"), "--grid", "n_steps=3,5,7"]
    result = run_cli(*arguments)
    assert (result.code, "2 runs on the same test rows" in result.out) == (1, True)
    assert "1 of 3 runs failed" in result.err and "n_steps=3: The loss is NaN." in result.err
    document = json.loads(run_cli(*arguments, "--json").out)
    assert (len(document["runs"]), len(document["comparison"]["runs"]), "NaN" in document["error"]) == (2, 2, True)
    with pytest.raises(TrainingError) as error_info:
        forecaster.train(LINEAR_CONFIG, make_weekly_series(), grid={"n_steps": [3, 5]})
    assert [(type(run), run.experiment.n_steps) for run in error_info.value.runs] == [(forecaster.Run, 5)]


@pytest.mark.external
def test_parallel_grid_matches_sequential_grid_when_one_network_is_invalid():
    config = {"target": "y", "training": {"epochs": 2}, "n_steps": 3}
    invalid_model = {"type": "layers", "layers": [{"type": "Conv1D", "filters": 2, "kernel_size": 9}]}
    predictions = []
    for jobs in (1, 2):
        with pytest.raises(forecaster.InputError, match="1 of 3 runs failed") as error_info:
            forecaster.train(config, make_weekly_series(), grid={"model": [invalid_model, "mlp", "linear"]}, jobs=jobs)
        predictions.append(pd.concat(run.predictions for run in error_info.value.runs))
    pd.testing.assert_frame_equal(*predictions)
