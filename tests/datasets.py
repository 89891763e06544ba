"""Synthetic datasets that the tests of several packages use."""

import numpy as np

from tests.helpers import make_long_table

RNG = np.random.default_rng(0)
RATES = RNG.gamma(2, 0.225, 60)
INTERMITTENT_DEMAND = make_long_table(RNG.negative_binomial(1, 1 / (1 + RATES[:, None]), (60, 250)))
FAST_SETTINGS = {"series": "id", "horizon": 7, "training": {"epochs": 6, "steps_per_epoch": 50}}


def make_trip_data(days=120):
    rng = np.random.default_rng(0)
    week = 1 + 0.3 * np.sin(2 * np.pi * np.arange(days) / 7)
    data = make_long_table(rng.poisson(np.outer([0.3, 5, 20, 9, 2, 40, 7, 1], week)).astype(float))
    index = data["id"]
    data = data.assign(
        state=np.where(index < 4, "007", "b"), region=index // 2 % 2, purpose=np.where(index % 2, "work", "fun")
    )
    return data.assign(price=rng.uniform(1, 2, len(data)))[(index != 3) | (data.index % days >= 50)]
