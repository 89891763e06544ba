"""Synthetic data, and shortcuts for loading and training on it."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from forecaster.config.load import validate_settings
from forecaster.ingestion.dataset import load_dataset
from forecaster.jobs.job import Job, run_job
from forecaster.models.base import Hooks
from forecaster.models.config_resolution import resolve_experiment
from forecaster.splitting.split import make_fold

REPOSITORY_ROOT = Path(__file__).parent.parent
CLI_COMMAND = [sys.executable, "-m", "forecaster"]
TINY_MLP_SETTINGS = {"model": {"type": "mlp", "units": [8]}, "n_steps": 7, "training": {"epochs": 3, "batch_size": 32}}
SHOP_SETTINGS = {
    "target": ["sales", "returns"],
    "series": "store",
    "covariates": {"past": ["visits"], "future": ["price", "promo"], "static": ["region"], "calendar": ["week"]},
    "horizon": 3,
    "gap": 1,
    "n_steps": 8,
    "quantiles": [0.1, 0.5, 0.9],
    "split": {"val": 16, "test": 16},
    "training": {"epochs": 2, "batch_size": 32},
}


def make_weekly_series(row_count=200, seed=0, noise_scale=1.0):
    steps = np.arange(row_count)
    values = 50 + 10 * np.sin(2 * np.pi * steps / 7) + np.random.default_rng(seed).normal(0, noise_scale, row_count)
    return pd.DataFrame({"date": pd.date_range("2021-01-01", periods=row_count), "y": values.round(3)})


def make_long_table(values, frequency="D"):
    """Return a long table of id, date and y from [series, step] values."""
    series, steps = values.shape
    dates = pd.date_range("2021-01-04", periods=steps, freq=frequency)
    return pd.DataFrame(
        {"id": np.repeat(np.arange(series), steps), "date": np.tile(dates, series), "y": values.ravel()}
    )


def make_shop_data(row_count=90, future_row_count=4):
    """Return three stores with every kind of covariate, gaps, and rows for future days."""
    random, stores = np.random.default_rng(1), []
    for index, store in enumerate(["a", "b", "c"]):
        frame = (
            make_weekly_series(row_count + future_row_count, index)
            .rename(columns={"y": "sales"})
            .assign(store=store, region=["n", "s", "n"][index])
        )
        frame["price"], frame["promo"] = (
            random.uniform(1, 2, len(frame)).round(2),
            random.choice(["none", "tv"], len(frame)),
        )
        frame["sales"] = (frame["sales"] - 5 * frame["price"]) * (index + 1)
        frame["returns"], frame["visits"] = random.uniform(1, 5, (2, len(frame))).round(2)
        frame.loc[row_count:, ["sales", "returns", "visits"]] = np.nan
        frame.loc[[10, 40 + index], "sales"] = np.nan
        stores.append(frame.drop(index=20)[5 * index :])
    return pd.concat(stores, ignore_index=True)


def make_job(data, **settings):
    dataset = load_dataset(validate_settings({"target": "y"} | settings), data)
    fold, experiment = make_fold(dataset.panel, dataset.experiment)
    return Job(resolve_experiment(experiment, dataset.panel, fold), dataset.panel, fold)


def train_job(data, **settings):
    return run_job(make_job(data, **settings), Hooks())


def load_content(content, suffix=".csv", **settings):
    """Write `content` to a file, and load it."""
    path = Path(f"data{suffix}")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(validate_settings({"target": "y"} | settings), path)


def format_future_times(dataset, step_count=1, series_index=0):
    return [
        dataset.panel.format_time(series_index, dataset.panel.observed_lengths[series_index] + step)
        for step in range(step_count)
    ]


def write_config(data, name="config", **settings):
    data.to_csv("data.csv", index=False)
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"dataset": "data.csv", "target": "y"} | settings))
    return f"{name}.yaml"


def collect_arrays(state):
    if isinstance(state, dict | list | tuple):
        return [
            array for item in (state.values() if isinstance(state, dict) else state) for array in collect_arrays(item)
        ]
    return [state] if isinstance(state, np.ndarray | float) else []


def mark_slow_except(names, fast_names):
    return [pytest.param(name, marks=() if name in fast_names else pytest.mark.slow) for name in sorted(names)]
