"""Baseline models: naive, seasonal naive, drift and historical mean."""

import numpy as np

from forecaster.core.forecast import Forecast
from forecaster.core.imputation import MAX_SEASONS_BACK, fill_forward
from forecaster.core.naive import compute_naive_forecast
from forecaster.core.panel import Origins, Panel
from forecaster.models.base import Model


def _compute_naive_points(panel: Panel, origins: Origins, steps: int = 1, season: int = 1) -> np.ndarray:
    """Return naive forecasts, shape [origin, step, target]; 0 for a target with no observed value."""
    broadcast_origins = Origins(origins.series[:, None, None], origins.rows[:, None, None])
    target_indices = np.arange(len(panel.target_names))
    return np.nan_to_num(
        compute_naive_forecast(panel, broadcast_origins, np.arange(1, steps + 1)[:, None], target_indices, season),
        copy=False,
    )


class Naive(Model):
    @property
    def lookback(self) -> int:
        return 1

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        return Forecast(np.repeat(_compute_naive_points(panel, origins), steps, axis=1))


class SeasonalNaive(Model):
    """Imputes a missing value from up to `MAX_SEASONS_BACK` earlier seasons, and falls back to the last value."""

    @property
    def lookback(self) -> int:
        return MAX_SEASONS_BACK * self.experiment.season

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        return Forecast(_compute_naive_points(panel, origins, steps, self.experiment.season))


class Drift(Model):
    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        rows = np.where(np.isnan(panel.targets), np.nan, np.arange(len(panel.targets))[:, None])
        first_rows = np.fmin.reduceat(rows, np.minimum(panel.offsets[:-1], len(rows) - 1))[origins.series]
        last_rows = fill_forward(rows, panel.offsets)[panel.get_flat_rows(origins)]
        first_values = np.take_along_axis(panel.targets, np.nan_to_num(first_rows).astype(int), axis=0)
        last_values = _compute_naive_points(panel, origins)[:, 0]
        slope = np.nan_to_num((last_values - first_values) / np.maximum(last_rows - first_rows, 1))
        steps_since_last = (
            np.nan_to_num(panel.get_flat_rows(origins)[:, None] - last_rows)[:, None] + np.arange(1, steps + 1)[:, None]
        )
        return Forecast(last_values[:, None] + slope[:, None] * steps_since_last)


class Mean(Model):
    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        means = np.zeros_like(panel.targets)
        for series in np.unique(origins.series):
            rows = slice(*panel.offsets[series : series + 2])
            counts = np.cumsum(~np.isnan(panel.targets[rows]), axis=0)
            means[rows] = np.nancumsum(panel.targets[rows], axis=0) / np.maximum(counts, 1)
        return Forecast(np.repeat(means[panel.get_flat_rows(origins), None], steps, axis=1))
