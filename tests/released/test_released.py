"""Backward compatibility: released names keep working, and runs of released formats load with the same forecasts."""

import inspect
import json
import re
import tarfile
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pandas as pd
import pytest

import forecaster
from forecaster.config import registry
from tests.helpers import REPOSITORY_ROOT
from tests.released.make_samples import (
    FORMAT1_SAMPLES,
    FORMAT2_DERIVED,
    FORMAT2_NETWORKS,
    FORMAT2_SAMPLES,
    INTERRUPTED,
    NETWORKS,
)

FORMAT1_FINISHED = [*FORMAT1_SAMPLES, "final"]
# Each refit of a network compiles it, so only one network is refitted.
FORMAT1_REFITTED = [name for name in FORMAT1_FINISHED if name not in NETWORKS or name == "layers"]
FORMAT2_RUNS = [
    pytest.param(name, marks=[pytest.mark.slow] if name in FORMAT2_NETWORKS else [])
    for name in [*FORMAT2_SAMPLES, *FORMAT2_DERIVED]
]
# Name: the positional parameters in order, and the keyword-only parameters.
SIGNATURES = {
    "init": ("data out", "target series horizon force"),
    "check": ("config data", "overrides"),
    "train": ("config data", "overrides grid seeds runs_dir jobs cluster listener callbacks"),
    "train_many": ("configs data", "overrides grid seeds runs_dir jobs cluster listener"),
    "train_final": ("run data", "accept runs_dir listener"),
    "resume": ("run data", "runs_dir jobs cluster listener"),
    "predict": ("run data", "future origin horizon totals wide accept out plot force runs_dir"),
    "update": ("run data", "future refit accept runs_dir listener"),
    "score": ("forecasts data", "metric target series time out force runs_dir"),
    "compare": ("runs", "metric out force runs_dir"),
    "backtest": ("config data", "overrides runs_dir jobs cluster listener"),
    "tune": ("config data", "overrides runs_dir jobs cluster listener"),
    "report": ("run data", "series importance runs_dir"),
    "export": ("run out", "force runs_dir"),
    "list_models": ("", ""),
    "load": ("run", "runs_dir"),
    "windows": ("config data", "overrides keep_gaps"),
    "Forecaster.predict": ("self data", "future origin horizon totals accept"),
    "Run.plot": ("self kind", "series target"),
    "Run.keras_model": ("self", ""),
}
COMMAND_OPTIONS = {
    "init": "--out --target --series --horizon --force --json",
    "check": "--set --data --json",
    "train": "--set --grid --seeds --resume --final --accept --data --runs-dir --jobs --cluster --json",
    "predict": "--run --data --future --origin --horizon --totals --wide --accept --out --plot "
    "--runs-dir --force --json",
    "compare": "--metric --out --runs-dir --force --json",
    "backtest": "--set --resume --data --runs-dir --jobs --cluster --json",
    "tune": "--set --resume --data --runs-dir --jobs --cluster --json",
    "models": "--json",
    "schema": "",
    "report": "--series --importance --data --runs-dir --json",
    "update": "--run --data --future --refit --accept --runs-dir --json",
    "score": "--data --metric --target --series --time --out --runs-dir --force --json",
    "serve": "--run --host --port --runs-dir",
    "export": "--run --out --force --runs-dir --json",
}
MODEL_NAMES = (
    "auto naive seasonal_naive drift mean ets ses croston theta arima regression lightgbm linear mlp rnn gru lstm "
    "stacked_lstm bidirectional_lstm cnn cnn_lstm layers dlinear nbeats nhits tide tcn tsmixer patchtst pretrained "
    "ensemble"
)


def extract_samples(format_version):
    with tarfile.open(REPOSITORY_ROOT / f"tests/released/format{format_version}.tar.xz") as archive:
        archive.extractall(filter="data")


@pytest.fixture
def format1_samples(monkeypatch):
    """The archive's runs, data, expected forecasts and plug-in, in the working directory."""
    extract_samples(1)
    monkeypatch.syspath_prepend(Path("plugin").absolute())
    registry._load_installed_models.cache_clear()
    yield
    registry._load_installed_models.cache_clear()


