"""Quantiles at any levels, from a fitted median and a few other fitted quantiles."""

from collections.abc import Sequence

import numpy as np

from forecaster.core.forecast import Forecast


def compute_logits(levels: Sequence[float]) -> np.ndarray:
    return np.asarray(np.log(np.divide(levels, np.subtract(1, levels))))


def add_interpolated_quantiles(
    forecast: Forecast, fitted_quantiles: np.ndarray, fitted_levels: Sequence[float], levels: Sequence[float]
) -> Forecast:
    """Interpolate linearly in the logit of the level. The tails follow a logistic distribution about the median.

    Args:
        forecast: Supplies the median.
        fitted_quantiles: Shape [origin, step, target, fitted level]. They may cross.
        fitted_levels: Sorted, with equally many on either side of 0.5.
        levels: The levels to compute.
    Returns:
        `forecast` with quantiles at `levels`.
    """
    if not levels:
        return forecast
    median = forecast.centers[..., None]
    lower, upper = np.split(fitted_quantiles - median, 2, axis=-1)
    offsets = np.sort(np.concatenate([np.minimum(lower, 0), np.maximum(upper, 0)], axis=-1), axis=-1)
    fitted_logits = compute_logits(fitted_levels)
    logits = compute_logits(levels)
    inner_logits = np.clip(logits, fitted_logits[0], fitted_logits[-1])
    tail_factors = np.divide(logits, inner_logits, out=np.ones_like(logits), where=logits != inner_logits)
    median_index = len(fitted_levels) // 2
    knots = np.insert(fitted_logits, median_index, 0)
    weights = [
        np.interp(inner_logits, knots, np.insert(unit_vector, median_index, 0)) * tail_factors
        for unit_vector in np.eye(len(fitted_levels))
    ]
    return Forecast(forecast.points, median + offsets @ np.array(weights), forecast.medians)
