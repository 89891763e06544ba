from dataclasses import replace

import numpy as np

from forecaster.core.panel import Origins
from forecaster.pipeline.fitting import fit_predictor
from tests.helpers import make_job, make_weekly_series


def test_periodic_refit_uses_new_rows_but_none_after_the_origin():
    steps = np.arange(400)
    data = make_weekly_series(400).assign(
        y=50 + (steps >= 100) * 10 * np.sin(2 * np.pi * steps / 7) + make_weekly_series(400)["y"] % 0.1
    )
    job = make_job(data, model="theta", horizon=7, split={"val": 0, "test": 300})
    late_origin, errors = Origins(np.array([0]), np.array([300])), []
    for refits_periodically in (False, True):
        predictor = fit_predictor(job.experiment.copy_with_changes(renews=refits_periodically), job.panel, job.fold)[0]
        points = predictor.predict(job.panel, late_origin).points
        errors.append(np.abs(points - job.panel.get_future_targets(late_origin, np.arange(1, 8))).mean())
    assert errors[1] < errors[0] / 2
    altered = replace(job.panel, targets=np.where(steps[:, None] > 300, 999, job.panel.targets))
    np.testing.assert_array_equal(predictor.predict(altered, late_origin).points, points)
