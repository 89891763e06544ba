"""Finds outliers, by the values on both sides, and long runs of one value. Each series is judged by itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forecaster.models.parallel import list_series_blocks

BLOCK_ROWS = 200_000
"""Temporary arrays of this size stay in the cache."""
MIN_CHANGE_COUNT = 12
"""A series that changes less often has no typical change to compare with."""
MIN_OUTLIER_DISTANCE = 6
"""In mean absolute changes, from the local median."""
MIN_SEPARATION = 3
"""An outlier is this many times as far from its local median as any ordinary value."""
MIN_LUMPY_SEPARATION = 8
"""The same for lumpy demand, whose sizes have a long tail."""
MIN_RUN_LENGTH = 10
"""Rounded values repeat for fewer steps by chance."""
MIN_RUN_RATIO = 4
"""A reported run is this many times as long as the series' ordinary ones."""
MAX_RUN_COUNT = 3
"""More long runs than this are a property of the series."""
COMMON_ZERO_SHARE = 0.05
"""With more scattered zeros than this, a run of zeros is ordinary."""


@dataclass(frozen=True)
class Anomaly:
    first_row: int
    last_row: int
    """Both are flat rows of the panel."""
    severity: float
    """An outlier's distance in mean absolute changes, or the length of a run."""
    local_median: float = np.nan
    """The level of an outlier's neighbours."""


def detect_anomalies(values: np.ndarray, offsets: np.ndarray, season: int) -> tuple[list[Anomaly], list[Anomaly]]:
    """Find the outliers and the constant runs of one column of a panel.

    Args:
        values: Shape [row], NaN where missing.
        offsets: Series i has the rows from offsets[i] up to offsets[i + 1].
        season: A peak that recurs at this distance is no outlier.
    Returns:
        The outliers, and the runs.
    """
    outliers = list[Anomaly]()
    constant_runs = list[Anomaly]()
    # Blocks of whole series keep the temporary arrays small.
    for block_series in list_series_blocks(offsets, BLOCK_ROWS):
        start, stop = offsets[block_series.start], offsets[block_series.stop]
        rows = start + np.flatnonzero(~np.isnan(values[start:stop]))
        if not len(rows):
            continue
        block = values[rows]
        block_offsets = np.unique(np.searchsorted(rows, offsets[slice(*np.searchsorted(offsets, [start, stop + 1]))]))
        changes = np.abs(np.diff(block, prepend=0))
        changes[block_offsets[:-1]] = 0
        change_counts = np.add.reduceat(changes > 0, block_offsets[:-1], dtype=np.int64)
        for detect, anomalies, is_candidate in (
            (_detect_outliers, outliers, _screen_for_outliers(changes, block_offsets, change_counts)),
            (_detect_constant_runs, constant_runs, _screen_for_runs(block, changes, block_offsets)),
            (_detect_trailing_zeros, constant_runs, block[block_offsets[1:] - 1] == 0),
        ):
            for series in np.flatnonzero(is_candidate & (change_counts >= MIN_CHANGE_COUNT)):
                series_rows = slice(block_offsets[series], block_offsets[series + 1])
                anomalies += detect(block[series_rows], rows[series_rows], season)
    return outliers, constant_runs


def _screen_for_outliers(changes: np.ndarray, offsets: np.ndarray, change_counts: np.ndarray) -> np.ndarray:
    """Return the mask of the series whose largest change is large beside their others."""
    largest = np.maximum.reduceat(changes, offsets[:-1])
    total = np.add.reduceat(changes, offsets[:-1])
    return np.asarray(largest * (change_counts - 2) > (MIN_OUTLIER_DISTANCE - 1) * (total - 2 * largest))


