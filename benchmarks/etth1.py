"""Long horizons on ETTh1, by the papers' protocol. Usage: python -m benchmarks.etth1 DATA [MODEL [N_STEPS...]]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.running import print_header, print_row, run_training

HORIZONS = (96, 192, 336, 720)
SPLIT = {"train": 8640, "val": 2880, "test": 2880, "stride": 1}


def compute_normalized_mse(table, settings):
    """Return the validation and test MSE, divided by the variance of the training rows."""
    variances = table.drop(columns="date").head(SPLIT["train"]).var(ddof=0)
    with tempfile.TemporaryDirectory() as temp_directory:
        table.to_csv(f"{temp_directory}/etth1.csv", index=False)
        config = {"dataset": f"{temp_directory}/etth1.csv", "target": list(variances.index), "split": SPLIT}
        result, _ = run_training(
            temp_directory, config | {"non_negative": False, "training": {"loss": "mse"}} | settings
        )
    metrics = result.json["metrics"]
    horizon = settings["horizon"]
    assert metrics["test"]["count"] == (SPLIT["test"] - horizon + 1) * horizon * len(variances)
    return [
        np.mean([metrics[split]["by_target"][name]["mse"] / variance for name, variance in variances.items()])
        for split in ("val", "test")
    ]


def main(data, model="linear", *lookbacks):
    table = pd.read_csv(Path(data) / "accuracy/ETTh1.csv").head(14_400)
    print_header("Model", "n_steps", *map(str, HORIZONS), "Mean", "Mean on validation")
    for n_steps in map(int, lookbacks or (504, 720)):
        settings = {"model": yaml.safe_load(model), "n_steps": n_steps}
        val, test = np.transpose(
            [compute_normalized_mse(table, settings | {"horizon": horizon}) for horizon in HORIZONS]
        )
        print_row(model, n_steps, *(f"{error:.4f}" for error in (*test, test.mean(), val.mean())))


if __name__ == "__main__":
    main(*sys.argv[1:])
