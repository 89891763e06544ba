"""Shared by the tests that score forecasts."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import make_long_table

DAY = pd.Timedelta(days=1)


def make_store_data(steps=100, series=3, seed=0):
    values = (
        50 + 10 * np.sin(np.arange(steps) * 2 * np.pi / 7) + np.random.default_rng(seed).normal(0, 2, (series, steps))
    )
    return make_long_table((values * np.arange(1, series + 1)[:, None]).round(2))


def make_forecasts(data, origins, horizon=3, noise=1.0, seed=1):
    """Return forecasts from the day indices `origins`: the actual values plus noise."""
    days = data["date"].unique()
    parts = [
        data[data["date"].between(days[origin] + DAY, days[origin] + horizon * DAY)].assign(origin=days[origin])
        for origin in origins
    ]
    frame = pd.concat(parts, ignore_index=True).rename(columns={"id": "series", "date": "time"})
    frame["forecast"] = frame.pop("y") + np.random.default_rng(seed).normal(0.2 * noise, noise, len(frame))
    return frame


def assert_scores_match(scores, expected_scores):
    assert {name: scores[name] for name in expected_scores} == pytest.approx(expected_scores)
