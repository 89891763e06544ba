import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series
from tests.jobs.helpers import LINEAR_CONFIG


def test_single_fold_backtest_equals_training():
    config = TINY_MLP_SETTINGS | {"target": "y", "horizon": 4, "quantiles": [0.1, 0.9], "backtest": {"folds": 1}}
    pd.testing.assert_frame_equal(
        forecaster.backtest(config, make_weekly_series()).predictions,
        forecaster.train(config, make_weekly_series()).predictions,
    )


def test_fold_equals_training_on_the_rows_up_to_its_end():
    run = forecaster.backtest(LINEAR_CONFIG | {"backtest": {"folds": 3}}, make_weekly_series())
    second_fold_run = forecaster.train(LINEAR_CONFIG | {"split": {"val": 20, "test": 10}}, make_weekly_series()[:190])
    np.testing.assert_allclose(
        run.predictions.query("split == 'test'")["forecast"][10:20],
        second_fold_run.predictions.query("split == 'test'")["forecast"],
    )
    assert run.metrics["folds"][1]["mae"] == pytest.approx(second_fold_run.metrics["test"]["mae"])
    run_without_refit = forecaster.backtest(
        LINEAR_CONFIG | {"backtest": {"folds": 3, "refit": False}}, make_weekly_series()
    )
    assert (
        run_without_refit.metrics["test"]
        == forecaster.train(LINEAR_CONFIG, make_weekly_series()).metrics["test"]
        != run.metrics["test"]
    )


def test_backtest_supports_pinned_origins_and_permutation_importance():
    run = forecaster.backtest(
        LINEAR_CONFIG | {"horizon": 1, "split": {"origin_at": "fri"}, "backtest": {"folds": 2}}, make_weekly_series(100)
    )
    assert set(run.predictions["origin"].dt.day_name()) == {"Friday"}
    assert "Permutation" in forecaster.report(run, importance=True).read_text()
