"""The seasonal naive forecast, used by the baseline models and as the reference for other forecasts."""

import numpy as np

from forecaster.core.imputation import fill_forward, get_seasonal_lag_values
from forecaster.core.panel import Origins, Panel


def compute_naive_forecast(
    panel: Panel, origins: Origins, lead: np.ndarray, target: np.ndarray, season: int
) -> np.ndarray:
    """Forecast each step with the latest value that lies a whole number of seasons earlier.

    Args:
        panel: The observed data.
        origins: The forecast origins. Their arrays broadcast with `lead` and `target`.
        lead: The number of steps after the origin, from 1.
        target: Target indices.
        season: The season length in steps; 1 gives the naive forecast.
    Returns:
        The forecasts, in the broadcast shape. Where the previous `MAX_SEASONS_BACK` seasons have no value, the last
        observed value; NaN where no value precedes the origin.
    """
    first_rows = panel.offsets[origins.series]
    has_rows = origins.rows >= 0
    rows = first_rows + np.maximum(origins.rows, 0)
    values = get_seasonal_lag_values(panel.targets, rows + 1 + (lead - 1) % season, target, first_rows, season)
    if (is_missing := np.isnan(values)).any():
        values = np.where(is_missing, fill_forward(panel.targets, panel.offsets)[rows, target], values)
    return values if has_rows.all() else np.where(has_rows, values, np.nan)
