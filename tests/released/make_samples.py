"""Writes the sample runs of a release, from synthetic data: python tests/released/make_samples.py formatN.tar.xz

It uses only public names. Run it with that release's package on PYTHONPATH; its archive then never changes.
Format 2 was written by commit 3ed6f4d.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import forecaster

QUANTILES = {"quantiles": [0.1, 0.5, 0.9]}
SHORT_TRAINING = {"n_steps": 8, "horizon": 3, "training": {"epochs": 2, "batch_size": 32}}
SMALL_UNITS = {"units": [4]}
NETWORKS = {
    **dict.fromkeys(["mlp", "rnn", "gru", "lstm", "bidirectional_lstm", "nbeats", "nhits", "tide"], SMALL_UNITS),
    "stacked_lstm": {"units": [4, 4]},
    "cnn": SMALL_UNITS | {"filters": [4], "head_per_target": True},
    "cnn_lstm": SMALL_UNITS | {"filters": [4]},
    "layers": {"layers": [{"Conv1D": {"filters": 3, "kernel_size": 2}}, "BatchNormalization", {"GRU": {"units": 3}}]},
    "dlinear": {},
    "tcn": {"filters": 4},
    "tsmixer": {"width": 4},
    "patchtst": {"width": 4, "heads": 2, "patch": 4, "stride": 2},
}
SHOP = {
    "target": ["sales", "returns"],
    "series": "store",
    "gap": 1,
    "covariates": {
        "past": ["visits"],
        "future": ["price", "promo"],
        "static": ["region", "area"],
        "calendar": ["week"],
        "holidays": "US",
    },
}
MLP = SHORT_TRAINING | {"model": {"type": "mlp", "dropout": 0.1} | SMALL_UNITS}
ENSEMBLE = {"type": "ensemble", "seeds": 2, "members": ["theta", {"model": "linear", "transform": "log"}, MLP["model"]]}
LONG_TRAINING = {"training": {"epochs": 250, "steps_per_epoch": 2000}, "callbacks": {"early_stopping": False}}
AUTO = {"horizon": 3, "training": {"epochs": 2, "steps_per_epoch": 5}}
PLUGIN = """
from forecaster.config.registry import Entry

GATED = Entry("gated", "A gated dense layer.", "sample_models:build")


def build(inputs, options):
    from keras import layers

    window = layers.Flatten()(inputs.past)
    return layers.Dense(4)(window) * layers.Dense(4, activation="sigmoid")(window)
"""
# Name: the function, the data and the config.
FORMAT1_SAMPLES = {
    **{name: ("train", "wave", {"model": name, "horizon": 3}) for name in ("drift", "mean", "ets", "theta", "linear")},
    **{name: ("train", "wave", {"model": name, "horizon": 3} | QUANTILES) for name in ("naive", "seasonal_naive")},
    **{
        name: ("train", "shop", SHORT_TRAINING | SHOP | QUANTILES | {"model": {"type": name} | options})
        for name, options in NETWORKS.items()
    },
    "linear-covariates": (
        "train",
        "shop",
        SHORT_TRAINING | SHOP | QUANTILES | {"model": {"type": "linear", "curves": True}},
    ),
    "linear-log": ("train", "wave", {"model": "linear", "horizon": 3, "transform": "log"} | QUANTILES),
    "dense-head": ("train", "wave", MLP | {"scaling": "minmax", "plots": {"chained": 10}}),
    "recursive": ("train", "wave", MLP | QUANTILES | {"strategy": "recursive"}),
    "no-validation": ("train", "wave", MLP | QUANTILES | {"split": {"val": 0}}),
    "row-numbers": ("train", "wave", {"model": "linear", "time": False, "season": 7}),
    "zone": ("train", "hourly", {"model": "linear", "horizon": 24, "timezone": "Europe/Berlin"} | QUANTILES),
    "summed": ("train", "orders", {"model": "theta", "series": "item", "frequency": "W", "aggregate": "sum"}),
    "gappy-sales": ("train", "orders", {"model": "linear", "series": "item", "horizon": 3} | QUANTILES),
    "ensemble": ("train", "wave", SHORT_TRAINING | QUANTILES | {"model": ENSEMBLE}),
    "auto": ("train", "long", AUTO | QUANTILES),
    "auto-small": ("train", "wave", {"horizon": 3}),
    "auto-nested": ("train", "wave", {"model": {"type": "ensemble", "members": ["auto", "naive"]}}),
    "plugin": ("train", "wave", SHORT_TRAINING | {"model": "gated"}),
    "backtest": ("backtest", "wave", {"model": "linear", "horizon": 3, "backtest": {"folds": 2}} | QUANTILES),
    "tune": ("tune", "wave", {"model": "linear", "horizon": 3, "tune": {"space": {"n_steps": [3, 7]}}}),
}
# Name: the function, its config, and the listener event at which it is interrupted.
INTERRUPTED = {
    "stopped-train": ("train", MLP | LONG_TRAINING, "epoch"),
    "stopped-tune": ("tune", {"model": "linear", "tune": {"space": {"n_steps": [2, 3, 7]}}}, "note"),
    "stopped-backtest": ("backtest", MLP | {"backtest": {"folds": 2}}, "epoch"),
}

# Stored in the archive, so that the source and the module name of the build functions never change.
BUILD_FUNCTIONS = """
from keras import layers


