"""Data and shortcuts for the tests of annotations."""

import numpy as np
import pandas as pd

from forecaster.config.load import validate_settings
from forecaster.ingestion.dataset import load_dataset
from tests.helpers import make_long_table

DATES = pd.date_range("2021-01-04", periods=140)
WEEKLY_CYCLE = np.array([1, 0.6, 0.8, 1.2, 1.4, 0.9, 1.1])
SETTINGS = {"target": "y", "series": "id", "horizon": 7, "model": "seasonal_naive"}


def make_sales(levels=(100, 100, 20, 20), day_count=105, noise_scale=0.0):
    """Return the series a, b, c and so on, each with `WEEKLY_CYCLE` at its level."""
    values = np.array(levels)[:, None] * np.resize(WEEKLY_CYCLE, day_count)
    rows = make_long_table(values * np.random.default_rng(0).normal(1, noise_scale, values.shape))
    return rows.assign(id=[chr(ord("a") + index) for index in rows.id])


def write_table(rows, name="table.csv"):
    frame = pd.DataFrame(rows)
    frame.to_parquet(name) if name.endswith(".parquet") else frame.to_csv(name, index=False)
    return name


def load_rows(rows, **settings):
    return load_dataset(validate_settings(SETTINGS | settings), rows)


def get_forecast(table, series_id, column="forecast"):
    return table[column][table.series == series_id].to_numpy()
