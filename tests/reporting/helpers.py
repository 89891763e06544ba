"""Shared by the tests of `forecaster.reporting`."""

import base64

import numpy as np
import pandas as pd

PANEL_CONFIG = {"target": "y", "series": "id", "model": "seasonal_naive", "horizon": 7}


def decode_column(column):
    values = np.frombuffer(base64.b64decode(column["bytes"]), f"<{column['type']}")
    return pd.Categorical.from_codes(values, column["labels"]) if "labels" in column else values


def make_sales_values(series=30, steps=140):
    """Return values of shape [series, steps], whose level increases with the series index."""
    levels = 100 + 10 * np.arange(series)[:, None]
    return levels * (1 + np.random.default_rng(0).normal(0, 0.03, (series, steps)))