class Halve(layers.Layer):
    def call(self, values):
        return values / 2


def build_lstm(inputs, options):
    return layers.LSTM(3)(inputs.past)


def build_custom_lstm(inputs, options):
    return Halve()(layers.LSTM(3)(inputs.past))
"""
INTERVALS = QUANTILES | {"horizon": 3}
ORDER_SUMS = {"series": "item", "aggregate": "sum", "horizon": 2}
METER_SUMS = {"frequency": "D", "aggregate": "sum", "timezone": "Europe/Berlin", "horizon": 2}
ISSUED = {"future": ["temperature"], "issued": {"dataset": "data/issues.csv", "at": "issued_at"}}
# Name: the dataset and the config. A model named build_* is a function of BUILD_FUNCTIONS.
FORMAT2_NETWORKS = {
    "lstm": ("shop", SHORT_TRAINING | SHOP | QUANTILES | {"model": {"type": "lstm"} | SMALL_UNITS}),
    "gru": ("wave", SHORT_TRAINING | {"model": {"type": "gru"} | SMALL_UNITS, "strategy": "recursive"}),
    "tcn": ("wave", SHORT_TRAINING | QUANTILES | {"model": {"type": "tcn", "filters": 4}}),
    "network-ensemble": ("wave", SHORT_TRAINING | QUANTILES | {"model": ENSEMBLE}),
    "function": ("wave", SHORT_TRAINING | {"model": "build_lstm"}),
    "function-custom-layer": ("wave", SHORT_TRAINING | {"model": "build_custom_lstm"}),
}
FORMAT2_SAMPLES = {
    **{
        name: ("wave", INTERVALS | {"model": name})
        for name in ("naive", "seasonal_naive", "drift", "mean", "ets", "theta", "arima", "ses")
    },
    "croston": ("demand", INTERVALS | {"model": "croston"}),
    **{
        name: ("shop", SHOP | INTERVALS | {"model": name, "n_steps": 8})
        for name in ("linear", "regression", "lightgbm")
    },
    "auto": ("wave", AUTO | QUANTILES),
    "ensemble": ("wave", INTERVALS | {"model": {"type": "ensemble", "members": ["theta", "linear"]}}),
    "log": ("wave", INTERVALS | {"model": "linear", "transform": "log"}),
    "totals": ("wave", INTERVALS | {"model": "linear", "totals": [2, 3]}),
    "partial-week": ("weekly-orders", ORDER_SUMS | {"model": "naive", "frequency": "W"}),
    "daily-sums": ("timestamped-orders", ORDER_SUMS | {"model": "naive", "frequency": "D"}),
    "meter": ("meter", METER_SUMS | {"model": "naive"}),
    "hierarchy": ("stores", INTERVALS | {"model": "linear", "series": "store", "hierarchy": ["region"]}),
    "issued": ("weather", INTERVALS | {"model": "linear", "covariates": ISSUED}),
    "semicolon": ("semicolon", {"model": "naive", "horizon": 3}),
    **FORMAT2_NETWORKS,
}
# Runs written by `train_final` and `update`. chain-2 is an update of chain-1, which is an update of chain-0.
FORMAT2_DERIVED = ["final", "chain-0", "chain-1", "chain-2", "partial-week-updated"]


def make_format1_tables():
    rng = np.random.default_rng(0)

    def make_wave(row_count, frequency="D", period=7, **start):
        values = 50 + 10 * np.sin(2 * np.pi * np.arange(row_count) / period) + rng.normal(0, 1, row_count)
        times = pd.date_range(start.pop("start", "2021-01-01"), periods=row_count, freq=frequency, **start)
        return pd.DataFrame({"date": times, "y": values.round(2)})

    def make_store(name, region, area):
        frame = make_wave(74).rename(columns={"y": "sales"}).assign(store=name, region=region, area=area)
        frame[["returns", "visits", "price"]] = rng.uniform(1, 5, (74, 3)).round(2)
        frame["promo"] = rng.choice(["none", "tv"], 74)
        frame.loc[70:, ["sales", "returns", "visits"]] = np.nan
        return frame.drop(index=20)

    orders = [
        make_wave(days).assign(item=item, y=rng.poisson(1.0, days)).query("y > 0")
        for item, days in [("cake", 200), ("pie", 198), ("tart", 120)]
    ]
    return {
        "wave": make_wave(120),
        "long": make_wave(600),
        "hourly": make_wave(400, "h", 24, start="2021-10-14", tz="Europe/Berlin"),
        "shop": pd.concat([make_store("a", "n", 10), make_store("b", "s", 30)]),
        "orders": pd.concat(orders),
    }


class InterruptingListener:
    """Raises KeyboardInterrupt at the first `interrupt_event` after a checkpoint exists or a backtest starts."""

    def __init__(self, interrupt_event, name):
        self.interrupt_event, self.name = interrupt_event, name

    def __getattr__(self, event):
        def handle_event(*_):
            is_saved = any(Path().glob(f"*{self.name}/checkpoint/*.npz")) or "backtest" in self.name
            if event.removeprefix("on_") == self.interrupt_event and is_saved:
                raise KeyboardInterrupt

        return handle_event


def store_run(run, name, data):
    """Move `run` to runs/, and write its forecasts from the last origin and an earlier one to expected/."""
    forecaster.predict(run).to_csv(f"expected/{name}.csv", index=False)
    if data == "wave" and name != "row-numbers":
        forecaster.predict(run, origin="2021-04-10", horizon=8).to_csv(f"expected/{name}.earlier.csv", index=False)
    return run.path.rename(Path("runs", name))


def write_format1_samples():
    for directory in ("runs", "data", "expected", "plugin/sample_models-1.dist-info"):
        os.makedirs(directory)
    Path("plugin/sample_models.py").write_text(PLUGIN)
    Path("plugin/sample_models-1.dist-info/METADATA").write_text("Name: sample_models\nVersion: 1\n")
    Path("plugin/sample_models-1.dist-info/entry_points.txt").write_text(
        "[forecaster.models]\ngated = sample_models:GATED\n"
    )
    sys.path.append(os.path.abspath("plugin"))
    for name, table in make_format1_tables().items():
        table.to_csv(f"data/{name}.csv", index=False)
    for name, (function, data, config) in FORMAT1_SAMPLES.items():
        config = {"name": name, "target": "y", "dataset": f"data/{data}.csv"} | config
        store_run(getattr(forecaster, function)(config, runs_dir="."), name, data)
    store_run(forecaster.train_final("runs/ensemble", runs_dir="."), "final", "wave")
    for name, (function, config, interrupt_event) in INTERRUPTED.items():
        config = {"name": name, "target": "y", "dataset": "data/wave.csv"} | config
        getattr(forecaster, function)(config, runs_dir="whole").forecast.to_csv(f"expected/{name}.csv", index=False)
        with suppress(KeyboardInterrupt):
            getattr(forecaster, function)(config, runs_dir=".", listener=InterruptingListener(interrupt_event, name))
        path = next(Path().glob(f"*{name}")).rename(Path("runs", name))
        assert json.loads((path / "run.json").read_text())["status"] == "interrupted", name


def make_format2_tables():
    """Return each dataset's name, with its table and the first time of each batch of new rows."""
    rng = np.random.default_rng(2)

    def make_wave(row_count, start="2021-01-01", frequency="D", period=7, timezone=None):
        values = 50 + 10 * np.sin(2 * np.pi * np.arange(row_count) / period) + rng.normal(0, 1, row_count)
        times = pd.date_range(start, periods=row_count, freq=frequency, tz=timezone)
        return pd.DataFrame({"date": times, "y": values.round(2)})

    def make_store(name, region, area):
        frame = make_wave(85).rename(columns={"y": "sales"}).assign(store=name, region=region, area=area)
        frame[["returns", "visits", "price"]] = rng.uniform(1, 5, (85, 3)).round(2)
        return frame.assign(promo=rng.choice(["none", "tv"], 85)).drop(index=20)

    def make_orders(end, has_clock_times):
        dates = pd.date_range("2021-01-04", end).repeat(6)
        if has_clock_times:
            dates += pd.to_timedelta(rng.integers(8 * 60, 20 * 60, len(dates)), unit="min")
        items = np.resize(["cake", "pie"], len(dates))
        return pd.DataFrame({"date": dates, "item": items, "y": rng.integers(1, 9, len(dates))}).sort_values(
            "date", kind="stable"
        )

    stores = [make_wave(74).assign(store=store, region=region) for store, region in ("an", "bn", "cs", "ds")]
    weather = make_wave(94).assign(temperature=rng.normal(10, 3, 94).round(1))
    return {
        "wave": (make_wave(94), ["2021-04-01"]),
        "chain": (make_wave(312), ["2021-10-28", "2021-11-01", "2021-11-05"]),
        "demand": (make_wave(94).assign(y=rng.poisson(0.6, 94)), ["2021-04-01"]),
        "shop": (pd.concat([make_store("a", "n", 10), make_store("b", "s", 30)]), ["2021-03-19"]),
        # The dataset ends on Wednesday 30 June. Its new rows end on Tuesday 13 July, and the next on Sunday 18 July.
        "weekly-orders": (make_orders("2021-07-18", False), ["2021-07-01", "2021-07-14"]),
        "timestamped-orders": (make_orders("2021-03-10", True), ["2021-03-08"]),
        # The dataset ends at 09:00. Its new rows end with 31 October, which has 25 hours.
        "meter": (make_wave(61 * 24 + 1, "2021-09-01", "h", 24, "Europe/Berlin"), ["2021-10-29 10:00"]),
        "stores": (pd.concat(stores), ["2021-03-12"]),
        "weather": (weather.assign(y=(weather["y"] + 2 * weather["temperature"]).round(2)), ["2021-04-01"]),
        # Every date of the new rows, 01.04.2021 to 04.04.2021, is also valid with the month first.
        "semicolon": (make_wave(94), ["2021-04-01"]),
    }


