import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import (
    CLI_COMMAND,
    SHOP_SETTINGS,
    TINY_MLP_SETTINGS,
    make_shop_data,
    make_weekly_series,
    write_config,
)
from tests.neural.helpers import BASE_CONFIG


def parse_csv_output(result):
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.mark.draws
def test_train_writes_all_run_files_and_moved_run_predicts_the_same(run_cli):
    result = run_cli(
        "train", write_config(make_shop_data(), **SHOP_SETTINGS, model="mlp", callbacks={"tensorboard": True}), "--json"
    )
    run = Path(json.loads(result.out)["run"])
    file_names = {
        "config.yaml",
        "run.json",
        "metrics.json",
        "history.csv",
        "predictions.csv",
        "forecast.csv",
        "report.html",
        "model.txt",
    }
    assert file_names | {"loss.png", "predictions.png", "forecast.png", "tensorboard"} <= {
        path.name for path in run.rglob("*")
    }
    predictions = pd.read_csv(run / "predictions.csv")
    assert list(predictions) == [
        "split",
        "series",
        "target",
        "origin",
        "time",
        "step",
        "actual",
        "forecast",
        "q0.1",
        "q0.5",
        "q0.9",
        "store",
    ]
    test_rows = predictions[predictions["split"] == "test"]
    assert json.loads((run / "metrics.json").read_text())["test"]["mae"] == pytest.approx(
        (test_rows["forecast"] - test_rows["actual"]).abs().mean()
    )
    actual_values = (
        make_shop_data()
        .melt(["store", "date"], ["sales", "returns"])
        .astype({"date": str})
        .set_index(["store", "variable", "date"])["value"]
    )
    np.testing.assert_allclose(
        test_rows["actual"], actual_values[pd.MultiIndex.from_frame(test_rows[["series", "target", "time"]])]
    )
    assert "observed values of price" in result.err

    retrained = forecaster.train(run / "config.yaml")
    assert (retrained.path / "predictions.csv").read_bytes() == (run / "predictions.csv").read_bytes()

    shutil.move(run, "moved")
    Path("data.csv").unlink()
    process = subprocess.run([*CLI_COMMAND, "predict", "--run", "moved"], capture_output=True, text=True, check=True)
    assert (process.stdout, process.stderr) == (Path("moved/forecast.csv").read_text(), "")


@pytest.mark.slow
def test_commands_without_a_network_do_not_import_tensorflow():
    config = write_config(make_weekly_series(), model="lstm")
    commands = [
        ["--help"],
        ["models"],
        ["check", config],
        ["train", config, "--set", "model=naive"],
        ["compare"],
        ["train", config, "--set", "n_steps=999"],
    ]
    script = "import sys; from forecaster.cli import run_command; "
    script += f"codes = [run_command(command) for command in {commands}]; "
    script += "print(codes, {'tensorflow', 'keras'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith(
        "[0, 0, 0, 0, 0, 2] set()\n"
    )


