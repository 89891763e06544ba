"""Fits the error paths of a calibrator, from which the quantiles of sums are derived."""

import numpy as np
import pandas as pd

from forecaster.core.error_paths import ErrorPaths
from forecaster.core.panel import Origins
from forecaster.core.recent_statistics import RecentStatistics


def mask_constant_series(errors: np.ndarray, recent_statistics: RecentStatistics) -> np.ndarray:
    """Return `errors`, shape [origin, step, target], with NaN where the series had no recent change at the origin.

    The error scale of a product that has never sold is near 0. Its first sale is thousands of times that scale, and
    would become the upper tail of every other product.
    """
    mean_change, change_count = recent_statistics.step_change
    return np.where(((mean_change == 0) & (change_count > 0))[:, None], np.nan, errors)


def fit_mean_shifts(errors: np.ndarray, scales: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return each group's summed `errors` over its summed `scales`, or that of all groups if it has none."""
    error_sums, scale_sums = (
        np.bincount(groups.ravel(), np.nansum(values, axis=1).ravel(), group_count)
        for values in (errors, scales * ~np.isnan(errors))
    )
    pooled_shift = error_sums.sum() / (scale_sums.sum() or 1)
    return np.asarray(np.divide(error_sums, scale_sums, out=np.full(group_count, pooled_shift), where=scale_sums > 0))


def build_error_paths(
    values: np.ndarray, origins: Origins, groups: np.ndarray, group_count: int, period_count: float
) -> ErrorPaths:
    """Convert standardized errors of shape [origin, step, target] to one path for each origin and target."""
    origin, step, target = np.nonzero(~np.isnan(values))
    # Overlapping forecasts share actual values, each of which counts once.
    value_codes = Origins(origins.series[origin] * values.shape[2] + target, origins.rows[origin] + step).codes
    is_first = ~pd.Index(value_codes).duplicated()
    row_counts = np.bincount(groups[origin, target][is_first], minlength=group_count)
    paths = values.transpose(0, 2, 1).reshape(-1, values.shape[1])
    return ErrorPaths.from_errors(paths, groups.ravel(), row_counts, period_count)
