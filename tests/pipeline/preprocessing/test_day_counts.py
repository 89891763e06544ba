import holidays
import numpy as np
import pandas as pd
import pytest

from forecaster.core.forecast import Forecast
from forecaster.pipeline.preprocessing.day_counts import DayCountEffects
from forecaster.storage import load_state, save_state
from tests.helpers import make_job, train_job

HORIZON = 6
DAYS = pd.date_range("2015-01-01", "2024-06-30")
IS_WEEKDAY = DAYS.day_of_week < 5


def fit_effects(values, **settings):
    job = make_job(values[:-HORIZON].rename("y").rename_axis("date").reset_index(), horizon=HORIZON, **settings)
    return DayCountEffects.fit(job.experiment, job.panel, job.panel.observed_lengths), job


@pytest.mark.parametrize(
    ("is_open", "frequency", "season_size", "settings"),
    [
        (IS_WEEKDAY, "MS", 0.3, {}),
        (IS_WEEKDAY, "ME", 0, {}),
        (np.ones(len(DAYS)), "MS", 0, {}),
        (
            IS_WEEKDAY & ~DAYS.isin(pd.to_datetime(list(holidays.DE(years=range(2015, 2025))))),
            "MS",
            0.3,
            {"covariates": {"holidays": "DE"}},
        ),
    ],
    ids=["weekdays", "month ends", "every day", "holidays"],
)
def test_forecast_is_proportional_to_the_open_days(is_open, frequency, season_size, settings, tmp_path):
    day_counts = pd.Series(is_open * 1.0, DAYS).resample(frequency).sum()
    rates = 100 * (1 + season_size * np.sin(day_counts.index.month.to_numpy()))
    effects, job = fit_effects(day_counts * rates * np.random.default_rng(0).normal(1, 0.01, len(rates)), **settings)
    save_state(tmp_path / "state.npz", effects.to_state())
    adjustment = DayCountEffects.from_state(job.experiment, load_state(tmp_path / "state.npz")).apply(job.panel)
    levels = adjustment.panel.targets[:, 0] / rates[:-HORIZON]
    assert levels.std() / levels.mean() < 0.013
    forecast = Forecast(levels.mean() * rates[None, -HORIZON:, None])
    points = adjustment.restore(forecast, job.panel.forecast_origins).points.ravel()
    np.testing.assert_allclose(points, (day_counts * rates)[-HORIZON:], rtol=0.015)


@pytest.mark.slow
def test_auto_forecasts_monthly_totals_from_their_working_days():
    totals = pd.Series(100.0 * IS_WEEKDAY, DAYS).resample("MS").sum()
    values = totals * np.random.default_rng(0).normal(1, 0.01, len(totals))
    result = train_job(values[:-HORIZON].rename("y").rename_axis("date").reset_index(), horizon=HORIZON)
    np.testing.assert_allclose(result.split_forecasts["future"].forecast.points.ravel(), totals[-HORIZON:], rtol=0.015)
    assert "forecasts follow the number of working days in each step, as found in 1 series" in result.choices


@pytest.mark.parametrize("seed", range(8))
def test_seasonal_level_is_left_unchanged(seed):
    rng = np.random.default_rng(seed)
    times = pd.date_range("2015-01-01", periods=rng.integers(30, 120), freq=["MS", "QS"][seed % 2])
    log_values = rng.normal(0, 0.2, 13)[times.month] + rng.normal(0, 0.02, len(times)).cumsum()
    assert fit_effects(pd.Series(100 * np.exp(log_values), times))[0] is None
