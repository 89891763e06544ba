from dataclasses import replace
from itertools import combinations, pairwise

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from forecaster.core.forecast import Forecast
from forecaster.pipeline.preprocessing.effects import baseline, preprocessor
from forecaster.pipeline.preprocessing.effects.indicators import Steps
from forecaster.pipeline.preprocessing.effects.preprocessor import IndicatorEffects
from forecaster.pipeline.preprocessing.effects.selection import select_spaced_indices
from forecaster.storage import load_state, save_state
from tests.helpers import make_job, train_job

HORIZON = 14
DAYS = pd.date_range("2021-01-04", periods=420)
WEEKLY_CYCLE = np.array([1, 0.9, 0.9, 1, 1.3, 1.6, 0.5])


def make_table(times, means, noise=0.03, seed=0, **covariates):
    """Return a long table from `means`, shape [series, step] or [step]. The last `HORIZON` targets are missing."""
    means = np.atleast_2d(means)
    values = 100 * means * np.exp(np.random.default_rng(seed).normal(0, noise, means.shape))
    values[:, -HORIZON:] = np.nan
    ids = np.repeat([f"s{index:02}" for index in range(len(means))], len(times))
    columns = {name: np.broadcast_to(column, means.shape).ravel() for name, column in covariates.items()}
    return pd.DataFrame({"id": ids, "date": np.tile(times, len(means)), "y": values.ravel()} | columns)


def get_settings(table, **covariates):
    future = [name for name in table if name not in ("id", "date", "y", "z")]
    return {"series": "id", "time": "date", "horizon": HORIZON, "covariates": {"future": future} | covariates}


def fit_effects(table, target="y", **covariates):
    job = make_job(table, target=target, **get_settings(table, **covariates))
    return IndicatorEffects.fit(job.experiment, job.panel, job.panel.observed_lengths), job


def compute_factors(table, **covariates):
    """Return the factors of all rows and of the forecast steps, shape [series, step]."""
    effects, job = fit_effects(table, **covariates)
    panel = job.panel.slice_rows(0, job.panel.observed_lengths + HORIZON)
    return effects.compute_step_effects(Steps.from_rows(panel)).factors.reshape(len(panel.ids), -1)


def make_promotions(series_count, seed=0):
    return (np.random.default_rng(seed).random((series_count, len(DAYS))) < 0.12).astype(int)


def get_holiday_dates(country, years, name):
    calendar = holidays.country_holidays(country, years=years, language="en_US")
    return pd.to_datetime(sorted(day for day, label in calendar.items() if name in label))


@pytest.mark.parametrize("seed", range(6))
def test_promotion_effect_is_recovered_beside_a_cycle_a_trend_and_a_level_shift(seed):
    rng = np.random.default_rng(seed)
    uplift, run_length = rng.choice([0.4, 1.6, 3, 8]), rng.choice([1, 3, 7])
    promotion = np.repeat(make_promotions(1, seed)[0], run_length)[: len(DAYS)]
    steps = np.arange(len(DAYS))
    baseline = np.resize(WEEKLY_CYCLE, len(DAYS)) * (1 + steps / 500) * np.where(steps > rng.integers(100, 300), 2, 1)
    factors = compute_factors(make_table(DAYS, baseline * uplift**promotion, seed=seed, promotion=promotion))
    np.testing.assert_allclose(factors[0], uplift**promotion, rtol=0.08)


def test_series_keep_their_own_effects_and_a_first_promotion_gets_that_of_the_panel():
    promotion = make_promotions(9)
    promotion[0, :-3] = 0
    promotion[0, -3:] = 1
    uplifts = np.array([3, 1, 2.6, 2.8, 3, 3, 3.2, 3.4, 6])[:, None]
    factors = compute_factors(make_table(DAYS, uplifts**promotion, promotion=promotion))
    np.testing.assert_allclose(factors, uplifts**promotion, rtol=0.06)


def test_unseen_series_gets_the_effect_of_the_panel_in_its_history_and_its_forecast(tmp_path):
    promotion = make_promotions(4)
    table = make_table(DAYS, 3.0**promotion, promotion=promotion)
    effects, job = fit_effects(table[table["id"] != "s00"])
    save_state(tmp_path / "effects.npz", effects.to_state())
    effects = IndicatorEffects.from_state(job.experiment, load_state(tmp_path / "effects.npz"))
    panel = make_job(table, **get_settings(table)).panel
    adjustment = effects.apply(panel)
    assert np.nanmax(np.abs(adjustment.panel.targets / 100 - 1)) < 0.15
    forecast = Forecast(np.ones((4, HORIZON, 1)), np.ones((4, HORIZON, 1, 2)))
    restored = adjustment.restore(forecast, panel.forecast_origins)
    np.testing.assert_allclose(restored.quantiles[..., 0, 1], 3.0 ** promotion[:, -HORIZON:], rtol=0.03)


