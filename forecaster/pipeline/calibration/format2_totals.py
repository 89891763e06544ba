"""The quantiles of totals in format 2 runs, which stored offsets for each total. They are applied, never fitted."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.pipeline.calibration.error_scale import compute_logistic_quantiles
from forecaster.pipeline.calibration.quantile_offsets import QuantileOffsets
from forecaster.pipeline.limits import Limits


def accumulate_totals(values: np.ndarray, experiment: Experiment) -> np.ndarray:
    """Reduce `values`, shape [origin, step, target], to one step for each total of `experiment`."""
    return np.cumsum(values, axis=1)[:, np.array(experiment.totals) - 1]


def compute_total_distances(
    offsets: list[QuantileOffsets], scales: np.ndarray, groups: np.ndarray, experiment: Experiment
) -> np.ndarray:
    """Return the quantiles minus the means, shape [origin, total, target, level], from the steps' error `scales`."""
    base_quantiles = compute_logistic_quantiles(np.array(experiment.quantiles))
    distances = np.concatenate([total.adjust_quantiles(base_quantiles, groups) for total in offsets], axis=1)
    return np.asarray(accumulate_totals(scales, experiment)[..., None] * distances)


def compute_total_limits(limits: Limits, experiment: Experiment) -> Limits:
    """Return the limits of the totals of `experiment`, from the `limits` of the steps."""
    lower, upper = (
        limit * np.array(experiment.totals)[:, None] if limit.shape[1] == 1 else accumulate_totals(limit, experiment)
        for limit in (limits.lower, limits.upper)
    )
    return Limits(lower, upper)