@pytest.fixture
def format2_samples(monkeypatch):
    """The archive's runs, data, new rows, expected forecasts and build functions, in the working directory."""
    extract_samples(2)
    monkeypatch.syspath_prepend(Path("plugin").absolute())


def assert_matches_expected(actual, name):
    actual.to_csv("actual.csv", index=False)
    expected = pd.read_csv(f"expected/{name}.csv")
    # `Run.forecast` reads a column of whole numbers as int64, where `predict` returns float64.
    pd.testing.assert_frame_equal(
        pd.read_csv("actual.csv")[list(expected)], expected, check_dtype=False, rtol=1e-4, atol=1e-4
    )


def assert_has_attributes(instance, names):
    assert [name for name in names.split() if not hasattr(instance, name)] == []


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_record(run):
    return json.loads(Path(run, "run.json").read_text())


@pytest.mark.parametrize("name", FORMAT1_FINISHED)
@pytest.mark.slow
def test_format1_run_loads_and_reproduces_its_forecast(name, format1_samples):
    original_files = read_files(f"runs/{name}")
    run = forecaster.Run.open(f"runs/{name}")
    assert_matches_expected(forecaster.predict(run), name)
    assert_matches_expected(run.forecast, name)
    if Path(f"expected/{name}.earlier.csv").exists():
        assert_matches_expected(forecaster.predict(run, origin="2021-04-10", horizon=8), f"{name}.earlier")
    assert read_files(run) == original_files
    assert run.experiment.target and "loss" in run.history and "actual" in run.predictions
    assert '<div class="explorer">' in forecaster.report(run).read_text()


def test_format1_runs_are_comparable_with_format1_and_new_runs(format1_samples):
    new = forecaster.train({"target": "y", "model": "naive", "horizon": 3}, "data/wave.csv")
    table = forecaster.compare([*(f"runs/{name}" for name in FORMAT1_SAMPLES), new], metric="mase").set_index("run")
    assert table.attrs["notices"] == []
    for name in FORMAT1_SAMPLES:
        assert table.loc[f"runs/{name}", "mae"] == pytest.approx(
            forecaster.Run.open(f"runs/{name}").metrics["test"]["mae"]
        )
    assert table.loc[str(new.path), "group"] == table.loc["runs/naive", "group"]
    assert "Permutation" in forecaster.report("linear-covariates", importance=True).read_text()


@pytest.mark.parametrize("name", FORMAT1_REFITTED)
@pytest.mark.slow
def test_format1_run_is_refitted(name, format1_samples):
    final = forecaster.train_final(f"runs/{name}")
    expected = pd.read_csv(f"expected/{name}.csv")
    assert final.forecast["time"].astype(str).tolist() == expected["time"].astype(str).tolist()
    assert (final.forecast["forecast"] - expected["forecast"]).abs().mean() < 0.25 * expected["forecast"].mean()
    pd.testing.assert_frame_equal(forecaster.predict(final.path), final.forecast, rtol=1e-4)


def test_refit_of_a_format1_run_matches_the_stored_refit(format1_samples):
    actual = forecaster.train_final("ensemble").forecast
    assert actual["forecast"].tolist() == pytest.approx(pd.read_csv("expected/final.csv")["forecast"], rel=1e-4)


def test_format1_run_keeps_its_own_defaults_when_its_config_is_trained_again(format1_samples):
    for name, data in [("linear", "wave"), ("gappy-sales", "orders")]:
        retrained = forecaster.train(f"runs/{name}/config.yaml", f"data/{data}.csv")
        assert (retrained.experiment.point, retrained.experiment.absent) == ("median", "missing")
        assert retrained.metrics["test"]["mae"] == pytest.approx(
            forecaster.Run.open(name).metrics["test"]["mae"], rel=0.05
        )


def test_windows_of_a_format1_config_keep_its_gaps(format1_samples):
    actual = forecaster.windows("runs/gappy-sales/config.yaml", "data/orders.csv", keep_gaps=True)
    assert pd.isna(actual.train.y).any()


