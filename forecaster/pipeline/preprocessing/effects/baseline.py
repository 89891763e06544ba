"""A robust local baseline of log values: a running median, plus the median of each phase of a cycle."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from forecaster.core.panel import Origins
from forecaster.pipeline.preprocessing.effects.indicators import Steps

MIN_PHASE_ROWS = 3
"""The reference rows that a phase of the cycle needs for a robust median. With fewer, its rows are no evidence."""
MEDIAN_DEVIATION_TO_STD = 1.4826


@dataclass(frozen=True)
class Residuals:
    values: np.ndarray
    """The log values minus their baseline, shape [row]. NaN where either is unknown."""
    log_baselines: np.ndarray
    """Shape [row]."""
    noise: np.ndarray
    """The robust standard deviation at the reference rows, shape [series]."""


def compute_residuals(
    steps: Steps, log_values: np.ndarray, is_reference: np.ndarray, window: int, period: int
) -> Residuals:
    """Subtract the baseline from `log_values`. It reads later rows, so it serves only for fitting.

    Args:
        steps: The rows of a panel.
        log_values: Shape [row]. NaN where missing.
        is_reference: The rows from which the baseline is computed, shape [row].
        window: The number of reference rows in the running median. Odd.
        period: The length of the cycle in steps, or 1.
    Returns:
        The residuals of all rows.
    """
    offsets = steps.panel.offsets
    original_values = log_values
    if period > 1:
        reference_values = np.where(is_reference, log_values, np.nan)
        deviations = reference_values - _compute_running_median(reference_values, offsets, window)
        phases = steps.series.astype(np.int64) * period + steps.positions % period
        phase_count = len(steps.panel.ids) * period
        has_enough_rows = np.bincount(phases[~np.isnan(deviations)], minlength=phase_count) >= MIN_PHASE_ROWS
        cycle = np.where(has_enough_rows, compute_group_medians(deviations, phases, phase_count), np.nan)
        log_values = log_values - cycle[phases]
    reference_values = np.where(is_reference, log_values, np.nan)
    residuals = log_values - _compute_running_median(reference_values, offsets, window)
    # A running median reproduces a steep trend exactly, so the changes between steps also bound the noise.
    noise_estimates = [
        compute_group_medians(np.abs(errors), steps.series, len(steps.panel.ids))
        for errors in (np.where(is_reference, residuals, np.nan), np.diff(reference_values, prepend=np.nan) / 2**0.5)
    ]
    return Residuals(residuals, original_values - residuals, MEDIAN_DEVIATION_TO_STD * np.fmax(*noise_estimates))


def compute_group_medians(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the median of the non-NaN `values` of each group in `range(group_count)`; NaN if it has none."""
    grouper = pd.Categorical.from_codes(groups, pd.RangeIndex(group_count), validate=False)
    return np.asarray(pd.Series(values, dtype=float).groupby(grouper, observed=False).median())


def _compute_running_median(values: np.ndarray, offsets: np.ndarray, window: int) -> np.ndarray:
    """Return the centered median of `window` non-NaN values of each series, interpolated across the NaN rows."""
    if not len(rows := np.flatnonzero(~np.isnan(values))):
        return values
    value_offsets = np.searchsorted(rows, offsets)
    starts, counts = value_offsets[:-1], np.diff(value_offsets)
    margins = np.minimum(window, counts | 1) // 2
    medians = np.empty(len(rows))
    # All series with one window are filtered in one call, each between reflections of its ends.
    for margin in np.unique(margins[counts > 0]):
        series = np.flatnonzero((margins == margin) & (counts > 0))
        padded = Origins.from_ranges(np.full(len(series), -margin), counts[series] + margin)
        indices = np.minimum(np.maximum(padded.rows, ~padded.rows), 2 * counts[series][padded.series] - 1 - padded.rows)
        is_inner = indices == padded.rows
        indices += starts[series][padded.series]
        medians[indices[is_inner]] = median_filter(values[rows[indices]], 2 * margin + 1)[is_inner]
    if len(rows) == len(values):
        return medians
    # A series without values reads the row -1, which gives NaN.
    first_rows, last_rows = (
        np.repeat(np.where(counts > 0, rows.take(ends, mode="clip"), -1), np.diff(offsets))
        for ends in (starts, starts + counts - 1)
    )
    return np.asarray(np.interp(np.clip(np.arange(len(values)), first_rows, last_rows), rows, medians, np.nan))
