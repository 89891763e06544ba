"""One-offs are hidden from the model, and what recurs or is explained stays."""

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.pipeline.preprocessing.intervention_detection import TimeScales, remove_interventions

DAILY_SCALES = TimeScales(cycle=7, window=100, half_life=1.75, year=365.25, date_tolerance=35, history=1464)
WEEKLY_PATTERN = np.array([1.2, 1, 0.9, 0.8, 1, 1.4, 0])


def make_sales(row_count, seed=0, pattern=WEEKLY_PATTERN):
    return 100 * np.resize(pattern, row_count) * np.random.default_rng(seed).normal(1, 0.03, row_count)


def adjust_series(values, fitted_row_count=0, covariates=()):
    return remove_interventions(values, covariates, fitted_row_count, DAILY_SCALES)


@pytest.mark.parametrize("factor", [0.1, 0.4, 1.6, 3, 30])
@pytest.mark.parametrize("age", [9, 30, 150])
def test_level_shift_is_divided_out_and_applied_to_the_forecast(factor, age):
    clean = make_sales(500, age)
    adjusted = adjust_series(clean * np.where(np.arange(500) < 500 - age, 1, factor))
    np.testing.assert_allclose(adjusted.values, clean, rtol=0.12)
    assert adjusted.factors[-1] == pytest.approx(factor, rel=0.05)


@pytest.mark.parametrize("factor", [0, 0.3, 3, 15, 1000])
@pytest.mark.parametrize("length", [1, 2, 6, 25])
@pytest.mark.parametrize("later_row_count", [2, 40])
def test_change_that_has_ended_leaves_no_trace(factor, length, later_row_count):
    clean = make_sales(400, length, pattern=WEEKLY_PATTERN + 1)
    values = clean.copy()
    values[-length - later_row_count : -later_row_count] *= factor
    adjusted = adjust_series(values)
    np.testing.assert_allclose(adjusted.values, clean, rtol=0.15)
    assert adjusted.factors[-1] == 1


@pytest.mark.parametrize("seed", range(8))
def test_no_row_depends_on_a_later_one(seed):
    random = np.random.default_rng(seed)
    values = make_sales(700, seed)
    for start in random.integers(60, 700, 4):
        values[start : start + random.choice([1, 10, 700])] *= random.choice([0, 0.4, 3])
    values[random.random(700) < 0.03] = np.nan
    whole = adjust_series(values, 300)
    for stop in random.integers(300, 700, 12):
        part = adjust_series(values[:stop], 300)
        np.testing.assert_array_equal(part.values, whole.values[:stop])
        np.testing.assert_array_equal(part.factors, whole.factors[:stop])


@pytest.mark.parametrize("seed", range(10))
def test_drop_to_small_counts_is_found_within_the_fitted_rows(seed):
    days = np.arange(220)
    values = np.random.default_rng(seed).poisson(np.where(days < 175 + seed, 250, 10) * (days % 7 < 5)) * 1.0
    adjusted = adjust_series(values, 220)
    assert adjusted.values[:140].mean() == pytest.approx(10 * 5 / 7, rel=0.25)


def test_fitted_rows_keep_their_latest_level():
    values = make_sales(500) * np.where(np.arange(500) < 300, 1, 3)
    adjusted = adjust_series(values, 500)
    np.testing.assert_allclose(adjusted.values, 3 * make_sales(500), rtol=0.12)
    assert adjusted.factors[-1] == 1


@pytest.mark.parametrize("period", [7, 14, 30, 91, 365])
@pytest.mark.parametrize("row_count", [800, 1500])
def test_recurring_peak_is_kept(period, row_count):
    values = make_sales(row_count, pattern=[1]) * np.where(np.arange(row_count) % period == period // 2, 4, 1)
    assert not adjust_series(values, row_count).interventions


def test_peak_of_the_only_earlier_year_is_kept_when_its_date_comes_round():
    values = make_sales(450, pattern=[1])
    values[100:105] *= 3
    assert not adjust_series(values, 450).interventions
    assert adjust_series(values[:150], 150).interventions


@pytest.mark.parametrize("depth", [0.5, 0.1, 0.001])
def test_recovery_from_a_gradual_dip_is_no_level_shift(depth):
    values = make_sales(300, pattern=[1])
    values[200:215] *= np.append(np.linspace(1, depth, 12), [depth] * 3)
    adjusted = remove_interventions(values, (), 300, TimeScales(1, 100, 1.75, 0, 0, 400))
    np.testing.assert_allclose(adjusted.values[:200], values[:200])


def test_change_that_comes_with_a_covariate_is_kept():
    promotion = (np.arange(300) >= 290).astype(float)
    values = make_sales(300, pattern=[1]) * (1 + 2 * promotion)
    assert not adjust_series(values, covariates=[promotion]).interventions


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_series_are_unchanged(seed):
    random = np.random.default_rng(seed)
    steps = np.arange(600)
    trend = make_sales(600, seed) * 1.004**steps
    for values in (
        trend,
        random.poisson(0.05, 600) * 1.0,
        random.normal(size=600).cumsum(),
        random.poisson(9, 600) * 1.0,
    ):
        assert not adjust_series(values, 400).interventions


def test_latest_outlier_lasts_in_a_random_walk_and_not_in_noise():
    random = np.random.default_rng(0)
    walk = 100 + random.normal(0, 0.3, 400).cumsum()
    noise = make_sales(400, pattern=[1])
    scales = TimeScales(1, 100, 1.75, 0, 0, 400)
    walk_factor, noise_factor = (
        remove_interventions(np.append(values, 2 * values[-1]), (), 0, scales).factors[-1] for values in (walk, noise)
    )
    assert walk_factor > 1.6
    assert noise_factor < 1.1


@pytest.mark.parametrize("factor", [0, 0.1, 10, 100])
def test_slipped_decimal_point_does_not_last_in_a_random_walk(factor):
    walk = 100 + np.random.default_rng(0).normal(0, 0.3, 400).cumsum()
    adjusted = adjust_series(np.append(walk, factor * walk[-1]))
    assert adjusted.factors[-1] == 1
    assert adjusted.values[-1] == pytest.approx(walk[-1], rel=0.03)


@pytest.mark.slow
def test_auto_forecasts_each_series_at_its_lasting_level():
    factors = np.ones((3, 300))
    factors[0, -10:] = 3
    factors[1, -3] = 15
    dates = pd.date_range("2023-01-02", periods=300)
    series = {name: pd.Series(make_sales(300, index, [1]) * factors[index], dates) for index, name in enumerate("abc")}
    data = pd.concat(series, names=["id", "date"]).rename("y").reset_index()
    run = forecaster.train({"target": "y", "series": "id", "horizon": 7}, data)
    for forecast in (run.forecast, forecaster.predict(run), forecaster.train_final(run).forecast):
        np.testing.assert_allclose(forecast["forecast"], np.repeat([300, 100, 100], 7), rtol=0.06)