@pytest.mark.parametrize("name", INTERRUPTED)
@pytest.mark.slow
def test_format1_run_is_resumed(name, format1_samples):
    forecaster.resume(name, "data/wave.csv")
    # Processors round differently, and training goes on from there.
    expected = pd.read_csv(f"expected/{name}.csv")["forecast"]
    assert forecaster.predict(name)["forecast"].tolist() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", FORMAT2_RUNS)
def test_format2_run_loads_and_reproduces_its_forecast_and_update(name, format2_samples):
    if name == "function-custom-layer":
        forecaster.register(import_module("sample_functions").build_custom_lstm)
    original_files = read_files(f"runs/{name}")
    run = forecaster.Run.open(f"runs/{name}")
    assert read_record(run)["format_version"] == 2
    assert_matches_expected(run.forecast, name)
    assert_matches_expected(forecaster.predict(run), name)
    assert run.experiment.target and "loss" in run.history and "actual" in run.predictions
    assert run.metrics["test"].get("mae") == json.loads((run.path / "metrics.json").read_text())["test"].get("mae")

    future = "new/issued.future.csv" if name == "issued" else None
    updated = forecaster.update(run, f"new/{name}.csv", future=future, runs_dir="updates")
    assert_matches_expected(updated.forecast, f"{name}.updated")
    assert_matches_expected(forecaster.predict(updated.path), f"{name}.updated")
    assert read_files(run) == original_files
    assert '<div class="explorer">' in forecaster.report(run).read_text()


def test_format2_run_reproduces_its_totals(format2_samples):
    run = forecaster.Run.open("runs/totals")
    assert_matches_expected(run.totals, "totals.totals")
    assert_matches_expected(forecaster.load(run).predict(totals=True), "totals.totals")
    assert_matches_expected(forecaster.update(run, "new/totals.csv").totals, "totals.updated.totals")


@pytest.mark.parametrize(
    ("name", "dataset", "start", "end"),
    [
        # Monday to Wednesday are in the run, and Thursday to Sunday in the new rows.
        ("partial-week", "weekly-orders", "2021-06-28", "2021-07-04"),
        ("partial-week", "weekly-orders", "2021-07-05", "2021-07-11"),
        ("partial-week-updated", "weekly-orders", "2021-07-12", "2021-07-18"),
        ("daily-sums", "timestamped-orders", "2021-03-10", "2021-03-10"),
        # The run has the hours up to 09:00 of 29 October, and 31 October has 25 hours.
        ("meter", "meter", "2021-10-29", "2021-10-29"),
        ("meter", "meter", "2021-10-31", "2021-10-31"),
    ],
)
def test_updated_format2_run_has_the_sums_that_pandas_computes(name, dataset, start, end, format2_samples):
    rows = pd.concat(map(pd.read_csv, Path("data").glob(f"{dataset}.*")))
    rows = rows[rows["date"].str[:10].between(start, end)]
    expected = rows.groupby("item")["y"].sum().tolist() if "item" in rows else [rows["y"].sum()]
    new_rows = pd.read_csv(f"new/{name}.csv")
    # The naive forecast is the sum of the last complete step.
    actual = forecaster.update(f"runs/{name}", new_rows[new_rows["date"].str[:10] <= end]).forecast
    assert actual.query("step == 1").sort_values("series")["forecast"].tolist() == pytest.approx(expected, rel=1e-5)


def test_format2_run_reads_new_rows_with_the_date_order_and_decimal_mark_of_its_dataset(format2_samples):
    last_value = pd.read_csv("new/semicolon.csv", sep=";", decimal=",")["y"].iloc[-1]
    first_step = forecaster.predict("runs/semicolon", "new/semicolon.csv").iloc[0]
    assert (first_step["time"], first_step["forecast"]) == (pd.Timestamp("2021-04-05"), pytest.approx(last_value))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["function", "function-custom-layer"])
def test_build_function_keeps_the_code_hash_of_its_format2_run(name, format2_samples):
    config = FORMAT2_SAMPLES[name][1]
    build_function = getattr(import_module("sample_functions"), config["model"])
    retrained = forecaster.train(config | {"target": "y", "model": build_function}, "data/wave.csv")
    assert read_record(retrained)["code_hash"] == read_record(f"runs/{name}")["code_hash"] != ""


