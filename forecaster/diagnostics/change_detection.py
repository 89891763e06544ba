"""Finds sudden changes in the newest values of each series, from those values and the earlier ones alone.

A value's residual is its distance from a robust baseline. A change is a run of residuals of one sign that are all large
beside both the series' typical residual and its most extreme ones, which allows for heavy tails and intermittency.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

LEVEL_WINDOW = 7
"""The values whose median is the local level. It is unmoved by the longest run in `MIN_DEVIATIONS`."""
SEASON_COUNT = 3
"""The seasons whose median is the seasonal baseline: the fewest that ignore one unusual season."""
RESIDUAL_WINDOW = 100
"""The earlier residuals that set a series' thresholds."""
MIN_RESIDUAL_COUNT = 8
"""With fewer earlier residuals, a series has no threshold."""
MIN_DEVIATIONS = {1: 7.0, 2: 4.5, 3: 3.5}
"""By the length of a run: the mean absolute residuals that each of its steps must exceed. Noise is rarely long."""
TAIL_SHARE = 0.02
"""The share of earlier runs that may have been changes themselves, and so do not raise the threshold."""
TAIL_FACTOR = 2.0
"""A change is this many times as large as the other earlier runs in its direction."""
MIN_FIRST_STEP_SHARE = 0.25
"""Of a run's largest residual. A smaller first step is noise that happens to precede the change."""
MAX_NEGATIVE_SHARE = 0.1
"""A series with more negative values is signed, like a temperature, so its noise does not grow with its level."""
MAX_RUN_LENGTH = max(MIN_DEVIATIONS)
CONTEXT_STEPS = MAX_RUN_LENGTH + 1
"""The steps before the new ones in which a change may have started, or which show that it started even earlier."""
MIN_HISTORY_STEPS = CONTEXT_STEPS + MIN_RESIDUAL_COUNT + 1


@dataclass(frozen=True)
class Changes:
    """Candidate changes. Each array has one entry per change on its first axis."""

    series: np.ndarray
    starts: np.ndarray
    """The first step of each change, where 0 is the first new step. It is negative if the run began earlier."""
    lengths: np.ndarray
    """The steps that establish the change: 1 for an outlier, and more for a level shift."""
    actual: np.ndarray
    """Shape [change, `MAX_RUN_LENGTH`], NaN after the run."""
    residuals: np.ndarray
    """Like `actual`, on the scale of `stabilize_variance`."""
    thresholds: np.ndarray
    is_signed: np.ndarray
    previous_actual: np.ndarray
    """The value before a run that continues an earlier run; otherwise NaN."""
    previous_residuals: np.ndarray

    def flag_repeated(self, previous_forecast: np.ndarray) -> np.ndarray:
        """Return the mask of the runs that continue an unexplained one, shape [change].

        A run is new if `previous_forecast`, that of the step before it, covers half of that step's residual.
        """
        actual, forecast = stabilize_variance(np.stack([self.previous_actual, previous_forecast]), self.is_signed)
        is_explained = (actual - forecast) * np.sign(self.previous_residuals) <= np.abs(self.previous_residuals) / 2
        return np.asarray(~np.isnan(self.previous_actual) & ~is_explained)

    def flag_unexplained(self, forecast: np.ndarray) -> np.ndarray:
        """Return the mask of the steps that are also far from `forecast`. Both have the shape of `actual`.

        A forecast explains a step if it comes within the threshold, or covers half of the step's residual.
        """
        is_signed = self.is_signed[:, None]
        errors = stabilize_variance(self.actual, is_signed) - stabilize_variance(forecast, is_signed)
        limits = np.maximum(self.thresholds[:, None], np.abs(self.residuals) / 2)
        return np.asarray(errors * np.sign(self.residuals) > limits)


def count_history_steps(season: int) -> int:
    """Return how many values before the new ones `screen_changes` reads."""
    return CONTEXT_STEPS + RESIDUAL_WINDOW + max(LEVEL_WINDOW, SEASON_COUNT * season)


def stabilize_variance(values: np.ndarray, is_signed: np.ndarray) -> np.ndarray:
    """Take square roots, except where `is_signed`. Counts then have equal noise at any level, and 0 stands out."""
    return np.where(is_signed, values, np.sign(values) * np.sqrt(np.abs(values)))


def screen_changes(
    history: np.ndarray, new_values: np.ndarray, season: int, include_continuations: bool = False
) -> Changes:
    """Find the changes that `new_values` establish. An earlier change is not repeated.

    Args:
        history: Shape [series, `count_history_steps(season)`], NaN where missing.
        new_values: The steps that follow, shape [series, step].
        season: The steps in a season, or 1.
        include_continuations: Whether to return the runs that continue another, for `Changes.flag_repeated` to judge.
    """
    values = np.hstack([history, new_values])
    is_signed = (history < 0).sum(axis=1) > MAX_NEGATIVE_SHARE * (~np.isnan(history)).sum(axis=1)
    residuals = _compute_residuals(stabilize_variance(values, is_signed[:, None]), new_values.shape[1], season)
    earlier, recent = np.split(residuals, [RESIDUAL_WINDOW], axis=1)
    noise = np.maximum(_compute_noise(earlier), _compute_resolution(history, is_signed))
    values = values[:, -recent.shape[1] :]

    latest_history = history[:, -RESIDUAL_WINDOW - CONTEXT_STEPS : -CONTEXT_STEPS]
    has_rare_zeros = (latest_history <= 0).sum(axis=1) <= TAIL_SHARE * (~np.isnan(latest_history)).sum(axis=1)
    upward = _find_runs(earlier, recent, noise, np.zeros(recent.shape, bool))
    downward = _find_runs(-earlier, -recent, noise, (values == 0) & (has_rare_zeros & ~np.isnan(noise))[:, None])
    lengths, thresholds, is_continuation = np.maximum(upward, downward)
    lengths = lengths.astype(int) * (include_continuations | (is_continuation == 0))
    series, steps = np.nonzero((lengths > 0) & (np.arange(recent.shape[1]) + lengths > CONTEXT_STEPS))
    offsets = np.arange(MAX_RUN_LENGTH)
    is_in_run = offsets < lengths[series, steps, None]
    indices = series[:, None], steps[:, None] + offsets * is_in_run
    return Changes(
        series,
        steps - CONTEXT_STEPS,
        lengths[series, steps],
        np.where(is_in_run, values[indices], np.nan),
        np.where(is_in_run, recent[indices], np.nan),
        thresholds[series, steps],
        is_signed[series],
        np.where(is_continuation[series, steps], values[series, steps - 1], np.nan),
        recent[series, steps - 1],
    )


