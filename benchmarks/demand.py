"""Demand, through the CLI: python -m benchmarks.demand DATA [SECTION...] [--seed N]

Sections: sellers, walks, intermittent, hierarchies, wide, censored.
Scores are computed here, with none of the package's code, except in `intermittent`, which
reads each run's own metrics.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.running import print_header, print_row, run_training

PERCENTILES = np.arange(1, 100) / 100


def write_dataset(temp_directory, values, **columns):
    """Write `values`, shape [series, day], to Parquet, and return a config for the file."""
    series_count, day_count = values.shape
    table = {
        "id": np.repeat(np.arange(series_count), day_count),
        "date": np.tile(pd.date_range("2022-01-03", periods=day_count), series_count),
    }
    table |= {name: np.repeat(column, day_count) for name, column in columns.items()}
    pd.DataFrame(table | {"y": values.ravel()}).to_parquet(path := Path(temp_directory) / "data.parquet")
    return {"dataset": path, "target": "y", "series": "id", "time": "date"}


def benchmark_slow_sellers(temp_directory, data, rng):
    """150 negative-binomial series of about 0.45 a day, whose rates are known."""
    rates = rng.gamma(2, 0.45 / 2, 150)

    def sample_demand(*shape):
        return rng.negative_binomial(1, 1 / (1 + rates[:, None]), (150, int(np.prod(shape)))).reshape(150, *shape)

    config = write_dataset(temp_directory, sample_demand(600)) | {"horizon": 28}
    two_week_demand = sample_demand(400, 14).sum(axis=2)
    print_header("Model", "28-day sums over the true rates", "With quantiles", "q0.95 of 14 days is met", "Over demand")
    for model in ("auto", "mlp", "linear"):
        _, point_run = run_training(temp_directory, config | {"model": model})
        _, run = run_training(temp_directory, config | {"model": model, "totals": [14, 28], "quantiles": [0.5, 0.95]})
        biases = [
            pd.read_csv(path / "forecast.csv")["forecast"].sum() / (28 * rates.sum()) - 1 for path in (point_run, run)
        ]
        stock = pd.read_csv(run / "totals.csv").query("steps == 14").sort_values("id")["q0.95"].to_numpy()
        service_level = np.mean(two_week_demand <= stock[:, None])
        print_row(model, *(f"{bias:+.1%}" for bias in biases), f"{service_level:.1%}", stock.sum() / (14 * rates.sum()))


def benchmark_random_walks(temp_directory, data, rng):
    """Measure the probability that the 80% interval covers the sum, known exactly for a random walk with noise."""
    from scipy.stats import norm

    print_header("Model", "Series", "7 steps", "28 steps", "7, on the test rows", "28, on the test rows")
    for series_count, day_count, repeats in ((200, 700, 1), (1, 3000, 8)):
        for model in ("naive", "linear", "auto")[: 2 + (series_count > 1)]:
            coverages = []
            for _ in range(repeats):
                levels = 1000 + np.cumsum(rng.normal(0, 1, (series_count, day_count)), axis=1)
                config = write_dataset(temp_directory, levels + rng.normal(0, 2, levels.shape))
                settings = {"model": model, "horizon": 28, "totals": [7, 28], "quantiles": [0.1, 0.9]}
                result, run = run_training(temp_directory, config | settings)
                totals = pd.read_csv(run / "totals.csv")
                test_totals = result.json["metrics"]["test"]["totals"]
                steps = totals["steps"]
                sum_distribution = norm(
                    steps * levels[totals["id"], -1], np.sqrt(steps * (steps + 1) * (2 * steps + 1) / 6 + 4 * steps)
                )
                probabilities = (
                    pd.Series(sum_distribution.cdf(totals["q0.9"]) - sum_distribution.cdf(totals["q0.1"]))
                    .groupby(steps)
                    .mean()
                )
                coverages.append([*probabilities, *(scores["coverage"] for scores in test_totals.values())])
            print_row(model, series_count, *(f"{coverage:.1%}" for coverage in np.mean(coverages, axis=0)))


def benchmark_intermittent_demand(temp_directory, data, rng):
    tasks = yaml.safe_load((data / "suite/tasks.yaml").read_text())
    print_header("Task", "Model", "RMSSE", "Bias %")
    for name in ("car_parts", "pasta"):
        task = tasks[name]
        config = {"dataset": data / f"suite/{name}.csv.gz", "target": "y", "series": "series", "time": "time"}
        config |= {"horizon": task["horizon"], "split": {"test": task["horizon"] * task["windows"]}}
        for model in ("auto", "ses", "croston", {"type": "croston", "method": "tsb"}):
            scores = run_training(temp_directory, config | {"model": model})[0].json["metrics"]["test"]
            print_row(
                name,
                "croston, TSB" if isinstance(model, dict) else model,
                f"{scores['rmsse']:.4f}",
                f"{scores['bias_pct']:+.1f}",
            )


def benchmark_hierarchies(temp_directory, data, rng):
    print_header("Hierarchy", "Scaled CRPS", "Best published", "Ratio", "80% covers", "Means come from", "Seconds")
    ratios = []
    for name, task in yaml.safe_load((data / "suite/hierarchies.yaml").read_text()).items():
        config = {"dataset": data / f"suite/{name}.csv.gz", "target": "y", "series": "series", "time": "time"}
        config |= {"horizon": task["horizon"], "split": {"test": task["horizon"]}, "quantiles": PERCENTILES.tolist()}
        result, run = run_training(
            temp_directory, config | {"hierarchy": task["levels"][1:-1], "seed": int(rng.integers(1000))}
        )
        rows = pd.read_csv(run / "predictions.csv").query("split == 'test'")
        assert len(rows) == task["nodes"] * task["horizon"]
        residuals = rows[["actual"]].to_numpy() - rows[[f"q{level:g}" for level in PERCENTILES]].to_numpy()
        loss = 2 * np.maximum(PERCENTILES * residuals, (PERCENTILES - 1) * residuals).mean(axis=1).sum()
        crps = loss / rows["actual"].abs().sum()
        best = min(task["published"].values())
        ratios.append(crps / best)
        method = next(line for line in result.json["choices"] if "hierarchy" in line).split("from ")[1]
        coverage = rows["actual"].between(rows["q0.1"], rows["q0.9"]).mean()
        print_row(name, f"{crps:.4f}", f"{best:.4f}", crps / best, f"{coverage:.0%}", method, f"{result.seconds:.0f}")
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.3f}")


def benchmark_large_hierarchy(temp_directory, data, rng):
    """30,000 series of 300 days in 12 groupings, crossed as a retailer's are."""
    item, store = np.divmod(np.arange(30_000), 10)
    groups = {"item": item, "dept": item % 7, "kind": item % 7 % 3, "store": store, "state": store % 3}
    groupings = [[name] for name in groups] + [[a, b] for a in ("state", "store") for b in ("kind", "dept", "item")]
    config = write_dataset(temp_directory, rng.poisson(rng.gamma(1, 1, (30_000, 1)), (30_000, 300)), **groups)
    config |= {"hierarchy": [*groupings, ["state", "store"]], "horizon": 14, "quantiles": [0.1, 0.9], "model": "ses"}
    result, run = run_training(temp_directory, config | {"split": {"test": 14}})
    sums = pd.read_csv(run / "forecast.csv", usecols=["level", "forecast"]).groupby("level")["forecast"].sum()
    print_header("Levels", "Largest gap between their sums", "Seconds", "Peak GB")
    print_row(len(sums), float(np.ptp(sums) / sums.mean()), result.seconds, result.peak_gb)


