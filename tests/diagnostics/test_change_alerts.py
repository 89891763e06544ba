import numpy as np
import pytest

import forecaster
from tests.helpers import make_long_table, mark_slow_except

pytestmark = pytest.mark.usefixtures("without_report")
MEAN = {"target": "y", "series": "id", "model": "mean"}


def make_levels(levels, step_count=103):
    """Return [series, step] values with 3% of noise around each of `levels`."""
    return np.array(levels)[:, None] * np.random.default_rng(0).normal(1, 0.03, (len(levels), step_count))


def list_alerts(run):
    return list(run.alerts[["series", "kind"]].itertuples(index=False, name=None))


def test_spike_and_zero_are_outliers_then_level_shifts_with_the_most_costly_first():
    values = make_levels([10, 100, 100, 100, 1000])
    values[[0, 2, 4], 100:] *= [[5], [5], [0]]
    data = make_long_table(values)
    day = data.groupby("id").cumcount()
    parent = forecaster.train(MEAN, data[day < 100])
    first = forecaster.update(parent, data[day == 100])
    assert list_alerts(first) == [("4", "outlier"), ("2", "outlier"), ("0", "outlier")]
    assert first.alerts["actual"].tolist() == pytest.approx(values[[4, 2, 0], 100])
    assert first.alerts["expected"].tolist() == pytest.approx(parent.forecast["forecast"][[4, 2, 0]].tolist())
    second = forecaster.update(first, data[day == 101])
    assert list_alerts(second) == [("4", "level_shift"), ("2", "level_shift"), ("0", "level_shift")]
    assert set(second.alerts["time"]) == set(first.alerts["time"]) == {"2021-04-14"}


def test_planned_promotion_and_flagged_stock_out_get_no_alert_but_an_unplanned_peak_does():
    data = make_long_table(make_levels([100] * 4, 202))
    day = data.groupby("id").cumcount()
    data["promo"] = ((day % 20 == 0) & (day < 90) | (day == 200) & (data["id"] == 0)).astype(int)
    data["sold_out"] = (day == 200) & (data["id"] == 1)
    data["y"] *= (1 + 4 * data["promo"]) * ~data["sold_out"] * np.where((day == 200) & (data["id"] == 2), 5, 1)
    config = MEAN | {"model": "linear", "covariates": {"future": "promo"}, "censored": "sold_out"}
    run = forecaster.train(config, data[day < 200])
    rows = data.assign(y=data["y"].mask(day == 201))[day >= 200]
    assert list_alerts(forecaster.update(run, rows)) == [("2", "outlier")]


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 2])
def test_running_total_is_judged_by_its_increments(gap):
    increments = make_levels([100] * 3, 101)
    increments[1, 100] = 0
    data = make_long_table(increments.cumsum(axis=1))
    day = data.groupby("id").cumcount()
    run = forecaster.train(MEAN | {"model": "ses", "cumulative": True, "gap": gap}, data[day < 100])
    alerts = forecaster.update(run, data[day == 100]).alerts
    assert alerts[["series", "actual", "expected"]].to_numpy().tolist() == [["1", 0, pytest.approx(100, rel=0.05)]]


def test_change_is_confirmed_by_a_model_that_cannot_forecast_recursively():
    data = make_long_table(make_levels([100] * 3, 102)).assign(visits=np.arange(306) % 5)
    day = data.groupby("id").cumcount()
    run = forecaster.train(MEAN | {"model": "linear", "covariates": {"past": "visits"}}, data[day < 100])
    rows = data[day >= 100]
    assert list_alerts(forecaster.update(run, rows.assign(y=rows["y"] * (rows["id"] != 1)))) == [("1", "level_shift")]


def test_value_outside_a_constant_or_a_covariate_bound_gets_an_alert():
    data = make_long_table(np.random.default_rng(0).uniform(5, 95, (3, 62))).assign(capacity=100.0)
    day = data.groupby("id").cumcount()
    run = forecaster.train(MEAN | {"bounds": [0, "capacity"], "covariates": {"future": "capacity"}}, data[day < 60])
    data.loc[day == 60, ["y", "capacity"]] = [[-2, 100], [100, 100], [90, 80]]
    alerts = forecaster.update(run, data.assign(y=data["y"].mask(day == 61))[day >= 60]).alerts
    assert alerts[["series", "kind", "actual", "expected"]].to_numpy().tolist() == [
        ["2", "out_of_bounds", 90, 80],
        ["0", "out_of_bounds", -2, 0],
    ]


@pytest.mark.parametrize("shifted_step_count", mark_slow_except([1, 7], [7]))
def test_refit_advice_names_the_drifted_series_and_ignores_one_outlier(shifted_step_count):
    values = make_levels([100] * 8, 107)
    values[[2, 5], 100 : 100 + shifted_step_count] *= [[2], [5]]
    data = make_long_table(values)
    day = data.groupby("id").cumcount()
    run = forecaster.train(MEAN | {"horizon": 7}, data[day < 100])
    run = forecaster.update(forecaster.update(run, data[day.between(100, 101)]), data[day >= 102])
    has_drifted = shifted_step_count > 1
    assert set(run.alerts.query("kind == 'drift'")["series"]) == ({"2", "5"} if has_drifted else set())
    assert run.record.needs_refit == has_drifted
    assert any(text in run.record.account[-1] for text in ("drifted: 5, 2.", "drifted: 2, 5.")) == has_drifted


def test_level_shift_after_a_planned_promotion_is_reported_once():
    data = make_long_table(make_levels([100], 204))
    day = data.groupby("id").cumcount()
    data["promo"] = ((day % 20 == 0) & (day < 90) | (day == 199)).astype(int)
    data["y"] *= (1 + 2 * data["promo"]) * np.where(day >= 200, 5, 1)
    run = forecaster.train(MEAN | {"model": "linear", "covariates": {"future": "promo"}}, data[day < 200])
    for step, expected_kinds in [(200, ["outlier"]), (201, ["level_shift"]), (202, [])]:
        run = forecaster.update(run, data.assign(y=data["y"].mask(day > step))[day.between(step, step + 1)])
        alerts = run.alerts.query("kind != 'drift'")
        assert alerts[["kind", "time"]].to_numpy().tolist() == [[kind, "2021-07-23"] for kind in expected_kinds]