def test_sampling_and_blocks_give_each_series_its_own_effect(monkeypatch):
    monkeypatch.setattr(preprocessor, "MAX_SAMPLE_ROWS", 1000)
    monkeypatch.setattr("forecaster.models.parallel.BLOCK_ROWS", 900)
    promotion = make_promotions(7)
    expected = np.linspace(2, 4, 7)[:, None] ** promotion
    np.testing.assert_allclose(compute_factors(make_table(DAYS, expected, promotion=promotion)), expected, rtol=0.05)


def test_overlapping_category_and_discount_depth_are_separated():
    rng = np.random.default_rng(0)
    medium = rng.choice(["none", "radio", "tv"], len(DAYS), p=[0.7, 0.15, 0.15])
    discount = rng.uniform(0.2, 0.5, len(DAYS)) * (rng.random(len(DAYS)) < 0.3)
    expected = pd.Series(medium).map({"none": 1, "radio": 1.5, "tv": 3}).to_numpy() * (1 + 5 * discount)
    factors = compute_factors(make_table(DAYS, expected, medium=medium, discount=discount))
    np.testing.assert_allclose(factors[0], expected, rtol=0.12)


def make_additive_table(seed, uplift, series_count):
    """Return a table, and the term of its promotions, shape [series, step]."""
    promotion = make_promotions(series_count, seed)
    sizes = np.arange(1, series_count + 1)[:, None]
    baseline = sizes * np.resize(WEEKLY_CYCLE**0.5, len(DAYS)) * (1 + np.arange(len(DAYS)) / 1000)
    terms = sizes * uplift * promotion
    return make_table(DAYS, baseline + terms, 0.02, seed, promotion=promotion), 100 * terms


@pytest.mark.parametrize(("seed", "uplift"), list(enumerate([-0.4, 0.5, 1, 3])))
def test_additive_effect_is_applied_as_a_term(seed, uplift, monkeypatch, tmp_path):
    monkeypatch.setattr(preprocessor, "MAX_SAMPLE_ROWS", 1000)
    table, terms = make_additive_table(seed, uplift, 4)
    effects, job = fit_effects(table)
    save_state(tmp_path / "effects.npz", effects.to_state())
    adjustment = IndicatorEffects.from_state(job.experiment, load_state(tmp_path / "effects.npz")).apply(job.panel)
    removed = (job.panel.targets - adjustment.panel.targets).reshape(terms.shape)
    np.testing.assert_allclose(removed[:, :-HORIZON], terms[:, :-HORIZON], rtol=0.08)
    forecast = Forecast(np.full((4, HORIZON, 1), 1000.0), np.tile([0, 2000.0], (4, HORIZON, 1, 1)))
    restored = adjustment.restore(forecast, job.panel.forecast_origins)
    np.testing.assert_allclose(restored.points[..., 0] - 1000, terms[:, -HORIZON:], rtol=0.08)
    np.testing.assert_allclose(restored.quantiles[..., 1], restored.points + 1000)
    assert not restored.quantiles[..., 0].any()


def test_unseen_series_gets_a_factor_where_the_effects_are_terms():
    table, _ = make_additive_table(0, 1, series_count=3)
    effects, _ = fit_effects(table[table["id"] != "s00"])
    panel = make_job(table, **get_settings(table)).panel
    step_effects = effects.compute_step_effects(Steps.from_rows(panel))
    is_promoted, is_unseen = table["promotion"] == 1, table["id"] == "s00"
    np.testing.assert_array_equal(step_effects.factors[:, 0] > 1.5, is_promoted & is_unseen)
    np.testing.assert_array_equal(step_effects.terms[:, 0] > 0, is_promoted & ~is_unseen)


@pytest.mark.parametrize("frequency", ["D", "W-MON"])
@pytest.mark.parametrize("series_count", [1, 20])
def test_effect_on_a_constant_level_is_a_factor(frequency, series_count):
    promotion = make_promotions(series_count)[:, :150]
    times = pd.date_range("2021-01-04", periods=150, freq=frequency)
    effects, _ = fit_effects(make_table(times, 5.0**promotion, promotion=promotion))
    assert [effect.terms for effect in effects.effects] == [None]


