import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tools import eval_measures

from forecaster.config.metrics import METRICS
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import compute_row_contributions, compute_scores


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_metrics_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    series = rng.integers(3, size=60)
    step = np.tile([1, 2], 30)
    scale = rng.uniform(1, 3, (3, 1))
    actual, forecast = rng.normal(10, 3, (2, 60))
    quantiles = forecast[:, None] + [-2, 3]
    scores_by_name = compute_scores(
        ScoredRows(
            series,
            np.zeros(60, int),
            step,
            actual,
            forecast,
            np.stack([scale, 2 * scale]),
            ["y"],
            (0.1, 0.9),
            quantiles,
        )
    )
    pinball = [
        np.where(actual >= q, level * (actual - q), (1 - level) * (q - actual))
        for level, q in zip((0.1, 0.9), quantiles.T, strict=True)
    ]

    def compute_scaled_mean(losses):
        return (pd.Series(losses).groupby(series).mean() / scale[:, 0]).mean()

    expected = {
        "mae": eval_measures.meanabs(forecast, actual),
        "mse": eval_measures.mse(forecast, actual),
        "rmse": eval_measures.rmse(forecast, actual),
        "bias": eval_measures.bias(forecast, actual),
        "mape": 100 * np.mean(abs(forecast / actual - 1)),
        "smape": 200 * np.mean(abs(forecast - actual) / (abs(forecast) + abs(actual))),
        "r2": 1 - eval_measures.mse(forecast, actual) / actual.var(),
        "mase": compute_scaled_mean(abs(forecast - actual)),
        "sql": compute_scaled_mean(sum(pinball)),
        "coverage": pd.Series(actual - forecast).between(-2, 3).mean(),
        "width": 5,
        "rmsse": (pd.Series((forecast - actual) ** 2).groupby(series).mean() ** 0.5 / (2 * scale[:, 0])).mean(),
        "wape": 100 * abs(forecast - actual).sum() / abs(actual).sum(),
        "bias_pct": 100 * (forecast.sum() / actual.sum() - 1),
    }
    assert {name: scores_by_name[name] for name in expected} == pytest.approx(expected)
    assert scores_by_name["by_step"]["2"]["mae"] == pytest.approx(abs(forecast - actual)[1::2].mean())
    assert scores_by_name["by_target"]["y"]["mase"] == pytest.approx(expected["mase"])


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_step_and_target_scores_equal_the_scores_of_their_rows(seed):
    rng = np.random.default_rng(seed)
    columns = rng.integers([[3], [2], [4]], size=(3, 80))
    actual, forecast = rng.normal(10, 3, (2, 80))
    scale = rng.uniform(1, 3, (3, 2))

    def score_rows(rows):
        return compute_scores(
            ScoredRows(*columns[:, rows], actual[rows], forecast[rows], np.stack([scale, scale]), ["a", "b"])
        )

    overall = score_rows(slice(None))
    for group_scores, rows in [
        (overall["by_target"]["b"], columns[1] == 1),
        (overall["by_step"]["2"], columns[2] == 2),
    ]:
        assert group_scores == pytest.approx({name: score_rows(rows)[name] for name in group_scores})


def test_undefined_metrics_are_counted_and_excluded_from_means():
    def score_rows(actual, scale):
        return compute_scores(
            ScoredRows(
                np.array([0, 1]),
                np.zeros(2, int),
                np.ones(2, int),
                np.array(actual),
                np.array([1.0, 3.0]),
                np.array([scale, scale]),
                ["y"],
            )
        )

    partly_undefined = score_rows([0.0, 2.0], [[np.nan], [4.0]])
    fully_undefined = score_rows([0.0, 0.0], [[np.nan], [np.nan]])
    assert (partly_undefined["mape"], partly_undefined["mase"], partly_undefined["undefined"]) == (
        50,
        0.25,
        {"mape": 1, "mase": 1, "rmsse": 1},
    )
    assert [fully_undefined[name] for name in ("mape", "mase", "r2", "mae")] == [None, None, None, 2]


@pytest.mark.parametrize("name", METRICS)
def test_row_contributions_sum_to_the_metric(name):
    rng = np.random.default_rng(0)
    actual, forecast = rng.normal(10, 3, (2, 80))
    columns, scale = rng.integers([[3], [2], [4]], size=(3, 80)), np.array([[1, 2], [np.nan, 3], [2, 1]])
    rows = ScoredRows(
        *columns, actual, forecast, np.stack([scale, 2 * scale]), ["a", "b"], (0.1, 0.9), forecast[:, None] + [-2, 3]
    )
    assert compute_row_contributions(rows, name).sum() == pytest.approx(compute_scores(rows)[name])
