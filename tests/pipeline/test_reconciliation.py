import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import forecaster
from forecaster.pipeline.reconciliation import _solve_wls_correction
from tests.datasets import make_trip_data
from tests.helpers import TINY_MLP_SETTINGS, make_long_table

CROSSED_LEVELS = [["state"], ["state", "region"], ["purpose"]]


def assert_coherent(table, group_columns, column="forecast"):
    series = table[table["level"] == "series"]
    for level, sums in table[table["level"] != "series"].groupby("level"):
        keys = [*group_columns, *([] if level == "total" else level.split("/"))]
        expected = series.groupby(keys)[column].sum()
        np.testing.assert_allclose(
            sums.set_index(keys)[column].sort_index(), expected.loc[sums.set_index(keys).sort_index().index]
        )


@pytest.mark.parametrize("model", ["naive", "theta", "linear", TINY_MLP_SETTINGS["model"]], ids=str)
def test_means_are_coherent_and_bounded_at_every_level(model):
    config = TINY_MLP_SETTINGS | {
        "target": "y",
        "series": "id",
        "model": model,
        "hierarchy": CROSSED_LEVELS,
        "horizon": 3,
        "totals": [3],
    }
    run = forecaster.train(config | {"quantiles": [0.1, 0.9], "bounds": [0, 45]}, make_trip_data())
    test_rows = run.predictions.query("split == 'test'")
    for table, group_columns in [(run.forecast, ["time"]), (test_rows, ["time"]), (run.totals, ["steps"])]:
        assert_coherent(table, group_columns)
    assert_coherent(test_rows, ["time"], "actual")
    assert run.forecast.query("level == 'series'")[["forecast", "q0.1", "q0.9"]].stack().between(0, 45).all()
    levels = run.metrics["test"]["by_level"]
    assert list(levels) == ["total", "state", "state/region", "purpose", "series"]
    assert levels["total"]["mae"] == pytest.approx(
        test_rows.query("level == 'total'").eval("abs(forecast - actual)").mean()
    )
    assert levels["total"]["width"] > 1.5 * levels["series"]["width"]
    assert set(run.forecast.query("level == 'state'")["state"]) == {"007", "b"}
    assert run.forecast.query("level == 'state'")[["id", "region", "purpose"]].isna().all(axis=None)
    pd.testing.assert_frame_equal(forecaster.predict(run), run.forecast, rtol=1e-4)


@pytest.mark.slow
def test_every_command_supports_a_hierarchy():
    data = make_trip_data(123)
    is_future = data["date"] > data["date"].unique()[119]
    config = {"target": "y", "series": "id", "model": "linear", "hierarchy": ["state", "region"], "horizon": 3}
    config |= {"quantiles": [0.1, 0.9], "covariates": {"future": "price", "static": "state"}}
    config |= {"backtest": {"folds": 2}, "tune": {"space": {"n_steps": [3, 7]}}}
    data_with_future = data.assign(y=data["y"].mask(is_future))
    runs = [function(config, data_with_future) for function in (forecaster.train, forecaster.backtest, forecaster.tune)]
    older_run = forecaster.train(config, data[data["date"] < data["date"].unique()[110]])
    for table in [
        *(run.forecast for run in runs),
        forecaster.train_final(runs[0]).forecast,
        forecaster.predict(runs[0], origin="2021-03-01", horizon=9),
        forecaster.predict(older_run, data[~is_future].groupby("id").tail(12), future=data[is_future]),
    ]:
        assert table["level"].value_counts().to_dict() == {
            level: count * table["step"].max()
            for level, count in [("series", 8), ("state/region", 4), ("state", 2), ("total", 1)]
        }
        assert_coherent(table, ["time"])
    assert len(forecaster.compare(runs)) == 3
    assert "By level" in forecaster.report(runs[0], importance=True).read_text()


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_sparse_correction_matches_the_dense_wls_projection(seed):
    rng = np.random.default_rng(seed)
    aggregation_matrix = np.vstack([np.ones(9), np.eye(3)[:, rng.integers(3, size=9)]])
    variances, base = rng.uniform(0.1, 10, 13), rng.normal(size=(13, 2))
    summing_matrix = np.vstack([aggregation_matrix, np.eye(9)])
    expected = np.linalg.solve(
        summing_matrix.T @ (summing_matrix / variances[:, None]), summing_matrix.T @ (base / variances[:, None])
    )
    actual = base[4:] + _solve_wls_correction(
        csr_array(aggregation_matrix), variances[:4], variances[4:], base[:4] - aggregation_matrix @ base[4:]
    )
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_id_columns_keep_their_input_values_and_types():
    data = make_trip_data(60).rename(columns={"purpose": "quarter", "region": "step"})
    run = forecaster.train({"target": "y", "series": ["state", "step", "quarter", "id"], "model": "naive"}, data)
    assert list(run.forecast)[5:] == ["forecast", "state", "quarter", "id"]
    for table in (run.forecast, forecaster.Run.open(run).forecast, forecaster.predict(run)):
        assert len(table.merge(data[["state", "quarter", "id"]].drop_duplicates())) == 8


@pytest.mark.parametrize("model", ["linear", "ses"])
@pytest.mark.parametrize("day_count", [5, 20])
def test_new_series_does_not_shift_the_forecasts_of_its_siblings(model, day_count):
    data = make_long_table(np.random.default_rng(0).poisson(np.array([[20], [5], [3], [100]]), (4, 300)))
    data = data.assign(group=data["id"] == 2)[(data["id"] < 3) | (data.index % 300 >= 300 - day_count)]
    config = {"target": "y", "series": "id", "model": model, "horizon": 14, "hierarchy": ["group"]}
    means = forecaster.train(config, data).forecast.query("level == 'series'").groupby("id")["forecast"].mean()
    np.testing.assert_allclose(means, [20, 5, 3, 100], rtol=0.25)


@pytest.mark.parametrize("gap_start", [110, 135, 150, 180])
@pytest.mark.slow
def test_resumed_series_does_not_change_earlier_forecasts(gap_start):
    data = make_long_table(
        np.random.default_rng(0).poisson(np.array([[20], [9], [30], [3000]]), (4, 200)).astype(float)
    )
    data, day = data.assign(group=data["id"] % 2), data.index % 200
    config = {"target": "y", "series": "id", "model": "naive", "horizon": 7, "hierarchy": ["group"]}
    config |= {"split": {"val": 42, "test": 14}, "absent": "missing"}
    discontinued, resumed = (
        forecaster.train(config, data[(data["id"] != 2) | (day < gap_start) | (day >= gap_end)])
        .predictions.query("origin <= @data.date[185] and series != '2'")
        .set_index(["series", "origin", "step"])["forecast"]
        for gap_end in (200, 197)
    )
    common_index = discontinued.index.intersection(resumed.index)
    assert len(common_index) > 100
    np.testing.assert_allclose(discontinued[common_index], resumed[common_index])
    assert discontinued["group=0"].max() < 100
