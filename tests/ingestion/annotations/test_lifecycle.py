from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from tests.ingestion.annotations.helpers import DATES, SETTINGS, WEEKLY_CYCLE, get_forecast, make_sales, write_table

pytestmark = pytest.mark.usefixtures("without_report")


def make_replaced_sales(first_day):
    """Return rows in which b takes over from a on `first_day`, and their lifecycle table."""
    rows = make_sales()
    is_late = rows.date >= DATES[first_day]
    table = [{"id": "a", "end": DATES[first_day - 1]}, {"id": "b", "start": DATES[first_day], "replaces": "a"}]
    return rows[~(((rows.id == "a") & is_late) | ((rows.id == "b") & ~is_late))], table


@pytest.mark.parametrize("first_day", [50, 95, 103, 105, 108])
def test_successor_continues_its_predecessor_and_is_scored_and_summed_once(first_day):
    rows, table = make_replaced_sales(first_day)
    settings = {"lifecycle": write_table([row | {"group": "g"} for row in table]), "hierarchy": "group", "totals": [7]}
    run = forecaster.train(SETTINGS | settings | {"quantiles": [0.1, 0.9]}, rows.assign(group="g"))
    is_late = np.arange(105, 112) >= first_day
    np.testing.assert_allclose(get_forecast(run.forecast, "b"), 100 * WEEKLY_CYCLE * is_late)
    assert get_forecast(run.forecast, "a").sum() == pytest.approx(100 * WEEKLY_CYCLE @ ~is_late)
    np.testing.assert_allclose(get_forecast(run.forecast, "total"), 140 * WEEKLY_CYCLE)
    np.testing.assert_allclose(get_forecast(run.totals, "total"), 140 * 7)
    assert not get_forecast(run.forecast, "b", "q0.9")[~is_late].any()
    assert not run.predictions.query("series in ('a', 'b')").duplicated(["split", "time"]).any()
    assert run.predictions.query("series == 'total' and split == 'test'").actual.max() == pytest.approx(140 * 1.4)


def test_successor_is_not_trained_on_the_test_rows_of_its_predecessor():
    rows, table = make_replaced_sales(80)
    run = forecaster.train(SETTINGS | {"lifecycle": write_table(table), "split": {"val": 7, "test": 7}}, rows)
    assert run.predictions.query("split == 'test'").time.min() == DATES[98]


def test_chain_of_successors_inherits_past_zeros_without_dates():
    rows = make_sales([100, 100, 100])
    rows["y"] *= np.searchsorted(DATES[[101, 103]], rows.date, "right") == rows.id.map(ord) - ord("a")
    lifecycle = write_table({"id": ["c", "b"], "replaces": ["b", "a"]})
    forecast = forecaster.train(SETTINGS | {"lifecycle": lifecycle}, rows).forecast
    assert {*forecast.series} == {"c"}
    np.testing.assert_allclose(forecast.forecast, 100 * WEEKLY_CYCLE)


@pytest.mark.parametrize("model", ["seasonal_naive", "linear", "ets"])
def test_launch_takes_the_level_and_pattern_of_its_category(model):
    rows = make_sales([90, 110, 20, 20], noise_scale=0.01)
    rows["category"] = np.where(rows.id < "c", "basic", "premium")
    lifecycle = write_table({"id": ["new", "old"], "start": [DATES[107], "2019-01-01"], "category": "Basic"})
    settings = {"model": model, "lifecycle": lifecycle, "covariates": {"static": "category"}, "quantiles": [0.1, 0.9]}
    run = forecaster.train(SETTINGS | settings, rows)
    Path(lifecycle).unlink()
    for table in (run.forecast, forecaster.predict(run), forecaster.train_final(run).forecast):
        np.testing.assert_allclose(get_forecast(table, "new"), 100 * WEEKLY_CYCLE * (np.arange(7) >= 2), rtol=0.1)
        assert "old" not in {*table.series}
    assert "new" not in {*run.predictions.series}


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_launch_outlasts_updates_and_starts_with_its_first_value(absent):
    rows = make_sales([100, 100, 100], day_count=115)
    rows = rows[(rows.id != "c") | (rows.date >= DATES[110])]
    settings = SETTINGS | {"lifecycle": write_table({"id": ["c"], "start": [DATES[110]]}), "absent": absent}
    run = forecaster.train(settings, rows[rows.date < DATES[105]])
    run = forecaster.update(run, rows[rows.date.between(DATES[105], DATES[107])])
    assert np.flatnonzero(get_forecast(run.forecast, "c")).tolist() == [2, 3, 4, 5, 6]
    run = forecaster.update(run, rows[rows.date > DATES[107]])
    assert run.panel.observed_lengths.tolist() == [115, 115, 5]


