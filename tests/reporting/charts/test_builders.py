import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.reporting.charts import builders
from tests.helpers import make_long_table
from tests.reporting.helpers import PANEL_CONFIG, make_sales_values


def test_charts_show_the_largest_series_first_and_14_days_of_hourly_data():
    run = forecaster.train(PANEL_CONFIG | {"horizon": 200}, make_long_table(make_sales_values(6, 2000), "h"))
    prediction_charts = builders.build_prediction_charts(run.panel, run.read_table("predictions"))
    forecast_charts = builders.build_forecast_charts(run.panel, run.read_table("forecast"))
    assert [chart.title for chart in forecast_charts] == ["y, 5", "y, 4", "y, 3", "y, 2"]
    assert prediction_charts[0].title == "y, 5: the last 14 days"
    assert [np.ptp(chart.marks[0].x) for chart in (prediction_charts[0], forecast_charts[0])] == [
        np.timedelta64(14, "D")
    ] * 2


def make_forecast_rows(origins, horizon):
    """Return the forecasts from the hours `origins`. Each forecast value is its step."""
    origin, step = (grid.ravel() for grid in np.meshgrid(origins, np.arange(1, horizon + 1), indexing="ij"))
    start = pd.Timestamp("2021-10-30", tz="Europe/Berlin")
    labels = {
        name: pd.Categorical([str(start + pd.Timedelta(hours=hour)) for hour in hours])
        for name, hours in {"origin": origin, "time": origin + step}.items()
    }
    return pd.DataFrame(labels | {"step": step, "forecast": step, "q0.1": step - 1, "q0.9": step + 1})


@pytest.mark.parametrize("stride", [1, 2, 5, 12])
def test_forecast_line_has_each_hour_once_and_the_mean_step_of_the_scores(stride):
    rows = make_forecast_rows(np.arange(0, 121, stride), 12)
    _, line = builders.build_forecast_marks(rows, "test", "blue")
    assert (np.diff(line.x) == np.timedelta64(1, "h")).all()
    assert (len(line.x), line.time_zone) == (132, "+01:00")
    assert line.y.mean() == pytest.approx(rows["step"].mean(), abs=0.5)


def test_forecasts_a_day_apart_are_not_connected():
    marks = builders.build_forecast_marks(make_forecast_rows(np.arange(0, 121, 24), 1), "test", "blue")
    assert [(mark.kind, len(mark.x)) for mark in marks] == [("dots", 6)] * 2


def test_long_titles_keep_both_ends():
    assert len({builders.format_chart_title(f"{start}{'x' * 300}{end}", "y") for start in "ab" for end in "ab"}) == 4
