import numpy as np
import pytest
from scipy import stats

from forecaster.core.panel import Origins
from forecaster.pipeline.fitting import fit_predictor
from forecaster.pipeline.temporal_aggregation import sum_leading_steps, sum_steps
from tests.helpers import make_job, make_long_table
from tests.pipeline.helpers import INTERVAL_SETTINGS, predict_future


def test_sums_follow_replaced_points():
    data = make_long_table(np.random.default_rng(0).normal(100, 5, (4, 200)))
    forecast = predict_future(data, series="id", model="mean", horizon=4, **INTERVAL_SETTINGS)
    moved_forecast = forecast.move_points(forecast.points + np.array([0, 50, 0, 30])[:, None])
    before, after = (sum_leading_steps(entry, 3, [0.95]) for entry in (forecast, moved_forecast))
    np.testing.assert_allclose(after.points - before.points, 50)
    np.testing.assert_allclose(after.quantiles - before.quantiles, 50)
    assert not sum_steps(forecast.move_points(0 * forecast.points), np.ones(4), [0.05, 0.95]).quantiles.any()


def test_first_sales_of_other_products_do_not_inflate_a_slow_seller():
    demand = np.random.default_rng(0).poisson(0.08, (300, 60))
    demand[:60, :48] = 0
    forecast = predict_future(
        make_long_table(demand), series="id", model="mean", horizon=3, split={"val": 20, "test": 0}, **INTERVAL_SETTINGS
    )
    assert np.median(sum_leading_steps(forecast, 3, [0.998]).quantiles[60:]) < 10


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "noise_scale"), [(400, 0), (3000, 2)])
def test_interval_of_a_sum_covers_a_single_random_walk(row_count, noise_scale):
    steps = np.array([[7], [28]])
    deviations = np.sqrt(steps * (steps + 1) * (2 * steps + 1) / 6 + noise_scale**2 * steps)
    rows = np.arange(int(0.85 * row_count), row_count, 5)
    coverages = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        levels = 1000 + rng.normal(size=row_count).cumsum()
        data = make_long_table(rng.normal(levels, noise_scale)[None])
        job = make_job(data, series="id", model="naive", horizon=28, totals=[7, 28], **INTERVAL_SETTINGS)
        predictor, _, _ = fit_predictor(job.experiment, job.panel, job.fold)
        quantiles = predictor.predict(job.panel, Origins(0 * rows, rows)).totals.quantiles[:, :, 0]
        coverages.append(np.diff(stats.norm(steps * levels[rows, None, None], deviations).cdf(quantiles)))
    assert np.mean(coverages, axis=(0, 1)).ravel() == pytest.approx([0.8, 0.8], abs=0.08)
