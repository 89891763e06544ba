"""Forecasts each of a file's rows from the rows before it, to evaluate a stored model and to flag anomalies."""

import numpy as np
import pandas as pd

from forecaster.core.censoring import mask_censored_targets
from forecaster.core.forecast import Forecast, SplitForecast
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError, format_count
from forecaster.pipeline.baseline_metrics import predict_baseline_points
from forecaster.pipeline.predictor import Predictor
from forecaster.scoring.tables import build_forecast_table

BLOCK_VALUES = 2_000_000
"""A calibrated predictor forecasts its whole horizon from each origin, so origins are taken in blocks of this size."""


def predict_rows(predictor: Predictor, panel: Panel, rows: Origins) -> tuple[SplitForecast, list[str]]:
    """Forecast each of `rows` as the first step after the gap, without overrides.

    Args:
        predictor: The fitted predictor.
        panel: The stored and the new rows.
        rows: The rows to forecast. Those without a value or without an earlier row are left out.
    Returns:
        The forecast with the actual values, and notices.
    Raises:
        InputError: If no row can be forecast.
    """
    experiment = predictor.experiment
    scored_panel = mask_censored_targets(panel, experiment.censored)
    rows = rows[~np.isnan(scored_panel.targets[panel.get_flat_rows(rows)]).all(axis=1)]
    origins = Origins(rows.series, rows.rows - experiment.gap - 1)
    origins = origins[origins.rows >= 0]
    if not len(origins):
        raise InputError(
            "--rolling found no new row with a value and an earlier row.", code="no_new_rows", remedy="Give more rows."
        )
    notices = []
    if skipped_count := len(rows) - len(origins):
        notices.append(f"Skipped {format_count(skipped_count, 'row')} at the start of a series, without earlier rows.")
    # A block holds whole times, since the series of a hierarchy are forecast together.
    _, time_indices, counts = np.unique(panel.get_positions(origins), return_inverse=True, return_counts=True)
    values_per_origin = experiment.horizon * len(experiment.target) * (1 + len(experiment.quantiles))
    blocks = (np.cumsum(counts) * values_per_origin // BLOCK_VALUES)[time_indices]
    forecasts = [predictor.predict(panel, origins[blocks == block], 1) for block in np.unique(blocks)]
    forecast = Forecast.from_groups([Forecast(block.points, block.quantiles) for block in forecasts], blocks)
    return SplitForecast.from_panel(scored_panel, origins, forecast, experiment.gap), notices


def build_rolling_table(predictor: Predictor, panel: Panel, forecast: SplitForecast) -> tuple[pd.DataFrame, list[str]]:
    """Return the table of the result of `predict_rows`, and sentences about its accuracy.

    `is_anomaly` is true outside the outermost quantiles. A run with fewer than two quantiles has no such column.
    """
    experiment = predictor.experiment
    is_observed = ~np.isnan(forecast.actual)
    table = build_forecast_table(panel, forecast, experiment, is_observed)
    actual = forecast.actual[is_observed]
    mae, naive_mae = (
        np.abs(points[is_observed] - actual).mean()
        for points in (forecast.forecast.points, predict_baseline_points("naive", panel, forecast, experiment))
    )
    lines = [f"MAE on {format_count(len(actual), 'value')}: {mae:.4g}; naive has {naive_mae:.4g}."]
    levels = experiment.quantiles
    if forecast.forecast.quantiles is None or len(levels) < 2:
        return table, [*lines, "is_anomaly needs an interval. Train with `quantiles: [0.005, 0.5, 0.995]`."]
    quantiles = forecast.forecast.quantiles[is_observed]
    is_anomaly = (actual < quantiles[:, 0]) | (actual > quantiles[:, -1])
    table.insert(table.columns.get_loc(f"q{levels[-1]:g}") + 1, "is_anomaly", is_anomaly)
    coverage = levels[-1] - levels[0]
    lines.append(
        f"Outside the {100 * coverage:g}% interval: {format_count(int(is_anomaly.sum()), 'value')}, or "
        f"{is_anomaly.mean():.1%}. Chance alone puts {1 - coverage:.1%} there."
    )
    return table, lines