def _detect_outliers(values: np.ndarray, rows: np.ndarray, season: int) -> Iterator[Anomaly]:
    """Yield the few values that a wide gap separates from all the others. A long tail has no such gap."""
    local_medians = np.sort(sliding_window_view(np.pad(values, 3, "reflect"), 7), axis=1)[:, 3]
    distances = np.abs(values - local_medians)
    change_count = int(np.count_nonzero(np.diff(values)))
    max_outlier_count = min(max(3, len(values) // 30), change_count // 6)
    candidates = np.argpartition(-distances, max_outlier_count)[: max_outlier_count + 1]
    candidates = candidates[np.argsort(-distances[candidates])]
    is_lumpy = np.mean(values < 0) < 0.1 and distances[candidates[-1]] >= np.median(values) / 2
    separation = MIN_LUMPY_SEPARATION if is_lumpy else MIN_SEPARATION
    gaps = np.flatnonzero(distances[candidates[:-1]] > separation * distances[candidates[1:]])
    if not len(gaps) or (is_lumpy and change_count < 2 * MIN_CHANGE_COUNT):
        return
    candidates = np.sort(candidates[: gaps[-1] + 1])
    changes = np.abs(np.diff(np.delete(values, candidates)))
    if not changes.any():
        return
    mean_change = changes[changes > 0].mean()
    # Where a series has grown, so have its changes.
    change_indices = np.minimum(candidates - np.arange(len(candidates)), len(changes))
    local_changes = sliding_window_view(np.pad(changes, 4, "symmetric"), 8)[change_indices].mean(axis=1)
    candidates = candidates[distances[candidates] > MIN_OUTLIER_DISTANCE * np.maximum(mean_change, local_changes / 1.5)]
    is_seasonal = np.isin(rows[candidates], np.append(rows[candidates] - season, rows[candidates] + season))
    for index in candidates[~is_seasonal | (season == 1)]:
        yield Anomaly(int(rows[index]), int(rows[index]), distances[index] / mean_change, local_medians[index])


def _screen_for_runs(values: np.ndarray, changes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the mask of the series with a long run, other than of zeros that are common in them."""
    is_start = changes > 0
    is_start[offsets[:-1]] = True
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(values))
    starts = starts[lengths >= MIN_RUN_LENGTH]
    lengths = lengths[lengths >= MIN_RUN_LENGTH]
    series = np.searchsorted(offsets, starts, "right") - 1
    zero_counts = np.add.reduceat(values == 0, offsets[:-1], dtype=np.int64)[series]
    # Each long run of zeros may be an outage, so only the scattered zeros count.
    run_zero_counts = np.bincount(series, lengths * (values[starts] == 0))[series]
    has_common_zeros = zero_counts - run_zero_counts > COMMON_ZERO_SHARE * (np.diff(offsets)[series] - run_zero_counts)
    return np.bincount(series[~((values[starts] == 0) & has_common_zeros)], minlength=len(offsets) - 1) > 0


def _detect_constant_runs(values: np.ndarray, rows: np.ndarray, season: int) -> Iterator[Anomaly]:
    """Yield the runs that are far longer than the others, in a series that changes at most steps."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(values))
    longest_runs, other_runs = np.split(np.argsort(-lengths, kind="stable"), [MAX_RUN_COUNT])
    other_lengths = lengths[other_runs]
    if other_lengths.mean() > 2:
        return
    has_common_zeros = other_lengths[values[starts[other_runs]] == 0].sum() > COMMON_ZERO_SHARE * other_lengths.sum()
    for run in longest_runs[lengths[longest_runs] >= max(MIN_RUN_LENGTH, MIN_RUN_RATIO * other_lengths[0])]:
        # Zeros at the start are the time before a launch.
        if values[starts[run]] != 0 or not (has_common_zeros or run == 0):
            yield Anomaly(int(rows[starts[run]]), int(rows[starts[run] + lengths[run] - 1]), float(lengths[run]))


def _detect_trailing_zeros(values: np.ndarray, rows: np.ndarray, season: int) -> Iterator[Anomaly]:
    """Yield a few zeros that end a series which has no others, as where a sheet's future months are filled in."""
    start = int(np.argmax(values == 0))
    is_short_run = 2 <= len(values) - start < MIN_RUN_LENGTH + 2 and not values[start:].any()
    if is_short_run and not any(_detect_constant_runs(values, rows, season)):
        yield Anomaly(int(rows[start]), int(rows[-1]), float(len(values) - start))