def write_format2_data():
    """Write data/NAME.csv, and its batches of new rows as data/NAME.new1.csv and so on."""
    tables = make_format2_tables()
    for name, (table, boundaries) in tables.items():
        options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"} if name == "semicolon" else {}
        batch_indices = sum(table["date"] >= boundary for boundary in boundaries)
        for index in range(len(boundaries) + 1):
            batch = table[batch_indices == index]
            if name == "shop":
                # Each file ends with gap + horizon = 4 days that have only future covariates.
                end = pd.Timestamp("2021-03-23" if index else "2021-03-19")
                batch = table[(batch_indices >= index) & (table["date"] < end + pd.Timedelta(days=4))].copy()
                batch.loc[batch["date"] >= end, ["sales", "returns", "visits"]] = np.nan
            batch.to_csv(f"data/{name}.new{index}.csv" if index else f"data/{name}.csv", index=False, **options)
    temperatures = tables["weather"][0].set_index("date")["temperature"]
    rows = [
        (issued_at, time, round(temperatures.get(time, 10) + 0.3 * step, 1))
        for issued_at in temperatures.index
        for step, time in enumerate(pd.date_range(issued_at, periods=4)[1:], 1)
    ]
    issues = pd.DataFrame(rows, columns=["issued_at", "date", "temperature"])
    issues[issues["issued_at"] < "2021-04-01"].to_csv("data/issues.csv", index=False)
    issues[issues["issued_at"] >= "2021-04-01"].to_csv("data/issues.new1.csv", index=False)


