"""The origin from which each series is forecast, and which series are closed."""

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.splitting.origins import select_scored_origins
from tests.helpers import make_job, make_long_table, make_weekly_series
from tests.ingestion.export_helpers import BASE_SETTINGS, WEEKLY, get_steps, load_rows, make_readings, merge_rows


@pytest.mark.usefixtures("without_report")
def test_closed_series_does_not_block_the_forecast_from_the_shared_end():
    rows = make_long_table(np.random.default_rng(0).normal(50, 1, (4, 203))).assign(price=1.5)
    day = rows.index % 203
    rows.loc[(day >= 200) | ((rows["id"] == 1) & (day >= 198)), "y"] = np.nan
    config = BASE_SETTINGS | {"model": "linear", "horizon": 3, "covariates": {"future": "price"}}
    run = forecaster.train(config, rows[(rows["id"] > 0) | (day < 100)])
    assert run.forecast.groupby("id")["time"].min().to_dict() == dict.fromkeys([1, 2, 3], rows["date"][200])
    assert run.panel.closed_ids == ["0"]
    pd.testing.assert_frame_equal(forecaster.predict(run), run.forecast)


def test_intermittent_series_is_not_closed_by_an_ordinary_gap():
    counts = np.zeros((3, 400), int)
    counts[0] = counts[1, :300:60] = counts[2, :300] = 1
    assert load_rows(make_long_table(counts).query("y > 0"), absent="zero").panel.closed_ids == ["2"]


@pytest.mark.parametrize("lengths", [[50, 60, 70, 80], [60] * 4 + [100] * 6])
def test_series_without_a_shared_end_are_forecast_from_their_own(lengths):
    rows = pd.concat([make_weekly_series(length).assign(id=index) for index, length in enumerate(lengths)])
    assert load_rows(rows).panel.forecast_origins.rows.tolist() == [length - 1 for length in lengths]


def test_series_that_starts_in_the_test_range_shares_its_origins():
    rows = pd.concat([make_weekly_series(100).assign(id="a"), make_weekly_series(100)[83:].assign(id="b")])
    job = make_job(rows, series="id", horizon=7, split={"test": 28})
    origins = select_scored_origins(job.panel, job.fold, "test", job.experiment)
    assert (job.panel.get_positions(origins) - job.panel.start_positions[0]).tolist() == [71, 78, 85, 92, 85, 92]


def test_closed_series_reopens_with_its_next_sale():
    rows = pd.concat([make_readings("2024-01-01", "2024-06-30"), make_readings("2024-01-01", "2024-02-04", ids="b")])
    stored = load_rows(rows, **WEEKLY)
    assert merge_rows(stored, make_readings("2024-07-01", "2024-07-03")).panel.closed_ids == ["b"]
    panel = merge_rows(stored, make_readings("2024-07-01", "2024-07-07", ids="b")).panel
    assert panel.closed_ids == []
    assert get_steps(panel).iloc[-1].to_dict() == {"a": 0, "b": 7}
