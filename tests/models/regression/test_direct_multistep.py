"""The direct multi-step models, `regression` and `lightgbm`, and their features."""

from dataclasses import replace

import holidays
import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

import forecaster
from forecaster.core.panel import Origins
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import make_job, make_long_table, make_weekly_series, train_job

SMALL_LIGHTGBM = {"type": "lightgbm", "rows": 10_000, "trees": 60}


def compute_test_errors(data, **settings):
    """Return the absolute errors on the test rows, indexed by date."""
    test_split = train_job(data, **settings).split_forecasts["test"]
    rows = test_split.origins.rows[:, None] + 1 + np.arange(test_split.actual.shape[1])
    is_observed = ~np.isnan(test_split.actual[..., 0])
    return pd.Series(
        np.abs(test_split.forecast.points - test_split.actual)[..., 0][is_observed],
        data["date"].to_numpy()[rows[is_observed]],
    )


@pytest.mark.parametrize("model", ["regression", SMALL_LIGHTGBM, "linear"], ids=str)
def test_holidays_and_their_preceding_days_have_separate_effects(model):
    data = make_weekly_series(5 * 365)
    holiday_calendar = holidays.country_holidays("CN", years=range(2021, 2026), language="en_US")
    names = ["Mid-Autumn Festival", "Dragon Boat Festival"]
    mid_autumn_dates, dragon_boat_dates = (
        pd.DatetimeIndex(holiday_calendar.get_named(name, "exact")) for name in names
    )
    preceding_dates = mid_autumn_dates - pd.Timedelta(days=1)
    data["y"] += 30 * data["date"].isin(preceding_dates) - 30 * data["date"].isin(dragon_boat_dates)
    errors = compute_test_errors(
        data, model=model, horizon=7, covariates={"holidays": "CN"}, split={"test": 364, "val": 0}
    )
    assert errors[errors.index.isin(preceding_dates.union(dragon_boat_dates))].max() < 12
    assert errors.mean() < 1.5


def test_easter_and_last_monday_of_may_are_learned_without_a_holiday_calendar():
    data = make_weekly_series(8 * 365)
    dates = data["date"].dt
    is_special = dates.date.isin(map(easter, range(2021, 2029))) | (
        (dates.month == 5) & (dates.day > 24) & (dates.day_of_week == 0)
    )
    data["y"] -= 30 * is_special
    errors = compute_test_errors(data, model="regression", horizon=14, split={"test": 364, "val": 0})
    assert errors[errors.index.isin(data["date"][is_special])].max() < 10


@pytest.mark.parametrize("model", ["regression", "linear"])
@pytest.mark.parametrize("steps", [7, 800])
def test_similar_day_features_use_no_rows_after_the_origin(model, steps):
    job = make_job(make_weekly_series(2000), model=model, horizon=7, covariates={"holidays": "US"})
    predictor, origin = fit_predictor(job.experiment, job.panel, job.fold)[0], Origins(np.array([0]), np.array([1100]))
    altered = replace(job.panel, targets=np.where(np.arange(2000)[:, None] > 1100, 999, job.panel.targets))
    original_points, altered_points = (predictor.predict(panel, origin, steps).points for panel in (job.panel, altered))
    np.testing.assert_array_equal(original_points, altered_points)


def test_covariate_effects_are_fitted_per_series():
    rng = np.random.default_rng(0)
    price, slopes = rng.normal(size=(2, 2000)), np.array([[-4], [4]])
    data = make_long_table(50 + slopes * price + rng.normal(0, 0.1, price.shape)).assign(price=price.ravel())
    assert (
        compute_test_errors(data, model="regression", series="id", horizon=5, covariates={"future": "price"}).mean()
        < 0.8
    )


@pytest.mark.parametrize("model", ["regression", SMALL_LIGHTGBM], ids=str)
def test_informative_covariates_are_selected_among_many(model):
    columns = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 40))).add_prefix("x")
    data = (
        make_weekly_series(1500)
        .join(columns)
        .assign(y=20 + 2 * columns["x7"].shift(1, fill_value=0) - 3 * columns["x33"])
    )
    covariates = {"past": list(columns)[:20], "future": list(columns)[20:]}
    assert compute_test_errors(data, model=model, covariates=covariates).mean() < 0.8


def test_lightgbm_learns_an_interaction_and_heteroscedastic_intervals():
    rng = np.random.default_rng(0)
    promo, rain = rng.random((2, 3000)) < 0.4
    data = make_weekly_series(3000).assign(promo=1 * promo, rain=1 * rain)
    data["y"] = 50 + 20 * (promo ^ rain) + rng.normal(size=3000) * np.where(rain, 3, 0.5)
    config = {
        "target": "y",
        "model": SMALL_LIGHTGBM,
        "quantiles": [0.1, 0.9],
        "covariates": {"future": ["promo", "rain"]},
    }
    run = forecaster.train(config, data)
    rows = run.predictions.query("split == 'test'")
    widths = (rows["q0.9"] - rows["q0.1"]).groupby(rain[-len(rows) :]).mean()
    assert run.metrics["test"]["mae"] < 2.1
    assert widths[True] > 2 * widths[False]
    assert "promo" in run.record.choices[0]


def test_covariate_first_observed_in_a_refit_is_scaled():
    data = make_weekly_series(300).assign(markdown=np.where(np.arange(300) > 230, np.arange(300) % 5 * 1e4, np.nan))
    assert compute_test_errors(data, horizon=3, covariates={"future": "markdown"}).mean() < 2
