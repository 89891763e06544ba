"""Times the commands at several sizes. Usage: python -m benchmarks.scale [SECTION...]

Sections: startup, large, exports, shapes, auto, retail, horizons, tuning, and peers, which needs `make peers`.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.against_fit import build_window_config, read_epoch_seconds
from benchmarks.running import (
    FORECAST_EXECUTABLE,
    PROJECT_ROOT,
    get_peer_python,
    print_header,
    print_row,
    run_training,
    time_process,
    write_config,
)

ROUNDS = 3
ONE_EPOCH = {"model": "mlp", "training": {"epochs": 1}}


def generate_dataset(temp_directory, series_count, steps, columns=0, frequency="D"):
    """Write noisy series with weekly seasonality, and return a config for the file."""
    rng = np.random.default_rng(series_count + steps)
    path = Path(temp_directory) / f"{series_count}x{steps}x{columns}.csv"
    waves = 1 + 0.3 * np.sin(2 * np.pi * np.arange(steps) / 7) + rng.normal(0, 0.1, (series_count, steps))
    times = pd.date_range("2015-01-01", periods=steps, freq=frequency).astype(str)
    table = {
        "id": pd.Categorical.from_codes(
            np.repeat(np.arange(series_count), steps), [f"s{i}" for i in range(series_count)]
        )
    }
    table |= {"date": pd.Categorical.from_codes(np.tile(np.arange(steps), series_count), times)}
    table |= {"y": (waves * rng.uniform(10, 1000, (series_count, 1))).round(2).ravel()}
    table |= {f"x{i}": rng.normal(size=series_count * steps).round(3) for i in range(columns)}
    pyarrow.csv.write_csv(pa.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return {"dataset": path, "target": "y", "series": "id", "covariates": {"past": [f"x{i}" for i in range(columns)]}}


def measure_min_seconds(repeats, *command):
    return min(time_process(*command).seconds for _ in range(repeats))


def benchmark_startup(temp_directory):
    pandas_seconds = measure_min_seconds(5, sys.executable, "-c", "import pandas")
    keras_seconds = measure_min_seconds(3, sys.executable, "-c", "import keras")
    config = generate_dataset(temp_directory, 1, 4000)
    _, run = run_training(temp_directory, config | {"model": "lstm", "training": {"epochs": 1}})
    _, naive = run_training(temp_directory, config | {"model": "naive"})
    copies = [shutil.copytree(run if index % 2 else naive, f"{temp_directory}/copies/{index}") for index in range(100)]
    for index, copy in enumerate(map(Path, copies)):
        (copy / "config.yaml").write_text(
            (copy / "config.yaml").read_text().replace("patience: 10", f"patience: {index}")
        )
    print_header("Work", "Seconds", "Reference", "Its seconds", "Ratio")
    for work, command, name, reference in [
        ("--help", ["--help"], "import pandas", pandas_seconds),
        ("check, 4,000 rows", ["check", write_config(temp_directory, config)], "import pandas", pandas_seconds),
        ("compare, 100 runs", ["compare", *copies], "import pandas", pandas_seconds),
        ("predict, LSTM", ["predict", "--run", run], "import keras", keras_seconds),
    ]:
        seconds = measure_min_seconds(3, FORECAST_EXECUTABLE, *command)
        print_row(work, seconds, name, reference, seconds / reference)


def benchmark_large_panels(temp_directory):
    print_header("Series × steps", "pandas.read_csv, s", "check, s", "Ratio", "train, s", "Peak GB", "report.html, KB")
    for series_count in (1000, 10_000):
        config = generate_dataset(temp_directory, series_count, 1000) | ONE_EPOCH | {"n_steps": 112, "horizon": 28}
        pandas_seconds = measure_min_seconds(
            2, sys.executable, "-c", f"import pandas; pandas.read_csv({str(config['dataset'])!r})"
        )
        check_seconds = measure_min_seconds(2, FORECAST_EXECUTABLE, "check", write_config(temp_directory, config))
        result, run = run_training(temp_directory, config)
        print_row(
            f"{series_count:,} × 1,000",
            pandas_seconds,
            check_seconds,
            check_seconds / pandas_seconds,
            result.seconds,
            result.peak_gb,
            (run / "report.html").stat().st_size // 1000,
        )


def generate_transactions(path, time_unit, gigabytes=2, series_count=1000, days=700):
    """Write unsorted transactions with timestamps in the numpy `time_unit`."""
    rng = np.random.default_rng(0)
    rows = 1_000_000
    with open(path, "wb") as file:
        while file.tell() < gigabytes * 1e9:
            skus = rng.integers(0, series_count, rows)
            times = np.datetime64("2023-01-02", "s") + rng.integers(0, days * 86400, rows)
            columns = {
                "order": rng.integers(10**8, 10**9, rows),
                "ordered_at": times.astype(f"M8[{time_unit}]"),
                "sku": pa.array([f"SKU-{index:05}" for index in range(series_count)]).take(skus),
                "description": pa.array([f"Article number {index}" for index in range(series_count)]).take(skus),
                "customer": rng.integers(10**5, 10**6, rows),
                "quantity": rng.geometric(0.4, rows),
                "price": rng.integers(100, 9999, rows) / 100,
            }
            options = pyarrow.csv.WriteOptions(include_header=not file.tell(), quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)
    return {"dataset": path, "target": "quantity", "time": "ordered_at", "series": "sku"}


def benchmark_large_files(temp_directory):
    print_header("Work", "Seconds", "Peak GB", "pandas, s", "Ratio")
    for name, time_unit in (("with clock times", "s"), ("with dates alone", "D")):
        config = generate_transactions(Path(temp_directory) / "lines.csv", time_unit)
        config |= {"aggregate": "sum", "frequency": "D", "model": "naive", "horizon": 28}
        scan = f"import pandas; [0 for _ in pandas.read_csv({str(config['dataset'])!r}, chunksize=1_000_000)]"
        pandas_seconds = time_process(sys.executable, "-c", scan).seconds
        result, _ = run_training(temp_directory, config)
        ratio = result.seconds / pandas_seconds
        print_row(f"train, 2 GB of order lines {name}", result.seconds, result.peak_gb, pandas_seconds, ratio)
        config["dataset"].unlink()

    sales = np.random.default_rng(0).poisson(np.geomspace(0.05, 20, 30_490)[:, None], (30_490, 1941)).astype(np.int16)
    columns = {"id": [f"item_{index}" for index in range(len(sales))]}
    columns |= {f"d_{day}": values for day, values in enumerate(sales.T, 1)}
    pyarrow.csv.write_csv(pa.table(columns), path := Path(temp_directory) / "wide.csv")
    wide = {"dataset": path, "wide": True, "series": "id", "target": "sales", "model": "naive", "horizon": 28}
    for name, config in {
        "30,490 × 1,941, wide": wide,
        "10 million rows": generate_dataset(temp_directory, 10_000, 1000),
    }.items():
        pandas_seconds = measure_min_seconds(
            2, sys.executable, "-c", f"import pandas; pandas.read_csv({str(config['dataset'])!r})"
        )
        result = min(
            (time_process(FORECAST_EXECUTABLE, "check", write_config(temp_directory, config)) for _ in range(2)),
            key=lambda timing: timing.seconds,
        )
        print_row(f"check, {name}", result.seconds, result.peak_gb, pandas_seconds, result.seconds / pandas_seconds)


def generate_shape_cases(temp_directory):
    return {
        "30 rows": generate_dataset(temp_directory, 1, 30),
        "One series, 50,000 rows": generate_dataset(temp_directory, 1, 50_000, frequency="h") | {"horizon": 24},
        "One series, 500,000 rows": generate_dataset(temp_directory, 1, 500_000, frequency="min")
        | {"horizon": 24, "n_steps": 48},
        "2,000 series of 50 rows": generate_dataset(temp_directory, 2000, 50) | {"horizon": 4},
        "20,000 series of 50 rows": generate_dataset(temp_directory, 20_000, 50) | {"horizon": 4},
        "30 covariates, 5,000 rows": generate_dataset(temp_directory, 1, 5000, 30),
        "300 covariates, 5,000 rows": generate_dataset(temp_directory, 1, 5000, 300),
        "Horizon 100, 20,000 rows": generate_dataset(temp_directory, 1, 20_000, frequency="h") | {"horizon": 100},
        "Horizon 1,000, 20,000 rows": generate_dataset(temp_directory, 1, 20_000, frequency="h") | {"horizon": 1000},
    }


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_time


def benchmark_data_shapes(temp_directory):
    import forecaster

    cases = generate_shape_cases(temp_directory)
    run_options = {"runs_dir": f"{temp_directory}/runs"}
    search_settings = {"backtest": {"folds": 3}, "tune": {"space": {"training.learning_rate": [1e-4, 1e-3, 1e-2]}}}
    print_header(
        "Input",
        *("init", "check", "train", "backtest", "tune", "predict", "compare", "report"),
        *(f"{name}, Python" for name in ("check", "train", "predict")),
    )
    forecaster.train(
        write_config(temp_directory, cases["30 rows"] | ONE_EPOCH), overrides={"model.units": [8]}, **run_options
    )
    for name, config in cases.items():
        config = config | ONE_EPOCH | search_settings
        path = write_config(temp_directory, config)
        _, check_seconds = time_call(forecaster.check, path)
        second_run, train_seconds = time_call(forecaster.train, path, overrides={"seed": 1}, **run_options)
        _, predict_seconds = time_call(forecaster.predict, second_run)
        seconds = [
            time_process(FORECAST_EXECUTABLE, "init", config["dataset"], "--out", path.with_name("new.yaml")).seconds,
            time_process(FORECAST_EXECUTABLE, "check", path).seconds,
        ]
        results = [run_training(temp_directory, config, command=command) for command in ("train", "backtest", "tune")]
        seconds += [result.seconds for result, _ in results]
        run = results[0][1]
        for command in (["predict", "--run", run], ["compare", run, second_run.path], ["report", run]):
            seconds.append(time_process(FORECAST_EXECUTABLE, *command).seconds)
        print_row(
            name,
            *(f"{duration:.1f}" for duration in seconds),
            *(f"{duration:.2f}" for duration in (check_seconds, train_seconds, predict_seconds)),
        )


def benchmark_auto(temp_directory):
    print_header("Input", "train with auto, s", "Peak GB")
    for name, config in generate_shape_cases(temp_directory).items():
        result, _ = run_training(temp_directory, config)
        print_row(name, result.seconds, result.peak_gb)


def benchmark_retail(temp_directory):
    """Daily counts of M5's size, and a tenth of it, at known rates."""
    print_header("Series × days", "train with auto, s", "Peak GB", "Forecasts over the demand")
    for series_count in (3049, 30_490):
        rng = np.random.default_rng(series_count)
        days = np.arange(1941 + 28)
        rates = rng.lognormal(-0.7, 1.2, (series_count, 1)) * (1 + 0.2 * np.sin(2 * np.pi * days / 7))
        sales = rng.negative_binomial(2, 2 / (2 + rates[:, :-28])).astype(np.int16)
        dates = pd.date_range("2011-01-29", periods=1941).astype(str)
        columns = {"id": [f"item_{index}" for index in range(series_count)]} | dict(zip(dates, sales.T, strict=True))
        pyarrow.csv.write_csv(pa.table(columns), path := Path(temp_directory) / "sales.csv")
        result, run = run_training(
            temp_directory, {"dataset": path, "wide": True, "series": "id", "target": "sales", "horizon": 28}
        )
        share = pd.read_csv(run / "forecast.csv")["forecast"].sum() / rates[:, -28:].sum()
        print_row(f"{series_count:,} × 1,941", result.seconds, result.peak_gb, f"{share - 1:+.1%}")


