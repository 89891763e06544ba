import numpy as np
import pandas as pd
import pytest

from tests.datasets import FAST_SETTINGS
from tests.helpers import make_long_table, train_job


@pytest.mark.parametrize("model", ["linear", "theta", "auto"])
def test_new_series_takes_level_and_seasonality_from_similar_series(model):
    weekly_profile, rng = np.resize([1, 1, 1, 1, 1.5, 2.5, 0.3], 157), np.random.default_rng(0)
    expected = np.outer([100, 110, 90, 105, 10, 11, 9], weekly_profile)
    expected[4:] = expected[4:, ::-1]
    data = make_long_table(expected[:, :150] * rng.normal(1, 0.1, (7, 150)))
    data = data.assign(kind=np.where(data["id"] < 4, "big", "small"))
    data = data[(data["id"] > 0) | (data["date"] >= data["date"].max() - pd.Timedelta(days=1))]
    future_split = train_job(
        data, **FAST_SETTINGS, model=model, covariates={"static": "kind"}, quantiles=[0.1, 0.9]
    ).split_forecasts["future"]
    np.testing.assert_allclose(future_split.forecast.points[0, :, 0], expected[0, 150:], rtol=0.25, atol=12)
    widths = np.diff(future_split.forecast.quantiles)
    assert 0.5 < widths[0].mean() / widths[1:4].mean() < 4


def test_new_series_of_a_different_scale_keeps_its_level():
    scales = np.array([5, 1e3, 1e5, 1e7, 1e8])[:, None]
    data = make_long_table(scales * np.random.default_rng(0).normal(1, 0.1, (5, 100)))
    future_split = train_job(data[(data["id"] > 0) | (data.index >= 97)], model="linear", series="id").split_forecasts[
        "future"
    ]
    assert future_split.forecast.points[0].item() == pytest.approx(5, rel=0.25)
