import numpy as np
import pandas as pd
import pytest

from forecaster.reporting.tables.effects import select_distinguishable_effects
from tests.helpers import make_job, make_weekly_series, train_job


@pytest.mark.parametrize("model", ["linear", "regression"])
def test_covariate_of_noise_is_dropped_and_a_real_one_is_kept(model):
    for seed in range(5):
        noise, price, errors = np.random.default_rng(seed).normal(size=(3, 207))
        data = make_weekly_series(207).assign(noise=noise, price=price)
        data["y"] = pd.Series(50 - 2 * price + errors)[:200]
        settings = {"model": model, "horizon": 7, "covariates": {"future": ["noise", "price"]}}
        effects = train_job(data, **settings).effects
        selected_effects = select_distinguishable_effects(effects, make_job(data, **settings).panel, np.array([0.8]))
        assert set(effects["input"]) - set(selected_effects["input"]) == {"noise"}