def test_future_covariates_are_needed_only_within_the_lifetime():
    rows = make_sales(day_count=112, noise_scale=0.01)
    rows["promotion"] = (np.random.default_rng(0).random(len(rows)) < 0.2) & (rows.date <= DATES[104])
    rows["y"] = (rows.y * (1 + rows.promotion)).where(rows.date <= DATES[104])
    lifecycle = write_table([{"id": "a", "end": DATES[107]}, {"id": "new", "start": DATES[108]}])
    settings = SETTINGS | {"model": "linear", "lifecycle": lifecycle, "covariates": {"future": "promotion"}}
    run = forecaster.train(settings, rows[(rows.id != "a") | (rows.date <= DATES[107])])
    assert np.flatnonzero(get_forecast(run.forecast, "a")).tolist() == [0, 1, 2]
    assert "new" not in {*run.forecast.series}
    usual, promoted = (
        get_forecast(
            forecaster.predict(run, future=pd.DataFrame({"id": "new", "date": DATES[108:112], "promotion": value})),
            "new",
        )
        for value in (0, 1)
    )
    assert not usual[:3].any()
    assert (promoted > 1.3 * usual)[3:].all()


def test_update_follows_a_changed_end():
    rows = make_sales()
    run = forecaster.train(SETTINGS | {"lifecycle": write_table({"id": ["a"], "end": [DATES[104]]})}, rows)
    assert "a" not in {*run.forecast.series}
    write_table({"id": ["a"], "end": [DATES[106]]})
    assert np.flatnonzero(get_forecast(forecaster.update(run, rows).forecast, "a")).tolist() == [0, 1]


def test_large_run_stores_the_history_that_a_successor_needs(monkeypatch):
    monkeypatch.setattr("forecaster.jobs.recording.MAX_STORED_VALUES", 0)
    monkeypatch.setattr("forecaster.jobs.recording.PLOTTED_HISTORY_ROWS", 1)
    rows, table = make_replaced_sales(103)
    run = forecaster.train(SETTINGS | {"lifecycle": write_table(table)}, rows)
    assert not run.record.holds_all_rows
    pd.testing.assert_frame_equal(forecaster.predict(run), run.forecast)


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ({"id": ["a", "a"], "end": "2021-03-01"}, "duplicate_series"),
        ({"id": ["a"], "replaces": ["z"]}, "unknown_series"),
        ({"id": ["a", "b"], "replaces": ["b", "a"]}, "replacement_cycle"),
        ({"id": ["a"], "start": "2021-03-02", "end": "2021-03-01"}, "reversed_range"),
        ({"id": ["a"], "stop": "2021-03-01"}, "missing_column"),
        ({"product": ["a"], "end": "2021-03-01"}, "missing_column"),
    ],
)
def test_invalid_lifecycle_is_refused(table, code):
    with pytest.raises(InputError) as error:
        forecaster.check(SETTINGS | {"lifecycle": write_table(table)}, make_sales())
    assert error.value.code == code


def test_misspelt_column_is_refused():
    with pytest.raises(InputError) as raised:
        forecaster.check(SETTINGS | {"lifecycle": write_table([{"id": "a", "ned": DATES[50]}])}, make_sales())
    assert raised.value.code == "unknown_column"


def test_total_keeps_a_replaced_product_at_every_origin():
    rows, table = make_replaced_sales(98)
    settings = {"lifecycle": write_table([row | {"group": "g"} for row in table]), "hierarchy": "group"}
    run = forecaster.train(SETTINGS | settings | {"split": {"test": 14, "stride": 1}}, rows.assign(group="g"))
    totals = run.predictions.query("series == 'total' and split == 'test'")
    np.testing.assert_allclose(totals.forecast, totals.actual)
