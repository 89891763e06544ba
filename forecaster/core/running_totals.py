"""Running totals: their increments, and their detection."""

from dataclasses import replace

import numpy as np

from forecaster.core.imputation import fill_forward
from forecaster.core.panel import Panel
from forecaster.core.timeline import WEEK

MIN_INCREASE_COUNT = 20
"""In the median series. Fewer increases without a decrease are common in price lists and in short trends."""
MIN_ROUGHNESS = 0.01
"""The mean absolute second difference of the increments, over their mean. A formula or an interpolation is smoother."""
MIN_INCREMENT_AUTOCORRELATION = -0.25
"""Halfway between independent increments, at 0, and those of a steep trend with measurement noise, at -0.5."""
EARLY_STEP_COUNT = 5
MAX_START_FRACTION = 0.4
"""A series starts from zero if its first value is at most this fraction of its growth in `EARLY_STEP_COUNT` steps. A
running total has 0.2, and a level has more unless it grows by 28% a step."""
SCREENED_ROW_COUNT = 10_000
"""These first rows are checked for a decrease before the others, which settles almost every dataset."""


def compute_changes(panel: Panel) -> np.ndarray:
    """Return the change per step since the previous value of the series, shape [row, target]; NaN if there is none."""
    rows = np.where(np.isnan(panel.targets), np.nan, np.arange(len(panel.targets))[:, None])
    previous_values, previous_rows = (
        np.roll(fill_forward(array, panel.offsets), 1, axis=0) for array in (panel.targets, rows)
    )
    previous_rows[panel.offsets[:-1][panel.lengths > 0]] = np.nan
    return np.asarray((panel.targets - previous_values) / (rows - previous_rows))


def convert_to_increments(panel: Panel) -> Panel:
    """Replace the targets by their changes. A decrease is a reset or a correction, so its increment is missing."""
    changes = compute_changes(panel)
    return replace(panel, targets=np.where(changes < 0, np.nan, changes))


def detect_running_totals(panel: Panel) -> bool:
    """Return whether every target is clearly a running total.

    No series may decrease. With steps longer than a week, at which populations and price indices do not decrease
    either, the series must also start from zero.
    """
    is_screened = panel.offsets[:-1] < SCREENED_ROW_COUNT
    if (np.diff(panel.targets[:SCREENED_ROW_COUNT], axis=0) < 0).sum(axis=0).max() >= is_screened.sum():
        return False
    changes = compute_changes(panel)
    if (changes < 0).any():
        return False
    timeline = panel.timeline
    must_start_from_zero = timeline.unit == "step" or timeline.step_duration > WEEK
    return all(
        _has_irregular_increments(panel, increments) and (not must_start_from_zero or _starts_from_zero(panel, totals))
        for totals, increments in zip(panel.targets.T, changes.T, strict=True)
    )


def _has_irregular_increments(panel: Panel, increments: np.ndarray) -> bool:
    series = panel.repeat_per_row(np.arange(len(panel.ids)))
    increase_counts = np.bincount(series, increments > 0)
    if not increase_counts.any() or np.median(increase_counts[increase_counts > 0]) < MIN_INCREASE_COUNT:
        return False
    means = np.bincount(series, np.nan_to_num(increments)) / np.maximum(np.bincount(series, ~np.isnan(increments)), 1)
    # The first increment of each series is NaN, so no difference or product spans two series.
    deviations = increments / np.where(means > 0, means, np.nan)[series] - 1
    is_rough = np.nansum(np.abs(np.diff(deviations, 2))) > MIN_ROUGHNESS * np.count_nonzero(~np.isnan(deviations))
    autocovariance = np.nansum(deviations[1:] * deviations[:-1])
    return bool(is_rough and autocovariance > MIN_INCREMENT_AUTOCORRELATION * np.nansum(deviations**2))


def _starts_from_zero(panel: Panel, totals: np.ndarray) -> bool:
    first_rows = panel.offsets[:-1][panel.lengths > EARLY_STEP_COUNT]
    first_values = totals[first_rows]
    early_growth = totals[first_rows + EARLY_STEP_COUNT] - first_values
    return bool(np.mean(np.abs(first_values) <= MAX_START_FRACTION * early_growth) > 0.5)
