from dataclasses import replace

import numpy as np

from forecaster.core.panel import Origins
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import make_job, make_weekly_series


def test_recursive_strategy_feeds_forecasts_back_as_inputs():
    job = make_job(make_weekly_series(), model="linear", n_steps=7, horizon=3, strategy="recursive")
    predictor = fit_predictor(job.experiment, job.panel, job.fold)[0]
    panel = job.panel
    recursive_points = predictor.predict(panel, Origins(np.array([0]), np.array([150]))).points.ravel()
    targets = panel.targets.copy()
    for row in (150, 151, 152):
        targets[row + 1] = predictor.predict(
            replace(panel, targets=targets), Origins(np.array([0]), np.array([row])), 1
        ).points.ravel()
    np.testing.assert_allclose(recursive_points, targets[151:154, 0], rtol=1e-5)
