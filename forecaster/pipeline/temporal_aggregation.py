"""The mean and quantiles of any weighted sum of a forecast's steps. Totals, orders and calendar periods use it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.error_paths import StepErrors
from forecaster.core.forecast import Forecast


def sum_steps(forecast: Forecast, weights: np.ndarray, levels: Sequence[float] | np.ndarray = ()) -> Forecast:
    """Forecast one weighted sum of steps for each origin and target.

    Args:
        forecast: A predictor's forecast. Its points may have been replaced since.
        weights: Shape [origin, step], or [step] for all origins.
        levels: The quantile levels, shape [origin, level], or [level] for all origins.
    Returns:
        A forecast with one step, whose points are means. It has quantiles if there are `levels` and `forecast.errors`.
    """
    origin_count, step_count, target_count = forecast.points.shape
    weights = np.broadcast_to(weights, (origin_count, step_count))
    means = np.einsum("os,ost->ot", weights, forecast.means)
    levels = np.broadcast_to(levels, (origin_count, np.shape(levels)[-1]))
    if not (errors := forecast.errors) or not levels.shape[1]:
        return Forecast(means[:, None])
    distances = [
        errors.paths.compute_sum_quantiles(weights, errors.scales[..., target], errors.groups[:, target], levels)
        for target in range(target_count)
    ]
    quantiles = means[..., None] + np.stack(distances, axis=1)
    is_integer = errors.is_integer & (weights % 1 == 0).all(axis=1, keepdims=True)
    quantiles = np.where(is_integer[..., None], np.floor(quantiles + 0.5), quantiles)
    return Forecast(means[:, None], np.clip(quantiles, *_sum_limits(errors, weights))[:, None])


def _sum_limits(errors: StepErrors, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limit of each sum, both of shape [origin, target, 1]."""

    def sum_limit(where_positive: np.ndarray, where_negative: np.ndarray) -> np.ndarray:
        limits = np.select([weights[..., None] > 0, weights[..., None] < 0], [where_positive, where_negative])
        return np.asarray(np.einsum("os,ost->ot", weights, limits)[..., None])

    return sum_limit(errors.lower, errors.upper), sum_limit(errors.upper, errors.lower)


def sum_leading_steps(
    forecast: Forecast, step_counts: np.ndarray | int, levels: Sequence[float] | np.ndarray = ()
) -> Forecast:
    """Call `sum_steps` for the first `step_counts` steps: one count, or shape [origin]."""
    is_included = np.arange(forecast.points.shape[1]) < np.asarray(step_counts)[..., None]
    return sum_steps(forecast, is_included.astype(float), levels)


def add_totals(forecast: Forecast, experiment: Experiment) -> Forecast:
    """Return `forecast` with the totals of `experiment`, computed from its present points."""
    if not experiment.totals:
        return forecast
    totals = Forecast.concatenate_steps(
        [sum_leading_steps(forecast, step_count, experiment.quantiles) for step_count in experiment.totals]
    )
    if forecast.totals and totals.quantiles is None:
        # A run of format 2 has quantiles of its totals, but no error paths to compute them again.
        totals = forecast.totals.move_points(totals.points)
    return replace(forecast, totals=totals)
