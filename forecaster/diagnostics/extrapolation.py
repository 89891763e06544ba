"""Alerts about forecasts whose future covariates lie outside the range that the model was fitted on."""

import numpy as np

from forecaster.core.alerts import Alert
from forecaster.core.forecast import SplitForecast
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.panel import Origins, Panel
from forecaster.errors import truncate_text
from forecaster.pipeline.covariate_ranges import CovariateRanges

RANGE_TOLERANCE = 0.1
"""The fraction of its range by which a covariate may exceed it. Noise alone often sets a slightly higher record."""


def detect_extrapolation(
    ranges: CovariateRanges | None, panel: Panel, forecast: SplitForecast, gap: int
) -> list[Alert]:
    """Return one alert for each series and covariate that leaves its range, at the step that is farthest outside it.

    Args:
        ranges: Those of the predictor. A run of format 1 or 2 has none until it is refitted.
        panel: The history and the future covariates.
        forecast: Supplies the origins and the forecast steps.
        gap: The number of steps between an origin and its first forecast step.
    """
    if ranges is None or not len(origins := forecast.origins):
        return []
    is_checked = get_bottom_level_mask(panel)[origins.series, None]
    if forecast.step_mask is not None:
        is_checked = is_checked & forecast.step_mask
    alerts = []
    for name, limits in zip(ranges.names, ranges.get_limits(panel)[:, origins.series].transpose(2, 1, 0), strict=True):
        values = get_future_covariate(panel, name, origins, gap + forecast.actual.shape[1])[:, gap:]
        low, high = limits[:, :1], limits[:, 1:]
        excess = np.nan_to_num(np.maximum(low - values, values - high) - RANGE_TOLERANCE * (high - low)) * is_checked
        indices = np.flatnonzero((excess > 0).any(axis=1))
        steps = excess[indices].argmax(axis=1)
        times = panel.format_times(Origins(origins.series[indices], origins.rows[indices] + gap + 1 + steps))
        for index, value, time in zip(indices, values[indices, steps].tolist(), times, strict=True):
            series_id = panel.ids[origins.series[index]]
            minimum, maximum = limits[index].tolist()
            subject = f'{name} of "{truncate_text(series_id)}"' if panel.keys else name
            message = (
                f"{subject} is {value:g} at {time}, outside its training range of {minimum:g} to {maximum:g}. "
                "The forecast may not show its full effect."
            )
            nearest_limit = min(max(value, minimum), maximum)
            alerts.append(Alert(series_id, name, time, "extrapolation", value, nearest_limit, message))
    return alerts