def benchmark_horizons(temp_directory):
    config = generate_dataset(temp_directory, 1, 20_000, frequency="h")
    short, long = (run_training(temp_directory, config | {"horizon": horizon})[0].seconds for horizon in (100, 1000))
    print_header("auto with horizon 100, s", "With 1,000, s", "Ratio")
    print_row(short, long, long / short)


def benchmark_tuning(temp_directory):
    config = generate_dataset(temp_directory, 1, 1500) | {"model": "lstm", "training": {"epochs": 10}}
    rates = {"training.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    cache = f"{temp_directory}/cache"
    train_seconds = sum(
        run_training(temp_directory, config, "--set", f"training.learning_rate={rate}", cache=cache)[0].seconds
        for rate in np.geomspace(1e-4, 1e-2, 20)
    )
    short_search, _ = run_training(
        temp_directory, config | {"tune": {"trials": 20, "space": rates, "prune": False}}, command="tune"
    )
    long_search, _ = run_training(temp_directory, config | {"tune": {"trials": 200, "space": rates}}, command="tune")
    print_header("20 train commands, s", "20 trials, s", "Ratio", "Peak GB, 20 trials", "Peak GB, 200 trials")
    print_row(
        train_seconds,
        short_search.seconds,
        train_seconds / short_search.seconds,
        short_search.peak_gb,
        long_search.peak_gb,
    )


def benchmark_peers(temp_directory):
    """Report the median of `ROUNDS` rounds, in which the tools alternate."""
    job = (get_peer_python("neural"), PROJECT_ROOT / "benchmarks/peers/speed_job.py")
    print_header("Per epoch", "PyTorch, ms", "Ours, ms", "Ratio")
    for name in ("lstm", "gru"):
        config = build_window_config(temp_directory, 96, {"type": name, "units": [64]}, 4, 64)
        rounds = [
            (
                time_process(*job, "torch", name, config["dataset"]).json["epoch"],
                read_epoch_seconds(run_training(temp_directory, config)[1]),
            )
            for _ in range(ROUNDS)
        ]
        reference, ours = np.median(rounds, axis=0)
        print_row(name, round(1000 * reference), round(1000 * ours), reference / ours)
    print_header("Whole job", "NeuralForecast, s", "Darts, s", "Ours, s", "Ratio", "With a warm cache", "MAE of each")
    config |= {
        "horizon": 24,
        "scaling": "window",
        "split": {"val": 0, "test": 24},
        "training": {"epochs": 10, "steps_per_epoch": 100, "batch_size": 64},
    }
    for name, units in (("lstm", [64]), ("nhits", [512, 512]), ("tide", [256, 256])):
        seconds = []
        errors = []
        for _ in range(ROUNDS):
            reference = [time_process(*job, tool, name, config["dataset"]) for tool in ("neuralforecast", "darts")]
            model_config = config | {"model": {"type": name, "units": units}}
            cache = tempfile.mkdtemp(dir=temp_directory)
            ours = [run_training(temp_directory, model_config, cache=cache)[0] for _ in range(2)]
            seconds.append([result.seconds for result in reference + ours])
            errors.append([*(result.json["mae"] for result in reference), ours[0].json["metrics"]["test"]["mae"]])
        *peer_seconds, cold, warm = np.median(seconds, axis=0)
        error_text = ", ".join(f"{error:.3f}" for error in np.median(errors, axis=0))
        print_row(name, *peer_seconds, cold, min(peer_seconds) / cold, min(peer_seconds) / warm, error_text)


DEFAULT_SECTIONS = {
    "startup": benchmark_startup,
    "large": benchmark_large_panels,
    "exports": benchmark_large_files,
    "shapes": benchmark_data_shapes,
    "auto": benchmark_auto,
    "retail": benchmark_retail,
    "horizons": benchmark_horizons,
    "tuning": benchmark_tuning,
}
SECTIONS = DEFAULT_SECTIONS | {"peers": benchmark_peers}

if __name__ == "__main__":
    for section in sys.argv[1:] or DEFAULT_SECTIONS:
        with tempfile.TemporaryDirectory() as directory:
            SECTIONS[section](directory)