def store_format2_run(run, name, new_rows_path):
    """Copy `run` to runs/, write its new rows and expected forecasts, and return the run that `update` gives."""
    shutil.copytree(run.path, f"runs/{name}")
    shutil.copy(new_rows_path, f"new/{name}.csv")
    forecaster.predict(run).to_csv(f"expected/{name}.csv", index=False)
    future = shutil.copy("data/issues.new1.csv", "new/issued.future.csv") if name == "issued" else None
    updated = forecaster.update(run, f"new/{name}.csv", future=future)
    assert len(updated.forecast), name
    updated.forecast.to_csv(f"expected/{name}.updated.csv", index=False)
    if name == "totals":
        forecaster.predict(run, totals=True).to_csv("expected/totals.totals.csv", index=False)
        updated.totals.to_csv("expected/totals.updated.totals.csv", index=False)
    return updated


def write_format2_samples():
    for directory in ("runs", "data", "new", "expected", "plugin"):
        os.makedirs(directory)
    Path("plugin/sample_functions.py").write_text(BUILD_FUNCTIONS)
    sys.path.append(os.path.abspath("plugin"))
    functions = vars(import_module("sample_functions"))
    write_format2_data()

    def train_sample(name, dataset, config):
        config = {"name": name, "target": "y", "dataset": f"data/{dataset}.csv"} | config
        if str(config.get("model")).startswith("build_"):
            config["model"] = functions[config["model"]]
        return forecaster.train(config, runs_dir=".")

    for name, (dataset, config) in FORMAT2_SAMPLES.items():
        print(name, flush=True)
        run = train_sample(name, dataset, config)
        updated = store_format2_run(run, name, f"data/{dataset}.new1.csv")
        if name == "ensemble":
            store_format2_run(forecaster.train_final(run), "final", "data/wave.new1.csv")
        elif name == "partial-week":
            store_format2_run(updated, "partial-week-updated", "data/weekly-orders.new2.csv")
    run = train_sample("chain", "chain", INTERVALS | {"model": "linear"})
    for index in range(3):
        run = store_format2_run(run, f"chain-{index}", f"data/chain.new{index + 1}.csv")
    assert any(Path("runs/chain-2/data").iterdir())


def write_archive(archive_path):
    """Archive the samples in the working directory, whose path is replaced with /samples."""
    for path in Path("runs").glob("*/*"):
        if path.name == "plots":
            # PNG files are large, and no test reads them.
            shutil.rmtree(path)
        elif path.suffix in (".json", ".yaml", ".html"):
            path.write_text(path.read_text().replace(os.getcwd(), "/samples"))
        elif path.name == "model.npz":
            with np.load(path) as stored:
                arrays = dict(stored)
            tree = arrays["tree"].tobytes().replace(os.getcwd().encode(), b"/samples")
            np.savez(path, **arrays | {"tree": np.frombuffer(tree, np.uint8)})
    with tarfile.open(archive_path, "w:xz") as archive:
        for directory in filter(os.path.isdir, ("runs", "data", "new", "expected", "plugin")):
            archive.add(directory, filter=lambda item: None if "__pycache__" in item.name else item)


if __name__ == "__main__":
    archive_path = Path(sys.argv[1]).absolute()
    write_samples = {"format1.tar.xz": write_format1_samples, "format2.tar.xz": write_format2_samples}[
        archive_path.name
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        write_samples()
        write_archive(archive_path)
