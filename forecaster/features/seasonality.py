"""Detects seasonal periods from the autocorrelation of prewhitened series."""

import numpy as np

from forecaster.core.fold import Fold
from forecaster.core.panel import Panel
from forecaster.core.timeline import DAY

MAX_SERIES = 24
MAX_PERIOD_COUNT = 3
DEFAULT_MAX_PERIOD = 200
MIN_REPEATS = 3
MIN_VARIANCE_SHARE = 0.1
"""The fraction of the remaining variance that a period must explain."""
MIN_Z_SCORE = 6.0
"""In standard errors. Hundreds of periods are tested, so the maximum under pure noise is about 4."""


def detect_seasonal_periods(panel: Panel, fold: Fold, season: int) -> list[int]:
    """Detect the seasonal periods of the training rows.

    The search is greedy: `season` is tested first, and each further period must explain variance that the earlier ones
    leave.

    Args:
        panel: The data.
        fold: Provides the training rows.
        season: The expected period, in steps.
    Returns:
        At most `MAX_PERIOD_COUNT` periods in steps, sorted.
    """
    # With sub-daily steps, the weekly period is seven seasons.
    max_period = max(DEFAULT_MAX_PERIOD, min(7 * season, 1024) if panel.timeline.step_duration < DAY else season)
    starts, stops = fold.get_bounds("train")
    starts = np.maximum(starts, stops - max(2000, 10 * max_period))
    long_series = np.flatnonzero(stops - starts >= max(12, np.median(stops - starts)))
    sampled_series = long_series[:: len(long_series) // MAX_SERIES + 1]
    prewhitened = (
        _prewhiten_series(values)
        for series in sampled_series
        for values in panel.targets[panel.offsets[series] :][starts[series] : stops[series]].T
    )
    samples = [values for values, _ in zip(prewhitened, range(MAX_SERIES), strict=False) if values.any()]
    periods: list[int] = []
    while samples and len(periods) < MAX_PERIOD_COUNT:
        variance_shares, z_scores = _score_periods(samples, max_period)
        is_significant = (variance_shares > MIN_VARIANCE_SHARE) & (z_scores > MIN_Z_SCORE)
        is_significant[periods] = False
        # `season` is expected a priori, so it has a lower significance threshold.
        is_seasonal = (
            not periods
            and 1 < season <= max_period
            and variance_shares[season] > MIN_VARIANCE_SHARE
            and z_scores[season] > 3
        )
        if not is_seasonal and not is_significant.any():
            break
        candidate = season if is_seasonal else int(np.argmax(np.where(is_significant, z_scores, 0)))
        # A year is not a whole number of weeks, so the autocorrelation peaks near a multiple of `season`.
        is_near_multiple = (
            season > 1 and 0 < abs(candidate / max(1, round(candidate / season)) - season) < 0.01 * season
        )
        if is_near_multiple and season in periods:
            break
        periods.append(season if is_near_multiple else candidate)
        samples = [_remove_seasonal_means(values, periods[-1]) for values in samples]
    return sorted(periods)


def _prewhiten_series(values: np.ndarray) -> np.ndarray:
    """Remove the linear trend and the AR(1) component, and clip outliers. Missing values become 0."""
    observed_rows = np.flatnonzero(~np.isnan(values))
    if len(observed_rows) < 12 or not np.ptp(values[observed_rows]):
        return np.zeros(1)
    values = (values - values[observed_rows].mean()) / values[observed_rows].std()
    values = values - np.polyval(np.polyfit(observed_rows, values[observed_rows], 1), np.arange(len(values)))
    if (variance := np.nanmean(values**2)) < 1e-12:
        return np.zeros(1)
    residuals = (
        values[1:] - np.clip(np.nansum(values[1:] * values[:-1]) / (len(observed_rows) * variance), 0, 1) * values[:-1]
    )
    residuals = np.nan_to_num(residuals)
    return np.asarray(np.clip(residuals - residuals.mean(), -4 * residuals.std(), 4 * residuals.std()))


def _score_periods(samples: list[np.ndarray], max_period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each period, the mean autocorrelation at its multiples and the z-score of that mean."""
    variance_shares, z_scores = np.zeros((2, len(samples), max_period + 1))
    for index, values in enumerate(samples):
        row_count = len(values)
        lagged_products = np.fft.irfft(np.abs(np.fft.rfft(values, 2 * row_count)) ** 2)[:row_count]
        pair_counts = row_count - np.arange(row_count)
        for period in (
            range(2, min(max_period, row_count // MIN_REPEATS) + 1) if lagged_products[0] > 1e-9 * row_count else ()
        ):
            pair_count = pair_counts[period::period].sum()
            variance_shares[index, period] = (
                lagged_products[period::period].sum() / pair_count / (lagged_products[0] / row_count)
            )
            z_scores[index, period] = variance_shares[index, period] * np.sqrt(pair_count)
    # Series are often correlated, so the effective sample size is capped at four series.
    return variance_shares.mean(axis=0), z_scores.mean(axis=0) * np.sqrt(min(len(samples), 4))


def _remove_seasonal_means(values: np.ndarray, period: int) -> np.ndarray:
    phase = np.arange(len(values)) % period
    return np.asarray(values - (np.bincount(phase, values) / np.bincount(phase))[phase])
