import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tests.helpers import REPOSITORY_ROOT, make_long_table, train_job


def list_series_with_weekday_effects(values, horizon):
    effects = train_job(make_long_table(values), series="id", model="seasonal_naive", horizon=horizon).effects
    return set(effects.loc[effects["input"] == "day of the week", "series"]) if len(effects) else set()


@pytest.mark.parametrize("horizon", [3, 14])
@pytest.mark.parametrize("autocorrelation", [0, 0.7, 1])
def test_only_series_with_a_weekly_cycle_get_a_weekday_effect(autocorrelation, horizon):
    values = 100 + lfilter([1], [1, -autocorrelation], np.random.default_rng(0).normal(size=(30, 200)))
    values[:10] += 6 * (np.arange(200) % 7 == 5)
    detected_ids = list_series_with_weekday_effects(values, horizon)
    assert detected_ids == set(map(str, range(10)))


def test_outlier_does_not_hide_a_cycle():
    values = 100 + 5 * (np.arange(200) % 7 == 5) + np.random.default_rng(0).normal(size=(1, 200))
    values[0, 150] = 5000
    assert list_series_with_weekday_effects(values, 14) == {"0"}


def test_temperature_has_a_time_of_year_and_no_weekday():
    data = pd.read_csv(REPOSITORY_ROOT / "data/seattle_weather.csv", usecols=["date", "temp_max"])
    assert set(train_job(data, target="temp_max", model="linear", horizon=14).effects["input"]) == {"time of year"}
