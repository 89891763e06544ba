import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import forecaster
from forecaster.diagnostics import outliers
from tests.helpers import make_long_table, make_weekly_series, write_config


def collect_notices(data, **options):
    return "\n".join(forecaster.check(write_config(data, model="naive", **options)).notices)


def detect_anomalies(values, season=7):
    """Return the outliers and the constant runs of `values`, shape [series, step]."""
    return outliers.detect_anomalies(values.ravel(), np.arange(len(values) + 1) * values.shape[1], season)


def test_outlier_and_constant_run_are_reported_once_with_their_lines():
    data = make_weekly_series(300)
    data.loc[100, "y"] = 5000
    data.loc[200:229, "y"] = 47.5
    outlier, constant_run = collect_notices(data).splitlines()
    assert all(text in outlier for text in ("5000", "2021-04-11", "data.csv:102"))
    assert all(text in constant_run for text in ("47.5", "30 steps", "data.csv:202", "231"))


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 4 * 80 - 1), st.sampled_from([0.0, 1000.0]), st.booleans())
def test_outlier_is_located_in_any_row_order(row, value, has_hierarchy):
    data = make_long_table(np.random.default_rng(row).normal(100, 2, (4, 80))).sample(frac=1, random_state=row)
    data.iloc[row, 2] = value
    text = collect_notices(data, series="id", hierarchy=["id"] if has_hierarchy else [])
    assert "1 outlier" in text and f"of {data['id'].iloc[row]} (data.csv:{row + 2})" in text


def test_outlier_in_a_sum_is_located_at_its_largest_row():
    data = pd.DataFrame(
        {"date": make_weekly_series(90)["date"].repeat(5), "y": np.random.default_rng(0).integers(1, 9, 450)}
    )
    data.iloc[202, 1] = 8000
    assert "data.csv:204" in collect_notices(data, aggregate="sum", frequency="D")


def test_outlier_is_located_in_a_dataframe_without_times():
    data = make_weekly_series(100)[["y"]]
    data.loc[30, "y"] = 900
    assert "DataFrame:31" in forecaster.check({"target": "y", "model": "naive"}, data).notices[0]


@pytest.mark.parametrize(("row_count", "first_row", "last_row"), [(200, 100, 119), (48, 40, 47)])
def test_zeros_in_a_series_without_other_zeros_are_a_constant_run(row_count, first_row, last_row):
    data = make_weekly_series(row_count)
    data.loc[first_row:last_row, "y"] = 0
    _, constant_runs = detect_anomalies(data["y"].to_numpy()[None])
    assert [(run.first_row, run.last_row) for run in constant_runs] == [(first_row, last_row)]


@pytest.mark.parametrize("probability", [0.02, 0.1, 0.3, 0.7])
def test_intermittent_sales_have_no_anomaly(probability):
    rng = np.random.default_rng(0)
    sizes = np.vstack([rng.geometric(0.3, (150, 400)), np.ceil(rng.lognormal(1, 0.8, (150, 400)))])
    assert detect_anomalies(sizes * (rng.random(sizes.shape) < probability)) == ([], [])


def test_mistyped_sale_among_intermittent_ones_is_an_outlier():
    sales = np.random.default_rng(0).poisson(0.3, (1, 400)).astype(float)
    sales[0, 77] = 300
    assert [outlier.first_row for outlier in detect_anomalies(sales)[0]] == [77]


def test_growth_level_shifts_nights_prices_and_yearly_peaks_are_no_anomaly():
    rng = np.random.default_rng(0)
    steps = np.arange(208)
    noise = rng.normal(0, 1, 208)
    values = [
        1.03**steps + noise,
        100 * (steps > 90) + noise,
        np.maximum(np.sin(steps * np.pi / 12), 0) * (50 + noise),
        np.cumsum(rng.random(208) < 0.1) * 0.25,
        100 + 300 * (steps % 52 == 50) + noise,
        (100 + noise) * (steps > 60),
    ]
    assert detect_anomalies(np.array(values), 52) == ([], [])


def test_anomalies_do_not_depend_on_the_block_size(monkeypatch):
    values = np.random.default_rng(0).normal(100, 1, (9, 70))
    values[::2, 30], values[1], values[3, 40:] = 900, np.nan, 5
    expected = detect_anomalies(values)
    monkeypatch.setattr(outliers, "BLOCK_ROWS", 50)
    assert [len(anomalies) for anomalies in expected] == [5, 1]
    assert repr(detect_anomalies(values)) == repr(expected)
