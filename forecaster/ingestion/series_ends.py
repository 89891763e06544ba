"""Where series end: at a shared last step or each at its own, and which are closed."""

import numpy as np

from forecaster.core.imputation import get_inactivity_threshold
from forecaster.core.timeline import Timeline
from forecaster.ingestion.base.heuristics import MIN_PATTERN_LENGTH, UNUSUAL_GAP_FACTOR

MAX_LATE_STEPS = 3
"""A series whose last row is this many steps old is late, not ended."""
SHARED_END_SHARE = 1 / 4
"""A quarter of the series ending together is no coincidence, unless a quarter as many end at another one time."""
CLOSED_GAP_FACTOR = 8
"""Times a series' mean gap. Random arrivals pause that long once in 3,000 gaps."""


def has_shared_end(last_positions: np.ndarray, timeline: Timeline) -> bool:
    """Return whether many series end together at the latest time and the others one by one, as when products close."""
    is_fine_grid = timeline.unit == "time"
    is_current = last_positions >= last_positions.max() - MAX_LATE_STEPS * is_fine_grid
    current_count = int(is_current.sum())
    other_counts = np.unique(last_positions[~is_current], return_counts=True)[1]
    # One series shares its end with no other, unless it is one of a pair.
    is_common = current_count >= SHARED_END_SHARE * len(last_positions) and (
        current_count > 1 or other_counts.sum() <= 1
    )
    return bool(is_common and other_counts.max(initial=0) <= max(1, SHARED_END_SHARE * current_count))


def find_closed_series(
    series: np.ndarray, positions: np.ndarray, end: int | np.ndarray, timeline: Timeline
) -> np.ndarray:
    """Return the mask of the series that have been inactive at `end` for far longer than ever before.

    Args:
        series: The sorted series index of each active step. Every series has one.
        positions: Their positions.
        end: The last position: a scalar, or shape [series].
    """
    stops = np.flatnonzero(np.diff(series, append=-1)) + 1
    starts = np.append(0, stops[:-1])
    inactive_steps = end - positions[stops - 1]
    min_steps = get_inactivity_threshold(timeline)
    if not (inactive_steps >= min_steps).any():
        return np.zeros(len(stops), bool)
    gaps = np.diff(positions, prepend=positions[0])
    gaps[starts] = 0
    mean_gaps = (positions[stops - 1] - positions[starts]) / np.maximum(stops - starts - 1, 1)
    # The mean of a few gaps is uncertain, so it is inflated.
    mean_gaps = np.where(stops - starts > 1, mean_gaps, min_steps) * (1 + MIN_PATTERN_LENGTH / (stops - starts))
    thresholds = np.maximum(UNUSUAL_GAP_FACTOR * np.maximum.reduceat(gaps, starts), CLOSED_GAP_FACTOR * (mean_gaps - 1))
    return np.asarray(inactive_steps >= np.maximum(min_steps, thresholds))