def sample_demand_and_stock(rng, distribution, pattern, shape):
    """Return the mean demand, the demand and the stock, each of `shape`, such that about 20% of the days sell out."""
    series_count, day_count = shape
    weekly_cycle = np.resize([0.8, 0.8, 0.9, 1.0, 1.2, 1.4, 0.9], day_count)
    trend = 1 + rng.uniform(-0.2, 0.2, (series_count, 1)) * np.linspace(-1, 1, day_count)
    levels = rng.uniform(*((50, 200) if distribution == "smooth" else (1, 10)), (series_count, 1))
    mean = levels * trend * weekly_cycle
    demand = mean * rng.normal(1, 0.15, shape) if distribution == "smooth" else rng.poisson(mean)
    if pattern == "random days":
        stock = np.where(rng.random(shape) < 0.2, 0, np.inf)
    elif pattern == "runs of days":
        is_out = np.repeat(rng.random(shape) < 0.2, 10, axis=1)
        stock = np.where([row[rng.integers(10) :][:day_count] for row in is_out], 0, np.inf)
    else:
        stock = levels * trend * rng.uniform(0.75, 1.25, shape)
        stock *= np.quantile(demand / stock, 0.8, axis=1, keepdims=True)
        stock = stock if distribution == "smooth" else np.ceil(stock + 0.5)
    return mean, demand, stock


def benchmark_censored_demand(temp_directory, data, rng, model="auto"):
    """30 series of 400 days with a trend and a weekly cycle. Forecasts of 14 days are compared with the true mean."""
    print_header("Demand", "Stock-outs", "Censored", "Bias without", "Bias", "Mean error of a series", "80% covers")
    for distribution, pattern in product(("smooth", "Poisson"), ("random days", "runs of days", "stock limits")):
        mean, demand, stock = sample_demand_and_stock(rng, distribution, pattern, (30, 414))
        config = write_dataset(temp_directory, np.minimum(demand, stock)[:, :-14])
        is_censored = (demand >= stock)[:, :-14]
        pd.read_parquet(config["dataset"]).assign(sold_out=is_censored.ravel()).to_parquet(config["dataset"])
        config |= {"model": model, "horizon": 14, "quantiles": [0.1, 0.9]}
        plain_rows, rows = (
            pd.read_csv(run_training(temp_directory, config | settings)[1] / "forecast.csv").sort_values(["id", "step"])
            for settings in ({}, {"censored": "sold_out"})
        )
        plain_sums, sums = (table.groupby("id")["forecast"].sum().to_numpy() for table in (plain_rows, rows))
        true_sums = mean[:, -14:].sum(axis=1)
        future_demand = demand[:, -14:].ravel()
        print_row(
            distribution,
            pattern,
            f"{is_censored.mean():.0%}",
            *(f"{values.sum() / true_sums.sum() - 1:+.1%}" for values in (plain_sums, sums)),
            f"{np.abs(sums / true_sums - 1).mean():.1%}",
            f"{np.mean((rows['q0.1'] <= future_demand) & (future_demand <= rows['q0.9'])):.0%}",
        )


SECTIONS = {
    "sellers": benchmark_slow_sellers,
    "walks": benchmark_random_walks,
    "intermittent": benchmark_intermittent_demand,
    "hierarchies": benchmark_hierarchies,
    "wide": benchmark_large_hierarchy,
    "censored": benchmark_censored_demand,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds suite/")
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for section in arguments.sections:
        with tempfile.TemporaryDirectory() as directory:
            SECTIONS[section](directory, arguments.data.absolute(), np.random.default_rng(arguments.seed))
