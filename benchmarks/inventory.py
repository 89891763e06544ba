"""Sums of steps and ordering: python -m benchmarks.inventory DATA [SECTION...] [--runs DIR]

Sections: replay (four tasks of the suite), walks (intervals of sums on single random walks) and speed (`order` against
`predict`). With --runs, each trained run is kept there, and a later call reuses it.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.stats import norm

import forecaster
from benchmarks.demand import write_dataset
from benchmarks.running import FORECAST_EXECUTABLE, print_header, print_row, run_training, time_process
from forecaster.core.panel import Origins
from forecaster.inventory.simulation import simulate_policy
from forecaster.inventory.tradeoff import REFERENCE_FILL_RATE, evaluate_policies, interpolate_stock
from forecaster.pipeline.order_replay import get_cover_window
from forecaster.workflows.simulate import prepare_replay

SHORT_POLICY = {"lead_time": 2, "review_period": 1, "service_level": 0.95}
LONG_POLICIES = {"pasta": (7, 7), "car_parts": (4, 2), "walmart": (4, 2), "rohlik": (7, 7)}
"""A second lead time and review period for each task. Their sum is the horizon."""
TEXTBOOK_Z_SCORES = [*np.arange(-3, 4, 0.125), *np.geomspace(4, 100, 30)]
PRODUCT_COUNT = 30_000


def get_or_train(directory, config):
    """Return the finished run in `directory`, after training `config` if there is none."""
    try:
        return forecaster.Run.open("latest", directory / "runs")
    except forecaster.InputError:
        directory.mkdir(parents=True, exist_ok=True)
        return forecaster.Run.open(run_training(directory, config)[1])


def compute_coverage(replay):
    """Return the share of the complete protection periods whose demand was at most its 0.95 quantile."""
    period = replay.parameters.protection_period[0]
    demand = np.lib.stride_tricks.sliding_window_view(replay.demand, period, axis=1).sum(axis=2)
    quantiles = replay.forecast_levels[0.95][:, : demand.shape[1]]
    return np.mean((demand <= quantiles)[~np.isnan(demand + quantiles)])


def compute_textbook_stock(prepared):
    """Return the stock at the reference fill rate of the rule "mean plus z deviations", with the best z.

    The mean and the deviation per step are those of the window that the cover rule averages.
    """
    replay, panel, series = prepared.replay, prepared.panel, prepared.products.series
    window = get_cover_window(panel.timeline)
    rows = prepared.starts[series, None] + np.arange(-window, replay.demand.shape[1] - 1)
    history = panel.get_future_targets(Origins(series, rows[:, 0]), np.arange(rows.shape[1]))[..., 0]
    history = pd.DataFrame(np.where(rows >= 0, np.maximum(history, 0), np.nan).T)
    deviations = history.rolling(window, min_periods=2).std().fillna(0).to_numpy()[window - 1 :].T
    period = replay.parameters.protection_period[:, None]
    curve = [
        simulate_policy(replay.demand, replay.recent_demand * period + z * deviations * period**0.5, replay.parameters)
        for z in TEXTBOOK_Z_SCORES
    ]
    return interpolate_stock(curve, REFERENCE_FILL_RATE)


def format_stock(stock):
    return "not reached" if stock is None else f"{stock:,.2f}"


def benchmark_replay(directory, arguments):
    tasks = yaml.safe_load((arguments.data / "suite/tasks.yaml").read_text())
    stock_headers = (f"Stock at 95% fill: {name}" for name in ("forecast", "cover", "textbook"))
    print_header("Task", "Lead + review", "q0.95 is met", *stock_headers, "Over cover", "Over textbook")
    for is_long in (False, True):
        ratios = []
        for name in arguments.tasks:
            task = tasks[name]
            config = {
                "dataset": arguments.data / f"suite/{name}.csv.gz",
                **{"target": "y", "time": "time", "series": "series", "model": arguments.model},
                "covariates": {
                    kind: task[kind] for kind in ("future", "past", "static", "categorical") if kind in task
                },
                "horizon": sum(LONG_POLICIES[name]),
                "quantiles": [0.05, 0.5, 0.95],
                "inventory": SHORT_POLICY,
                "split": {"test": task["horizon"] * task["windows"]},
            }
            run = get_or_train(directory / f"{name}-{arguments.model}", config)
            lead_time, review_period = LONG_POLICIES[name] if is_long else tuple(SHORT_POLICY.values())[:2]
            stock = pd.DataFrame({"series": run.panel.ids, "lead_time": lead_time, "review_period": review_period})
            prepared = prepare_replay(run, stock, None, None)
            comparison = evaluate_policies(prepared.replay)[1][-1]
            stocks = [comparison.forecast_stock, comparison.cover_stock, compute_textbook_stock(prepared)]
            ratios.append(np.array(stocks[0], float) / np.array(stocks[1:], float))
            coverage = f"{compute_coverage(prepared.replay):.1%}"
            print_row(name, f"{lead_time} + {review_period}", coverage, *map(format_stock, stocks), *ratios[-1])
        print_row("Geometric mean, where reached", *[""] * 5, *np.exp(np.nanmean(np.log(ratios), axis=0)))


def benchmark_walks(directory, arguments):
    """Measure the exact probability that the 80% interval holds the sum, at the end of many single random walks."""
    print_header("Model", "Rows", "Noise", "7 steps", "28 steps")
    steps = np.array([7, 28])
    for model, (row_count, noise) in product(("naive", "linear"), ((3000, 2), (3000, 0), (400, 0))):
        coverages = []
        for seed in range(arguments.draws):
            rng = np.random.default_rng(seed)
            levels = 1000 + rng.normal(size=row_count).cumsum()
            data = pd.DataFrame(
                {"date": pd.date_range("2015-01-05", periods=row_count), "y": rng.normal(levels, noise)}
            )
            config = {"target": "y", "model": model, "horizon": 28, "totals": steps.tolist(), "quantiles": [0.1, 0.9]}
            with tempfile.TemporaryDirectory() as runs_directory:
                totals = forecaster.train(config, data, runs_dir=runs_directory).totals
            variances = steps * (steps + 1) * (2 * steps + 1) / 6 + noise**2 * steps
            distribution = norm(steps * levels[-1], np.sqrt(variances))
            coverages.append(distribution.cdf(totals["q0.9"]) - distribution.cdf(totals["q0.1"]))
        print_row(model, row_count, noise, *(f"{coverage:.1%}" for coverage in np.mean(coverages, axis=0)))


def benchmark_speed(directory, arguments):
    """Time both commands with a cheap model, which leaves the most weight on what `order` adds."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    demand = rng.poisson(rng.gamma(0.7, 6, (PRODUCT_COUNT, 1)), (PRODUCT_COUNT, 120))
    config = write_dataset(directory, demand) | {"model": "linear", "horizon": 14, "quantiles": [0.05, 0.5, 0.95]}
    run = get_or_train(directory / "speed", config)
    ranges = {
        "on_hand": (0, 50),
        "on_order": (0, 20),
        "lead_time": (0, 8),
        "review_period": (1, 8),
        "pack_size": (1, 13),
    }
    stock = pd.DataFrame({name: rng.integers(*bounds, PRODUCT_COUNT) for name, bounds in ranges.items()})
    stock["service_level"] = rng.uniform(0.8, 0.99, PRODUCT_COUNT).round(3)
    stock.to_csv(directory / "stock.csv", index_label="id")
    options = ["--run", run.path, "--out", directory / "output.csv", "--force"]
    commands = (["predict"], ["order", "--stock", directory / "stock.csv"])
    seconds = np.min(
        [[time_process(FORECAST_EXECUTABLE, *command, *options).seconds for command in commands] for _ in range(3)], 0
    )
    print_header("Products", "predict, seconds", "order, seconds", "Ratio")
    print_row(f"{PRODUCT_COUNT:,}", *seconds, seconds[1] / seconds[0])


SECTIONS = {"replay": benchmark_replay, "walks": benchmark_walks, "speed": benchmark_speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), help="the directory that holds suite/")
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--runs", type=Path, help="a directory that keeps the trained runs")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--tasks", nargs="+", default=list(LONG_POLICIES))
    parser.add_argument("--draws", type=int, default=60, help="the number of random walks in each row")
    parsed_arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        for section in parsed_arguments.sections:
            SECTIONS[section](Path(parsed_arguments.runs or temp_directory).absolute(), parsed_arguments)
