"""Converts forecasts to long tables and to scored rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.forecast import SplitForecast
from forecaster.core.labels import make_categorical
from forecaster.core.panel import Origins, Panel
from forecaster.scoring.formulas import ScoredRows

SPLITS = ("train", "val", "test")
RESERVED_COLUMNS = ("split", "actual")


def build_scored_rows(split_forecast: SplitForecast, experiment: Experiment, error_scale: np.ndarray) -> ScoredRows:
    """Flatten a forecast to one row per observed actual.

    Args:
        split_forecast: Forecasts and actuals, shape [origin, step, target].
        experiment: Supplies the target names and quantile levels.
        error_scale: The MASE and RMSSE denominators, shape [2, series, target].
    Returns:
        The rows whose actual is not NaN.
    """
    is_observed = ~np.isnan(split_forecast.actual)
    origin, step, target = np.nonzero(is_observed)
    quantiles = None if split_forecast.forecast.quantiles is None else split_forecast.forecast.quantiles[is_observed]
    columns = (
        split_forecast.origins.series[origin],
        target,
        step + 1,
        split_forecast.actual[is_observed],
        split_forecast.forecast.points[is_observed],
    )
    return ScoredRows(
        *columns, error_scale, experiment.target, () if quantiles is None else tuple(experiment.quantiles), quantiles
    )


def build_forecast_table(
    panel: Panel, split_forecast: SplitForecast, experiment: Experiment, row_mask: np.ndarray | None = None
) -> pd.DataFrame:
    """Convert a forecast to a long table.

    Args:
        panel: Supplies the series ids, keys and times.
        split_forecast: The forecast.
        experiment: Supplies the gap and quantile levels.
        row_mask: Selects entries, shape [origin, step, target]. If set, the table also has the column `actual`.
    Returns:
        One row per origin, step and target.
    """
    is_included = np.ones(split_forecast.actual.shape, bool) if row_mask is None else row_mask
    is_included = is_included if split_forecast.step_mask is None else is_included & split_forecast.step_mask[..., None]
    origin, step, target = (index.astype(np.int32) for index in np.nonzero(is_included))
    series = split_forecast.origins.series[origin]
    origin_times = panel.format_times(split_forecast.origins)
    columns = {
        "series": make_categorical(series, panel.ids),
        "target": make_categorical(target, panel.target_names),
        "origin": origin_times.take(origin),
        "time": panel.format_times(Origins(series, split_forecast.origins.rows[origin] + experiment.gap + step + 1)),
        "step": step + 1,
        **({} if row_mask is None else {"actual": split_forecast.actual[is_included]}),
        "forecast": split_forecast.forecast.points[is_included],
    }
    if split_forecast.forecast.quantiles is not None:
        columns |= {
            f"q{level:g}": values
            for level, values in zip(
                experiment.quantiles, split_forecast.forecast.quantiles[is_included].T, strict=True
            )
        }
    if split_forecast.model_points is not None:
        columns["model_forecast"] = split_forecast.model_points[is_included]
    if panel.levels:
        columns["level"] = pd.Categorical(panel.levels, dict.fromkeys(panel.levels)).take(series)
    for name, values in panel.keys.items():
        if name not in columns and name not in RESERVED_COLUMNS:
            codes, labels = pd.factorize(np.array(["" if value is None else str(value) for value in values], object))
            columns[name] = make_categorical(codes[series], labels)
    return pd.DataFrame(columns, copy=False)


def build_totals_table(panel: Panel, split_forecast: SplitForecast, experiment: Experiment) -> pd.DataFrame:
    """Convert the totals of a forecast to a long table.

    Args:
        panel: Supplies the series ids, keys and times.
        split_forecast: A forecast with totals.
        experiment: Supplies the step count of each total.
    Returns:
        One row per origin, total and target.
    """
    table = build_forecast_table(panel, split_forecast.to_totals(experiment.totals), experiment)
    origin, total_indices, _ = np.nonzero(
        np.ones((len(split_forecast.origins), len(experiment.totals), len(panel.target_names)))
    )
    origins = split_forecast.origins[origin]
    steps = np.array(experiment.totals)[total_indices]
    start, end = (
        panel.format_times(replace(origins, rows=origins.rows + experiment.gap + step)) for step in (1, steps)
    )
    key_table = table[["series", "target", "origin"]].assign(steps=steps, start=start, end=end)
    return key_table.join(table.drop(columns=["time", "step", *key_table], errors="ignore"))


def build_predictions_table(
    panel: Panel, split_forecasts: dict[str, SplitForecast], experiment: Experiment
) -> pd.DataFrame:
    """Convert the train, validation and test forecasts to one long table.

    Args:
        panel: Supplies the series ids, keys and times.
        split_forecasts: Forecasts by split name. It must include "future".
        experiment: Supplies the gap and quantile levels.
    Returns:
        One row per forecast that has an actual value, ordered by split.
    """
    forecasts = [split_forecasts.get(split) or split_forecasts["future"][:0] for split in SPLITS]
    # Skip empty forecasts, because a delivery period may have a different step count than the other splits.
    nonempty_forecasts = [forecast for forecast in forecasts if len(forecast.origins)] or forecasts[:1]
    combined_forecast = SplitForecast(
        sum((forecast.origins for forecast in nonempty_forecasts[1:]), nonempty_forecasts[0].origins),
        nonempty_forecasts[0].forecast.concatenate([forecast.forecast for forecast in nonempty_forecasts]),
        np.concatenate([forecast.actual for forecast in nonempty_forecasts]),
    )
    table = build_forecast_table(panel, combined_forecast, experiment, ~np.isnan(combined_forecast.actual))
    row_counts = [int((~np.isnan(forecast.actual)).sum()) for forecast in forecasts]
    table.insert(
        0,
        "split",
        make_categorical(np.repeat(np.arange(3, dtype=np.int8), row_counts), SPLITS),
    )
    return table