@pytest.mark.parametrize("name", SIGNATURES)
def test_public_function_keeps_its_parameters(name):
    positional, keywords = map(str.split, SIGNATURES[name])
    parameters = inspect.signature(attrgetter(name)(forecaster)).parameters
    actual_positional = [
        key for key, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    assert actual_positional[: len(positional)] == positional
    assert set(keywords) <= set(parameters)
    optional = [parameter for key, parameter in parameters.items() if key not in positional]
    assert all(parameter.default is not parameter.empty for parameter in optional)


def test_register_takes_several_functions():
    inspect.signature(forecaster.register).bind(read_files, read_record)


def test_every_public_signature_can_be_inspected():
    public = [getattr(forecaster, name) for name in forecaster.__all__]
    members = [member for item in public for name, member in inspect.getmembers(item) if not name.startswith("_")]
    signatures = [str(inspect.signature(item)) for item in filter(inspect.isfunction, [*public, *members])]
    assert any("Figure" in item for item in signatures)


def test_public_names_are_exported():
    functions = {name for name in SIGNATURES if "." not in name} | {"register"}
    classes = {"Run", "Forecaster", "Entry", "NetworkOptions", "ForecasterError", "InputError", "TrainingError"}
    assert set(forecaster.__all__) == functions | classes | {"order", "simulate"}
    assert all(callable(getattr(forecaster, name)) for name in forecaster.__all__)


def test_error_classes_keep_their_base_class_and_runs():
    for error_class in (forecaster.ForecasterError, forecaster.InputError, forecaster.TrainingError):
        assert issubclass(error_class, forecaster.ForecasterError)
        assert list(error_class("message").runs) == []


def test_plugin_names_are_importable():
    """The format 1 sample `plugin` covers the entry-point group `forecaster.models` and `inputs.past`."""
    from forecaster.config.options import NetworkOptions
    from forecaster.config.registry import Entry

    assert (forecaster.Entry, forecaster.NetworkOptions) == (Entry, NetworkOptions)
    entry = Entry("gated", "A summary.", "module:function", options=NetworkOptions)
    assert (entry.name, entry.summary, entry.options) == ("gated", "A summary.", NetworkOptions)


def test_run_and_forecast_keep_their_attributes(format2_samples):
    run = forecaster.Run.open("runs/totals")
    assert_has_attributes(run, "path metrics predictions forecast totals history experiment plot keras_model")
    model = forecaster.load(run)
    assert isinstance(model, forecaster.Forecaster)
    assert model.predict().attrs["notices"] == forecaster.predict(run).attrs["notices"]


def test_results_of_check_and_windows_keep_their_attributes(format2_samples):
    config = {"dataset": "data/wave.csv", "target": "y", "model": "linear"}
    assert_has_attributes(forecaster.check(config), "facts windows notices settings")
    window_set = forecaster.windows(config)
    assert_has_attributes(window_set, "channels targets")
    for split in (window_set.train, window_set.val, window_set.test):
        assert_has_attributes(split, "future static series origins times in_units")
        x, y = split
        assert x is split.x and y is split.y


@pytest.mark.slow
def test_result_of_export_keeps_its_attributes(format2_samples):
    assert_has_attributes(forecaster.export("runs/tcn", "tcn.keras"), "inputs outputs series notices example")


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_keeps_its_options(command, run_cli):
    result = run_cli(command, "--help")
    assert result.code == 0
    assert set(COMMAND_OPTIONS[command].split()) <= set(re.findall(r"^  (--[\w-]+)", result.out, re.MULTILINE))


def test_version_option_and_model_names_are_kept(run_cli):
    assert run_cli("--version").code == 0
    assert [name for name in MODEL_NAMES.split() if run_cli("models", name).code != 0] == []


def test_format2_run_gives_orders_near_its_totals(format2_samples):
    run = forecaster.Run.open("runs/totals")
    total = run.totals.query("steps == 3").iloc[0]
    stock = pd.DataFrame({"on_hand": [0], "lead_time": 2, "service_level": 0.9})
    (order,) = forecaster.order(run, stock).itertuples()
    assert order.expected_demand == pytest.approx(total["forecast"], rel=1e-4)
    assert order.safety_stock == pytest.approx(total["q0.9"] - total["forecast"], rel=0.5)
