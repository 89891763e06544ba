import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.core.panel import Origins
from forecaster.pipeline import structural_zeros
from forecaster.pipeline.structural_zeros import StructuralZeros
from tests.helpers import make_job, make_long_table, train_job
from tests.pipeline.helpers import INTERVAL_SETTINGS, predict_future

DAYS = np.arange(210)
IS_SUNDAY = DAYS % 7 == 6


def make_sales(shape=(1, 210), seed=0):
    return np.random.default_rng(seed).normal(100, 5, shape)


def flag_zeros(data, rows, step_count=7, **settings):
    """Return the mask [origin, step] after each of `rows` in every series."""
    job = make_job(data, series="id", model="ses", **settings)
    series, rows = (array.ravel() for array in np.meshgrid(np.arange(len(job.panel.ids)), rows, indexing="ij"))
    zeros = StructuralZeros.detect(job.experiment, job.panel)
    return zeros.flag_future_steps(job.panel, Origins(series, rows), step_count)[..., 0]


@pytest.mark.parametrize("closed_day_count", [1, 2, 5])
def test_closed_weekdays_are_flagged_in_their_own_series_only(closed_day_count, monkeypatch):
    monkeypatch.setattr(structural_zeros, "BLOCK_ROW_COUNT", 500)
    is_closed = np.array([np.random.default_rng(seed).permutation(7) < closed_day_count for seed in range(8)])
    is_closed[::3] = False
    data = make_long_table(make_sales((8, 210)) * ~np.tile(is_closed, 30))
    np.testing.assert_array_equal(flag_zeros(data, [209]), is_closed)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 1.5, 3])
def test_slow_sellers_are_never_flagged(rate):
    data = make_long_table(np.random.default_rng(0).poisson(rate, (200, 210)))
    assert not flag_zeros(data, DAYS).any()


def test_long_stock_out_is_not_flagged_while_sales_resume():
    assert not flag_zeros(make_long_table(make_sales() * ((DAYS < 50) | (DAYS > 190))), DAYS).any()


def test_flags_follow_a_shop_that_closes_on_sundays_and_reopens():
    data = make_long_table(make_sales() * ~(IS_SUNDAY & (DAYS > 70) & (DAYS < 175)))
    is_flagged = flag_zeros(data, DAYS[IS_SUNDAY])[:, 6]
    assert np.flatnonzero(is_flagged).tolist() == list(range(15, 25))


def test_flags_ignore_rows_after_the_origin():
    values = make_sales() * ~IS_SUNDAY
    changed_values = np.where(DAYS > 100, make_sales(seed=1), values)
    np.testing.assert_array_equal(*(flag_zeros(make_long_table(y), DAYS[:101]) for y in (values, changed_values)))


def test_hour_that_leaves_the_night_is_released_on_every_weekday_and_weekends_stay_closed():
    hours = np.arange(24 * 7 * 10 + 24)
    is_open = (hours % 24 >= np.where(hours >= 24 * 7 * 10, 6, 7)) & (hours % 24 < 18) & (hours // 24 % 7 < 5)
    flags = flag_zeros(make_long_table(make_sales((1, len(hours))) * is_open, "h"), hours[-1:], 168).reshape(7, 24)
    assert not flags[:4, 6:18].any()
    assert flags[4:6, 7:].all()
    assert flags[:, :6].all()


def test_opening_hours_follow_the_local_clock():
    times = pd.date_range("2021-03-01", "2021-03-27 23:00", freq="h", tz="Europe/Berlin")
    data = pd.DataFrame({"id": 0, "date": times, "y": 5.0 * ((times.hour >= 8) & (times.hour < 20))})
    future_hours = pd.date_range(times[-1], periods=49, freq="h")[1:].hour
    np.testing.assert_array_equal(flag_zeros(data, [len(times) - 1], 48)[0], (future_hours < 8) | (future_hours >= 20))


@pytest.mark.parametrize("labels", [(0, 1), ("closed", "open")])
def test_covariate_overrides_the_weekday_that_it_explains(labels):
    is_open = ~IS_SUNDAY
    is_open[-7:] = [1, 0, 1, 1, 1, 1, 1]
    data = make_long_table(make_sales() * is_open).assign(state=np.array(labels)[is_open.astype(int)])
    np.testing.assert_array_equal(flag_zeros(data, [202], covariates={"future": ["state"]})[0], ~is_open[-7:])


def test_one_stock_out_during_a_promotion_is_not_flagged():
    is_promoted = DAYS // 7 % 5 == 4
    data = make_long_table(make_sales() * ~(is_promoted & (DAYS > 165) & (DAYS < 180))).assign(promotion=is_promoted)
    assert not flag_zeros(data, [202], covariates={"future": ["promotion"]}).any()


def test_hierarchy_and_totals_stay_coherent_and_closed_days_have_no_interval():
    values = np.random.default_rng(0).poisson([[50], [0.2], [40], [30]], (4, 210)).astype(float)
    values[:3, IS_SUNDAY] = 0
    data = make_long_table(values).assign(shop=np.repeat(["a", "a", "b", "b"], 210))
    settings = {"series": "id", "hierarchy": "shop", "horizon": 7, "totals": [6, 7], **INTERVAL_SETTINGS}
    forecast = predict_future(data, model="ses", **settings)
    is_closed = np.array([0, 1, 0, 1, 1, 1, 0], bool)
    np.testing.assert_array_equal(forecast.quantiles[:, 6].max(axis=(1, 2)) == 0, is_closed)
    np.testing.assert_array_equal(forecast.points[:, 6, 0] == 0, is_closed)
    np.testing.assert_allclose(forecast.points[0], forecast.points[3:].sum(axis=0))
    np.testing.assert_allclose(forecast.totals.points[:, 1], forecast.points.sum(axis=1))


def test_intervals_cover_the_open_days():
    data = make_long_table(make_sales((30, 210)) * (DAYS % 7 < 4))
    test = train_job(data, series="id", model="ets", horizon=7, **INTERVAL_SETTINGS).split_forecasts["test"]
    is_covered = (test.forecast.quantiles[..., 0] <= test.actual) & (test.actual <= test.forecast.quantiles[..., 1])
    assert is_covered[test.actual > 0].mean() == pytest.approx(0.8, abs=0.06)


def test_stored_run_has_structural_zeros_unless_it_is_a_baseline():
    data = make_long_table(make_sales() * ~IS_SUNDAY)[:-1].drop(columns="id")
    assert forecaster.predict(forecaster.train({"target": "y", "model": "ses"}, data))["forecast"][0] == 0
    assert predict_future(data, model="naive").points.item() > 0
