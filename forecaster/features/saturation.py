"""Saturates scaled covariates beyond their training range, so that their effect on a forecast is bounded."""

from typing import Any

import numpy as np

LINEAR_MARGIN = 0.25
"""The fraction of its training range by which a covariate extrapolates unchanged, such as to a new price."""
TREND_MARGIN = 2.0
"""Added to `LINEAR_MARGIN` in proportion to a covariate's squared correlation with time, so that a trend continues."""
SATURATION_WIDTH = 0.25
"""The fraction of the training range that a value can add beyond the margin. Noise in a slope stays small over it."""
FADE_DISTANCE = 24.0
"""In widths, so six training ranges. A slope from so narrow a range is mostly noise, and says nothing that far out."""
MAX_DISTANCE = 1e6
"""Keeps the fourth power of a distance finite in single precision."""
MIN_WIDTH = 1e-6
"""Avoids a division by 0 for a constant covariate, about whose other values a model has learnt nothing."""
NO_LIMITS = (-1e30, 1e30, 1.0)
"""The limits of a covariate without training values. They are finite, because an exported model stores them as JSON."""


def fit_saturation_limits(values: np.ndarray, relative_times: np.ndarray | None = None) -> tuple[float, float, float]:
    """Return the (low, high, width) with which `saturate_values` bounds one covariate.

    Args:
        values: Its scaled training values, shape [row]. NaN where missing.
        relative_times: The position of each row in its series, from 0 to 1. None for a static covariate.
    """
    if not (is_observed := ~np.isnan(values)).any():
        return NO_LIMITS
    values = values[is_observed]
    low, high = float(values.min()), float(values.max())
    margin = LINEAR_MARGIN
    if relative_times is not None and high > low and np.ptp(times := relative_times[is_observed]):
        margin += TREND_MARGIN * float(np.corrcoef((values - low) / (high - low), times)[0, 1]) ** 2
    return low - margin * (high - low), high + margin * (high - low), max(SATURATION_WIDTH * (high - low), MIN_WIDTH)


def saturate_values(xp: Any, values: Any, limits: Any) -> Any:
    """Keep `values` from low to high unchanged, and map the others smoothly to at most width beyond those limits.

    Values that are `FADE_DISTANCE` beyond them fade to the middle of the range.

    Args:
        xp: The array namespace: NumPy, or `keras.ops` in an exported model.
        values: Shape [..., covariate].
        limits: Shape [(low, high, width), covariate].
    """
    low, high, width = limits
    clipped = xp.minimum(xp.maximum(values, low), high)
    saturated = clipped + xp.tanh((values - clipped) / width) * width
    distance = xp.minimum(xp.abs(values - clipped) / width, MAX_DISTANCE) / FADE_DISTANCE
    return saturated - (saturated - (low + high) / 2) * (1 - 1 / (1 + distance**4))
