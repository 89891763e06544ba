"""Prediction intervals of format 1 runs, which stored a factor per step and level. They are applied, never fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_absolute_changes


@dataclass(frozen=True)
class Format1Intervals:
    factors: np.ndarray
    """Shape [step, level]. They multiply the model's point-to-quantile distances or, without those, the volatility."""
    held_out: bool
    lag: int

    def to_state(self) -> dict[str, Any]:
        return {"factors": self.factors, "held_out": self.held_out, "lag": self.lag}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Format1Intervals:
        return cls(state["factors"], state["held_out"], state["lag"])

    def apply(self, forecast: Forecast, panel: Panel, origins: Origins) -> Forecast:
        """Add quantiles. Past the calibrated steps, distances grow with the square root of the step (random walk)."""
        steps = np.arange(forecast.points.shape[1])
        points = forecast.points[..., None]
        calibrated_steps = np.minimum(steps, len(self.factors) - 1)
        distances = (
            _compute_volatility(panel, origins, self.lag)[..., None]
            if forecast.quantiles is None
            else (forecast.quantiles - points)[:, calibrated_steps]
        )
        factors = self.factors[calibrated_steps] * np.sqrt((steps + 1) / (calibrated_steps + 1))[:, None]
        return Forecast(forecast.points, np.sort(points + distances * factors[:, None], axis=-1))


def _compute_volatility(panel: Panel, origins: Origins, lag: int) -> np.ndarray:
    """Return the recent mean absolute change over `lag` steps, shape [origin, 1, target].

    It puts the errors of all series on one scale.
    """
    changes = compute_absolute_changes(panel, lag)
    is_observed = ~np.isnan(changes)
    end_rows = panel.get_flat_rows(origins)
    start_rows = np.maximum(end_rows - max(100, 3 * lag), panel.offsets[origins.series])
    # Normalize each series before the cumulative sum, so that a large one does not cost the next its precision.
    series_scales = np.maximum.reduceat(np.nan_to_num(changes), np.minimum(panel.offsets[:-1], len(changes) - 1))
    series_scales = np.where(series_scales > 0, series_scales, 1)
    cumulative_changes = np.cumsum(np.nan_to_num(changes) / panel.repeat_per_row(series_scales), axis=0)
    cumulative_counts = np.cumsum(is_observed, axis=0)
    mean_change = (
        (cumulative_changes[end_rows] - cumulative_changes[start_rows])
        / np.maximum(cumulative_counts[end_rows] - cumulative_counts[start_rows], 1)
        * series_scales[origins.series]
    )
    has_no_changes = cumulative_counts[end_rows] == cumulative_counts[start_rows]
    return (
        np.where(has_no_changes[:, None], _compute_volatility(panel, origins, 1), mean_change[:, None])
        if lag > 1 and has_no_changes.any()
        else mean_change[:, None]
    )