def test_rare_events_keep_their_own_effects_beside_a_flag_that_never_ends():
    rng = np.random.default_rng(0)
    events = {f"event{index}": rng.random((3, len(DAYS))) < 0.04 for index in range(6)}
    expected = np.prod(
        [np.linspace(1.5, 2 + index / 9, 3)[:, None] ** mask for index, mask in enumerate(events.values())], 0
    )
    table = make_table(DAYS, expected, is_outlet=np.array([[1], [0], [0]]), **events)
    np.testing.assert_allclose(compute_factors(table), expected, rtol=0.08)


@pytest.mark.parametrize("seed", range(4))
def test_running_median_matches_a_per_series_filter(seed):
    rng = np.random.default_rng(seed)
    offsets = np.append(0, np.cumsum(rng.integers(1, 25, 30)))
    values = np.where(rng.random(offsets[-1]) < seed / 4, np.nan, rng.normal(size=offsets[-1]))
    expected = np.full(len(values), np.nan)
    for start, stop in pairwise(offsets):
        if len(rows := start + np.flatnonzero(~np.isnan(values[start:stop]))):
            margin = min(9, len(rows) | 1) // 2
            windows = sliding_window_view(np.pad(values[rows], margin, "symmetric"), 2 * margin + 1)
            expected[start:stop] = np.interp(np.arange(start, stop), rows, np.median(windows, axis=1))
    np.testing.assert_allclose(baseline._compute_running_median(values, offsets, 9), expected)


def test_closed_days_do_not_distort_the_effects():
    promotion, is_open = make_promotions(1), 1 - make_promotions(1, seed=1)
    table = make_table(DAYS, 2.0**promotion * is_open * (DAYS.day_of_week < 6), promotion=promotion, is_open=is_open)
    np.testing.assert_allclose(compute_factors(table), 2.0**promotion, rtol=0.03)


def test_target_with_negative_values_is_left_unchanged():
    promotion = make_promotions(1)
    table = make_table(DAYS, 3.0**promotion, promotion=promotion)
    effects, _ = fit_effects(table.assign(z=table["y"] - 98), target=["z", "y"])
    assert [effect.target for effect in effects.effects] == [1]


def test_rows_after_the_stops_are_not_read():
    promotion = make_promotions(1)
    table = make_table(DAYS, np.where(np.arange(len(DAYS)) < 100, 1, 3.0**promotion), promotion=promotion)
    effects, job = fit_effects(table)
    assert effects
    assert IndicatorEffects.fit(job.experiment, job.panel, np.array([100])) is None


def test_effect_grows_without_a_discontinuity():
    promotion = make_promotions(1)
    _, job = fit_effects(make_table(DAYS, np.ones(len(DAYS)), noise=0.1, promotion=promotion))
    panel_effects = []
    for uplift in np.arange(1, 1.6, 0.04):
        panel = replace(job.panel, targets=job.panel.targets * uplift**promotion.T)
        effects = IndicatorEffects.fit(job.experiment, panel, panel.observed_lengths)
        panel_effects.append(effects.effects[0].log_effects.max() if effects else 0)
    assert panel_effects[2] == 0
    assert panel_effects[-1] == pytest.approx(np.log(uplift), abs=0.05)
    assert 0 <= np.diff(panel_effects).min() <= np.diff(panel_effects).max() < 0.12


@pytest.mark.parametrize(
    ("frequency", "is_peak"),
    [
        ("D", lambda times: times.day.isin([1, 15])),
        ("D", lambda times: times.is_month_end | times.is_month_start),
        ("B", lambda times: times.isin(pd.date_range("2021", "2024", freq="BMS"))),
        ("6h", lambda times: times.day == 25),
        ("W-MON", lambda times: (times.day <= 15) & (times.day + 6 >= 15)),
    ],
)
def test_peak_on_a_day_of_the_month_is_recovered(frequency, is_peak):
    times = pd.date_range("2021-01-04", "2022-08-03", freq=frequency)
    expected = np.where(is_peak(times), 3, 1)
    np.testing.assert_allclose(compute_factors(make_table(times, expected))[0], expected, rtol=0.08)


@pytest.mark.parametrize(("days_before", "days_after"), [(0, 0), (7, 10), (25, 3)])
def test_length_of_a_holiday_window_is_learnt(days_before, days_after):
    festivals = [get_holiday_dates("CN", year, "Spring Festival")[0] for year in range(2015, 2020)]
    times = pd.date_range("2015-01-01", festivals[-1] + pd.Timedelta(days=12))
    window = [day + pd.Timedelta(days=offset) for day in festivals for offset in range(-days_before, days_after + 1)]
    expected = np.where(times.isin(window), 0.3, 1)
    table = make_table(times, expected * np.resize(WEEKLY_CYCLE, len(times)))
    np.testing.assert_allclose(compute_factors(table, holidays="CN")[0], expected, rtol=0.1)