def _find_runs(earlier: np.ndarray, recent: np.ndarray, noise: np.ndarray, is_rare_zero: np.ndarray) -> np.ndarray:
    """Find the runs of large positive `recent` residuals, shape [series, step], given the `earlier` ones.

    A noisy series cannot fall as far as its threshold, so consecutive steps that `is_rare_zero` selects need none.

    Returns:
        Shape [3, series, step]. At the first step of a run: its length, the threshold that it exceeds, and 1 if the
        previous step is in a run too. Elsewhere 0.
    """
    runs = np.zeros((3, *recent.shape))
    is_in_run = np.zeros(recent.shape, bool)
    # The last match counts: a level shift rather than an outlier, and the shortest run that shows it.
    for length in (1, *range(MAX_RUN_LENGTH, 1, -1)):
        tails = _select_upper_tail(_compute_run_minima(earlier, length))
        thresholds = np.maximum(MIN_DEVIATIONS[length] * noise, TAIL_FACTOR * tails)[:, None]
        thresholds = np.where((length > 1) & (_compute_run_minima(is_rare_zero * 1.0, length) > 0), 0, thresholds)
        is_abrupt = recent >= MIN_FIRST_STEP_SHARE * -_compute_run_minima(-recent, length)
        series, steps = np.nonzero((_compute_run_minima(recent, length) > thresholds) & is_abrupt)
        runs[0, series, steps] = length
        runs[1, series, steps] = thresholds[series, steps]
        is_in_run[series[:, None], steps[:, None] + np.arange(length)] = True
    runs[2, :, 1:] = (runs[0, :, 1:] > 0) & is_in_run[:, :-1]
    return runs


def _compute_residuals(values: np.ndarray, new_step_count: int, season: int) -> np.ndarray:
    """Return the residuals of the window, the context and the new steps, from each series' better baseline."""
    step_count = RESIDUAL_WINDOW + CONTEXT_STEPS + new_step_count

    def subtract_median(lags: range) -> np.ndarray:
        lagged_values = np.stack([values[:, -step_count - lag : -lag] for lag in lags], axis=-1)
        return np.asarray(values[:, -step_count:] - _compute_quantile(lagged_values, 0.5))

    local = subtract_median(range(1, LEVEL_WINDOW + 1))
    if season == 1:
        return local
    seasonal = subtract_median(range(season, SEASON_COUNT * season + 1, season))
    gains = (np.abs(local) - np.abs(seasonal))[:, :RESIDUAL_WINDOW]
    is_seasonal = (np.nansum(gains, axis=1) > 0) & ((~np.isnan(gains)).sum(axis=1) >= 2 * MIN_RESIDUAL_COUNT)
    return np.where(is_seasonal[:, None], seasonal, local)


def _compute_quantile(values: np.ndarray, level: float) -> np.ndarray:
    """Return a quantile of the last axis without its NaN, rounded to a rank. It is far faster than `np.nanquantile`."""
    ranks = np.floor(level * ((~np.isnan(values)).sum(axis=-1, keepdims=True) - 1)).astype(int)
    return np.take_along_axis(np.sort(values, axis=-1), ranks, axis=-1)[..., 0]


def _select_upper_tail(values: np.ndarray) -> np.ndarray:
    return _compute_quantile(values, 1 - TAIL_SHARE)


def _compute_noise(residuals: np.ndarray) -> np.ndarray:
    """Return the mean absolute residual, shape [series], with earlier changes clipped. NaN if there are too few."""
    sizes = np.abs(residuals)
    counts = (~np.isnan(sizes)).sum(axis=1)
    sums = np.nansum(np.minimum(sizes, _select_upper_tail(sizes)[:, None]), axis=1)
    return np.asarray(sums / np.where(counts >= MIN_RESIDUAL_COUNT, counts, np.nan))


def _compute_resolution(history: np.ndarray, is_signed: np.ndarray) -> np.ndarray:
    """Return the least noise of each series: half a unit for integers, and otherwise a rounding error."""
    level = np.abs(_compute_quantile(history[:, -RESIDUAL_WINDOW:], 0.5))
    unit = np.where((history % 1 > 0).any(axis=1), np.finfo(np.float32).eps * level, 1)
    return np.asarray(stabilize_variance(level + unit, is_signed) - stabilize_variance(level, is_signed)) / 2


def _compute_run_minima(residuals: np.ndarray, length: int) -> np.ndarray:
    """Return the least of the `length` residuals from each step; NaN if one is missing or past the end."""
    padded = np.concatenate([residuals, np.full((len(residuals), length - 1), np.nan, residuals.dtype)], axis=1)
    return reduce(np.minimum, (padded[:, start : start + residuals.shape[1]] for start in range(length)))