@pytest.mark.draws
def test_predict_accepts_new_rows_an_earlier_origin_and_a_longer_horizon(run_cli):
    data = make_weekly_series(220)
    run_cli("train", write_config(data[:200], model="linear", n_steps=7, horizon=2))
    data.to_csv("all.csv", index=False)
    data[200:202][["y", "date"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    from_new_rows = parse_csv_output(run_cli("predict", "--run", "latest", "--data", "new.csv"))
    from_origin = parse_csv_output(
        run_cli("predict", "--run", "latest", "--data", "all.csv", "--origin", "2021-07-21", "--horizon", 14)
    )
    assert from_new_rows["time"].tolist() == ["2021-07-22", "2021-07-23"]
    pd.testing.assert_frame_equal(from_new_rows, from_origin[:2])
    np.testing.assert_allclose(from_origin["forecast"], data["y"][202:216], atol=4)
    assert len(list(Path("runs").glob("*/plots/origin-*.png"))) == 1
    assert forecaster.predict("latest")["time"].tolist() == list(data["date"][200:202])


def test_predict_requires_future_covariates_and_accepts_them_as_a_table(run_cli):
    data = make_shop_data()
    is_future = data["date"] > "2021-03-31"
    train_result = run_cli("train", write_config(data[~is_future], **SHOP_SETTINGS, model="linear"))
    predict_result = run_cli("predict", "--run", "latest")
    assert (train_result.code, predict_result.code) == (0, 2)
    for message in (train_result.out, predict_result.err):
        assert 'price, promo are needed for series "a" from 2021-04-01 to 2021-04-04' in message
    actual = forecaster.predict("latest", future=data[is_future][["store", "date", "promo", "price"]])
    pd.testing.assert_frame_equal(actual, forecaster.predict("latest", data))

    unseen_data = data.replace({"store": {"c": "new"}, "promo": {"tv": "radio"}, "region": {"s": "w"}})
    assert set(forecaster.predict("latest", unseen_data).dropna()["series"]) == {"a", "b", "new"}
    with pytest.raises(forecaster.InputError, match='no column "visits"'):
        forecaster.predict("latest", data.drop(columns="visits"))


@pytest.mark.slow
def test_train_final_refits_on_all_rows_with_the_selected_epoch_count(run_cli):
    result = run_cli(
        "train",
        write_config(
            make_weekly_series(),
            **TINY_MLP_SETTINGS | {"training": {"epochs": 30, "learning_rate": 0.05}},
            quantiles=[0.1, 0.9],
        ),
    )
    source_run = forecaster.Run.open("latest")
    assert f"forecast train --final {source_run.path}" in result.out
    final_run = forecaster.train_final(source_run)
    assert len(final_run.history) == source_run.history["val_loss"].idxmin() + 1
    assert final_run.metrics["test"] == {}
    with source_run.open_model_state() as source_state, final_run.open_model_state() as final_state:
        np.testing.assert_equal(source_state["calibration"]["offsets"], final_state["calibration"]["offsets"])
        assert final_state["model"]["state"]["encoder"]["scalers"][0].item() == pytest.approx(
            make_weekly_series()["y"].mean()
        )


def test_init_writes_a_trainable_config_and_does_not_overwrite_it(run_cli):
    data = (
        make_shop_data()
        .dropna(subset="returns")
        .assign(visits=lambda frame: frame["visits"].mask(frame.index % 30 == 0, -9999))
    )
    data.to_csv("export.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    assert run_cli("init", "export.csv").code == 0
    text = Path("export.yaml").read_text()
    assert all(
        line in text
        for line in ("target: sales", "time: date", "series: store", "frequency: D", "#   static: [region]")
    )
    assert run_cli("train", "export.yaml", "--set", "model=naive").code == 0
    assert (run_cli("init", "export.csv").code, Path("export.yaml").read_text()) == (2, text)


def test_check_prints_windows_and_data_warnings(run_cli):
    data = make_weekly_series(60).assign(y=np.arange(60.0) ** 2, x=np.arange(60) % 3 + 0.5)
    config = write_config(
        data.assign(twice=2 * data["y"]), model="mlp", n_steps=3, covariates={"past": "x", "future": "twice"}
    )
    output = run_cli("check", config).out
    for fragment in (
        "separator comma",
        "frequency D",
        "39 for training",
        "[0, 1, 4] → [9]",
        "twice probably leaks y",
    ):
        assert fragment in output
    assert "Nothing looks suspicious" in run_cli("check", write_config(make_weekly_series())).out


def test_missing_column_error_has_the_config_line(run_cli):
    result = run_cli("train", write_config(make_weekly_series(), target="yy"))
    assert (result.code, result.err) == (
        2,
        'config.yaml:2: data.csv has no column "yy", which target names. Did you mean "y"?\n',
    )
    assert not Path("runs").exists()


def test_models_command_lists_model_options(run_cli):
    models = {model["name"]: model for model in json.loads(run_cli("models", "--json").out)["models"]}
    assert models["stacked_lstm"]["options"]["units"]["default"] == [64, 32]
    assert "head_per_target" in run_cli("models").out


def test_permutation_importance_ranks_the_informative_covariate_first(run_cli):
    useful, irrelevant = np.random.default_rng(0).normal(size=(2, 300))
    run_cli(
        "train",
        write_config(
            make_weekly_series(300).assign(y=20 + 5 * useful, useful=useful, irrelevant=irrelevant),
            model="linear",
            covariates={"future": ["irrelevant", "useful"]},
        ),
    )
    document = json.loads(run_cli("report", "latest", "--importance", "--json").out)
    importances = {row["input"]: row["importance"] for row in document["importance"]}
    assert importances["useful"] > 20 * abs(importances["irrelevant"])
    assert "Permutation importance" in Path(document["report"]).read_text()


def test_predict_warns_when_most_of_the_window_is_imputed(run_cli):
    run_cli("train", write_config(make_weekly_series(), model="linear"))
    make_weekly_series(260)[-2:].to_csv("late.csv", index=False)
    assert "are missing" in run_cli("predict", "--run", "latest", "--data", "late.csv").err


def test_init_resamples_irregular_events():
    seconds = np.cumsum(np.random.default_rng(0).integers(1800, 5400, 200))
    make_weekly_series().assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")).to_csv(
        "log.csv", index=False
    )
    settings = forecaster.check(forecaster.init("log.csv")).settings
    assert (settings["frequency"], settings["aggregate"]) == ("h", "mean")


@pytest.mark.usefixtures("without_report")
def test_train_prints_the_device(run_cli):
    make_weekly_series().to_csv("data.csv", index=False)
    Path("c.yaml").write_text(json.dumps(BASE_CONFIG | {"dataset": "data.csv"}))
    assert run_cli("train", "c.yaml").err.count("Training on the CPU") == 1