def test_effect_follows_a_holiday_whose_length_and_name_change():
    times = pd.date_range("2022-01-01", "2027-03-16")
    expected = np.where(times.isin(get_holiday_dates("PK", range(2022, 2028), "Eid al-Fitr")), 2, 1)
    np.testing.assert_allclose(compute_factors(make_table(times, expected), holidays="PK")[0], expected, rtol=0.08)


def test_holiday_that_has_not_occurred_shares_the_effect_of_the_others():
    times = pd.date_range("2021-01-04", "2021-11-30")
    expected = np.where(times.isin(get_holiday_dates("US", 2021, "")) & (times.day_of_week < 5), 0.3, 1)
    np.testing.assert_allclose(compute_factors(make_table(times, expected), holidays="US")[0], expected, rtol=0.05)


@pytest.mark.parametrize("dates", [["02-14"], ["03-01", "10-31"], ["12-10", "12-17", "12-24"]])
def test_weekly_peaks_follow_their_dates_through_years_of_53_weeks(dates):
    times = pd.date_range("2008-01-07", "2021-12-27", freq="W-MON")
    days = pd.to_datetime([f"{year}-{date}" for year in range(2008, 2022) for date in dates])
    expected = np.where(times.isin(days - pd.to_timedelta(days.day_of_week, "D")), 3, 1)
    np.testing.assert_allclose(compute_factors(make_table(times, expected))[0], expected, rtol=0.08)


@pytest.mark.parametrize("frequency", ["D", "W-MON"])
@pytest.mark.parametrize("kind", ["seasonal", "random_walk", "surge", "spikes", "counts"])
def test_data_without_recurring_effects_is_left_unchanged(kind, frequency):
    rng, times = np.random.default_rng(0), pd.date_range("2018-01-01", "2021-06-30", freq=frequency)
    shape = (6, len(times))
    means = {
        "seasonal": np.ones(shape) + 0.4 * np.sin(2 * np.pi * times.day_of_year.to_numpy() / 365),
        "random_walk": np.exp(rng.normal(0, 0.04, shape).cumsum(axis=1)),
        "surge": np.ones(shape) + 2 * ((times > "2020-05-15") & (times < "2020-06-05")),
        "spikes": np.where(rng.random(shape) < 0.01, 15, 1),
        "counts": rng.poisson(0.7, shape) / 100,
    }[kind]
    table = make_table(times, means, noise=0.03 * (kind != "counts"), promotion=rng.random(shape) < 0.1)
    assert fit_effects(table, holidays="US")[0] is None


@pytest.mark.parametrize("seed", range(3))
def test_spaced_indices_match_an_exhaustive_search(seed):
    gains = np.random.default_rng(seed).normal(size=11)
    subsets = [list(subset) for size in range(5) for subset in combinations(range(11), size)]
    expected = max((subset for subset in subsets if (np.diff(subset) >= 3).all()), key=lambda rows: gains[rows].sum())
    assert select_spaced_indices(gains, 3) == expected


@pytest.mark.slow
def test_auto_forecasts_the_effects_and_the_report_credits_their_inputs():
    times = pd.date_range("2020-06-01", "2023-12-05")
    promotion = (np.random.default_rng(0).random(len(times)) < 0.1) | (times == "2023-11-28")
    thanksgivings = get_holiday_dates("US", range(2020, 2024), "Thanksgiving")
    factors = {
        "promotion": np.where(promotion, 2, 1),
        "Thanksgiving Day": np.where(times.isin(thanksgivings.union(thanksgivings + pd.Timedelta(days=1))), 0.4, 1),
        "day of the month": np.where(times.day == 1, 3, 1),
    }
    means = np.prod(list(factors.values()), axis=0)
    table = make_table(times, means, promotion=promotion.astype(int))
    result = train_job(table, **get_settings(table, holidays="US"))
    expected = 100 * means[-HORIZON:]
    np.testing.assert_allclose(result.split_forecasts["future"].forecast.points.ravel(), expected, rtol=0.08)
    effects = result.effects.pivot_table("effect", "step", "input", fill_value=0, observed=True)
    for name, factor in factors.items():
        np.testing.assert_allclose(effects[name], expected - expected / factor[-HORIZON:], atol=10)
