import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from tests.helpers import make_long_table
from tests.ingestion.annotations.helpers import DATES, SETTINGS, WEEKLY_CYCLE, get_forecast, load_rows, make_sales

pytestmark = pytest.mark.usefixtures("without_report")


def make_exclusion(first_day, last_day, *series):
    return {"start": DATES[first_day].date(), "end": DATES[last_day].date(), "series": list(series)}


@pytest.mark.parametrize("frequency", ["h", "D", "B", "D-9h"])
def test_range_of_dates_masks_the_rows_of_those_days(frequency):
    rng = np.random.default_rng(0)
    rows = make_long_table(rng.normal(50, 3, (2, 300)), frequency[0])
    rows["date"] += pd.Timedelta(hours=9 * (frequency == "D-9h"))
    for first_day, last_day in np.sort(rng.integers(1, 11, (5, 2))):
        dataset = load_rows(rows, exclude=[make_exclusion(first_day, last_day, 1)])
        expected = rows.date.dt.normalize().between(DATES[first_day], DATES[last_day]) & (rows.id == 1)
        np.testing.assert_array_equal(np.isnan(dataset.model_panel.targets[:, 0]), expected)
        np.testing.assert_array_equal(dataset.panel.targets[:, 0], rows.y)


def test_local_day_is_excluded_across_a_clock_change():
    times = pd.date_range("2021-03-25", "2021-04-02", freq="h", tz="Europe/Berlin")
    rows = pd.DataFrame({"id": "a", "date": times, "y": np.arange(len(times)) % 5})
    dataset = load_rows(rows, timezone="Europe/Berlin", exclude=[{"start": "2021-03-28", "end": "2021-03-28"}])
    np.testing.assert_array_equal(np.isnan(dataset.model_panel.targets[:, 0]), times.day == 28)


def test_month_as_end_includes_its_last_day():
    dataset = load_rows(make_sales([10]), exclude=[{"start": "2021-02", "end": "2021-02"}])
    np.testing.assert_array_equal(np.isnan(dataset.model_panel.targets[:, 0]), DATES[:105].month == 2)


@pytest.mark.parametrize("model", ["seasonal_naive", "linear", "ets"])
def test_excluded_values_change_no_forecast_or_score(model):
    ranges = [make_exclusion(0, 9, "b"), make_exclusion(40, 45), make_exclusion(98, 104, "a")]
    settings = SETTINGS | {"model": model, "exclude": ranges, "quantiles": [0.1, 0.9]}
    rows = make_sales(noise_scale=0.02)
    day = (rows.date - DATES[0]).dt.days
    is_excluded = day.between(40, 45) | ((day < 10) & (rows.id == "b")) | ((day >= 98) & (rows.id == "a"))
    run, other_run = (
        forecaster.train(settings, rows.assign(y=rows.y * np.where(is_excluded, factor, 1))) for factor in (1, 3)
    )
    pd.testing.assert_frame_equal(run.forecast, other_run.forecast)
    assert run.metrics == other_run.metrics
    assert (run.forecast.origin == DATES[104]).all()
    assert run.predictions.query("series == 'a'").time.max() == DATES[97]


def test_exclusion_applies_to_new_rows_and_keeps_their_values():
    rows = make_sales(day_count=112)
    rows.loc[(rows.id == "a") & (rows.date > DATES[104]), "y"] = 70
    run = forecaster.train(SETTINGS | {"exclude": [make_exclusion(105, 111, "a")]}, rows[rows.date <= DATES[104]])
    updated_run = forecaster.update(run, rows[rows.date > DATES[104]])
    for table in (updated_run.forecast, forecaster.predict(run, rows), forecaster.train_final(updated_run).forecast):
        np.testing.assert_allclose(get_forecast(table, "a"), 100 * WEEKLY_CYCLE)
    assert updated_run.metrics["test"]["count"] == 21
    np.testing.assert_array_equal(updated_run.panel.targets[:, 0], rows.y)


@pytest.mark.parametrize("first_day", [40, 62, 76, 90])
def test_long_exclusion_keeps_the_cycle_also_in_a_large_run(first_day, monkeypatch):
    monkeypatch.setattr("forecaster.jobs.recording.MAX_STORED_VALUES", 0)
    monkeypatch.setattr("forecaster.jobs.recording.PLOTTED_HISTORY_ROWS", 1)
    run = forecaster.train(SETTINGS | {"exclude": [make_exclusion(first_day, 104, "c")]}, make_sales())
    for table in (run.forecast, forecaster.predict(run)):
        np.testing.assert_allclose(get_forecast(table, "c"), 20 * WEEKLY_CYCLE)


def test_total_is_not_scored_without_an_excluded_series():
    settings = SETTINGS | {"hierarchy": "group", "exclude": [make_exclusion(60, 100, "a")]}
    run = forecaster.train(settings, make_sales().assign(group="g"))
    times = run.predictions.query("series == 'total'").time
    assert not times.between(DATES[60], DATES[100]).any()
    assert run.metrics["test"]["count"]


@pytest.mark.parametrize(
    ("exclusion", "code"),
    [
        (make_exclusion(3, 5, "z"), "unknown_series"),
        (make_exclusion(5, 3), "reversed_range"),
        ({"start": "spring", "end": "2021-02-01"}, "invalid_time"),
        (make_exclusion(0, 120), "invalid_setting"),
    ],
)
def test_invalid_exclusion_is_refused(exclusion, code):
    with pytest.raises(InputError) as error:
        forecaster.check(SETTINGS | {"exclude": [exclusion]}, make_sales())
    assert error.value.code == code
