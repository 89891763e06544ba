"""Rounds times that a logger recorded slightly early or late."""

import numpy as np

from forecaster.core.timeline import DAY, HOUR, MINUTE, SECOND
from forecaster.ingestion.base.heuristics import NEARLY_ALL, SAMPLE_CELLS
from forecaster.ingestion.timestamps.types import Timestamps, sort_unique

RESOLUTIONS = {
    "day": DAY,
    "hour": HOUR,
    "15 minutes": 15 * MINUTE,
    "10 minutes": 10 * MINUTE,
    "5 minutes": 5 * MINUTE,
    "minute": MINUTE,
    "second": SECOND,
}
MAX_JITTER_SHARE = 0.05
"""Of the resolution. Irregular times would seldom all lie this close to its multiples."""
MAX_JITTER = 5 * MINUTE
"""A scheduled job is not later than this, however long its interval."""


def round_jitter(ticks: np.ndarray, resolution: int) -> np.ndarray:
    """Round the ticks that are within the tolerance of a multiple of `resolution`, and keep the others."""
    rounded = (ticks + resolution // 2) // resolution * resolution
    return np.where(np.abs(rounded - ticks) <= _get_tolerance(resolution), rounded, ticks)


def infer_rounding(timestamps: Timestamps, series_codes: np.ndarray) -> str | None:
    """Return a key of RESOLUTIONS, or None if the times have their own grid or rounding would merge a series' rows."""
    if timestamps.are_steps:
        return None
    ticks = timestamps.ticks
    common_step = np.gcd.reduce(ticks - ticks[0])
    for name, resolution in RESOLUTIONS.items():
        if not 0 < common_step <= _get_tolerance(resolution):
            continue
        # The first cells rule out most resolutions at no cost.
        if any((round_jitter(part, resolution) % resolution).any() for part in (ticks[:SAMPLE_CELLS], ticks)):
            continue
        rounded_count = _count_series_times(series_codes, round_jitter(ticks, resolution), timestamps.codes)
        if rounded_count >= NEARLY_ALL * _count_series_times(series_codes, ticks, timestamps.codes):
            return name
    return None


def _get_tolerance(resolution: int) -> float:
    return min(resolution * MAX_JITTER_SHARE, MAX_JITTER)


def _count_series_times(series_codes: np.ndarray, ticks: np.ndarray, codes: np.ndarray) -> int:
    ranks = np.searchsorted(sort_unique(ticks), ticks)
    return len(sort_unique(series_codes.astype(np.int64) * len(ticks) + ranks[codes]))
