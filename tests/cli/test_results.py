"""What `train`, `backtest`, `tune` and `compare` print."""

import re

import numpy as np
import pytest

import forecaster
from forecaster.config.metrics import METRICS
from tests.helpers import make_weekly_series, write_config

pytestmark = pytest.mark.usefixtures("without_report")


def split_rows(output):
    """Return the cells of each printed line, by its first cell."""
    return {cells[0]: cells[1:] for line in output.splitlines() if (cells := re.split(r"\s{2,}", line.strip()))}


def parse_numbers(cells):
    return [float(cell.replace(",", "")) for cell in cells]


def test_train_prints_five_explained_metrics_and_verbose_prints_all(run_cli):
    model = {"type": "ensemble", "members": [{"model": "linear"}, {"model": "seasonal_naive"}]}
    config = write_config(make_weekly_series(), model=model, horizon=3, quantiles=[0.1, 0.9])
    output = run_cli("train", config).out
    labels = [metric.label for metric in METRICS.values()]
    printed_labels = [name for name in split_rows(output) if name in labels]
    assert printed_labels == ["RMSSE", "MAE", "RMSE", "Bias", "Coverage"]
    assert all(f"\n{label}: " in output for label in printed_labels)
    weights = re.search(r"Model ensemble: a weighted mean of (.*)\nBy RMSSE, the model is", output)[1]
    assert sum(map(int, re.findall(r"[a-z] (\d+)%", weights))) == pytest.approx(100, abs=1)
    assert "1-linear" not in output
    for row in forecaster.Run.open("latest").forecast.to_dict("records"):
        point, interval = split_rows(output)[f"{row['time']:%F}"]
        expected = [row["forecast"], row["q0.1"], row["q0.9"]]
        assert parse_numbers([point, *interval.split(" to ")]) == pytest.approx(expected, abs=0.005)
    output = run_cli("train", config, "--verbose").out
    assert [name for name in split_rows(output) if name in labels] == labels
    assert ("1-linear: weight" in output, "SQL: Scaled quantile loss" in output) == (True, True)


def test_each_target_has_its_own_error_and_enough_digits(run_cli):
    rates = 1.0898 + np.random.default_rng(0).normal(0, 1e-4, 200).cumsum()
    data = make_weekly_series().assign(rate=rates.round(5), y=lambda rows: 1000 * rows["y"])
    output = run_cli("train", write_config(data, target=["rate", "y"], model="linear", horizon=1)).out
    run = forecaster.Run.open("latest")
    scores_text, forecast_text = output.split("Next values")
    assert "MAE" not in split_rows(scores_text)
    for target, scores in run.metrics["test"]["by_target"].items():
        assert parse_numbers(split_rows(scores_text)[target][:2]) == pytest.approx(
            [scores["rmsse"], scores["mae"]], 1e-3
        )
    assert float(split_rows(forecast_text)["rate"][1]) == pytest.approx(run.forecast["forecast"][0], abs=1e-5)


def test_backtest_prints_the_baselines_of_each_fold(run_cli):
    config = write_config(make_weekly_series(), model="linear", horizon=1, backtest={"folds": 3})
    rows = split_rows(run_cli("backtest", config).out)
    values = make_weekly_series().set_index("date")["y"]
    for fold in forecaster.Run.open("latest").metrics["folds"]:
        for name, lag in [("naive", 1), ("seasonal_naive", 7)]:
            expected_error = values.diff(lag)[fold["start"] : fold["end"]].abs().mean()
            assert fold["baselines"][name]["mae"] == pytest.approx(expected_error)
        expected = [scores["rmsse"] for scores in (fold, *fold["baselines"].values())]
        assert parse_numbers(rows[f"{fold['start']} to {fold['end']}"][:3]) == pytest.approx(expected, 1e-3)


def test_tune_prints_the_default_search_space_and_the_best_trial_first(run_cli):
    output = run_cli("tune", write_config(make_weekly_series(), model="linear", tune={"trials": 3})).out
    tuned = forecaster.Run.open("latest").record.tuned
    searched = f"one of {', '.join(map(str, tuned.space['n_steps']))}"
    assert split_rows(output)["n_steps"] == [str(tuned.settings["n_steps"]), searched]
    first_trial = output.split("3 trials, best first")[1].splitlines()[3].split()
    assert parse_numbers(first_trial[:2]) == pytest.approx([tuned.trial, tuned.value], 1e-3)


def test_compare_prints_labels_and_baselines_within_80_columns(run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    config = {"name": "a-long-name" * 5, "target": "y", "model": "linear"}
    runs = forecaster.train(config, make_weekly_series(), grid={"n_steps": [1, 14]})
    output = run_cli("compare").out
    rows = split_rows(output)
    assert (rows["1"][0], rows["2"][0]) == ("linear n_steps=14", "linear n_steps=1")
    baseline_score = runs[0].metrics["baselines"]["seasonal_naive"]["test"]["rmsse"]
    assert float(rows["seasonal naive"][0]) == pytest.approx(baseline_score, 1e-3)
    assert max(len(line) for line in output.splitlines() if "  " in line) <= 80
    assert f"1: {runs[1].path}\n" in output
