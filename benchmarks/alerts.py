"""False alerts and detected changes, in updates of one step over the test rows of the suite.

    python -m benchmarks.alerts DIRECTORY [--tasks pasta,rohlik] [--model linear] [--series 200] [--updates 28]

Every alert on unchanged rows counts as false, although some are holidays or real shocks, since the model gets no
covariates. `missing_data` is left out, as it states a fact. A change multiplies two consecutive steps by 5 or by 0, and
is found if either update has an `outlier` or `level_shift` alert for its series.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml

import forecaster
from benchmarks.running import print_header, print_row

CHANGE_FACTORS = (5, 0)
CHANGE_COUNT = 3
"""The times in each task at which the changes are made."""
FALSE_KINDS = ("outlier", "level_shift", "constant_run", "drift")
STEADY_STEPS = 28
"""A series is steady if this many steps before a change are all positive. In others, a 0 is no change."""


def load_task(path, task, series_limit, update_limit):
    """Return the rows before the test of a sample of series, and the rows of each of the first test steps."""
    data = pd.read_csv(path, usecols=["series", "time", "y"], dtype={"series": str})
    data = data[data["series"].isin(np.random.default_rng(0).permutation(data["series"].unique())[:series_limit])]
    test_length = task["horizon"] + task["step"] * (task["windows"] - 1)
    steps = test_length - 1 - data.groupby("series").cumcount(ascending=False)
    return data[steps < 0], [data[steps == step] for step in range(min(test_length, update_limit))]


def measure_task(history, batches, model, runs_directory):
    """Return the counts of series-updates, of false alerts by kind, and of changes that were made and found."""
    config = {"target": "y", "time": "time", "series": "series", "model": model, "accept": True}
    runs = [forecaster.train(config, history, runs_dir=runs_directory)]
    counts = Counter()
    for rows in batches:
        runs.append(forecaster.update(runs[-1], rows, accept=True))
        counts.update(runs[-1].alerts["kind"], updates=int(rows["y"].count()))
    for start in np.unique(np.linspace(0, len(batches) - 2, CHANGE_COUNT).astype(int)):
        rows = pd.concat([history, *batches[: start + 2]]).groupby("series").tail(STEADY_STEPS + 2)
        is_steady = (rows["y"] > 0).groupby(rows["series"]).all()
        for factor in CHANGE_FACTORS:
            run = runs[start]
            found_ids = set()
            for rows in batches[start : start + 2]:
                run = forecaster.update(run, rows.assign(y=rows["y"] * factor), accept=True)
                found_ids |= set(run.alerts.query("kind in ['outlier', 'level_shift']")["series"])
            counts[f"found {factor}"] += int(is_steady[list(found_ids)].sum())
        counts["changes"] += int(is_steady.sum())
    return counts


def print_counts(name, counts):
    false_counts = [counts[kind] for kind in FALSE_KINDS]
    shares = (
        f"{counts[f'found {factor}'] / counts['changes']:.0%}" if counts["changes"] else "" for factor in CHANGE_FACTORS
    )
    rate = f"{100 * sum(false_counts) / counts['updates']:.2f}"
    print_row(name, counts["updates"], *false_counts, rate, counts["changes"], *shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="Has tasks.yaml, and NAME.csv.gz for each task.")
    parser.add_argument("--tasks", help="Names, with commas. Default: all.")
    parser.add_argument("--model", default="linear")
    parser.add_argument("--series", type=int, default=200, help="The most series of each task.")
    parser.add_argument("--updates", type=int, default=28, help="The most updates of each task.")
    arguments = parser.parse_args()
    tasks = yaml.safe_load((arguments.directory / "tasks.yaml").read_text())
    found_headings = (f"Found at {factor} times" for factor in CHANGE_FACTORS)
    print_header("Task", "Series-updates", *FALSE_KINDS, "False per 100", "Changes in steady series", *found_headings)
    total_counts = Counter()
    for name in arguments.tasks.split(",") if arguments.tasks else tasks:
        path = arguments.directory / f"{name}.csv.gz"
        history, batches = load_task(path, tasks[name], arguments.series, arguments.updates)
        # Charts and pages take most of the time of a small update, and raise no alert.
        with (
            tempfile.TemporaryDirectory() as runs_directory,
            patch("forecaster.reporting.html.run_report.build_run_charts", return_value={}),
            patch("forecaster.reporting.html.run_report.write_report"),
        ):
            counts = measure_task(history, batches, arguments.model, runs_directory)
        print_counts(name, counts)
        total_counts += counts
    print_counts("All", total_counts)


if __name__ == "__main__":
    main()
