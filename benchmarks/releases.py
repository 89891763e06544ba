"""Times `check` and `update` beside another release. Usage: python -m benchmarks.releases OTHER_FORECAST_EXECUTABLE

The two alternate, and the least of `ROUNDS` times counts. Each updates a run that it trained itself.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.running import FORECAST_EXECUTABLE, print_header, print_row, run_training, time_process, write_config
from benchmarks.scale import generate_dataset

ROUNDS = 5


def generate_order_lines(temp_directory, row_count, series_count, days=365):
    rng = np.random.default_rng(row_count)
    times = np.datetime64("2024-01-01", "s") + np.sort(rng.integers(0, days * 86400, row_count))
    lines = {"id": rng.integers(0, series_count, row_count), "date": times, "y": rng.geometric(0.4, row_count)}
    pd.DataFrame(lines).to_csv(path := Path(temp_directory) / f"lines{row_count}.csv", index=False)
    return {"dataset": path, "target": "y", "series": "id", "aggregate": "sum", "frequency": "D"}


def split_last_day(path):
    """Move the last day of the file at `path` to an export, and return that export's path."""
    rows = pd.read_csv(path, dtype=str)
    is_new = rows["date"].str[:10] == rows["date"].max()[:10]
    rows[~is_new].to_csv(path, index=False)
    rows[is_new].to_csv(export_path := path.with_suffix(".new.csv"), index=False)
    return export_path


def time_update(program, run, export_path):
    with tempfile.TemporaryDirectory() as runs_directory:
        copy = shutil.copytree(run, Path(runs_directory) / run.name)
        return time_process(program, "update", "--run", copy, "--runs-dir", runs_directory, "--data", export_path)


def compare_releases(temp_directory, other_program):
    programs = (other_program, FORECAST_EXECUTABLE)
    hourly_sum = {"aggregate": "sum", "frequency": "D"}
    cases = {
        "One series × 4,000 days": generate_dataset(temp_directory, 1, 4000),
        "3,000 series × 1,000 days": generate_dataset(temp_directory, 3000, 1000),
        "100 meters × 8,760 hours, by day": generate_dataset(temp_directory, 100, 8760, frequency="h") | hourly_sum,
        "50,000 order lines": generate_order_lines(temp_directory, 50_000, 50),
        "2 million order lines": generate_order_lines(temp_directory, 2_000_000, 1000),
    }
    print_header("Input", "Command", "Other, s", "Ours, s", "Ratio")
    for name, config in cases.items():
        config = config | {"model": "naive", "horizon": 7}
        export_path = split_last_day(config["dataset"])
        config_path = write_config(temp_directory, config)
        runs = [run_training(temp_directory, config, program=program)[1] for program in programs]
        seconds = [
            [
                [time_process(program, "check", config_path).seconds, time_update(program, run, export_path).seconds]
                for program, run in zip(programs, runs, strict=True)
            ]
            for _ in range(ROUNDS)
        ]
        for command, (other, ours) in zip(("check", "update"), np.min(seconds, axis=0).T, strict=True):
            print_row(name, command, other, ours, ours / other)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare_releases(directory, sys.argv[1])
