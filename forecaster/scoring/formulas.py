"""Metric formulas, each as per-row terms and a function of their means. A NaN term excludes its row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class ScoredRows:
    """Forecasts paired with actuals, one per row. `series` and `target` are indices into `scale`."""

    series: np.ndarray
    target: np.ndarray
    step: np.ndarray
    actual: np.ndarray
    forecast: np.ndarray
    scale: np.ndarray
    """The MASE and RMSSE denominators, shape [2, series, target]; NaN where undefined."""
    target_names: list[str]
    levels: tuple[float, ...] = ()
    quantiles: np.ndarray | None = None
    """Shape [row, level]."""

    def with_point_forecast(self, forecast: np.ndarray) -> ScoredRows:
        """Return the same rows with `forecast`, shape [row], as the point forecast, and no quantiles."""
        return replace(self, forecast=forecast, levels=(), quantiles=None)

    def __getitem__(self, index: np.ndarray) -> ScoredRows:
        columns = {name: getattr(self, name)[index] for name in ("series", "target", "step", "actual", "forecast")}
        return replace(self, **columns, quantiles=None if self.quantiles is None else self.quantiles[index])

    @cached_property
    def error(self) -> np.ndarray:
        return np.asarray(self.forecast - self.actual)

    @property
    def interval(self) -> np.ndarray:
        """The lowest and highest quantile, shape [2, row]. NaN if there are fewer than two."""
        if self.quantiles is None or len(self.levels) < 2:
            return np.full((2, len(self.actual)), np.nan)
        return self.quantiles.T[[0, -1]]


@dataclass(frozen=True)
class MetricTerms:
    """Per-row terms, each of shape [row], and the function that turns their means into the metric."""

    values: list[np.ndarray]
    combine_means: Callable[..., np.ndarray] = np.asarray


def compute_pinball_loss(residuals: np.ndarray, quantile_levels: np.ndarray) -> np.ndarray:
    """Return the elementwise pinball loss of `residuals` (actual minus forecast) at `quantile_levels`."""
    return np.asarray(residuals * (quantile_levels - (residuals < 0)))


def compute_bias_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([rows.error])


def compute_mae_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([np.abs(rows.error)])


def compute_mse_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([rows.error**2])


def compute_rmse_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([rows.error**2], np.sqrt)


def compute_mase_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([np.abs(rows.error) / rows.scale[0, rows.series, rows.target]])


def compute_rmsse_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([(rows.error / rows.scale[1, rows.series, rows.target]) ** 2], np.sqrt)


def compute_wape_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([np.abs(rows.error), np.abs(rows.actual)], lambda error, magnitude: 100 * error / magnitude)


def compute_bias_pct_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([rows.error, rows.actual], lambda error, actual: 100 * error / actual)


def compute_mape_terms(rows: ScoredRows) -> MetricTerms:
    return MetricTerms([np.where(rows.actual == 0, np.nan, 100 * np.abs(rows.error / rows.actual))])


def compute_smape_terms(rows: ScoredRows) -> MetricTerms:
    magnitude = np.abs(rows.actual) + np.abs(rows.forecast)
    return MetricTerms([np.where(rows.error == 0, 0, 200 * np.abs(rows.error) / magnitude)])


def compute_r2_terms(rows: ScoredRows) -> MetricTerms:
    def compute_r2(mse: np.ndarray, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        variance = mean_square - mean**2
        return np.asarray(1 - mse / np.where(variance > 1e-12 * mean_square, variance, np.nan))

    # Center first, or the variance of large values would be lost to rounding.
    centered = rows.actual - (np.bincount(rows.target, rows.actual) / np.bincount(rows.target))[rows.target]
    return MetricTerms([rows.error**2, centered, centered**2], compute_r2)


def compute_scaled_quantile_loss_terms(rows: ScoredRows) -> MetricTerms:
    assert rows.quantiles is not None
    losses = compute_pinball_loss(rows.actual[:, None] - rows.quantiles, np.array(rows.levels))
    return MetricTerms([2 * losses.mean(axis=1) / rows.scale[0, rows.series, rows.target]])


def compute_coverage_terms(rows: ScoredRows) -> MetricTerms:
    lower, upper = rows.interval
    return MetricTerms([np.where(np.isnan(lower), np.nan, (lower <= rows.actual) & (rows.actual <= upper))])


def compute_width_terms(rows: ScoredRows) -> MetricTerms:
    lower, upper = rows.interval
    return MetricTerms([upper - lower])
