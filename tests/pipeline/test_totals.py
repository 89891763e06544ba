import numpy as np
import pandas as pd
import pytest
from scipy import stats

import forecaster
from tests.datasets import FAST_SETTINGS, INTERMITTENT_DEMAND, RATES
from tests.helpers import make_long_table


def test_totals_sum_the_means_and_intervals_cover_autocorrelated_errors(run_cli):
    rng = np.random.default_rng(0)
    levels = 500 + rng.normal(size=(40, 500)).cumsum(axis=1)
    config = {
        "target": "y",
        "series": "id",
        "model": "naive",
        "horizon": 14,
        "totals": [14, 2],
        "quantiles": [0.1, 0.9],
    }
    run = forecaster.train(config, make_long_table(levels + rng.normal(size=levels.shape)))
    totals, steps = run.totals, run.totals["steps"]
    assert list(totals) == ["series", "target", "origin", "steps", "start", "end", "forecast", "q0.1", "q0.9", "id"]
    assert (totals["end"] - totals["start"]).dt.days.tolist() == (steps - 1).tolist()
    np.testing.assert_allclose(totals.query("steps == 14")["forecast"], run.forecast.groupby("id")["forecast"].sum())
    sum_distribution = stats.norm(
        steps * levels[totals["id"], -1], np.sqrt(steps * (steps + 1) * (2 * steps + 1) / 6 + steps)
    )
    assert (
        pd.Series(sum_distribution.cdf(totals["q0.9"]) - sum_distribution.cdf(totals["q0.1"]))
        .groupby(steps)
        .mean()
        .between(0.72, 0.88)
        .all()
    )

    test_groups = run.predictions.query("split == 'test' and step <= 2").groupby(["series", "origin"])[
        ["forecast", "actual"]
    ]
    errors = test_groups.sum(min_count=2).dropna().eval("forecast - actual")
    assert run.metrics["test"]["totals"]["2"]["mae"] == pytest.approx(errors.abs().mean())
    pd.testing.assert_frame_equal(forecaster.predict(run, totals=True), totals, rtol=1e-6)
    assert forecaster.predict(run, totals=True, horizon=5)["steps"].unique().tolist() == [2]
    assert run_cli("predict", "--run", run.path, "--totals").out.startswith("series,target,origin,steps,start")


def test_totals_are_means_when_the_point_forecast_is_the_median():
    run = forecaster.train(
        {"target": "y", "model": "linear", "point": "median", "totals": 7} | FAST_SETTINGS, INTERMITTENT_DEMAND
    )
    assert run.forecast["forecast"].sum() < 0.5 * run.totals["forecast"].sum()
    assert run.totals["forecast"].mean() == pytest.approx(7 * RATES.mean(), rel=0.12)
