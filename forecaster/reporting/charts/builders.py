"""Builds chart specifications from a run's tables."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.labels import SCENARIO_COLUMN
from forecaster.core.panel import SINGLE_SERIES_ID, Origins, Panel
from forecaster.errors import format_count, truncate_text
from forecaster.reporting.aggregation import compute_means_by_key
from forecaster.reporting.charts.specification import (
    ACTUAL_COLOR,
    GAP_STEPS,
    NAIVE_COLOR,
    PALETTE,
    Chart,
    Mark,
    MarkKind,
)
from forecaster.reporting.charts.time_axis import find_last_utc_offset, get_axis_zone, parse_coordinates

MAX_CHARTS = 4
MAX_SUBDAILY_SPAN_DAYS = 14
MAX_TITLE_LENGTH = 110
"""The characters that fit the width of a PNG file, beside a suffix such as "the last 14 days"."""
MAX_HISTORY_ROWS = 100_000
"""An origin is looked up among this many latest rows, since formatting the times of more is slow."""
SPLIT_STYLES = {"train": ("train", PALETTE[2]), "val": ("validation", PALETTE[1]), "test": ("test", PALETTE[0])}


def iter_largest_series(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield (series, target, rows) for the `MAX_CHARTS` largest series. Targets alternate, since their units differ."""
    series = table["series"].cat
    targets = table["target"].cat
    target_count = len(targets.categories)
    keys = series.codes.to_numpy(np.int64) * target_count + targets.codes.to_numpy()
    values = np.abs(table["actual" if "actual" in table else "forecast"].to_numpy(float))
    magnitudes = pd.Series(compute_means_by_key(keys, values, len(series.categories) * target_count)).dropna()
    ranks = magnitudes.groupby(magnitudes.index % target_count).rank("first", ascending=False)
    for key in ranks.index[np.lexsort((ranks.index % target_count, ranks))[:MAX_CHARTS]]:
        yield series.categories[key // target_count], targets.categories[key % target_count], table[keys == key]


def compute_visible_start(x: np.ndarray, horizon: int = 1) -> Any:
    """Return the first of the sorted times `x` to draw.

    Sub-daily data is limited so that single days stay legible, but never to fewer than `horizon` times.
    """
    if x.dtype.kind != "M" or len(x) <= horizon or np.median(np.diff(x)) >= np.timedelta64(23, "h"):
        return x[0]
    return min(x[-horizon], max(x[0], x[-1] - np.timedelta64(MAX_SUBDAILY_SPAN_DAYS, "D")))


def build_recent_chart(title: str, marks: list[Mark], horizon: int = 1) -> Chart:
    """Build a chart that starts at the visible start of `marks[0]`, which has the actual values."""
    x = marks[0].x
    if (start := compute_visible_start(x, horizon)) == x[0]:
        return Chart(title, marks)
    day_count = round((x[-1] - start) / np.timedelta64(1, "D"))
    return Chart(f"{title}: the last {day_count} days", [mark[mark.x >= start] for mark in marks])


def format_chart_title(series: str, target: str) -> str:
    """Long names lose their middle, since similar names mostly differ at one end."""
    title = target if series == SINGLE_SERIES_ID else f"{target}, {series}"
    half_length = MAX_TITLE_LENGTH // 2
    return title if len(title) <= MAX_TITLE_LENGTH else f"{title[:half_length]}…{title[-half_length:]}"


def get_quantile_column_names(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if re.fullmatch(r"q(0\.\d+|\d(\.\d+)?e-\d+)", name)]


def format_interval_label(quantile_columns: list[str]) -> str:
    return f"{float(quantile_columns[-1][1:]) - float(quantile_columns[0][1:]):.0%} interval"


def select_whole_forecasts(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep one forecast for each time of one series, so that consecutive times run through all steps in turn.

    The result is then about as accurate as the scores say, which the latest forecast of each time is not.
    `selectForecastRows` in `series_rows.js` applies the same rule.
    """
    time_indices = np.unique(parse_coordinates(rows["time"]), return_inverse=True)[1]
    steps = rows["step"].to_numpy(int)
    preferred_steps = steps.min() + time_indices % (np.ptp(steps) + 1)
    order = np.lexsort((-steps, np.abs(steps - preferred_steps), time_indices))
    return rows.iloc[order[np.unique(time_indices[order], return_index=True)[1]]]


def build_time_mark(
    kind: MarkKind, label: str, color: str, times: pd.Series, y: np.ndarray, time_zone: str | None = None
) -> Mark:
    """Build a mark whose x coordinates are the categorical labels `times`.

    It is displayed in `time_zone`, or else with the UTC offset of the last label. A single point is drawn as a dot.
    """
    x = parse_coordinates(times)
    return Mark(kind if len(x) > 1 else "dots", label, color, x, y, time_zone=time_zone or find_last_utc_offset(times))


def build_forecast_marks(rows: pd.DataFrame, label: str, color: str, label_band: bool = True) -> list[Mark]:
    """Build the interval and the line of one series' forecasts. Forecasts that are far apart are not connected."""
    rows = select_whole_forecasts(rows)
    line = build_time_mark("line", label, color, rows["time"], rows["forecast"].to_numpy(float))
    step_duration = ((line.x - parse_coordinates(rows["origin"])) / rows["step"].to_numpy()).min()
    if (np.diff(line.x) > GAP_STEPS * step_duration).all():
        line = replace(line, kind="dots")
    if len(quantile_columns := get_quantile_column_names(rows)) < 2:
        return [line]
    band = replace(
        line,
        kind="band" if line.kind == "line" else "dots",
        label=format_interval_label(quantile_columns) if label_band else "",
        y=rows[quantile_columns[0]].to_numpy(float),
        y_upper=rows[quantile_columns[-1]].to_numpy(float),
    )
    return [band, line]


def build_actual_mark(rows: pd.DataFrame, time_zone: str | None = None) -> Mark:
    rows = rows.iloc[np.unique(parse_coordinates(rows["time"]), return_index=True)[1]]
    return build_time_mark("line", "actual", ACTUAL_COLOR, rows["time"], rows["actual"].to_numpy(float), time_zone)


def describe_steps(steps: pd.Series) -> str:
    first, last = int(steps.min()), int(steps.max())
    return f"{format_count(last, 'step') if first == last else f'{first} to {last} steps'} ahead"


def build_prediction_charts(panel: Panel, predictions: pd.DataFrame) -> list[Chart]:
    """Chart the forecasts of each split in `predictions` with the actual values, for the largest series of `panel`."""
    charts = []
    for series, target, rows in iter_largest_series(predictions):
        marks = [build_actual_mark(rows, get_axis_zone(panel.timeline))]
        for split, (name, color) in SPLIT_STYLES.items():
            if len(split_rows := rows[rows["split"] == split]):
                label = f"{name}, {describe_steps(split_rows['step'])}"
                marks += build_forecast_marks(split_rows, label, color, label_band=split == rows["split"].iloc[-1])
        charts.append(build_recent_chart(format_chart_title(series, target), marks, int(rows["step"].max())))
    return charts or [Chart("Too few rows for a forecast within the data")]


def build_forecast_charts(panel: Panel, table: pd.DataFrame, rolling: pd.DataFrame | None = None) -> list[Chart]:
    """Chart forecasts from one origin, with the actual values before and after that origin.

    Args:
        panel: The actual values.
        table: The forecasts in long format, optionally with several scenarios.
        rolling: Rolling-origin predictions to draw for comparison, if `table` is a recursive forecast.
    Returns:
        One chart for each of the largest series, or one placeholder chart if `table` is empty.
    """
    charts = []
    for series, target, rows in iter_largest_series(table):
        marks = _build_history_marks(panel, series, target, rows)
        if SCENARIO_COLUMN in rows and SCENARIO_COLUMN not in panel.keys:
            for color, (name, subset) in zip(cycle(PALETTE), rows.groupby(SCENARIO_COLUMN, observed=True)):
                marks += build_forecast_marks(subset, truncate_text(name, 30), color, label_band=False)
            charts.append(Chart(format_chart_title(series, target), marks))
            continue
        label = "forecast"
        if rolling is not None and len(
            subset := rolling[(rolling["series"] == series) & (rolling["target"] == target)]
        ):
            subset = subset[subset["time"].astype("str").isin(rows["time"].astype("str"))]
            if len(subset):
                points = subset.drop(columns=get_quantile_column_names(subset))
                marks += build_forecast_marks(points, describe_steps(subset["step"]), PALETTE[1])
            label = f"{len(rows)} steps, recursive"
        charts.append(Chart(format_chart_title(series, target), marks + build_forecast_marks(rows, label, PALETTE[0])))
    return charts or [Chart("No forecast yet: the future covariates are needed first")]


def _build_history_marks(panel: Panel, series: str, target: str, forecast_rows: pd.DataFrame) -> list[Mark]:
    """Return the line of actual values around the origin of `forecast_rows`, or nothing if `panel` lacks it."""
    if series not in panel.ids:
        return []
    series_index = panel.ids.index(series)
    row_indices = np.arange(panel.observed_lengths[series_index])[-MAX_HISTORY_ROWS:]
    history = Origins(np.full(len(row_indices), series_index), row_indices)
    labels = pd.Series(panel.format_times(history))
    if not len(origin_indices := np.flatnonzero(labels == forecast_rows["origin"].iloc[0])):
        return []
    stop = origin_indices[0] + 1
    window = slice(max(0, stop - max(3 * forecast_rows["step"].max(), 60)), stop + len(forecast_rows))
    values = panel.targets[panel.get_flat_rows(history[window]), panel.target_names.index(target)]
    mark = build_time_mark("line", "actual", ACTUAL_COLOR, labels[window], values, get_axis_zone(panel.timeline))
    return [mark[mark.x >= compute_visible_start(mark.x[: stop - window.start])]]


def build_loss_chart(history: pd.DataFrame) -> Chart:
    if history.empty:
        return Chart("This model has no training epochs")
    marks = []
    members = history.groupby("member", observed=True) if "member" in history else [("", history)]
    for index, (member, rows) in enumerate(members):
        colors = [PALETTE[index % len(PALETTE)]] * 2 if member else [SPLIT_STYLES["train"][1], SPLIT_STYLES["val"][1]]
        for column, name, color in zip(("loss", "val_loss"), ("train", "validation"), colors, strict=True):
            kind: MarkKind = "dots" if len(rows) == 1 else "dashed" if member and column == "loss" else "line"
            marks.append(
                Mark(kind, f"{member} {name}".strip(), color, rows["epoch"].to_numpy(), rows[column].to_numpy(float))
            )
    values = history[["loss", "val_loss"]].to_numpy(float)
    return Chart(
        "Loss by epoch",
        marks,
        "epoch",
        "scaled loss",
        is_log_scale=bool(0 < np.nanmin(values) < np.nanmax(values) / 50),
    )


def build_step_error_mark(scores: dict[str, Any], metric: str, label: str, color: str, dashed: bool = False) -> Mark:
    steps = scores["by_step"]
    kind: MarkKind = "dots" if len(steps) == 1 else "dashed" if dashed else "line"
    return Mark(
        kind,
        label,
        color,
        np.array(list(steps), int),
        np.array([step_scores[metric] for step_scores in steps.values()], float),
    )


def build_step_error_chart(metrics: dict[str, Any], split: str, metric: str) -> Chart:
    marks = [build_step_error_mark(metrics[split], metric, "model", PALETTE[0])]
    for (name, scores), color in zip(metrics["baselines"].items(), (NAIVE_COLOR, PALETTE[1]), strict=False):
        marks.append(build_step_error_mark(scores[split], metric, name.replace("_", " "), color, dashed=True))
    return Chart("Error by step", marks, "step", metric.upper())


def build_histogram(title: str, values: np.ndarray, x_label: str, y_label: str) -> Chart:
    values = values[np.isfinite(values)]
    if not len(values):
        return Chart(title)
    low, high = np.quantile(values, [0.002, 0.998])
    padding = 0 if high - low > 1e-9 * abs(high) else max(1, abs(high)) / 2
    counts, edges = np.histogram(
        np.clip(values, low, high), int(np.clip(np.sqrt(len(values)), 5, 40)), (low - padding, high + padding)
    )
    return Chart(
        title, [Mark("bars", "", PALETTE[0], (edges[1:] + edges[:-1]) / 2, counts.astype(float))], x_label, y_label
    )


def build_scatter_chart(title: str, actual: np.ndarray, forecast: np.ndarray) -> Chart:
    endpoints = np.array([actual.min(), actual.max()])
    marks = [
        Mark("dots", "", PALETTE[0], actual, forecast),
        Mark("dashed", "perfect", ACTUAL_COLOR, endpoints, endpoints),
    ]
    return Chart(title, marks, "actual", "predicted")


def build_coverage_chart(actual: np.ndarray, levels: np.ndarray, quantiles: np.ndarray) -> Chart:
    observed_levels = np.array([np.mean(actual <= values) for values in quantiles.T])
    marks = [
        Mark("dashed", "calibrated", ACTUAL_COLOR, np.array([0.0, 1.0]), np.array([0.0, 1.0])),
        Mark("dots", "observed", PALETTE[0], levels, observed_levels),
    ]
    return Chart("Coverage of each quantile", marks, "level", "share of values below")


def build_trial_chart(trials: pd.DataFrame, metric: str) -> Chart:
    trial_numbers = trials["trial"].to_numpy()
    values = trials["value"].to_numpy(float)
    marks = [
        Mark("line", "best so far", PALETTE[1], trial_numbers, np.fmin.accumulate(values)),
        Mark("dots", "finished trial", PALETTE[0], trial_numbers, values),
    ]
    return Chart(
        f"Trials ({int(np.isnan(values).sum())} pruned or failed)", marks, "trial", f"validation {metric.upper()}"
    )
