"""Per-series statistics and scalers. Every scaler is an offset and a scale."""

import numpy as np
import pandas as pd

from forecaster.core.panel import Origins, Panel


def compute_series_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sum the rows of each series.

    Args:
        values: Shape [row, column].
        offsets: `Panel.offsets`, shape [series + 1].
    Returns:
        Shape [series, column]. 0 for a series without rows.
    """
    sums = np.zeros((len(offsets) - 1, values.shape[1]))
    has_rows = np.diff(offsets) > 0
    if has_rows.any():
        sums[has_rows] = np.add.reduceat(values, offsets[:-1][has_rows], axis=0, dtype=np.float64)
    return sums


def compute_series_means(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Average the non-missing rows of each series.

    Args:
        values: Shape [row, column].
        offsets: `Panel.offsets`, shape [series + 1].
    Returns:
        Shape [series, column]. NaN where a series has no values.
    """
    is_observed = ~np.isnan(values)
    counts = compute_series_sums(is_observed, offsets)
    return np.asarray(
        compute_series_sums(np.where(is_observed, values, 0), offsets) / np.where(counts > 0, counts, np.nan)
    )


def compute_absolute_changes(panel: Panel, lag: int) -> np.ndarray:
    """Return the absolute differences at `lag` steps, shape [row, target]. The first `lag` rows of a series are NaN."""
    changes = np.full_like(panel.targets, np.nan)
    np.subtract(panel.targets[lag:], panel.targets[:-lag], out=changes[lag:])
    changes[
        panel.get_flat_rows(Origins.from_ranges(np.zeros_like(panel.observed_lengths), np.minimum(panel.lengths, lag)))
    ] = np.nan
    return np.abs(changes, out=changes)


def compute_seasonal_error(panel: Panel, season: int, power: int = 1) -> np.ndarray:
    """Compute the in-sample error of the seasonal naive forecast.

    Args:
        panel: The observed data.
        season: The season length in steps. A series that is shorter uses a lag of 1.
        power: 1 for the mean absolute error, which scales MASE; 2 for the root mean square, which scales RMSSE.
    Returns:
        Shape [series, target]. NaN where the error is 0 or undefined.
    """

    def compute_error_at_lag(lag: int) -> np.ndarray:
        changes = compute_absolute_changes(panel, lag)
        return np.asarray(compute_series_means(np.power(changes, power, out=changes), panel.offsets) ** (1 / power))

    error = compute_error_at_lag(season)
    if season > 1 and np.isnan(error).any():
        error = np.where(np.isnan(error), compute_error_at_lag(1), error)
    return np.where(error > 0, error, np.nan)


def compute_metric_scales(panel: Panel, stops: np.ndarray, season: int) -> np.ndarray:
    """Compute the denominators of MASE and RMSSE.

    Args:
        panel: The observed data.
        stops: The exclusive last row to use, shape [series].
        season: The season length in steps.
    Returns:
        Shape [2, series, target], with MASE first.
    """
    history = panel.slice_rows(0, stops)
    return np.stack([compute_seasonal_error(history, season, power) for power in (1, 2)])


def compute_series_std(panel: Panel, values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the standard deviation of `values`, shape [row, column], around `mean`, shape [series, column]."""
    deviations = values - panel.repeat_per_row(mean)
    return np.sqrt(compute_series_means(np.square(deviations, out=deviations), panel.offsets))


def ensure_positive_scale(scale: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return `scale` with zero and NaN entries replaced, so that it is safe to divide by.

    A constant series gets 0.1% of its absolute `mean`, so that its forecasts stay near its value.
    """
    magnitude = np.nan_to_num(np.abs(mean))
    return np.where(scale > 1e-9 * magnitude, scale, np.where(magnitude > 0, 1e-3 * magnitude, 1e-3))


def compute_series_error_scale(panel: Panel, season: int) -> np.ndarray:
    """Return a positive error scale, shape [series, target]: the seasonal naive error, or the standard deviation."""
    mean = compute_series_means(panel.targets, panel.offsets)
    error = compute_seasonal_error(panel, season)
    return ensure_positive_scale(
        np.where(np.isnan(error), compute_series_std(panel, panel.targets, mean), error)
        if np.isnan(error).any()
        else error,
        mean,
    )


def fit_scaler(panel: Panel, values: np.ndarray, method: str) -> np.ndarray:
    """Fit one scaler per series and column.

    Args:
        panel: The panel whose rows `values` follows.
        values: Shape [row, column].
        method: "none", "standard", "window", "minmax" or "robust".
    Returns:
        The offset, scale and mean, stacked to shape [3, series, column].
    """
    mean = compute_series_means(values, panel.offsets)
    if method == "none":
        offset = np.zeros_like(mean)
        scale = np.ones_like(mean)
    elif method in ("standard", "window"):
        offset = mean
        scale = compute_series_std(panel, values, mean)
    else:
        groups = pd.DataFrame(values).groupby(panel.repeat_per_row(np.arange(len(panel.ids))))
        levels = (0.0, 0.0, 1.0) if method == "minmax" else (0.5, 0.25, 0.75)
        offset, low, high = (groups.quantile(level).reindex(range(len(panel.ids))).to_numpy() for level in levels)
        scale = np.where(high > low, high - low, compute_series_std(panel, values, mean))
    return np.stack([offset, scale, mean])
