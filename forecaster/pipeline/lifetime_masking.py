"""Sets a future forecast to 0 outside the lifetime of its series, and keeps a hierarchy coherent."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.forecast import Forecast
from forecaster.core.hierarchy import get_bottom_level_mask, sum_bottom_values
from forecaster.core.panel import Origins, Panel
from forecaster.pipeline.temporal_aggregation import add_totals


def mask_forecast(forecast: Forecast, panel: Panel, origins: Origins, experiment: Experiment) -> Forecast:
    """Apply the lifetimes of `panel` to `forecast`. In a hierarchy, `origins` hold every open series at one time.

    Reconciliation covers only the series that are active at the origin. So an aggregate gains the steps of a series
    that starts later, and loses those of one that ends.
    """
    is_alive = panel.is_within_lifetime(origins, experiment.gap + 1 + np.arange(forecast.points.shape[1]))[..., None]
    is_reconciled = panel.is_active_at(origins)[:, None, None]
    if is_alive.all() and (is_reconciled.all() or not panel.levels):
        return forecast
    points = forecast.points * is_alive
    if panel.levels:
        is_bottom = get_bottom_level_mask(panel)[origins.series]
        reconciled_points = forecast.points * is_reconciled
        points[~is_bottom] = reconciled_points[~is_bottom] + sum_bottom_values(
            points - reconciled_points, panel, origins
        )
    return add_totals(forecast.move_points(points, is_alive), experiment)
