import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series, write_config


def train_named_run(name, data=None, **settings):
    return forecaster.train(
        {"name": name, "target": "y", "model": name, "horizon": 2} | settings,
        make_weekly_series(500) if data is None else data,
    )


def test_compare_ranks_runs_within_groups_and_skips_other_directories(run_cli):
    runs = [
        train_named_run("naive"),
        train_named_run("linear"),
        train_named_run("twin", model="linear", n_steps=15),
        train_named_run("drift", make_weekly_series(500, seed=1)),
    ]
    Path("runs/notes").mkdir()
    result = run_cli("compare", *sorted(Path("runs").iterdir()), "--json")
    entries = json.loads(result.out)["runs"]
    assert [(row["group"], row["verdict"]) for row in entries] == [(1, "best"), (1, "tied"), (1, "worse"), (2, "best")]
    assert (entries[2]["run"], entries[2]["skill"]["naive"]) == (str(runs[0].path), pytest.approx(0))
    assert entries[2]["metrics"]["mae"] == pytest.approx(runs[0].metrics["test"]["mae"])
    assert entries[2]["difference"] == pytest.approx(entries[2]["metrics"]["rmsse"] - entries[0]["metrics"]["rmsse"])
    assert "runs/notes is not a run" in result.err
    for suffix in ("csv", "md", "json", "html"):
        output = run_cli("compare", "runs", "--metric", "rmse", "--out", f"table.{suffix}").out
        assert runs[0].path.name in Path(f"table.{suffix}").read_text()
    assert (output.count("on the same test rows"), "n_steps=15" in output) == (2, True)


def test_compare_reports_too_few_rows_for_a_significance_test(run_cli):
    for name in ("naive", "seasonal_naive"):
        train_named_run(name, split={"test": 4})
    assert "too few rows to tell" in run_cli("compare").out


@pytest.mark.slow
def test_compare_aggregates_the_seeds_of_one_model(run_cli):
    runs = json.loads(
        run_cli("train", write_config(make_weekly_series(), **TINY_MLP_SETTINGS), "--seeds", 3, "--json").out
    )["runs"]
    errors = [run["metrics"]["test"]["rmsse"] for run in runs]
    table = forecaster.compare(["runs"])
    assert table.loc[0, ["seeds_count", "seeds_mean", "seeds_spread"]].tolist() == pytest.approx(
        [3, np.mean(errors), np.std(errors, ddof=1)]
    )
    assert "(3 seeds)" in run_cli("compare").out


def test_compare_accepts_a_complete_external_forecast_file():
    run = train_named_run("naive")
    test_rows = run.predictions.query("split == 'test'")
    external_forecasts = pd.DataFrame(
        {"ds": test_rows["time"].dt.strftime("%d/%m/%Y"), "yhat": test_rows["actual"] + 0.5}
    )[::-1]
    external_forecasts.to_csv("theirs.csv", index=False)
    table = forecaster.compare([run, "theirs.csv"])
    assert (table.loc[0, "run"], table.loc[0, "mae"], table.loc[1, "verdict"]) == (
        "theirs.csv",
        pytest.approx(0.5),
        "worse",
    )
    external_forecasts[1:].to_csv("theirs.csv", index=False)
    with pytest.raises(forecaster.InputError, match="no forecast for 1 of"):
        forecaster.compare([run, "theirs.csv"])
