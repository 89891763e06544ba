"""Times `forecast train` against a plain `model.fit` script. Usage: python -m benchmarks.against_fit DATA"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.running import PROJECT_ROOT, print_header, print_row, run_training, time_process

NO_EARLY_STOPPING = {"callbacks": {"early_stopping": False}}


def load_recipe(name):
    config = yaml.safe_load((PROJECT_ROOT / f"configs/{name}.yaml").read_text())
    return config | {"dataset": PROJECT_ROOT / "configs" / config["dataset"], "plots": {}}


def build_window_config(temp_directory, n_steps, model, epochs, batch_size):
    """Write a noisy sine wave that yields 8,192 windows, and return a config for it."""
    steps = np.arange(8192 + n_steps)
    path = Path(temp_directory) / f"wave{n_steps}.csv"
    pd.DataFrame({"y": np.sin(steps / 4) + np.random.default_rng(0).normal(0, 0.3, len(steps))}).to_csv(
        path, index=False
    )
    config = {"dataset": path, "target": "y", "n_steps": n_steps, "scaling": "none", "split": {"val": 0, "test": 0}}
    return config | {"model": model, "training": {"epochs": epochs, "batch_size": batch_size}}


def read_epoch_seconds(run):
    return float(pd.read_csv(run / "history.csv")["seconds"].diff().median())


def main(data):
    melbourne = {"dataset": Path(data).absolute() / "files/melbourne_max.csv", "target": "max_temp"}
    with tempfile.TemporaryDirectory() as temp_directory:
        cases = {
            "recipe1": load_recipe("recipe1_mlp"),
            "recipe3": load_recipe("recipe3_weather") | NO_EARLY_STOPPING,
            "recipe4": load_recipe("recipe4_temperature")
            | melbourne
            | NO_EARLY_STOPPING
            | {"split": {"val": 445, "test": 0}},
            "wide_mlp": build_window_config(temp_directory, 336, {"type": "mlp", "units": [512] * 4}, 8, 256),
            "long_lstm": build_window_config(temp_directory, 96, {"type": "lstm", "units": [64]}, 4, 64),
        }
        print_header(
            "Work", "fit, s", "Ours, s", "Ratio", "Ratio when cached", "fit, ms per epoch", "Ours, ms", "Ratio"
        )
        for name, config in cases.items():
            reference = time_process(sys.executable, PROJECT_ROOT / "benchmarks/fit_script.py", name, config["dataset"])
            (cold, run), (warm, _) = (
                run_training(temp_directory, config, cache=Path(temp_directory) / name) for _ in range(2)
            )
            total_times = (
                reference.seconds,
                cold.seconds,
                reference.seconds / cold.seconds,
                reference.seconds / warm.seconds,
            )
            reference_epoch_seconds = reference.json["epoch"]
            our_epoch_seconds = read_epoch_seconds(run)
            print_row(
                name,
                *total_times,
                f"{1000 * reference_epoch_seconds:.1f}",
                f"{1000 * our_epoch_seconds:.2f}",
                reference_epoch_seconds / our_epoch_seconds,
            )
        result, _ = run_training(temp_directory, load_recipe("recipe4_temperature") | melbourne)
        print(f"\nRecipe 4 on Melbourne, last 30% unseen: RMSE {result.json['metrics']['test']['rmse']:.3f} °C")


if __name__ == "__main__":
    main(*sys.argv[1:])
