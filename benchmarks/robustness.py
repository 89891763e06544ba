"""Injects shocks into real series: python -m benchmarks.robustness DATA [EXECUTABLE] [--tasks NAME...] [--seed N]

Each series of a task gets one kind of shock, of a random size and time, and `auto` forecasts its last horizon. The same
is done without shocks. A forecast fails if its MAE is over three times the worse of naive's and seasonal naive's.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.running import FORECAST_EXECUTABLE, print_header, print_row, run_training

TASKS = {
    # Horizon, season, steps in a year.
    "pasta": (14, 7, 364),
    "rohlik": (14, 7, 364),
    "exchange_rate": (10, 5, 260),
    "walmart": (8, 52, 52),
    "m4_weekly": (8, 52, 52),
    "cif_2016": (6, 12, 12),
    "m1_quarterly": (4, 4, 4),
}
MAX_SERIES = 200
FAILURE_RATIO = 3


def draw_factor(rng):
    return np.exp(rng.uniform(np.log(1.5), np.log(5)) * rng.choice([-1, 1]))


def inject_level_shift(rows, rng, origin, year):
    rows.loc[origin - rng.integers(2, min(30, origin // 3)) :, "y"] *= draw_factor(rng)


def inject_surge(rows, rng, origin, year):
    """A surge a year before the forecast's steps."""
    start = max(origin - year + rng.integers(3), 0)
    rows.loc[start : start + max(year // 16, 1), "y"] *= rng.uniform(2, 4)


def inject_outlier(rows, rng, origin, year):
    rows.loc[origin - rng.integers(1, 6), "y"] = rng.uniform(5, 20) * rows.loc[:origin, "y"].tail(30).max()


def inject_price_jump(rows, rng, origin, year):
    """A price without any effect leaves its narrow range."""
    rows.loc[origin + 1 :, "price"] *= rng.uniform(1.1, 1.5)


def inject_promotions(rows, rng, origin, year):
    rows["promotion"] = (rng.random(len(rows)) < 0.12).astype(int)
    rows["y"] *= 1 + rows["promotion"] * rng.uniform(1.5, 2.5)


def inject_first_promotion(rows, rng, origin, year):
    rows.loc[rng.integers(origin + 1, len(rows)), "promotion"] = 1
    rows["y"] *= 1 + rows["promotion"] * rng.uniform(1.5, 2.5)


def inject_closures(rows, rng, origin, year):
    rows["open"] = (rng.random(len(rows)) > 0.12).astype(int)
    rows["y"] *= rows["open"]


def inject_calendar_peak(rows, rng, origin, year):
    """A peak at the first step of each month or, for longer steps than weeks, of each year."""
    periods = rows["time"].dt.to_period("M" if year > 12 else "Y")
    rows["y"] *= np.where(periods != periods.shift(), rng.uniform(2, 5), 1)


SHOCKS = {
    "Level shift": inject_level_shift,
    "Surge a year ago": inject_surge,
    "Recent outlier": inject_outlier,
    "Price jump": inject_price_jump,
    "Promotions": inject_promotions,
    "First promotion": inject_first_promotion,
    "Closed steps": inject_closures,
    "Calendar peak": inject_calendar_peak,
}


def load_series(path, horizon, step_count, rng):
    """Return a sample of the task's non-negative series, with gaps filled, and covariates that have no effect yet."""
    table = pd.read_csv(path, parse_dates=["time"], dtype={"series": str, "y": float}, usecols=["series", "time", "y"])
    series = [rows.ffill().dropna().tail(step_count).reset_index(drop=True) for _, rows in table.groupby("series")]
    series = [rows for rows in series if len(rows) >= horizon + 24 and (rows["y"].tail(horizon + 24) >= 0).all()]
    return [
        series[index].assign(price=rng.normal(10, 0.01, len(series[index])), promotion=0, open=1)
        for index in rng.permutation(len(series))[:MAX_SERIES]
    ]


def measure_errors(series, horizon, season, program):
    """Return each series' MAE, as a share of its mean actual value and as a multiple of the worse baseline's."""
    with tempfile.TemporaryDirectory() as directory:
        pd.concat(series).to_parquet(path := Path(directory) / "data.parquet")
        config = {"dataset": path, "target": "y", "time": "time", "series": "series", "horizon": horizon}
        config |= {"absent": "missing"}
        config |= {"split": {"test": horizon}, "covariates": {"future": ["price", "promotion", "open"]}}
        _, run = run_training(directory, config, program=program)
        forecasts = pd.read_csv(run / "predictions.csv", dtype={"series": str}, parse_dates=["time"])
    forecasts = forecasts[forecasts["split"] == "test"].set_index(["series", "time"])["forecast"]
    errors = []
    for rows in series:
        history, actual = np.split(rows["y"].to_numpy(), [-horizon])
        forecast = forecasts.reindex(pd.MultiIndex.from_frame(rows[["series", "time"]].tail(horizon))).to_numpy()
        error, *baseline_errors = (
            np.mean(np.abs(values - actual))
            for values in (forecast, history[-1], np.resize(history[-season:], horizon))
        )
        with np.errstate(all="ignore"):
            errors.append((error / actual.mean(), error / max(baseline_errors)))
    return np.array(errors)


def measure_task(name, data_directory, program, seed):
    horizon, season, year = TASKS[name]
    rng = np.random.default_rng(seed)
    series = load_series(data_directory / "suite" / f"{name}.csv.gz", horizon, int(np.clip(3 * year, 120, 550)), rng)
    clean_errors = measure_errors(series, horizon, season, program)
    kinds = np.resize(rng.permutation(list(SHOCKS)), len(series))
    for rows, kind in zip(series, kinds, strict=True):
        SHOCKS[kind](rows, rng, len(rows) - horizon - 1, year)
    errors = np.hstack([clean_errors, measure_errors(series, horizon, season, program)])
    results = pd.DataFrame(errors, columns=["clean_error", "clean_ratio", "error", "ratio"])
    results = results.assign(task=name, kind=kinds, series=[rows["series"][0] for rows in series])
    # A series that the run takes for closed has no forecast, and one that stays at 0 has no baseline error.
    return results[np.isfinite(errors).all(axis=1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("program", nargs="?", default=FORECAST_EXECUTABLE, help="another forecast command")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="a CSV file for the errors of each series")
    arguments = parser.parse_args()
    results = pd.concat(
        measure_task(name, arguments.data, arguments.program, arguments.seed) for name in arguments.tasks
    )
    if arguments.out:
        results.to_csv(arguments.out, index=False)
    print_header(
        "Shock", "Series", "Median error, untouched", "With the shock", "Failures, untouched", "With the shock"
    )
    for kind, rows in [*results.groupby("kind"), ("All", results)]:
        errors = (f"{rows[name].median():.1%}" for name in ("clean_error", "error"))
        print_row(kind, len(rows), *errors, *((rows[name] > FAILURE_RATIO).sum() for name in ("clean_ratio", "ratio")))


if __name__ == "__main__":
    main()
