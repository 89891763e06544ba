"""Collects the data for a page's series explorer, from a run or from several forecasts of the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.labels import find_name_indices
from forecaster.errors import InputError
from forecaster.reporting.charts.builders import format_interval_label, get_quantile_column_names
from forecaster.reporting.charts.specification import ACTUAL_COLOR, PALETTE
from forecaster.reporting.charts.time_axis import get_axis_zone, parse_coordinates
from forecaster.reporting.html.payload import KeyedRows, PageData
from forecaster.reporting.tables.effects import EFFECT_DESCRIPTIONS, select_distinguishable_effects
from forecaster.reporting.tables.formatting import get_metric_label
from forecaster.reporting.tables.series_summary import (
    add_forecast_columns,
    build_series_summary,
    compute_series_keys,
    replace_flags_with_alerts,
)
from forecaster.runs.run import Run
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import get_evaluation_split

TIME_INDEX_COLUMNS = ["origin", "time", "step"]


@dataclass(frozen=True)
class Evaluation:
    """The scored rows that describe a run's accuracy."""

    run: Run
    """The run that was scored: the reported run itself, or the source of a refit."""
    split: str
    metric: str
    rows: ScoredRows
    """Series indices are those of the reported run."""
    source_name: str
    """The name of `run` if it is not the reported run; otherwise empty."""


def load_evaluation(run: Run) -> Evaluation:
    """Load the scored rows of `run` or, since a refit has none, those of its source run if that is available."""
    scored_run = _find_scored_source(run) or run
    split = get_evaluation_split(scored_run.metrics)
    table = scored_run.read_table("predictions")
    targets = run.panel.target_names
    keys = compute_series_keys(table, run.panel.ids, targets)
    row_indices = np.flatnonzero((table["split"] == split) & (keys >= 0))
    series, target = np.divmod(keys[row_indices], len(targets))
    step, actual, points = (table[name].to_numpy(float)[row_indices] for name in ("step", "actual", "forecast"))
    scale = scored_run.metric_scales[1]
    if scored_run is not run:
        source_indices = find_name_indices(run.panel.ids, scored_run.metric_scales[0])
        scale = np.where(source_indices[:, None] >= 0, scale[:, source_indices], np.nan)
    rows = ScoredRows(series, target, step.astype(int), actual, points, scale, targets)
    if quantile_columns := _get_run_quantile_columns(run):
        values = np.column_stack([table[name].to_numpy(float)[row_indices] for name in quantile_columns])
        rows = replace(rows, levels=tuple(run.experiment.quantiles), quantiles=values)
    metric = run.experiment.objective.select_primary_metric(scored_run.metrics[split])
    return Evaluation(scored_run, split, metric, rows, "" if scored_run is run else scored_run.path.name)


def _find_scored_source(run: Run) -> Run | None:
    """Follow refits back to the run that has scores. A source is looked up beside `run` first, since runs are moved."""
    visited_names = {run.path.name}
    while run.record.kind == "final" and (path := Path(run.record.source or run.path)).name not in visited_names:
        visited_names.add(path.name)
        try:
            source = Run.open(sibling if (sibling := run.path.parent / path.name).exists() else path)
            if (source.experiment.target, source.experiment.quantiles) != (
                run.experiment.target,
                run.experiment.quantiles,
            ):
                return None
            if source.metrics[get_evaluation_split(source.metrics)]:
                return source if len(source.read_table("predictions")) and source.metric_scales else None
        except InputError, OSError:
            return None
        run = source
    return None


def build_run_page_data(run: Run, evaluation: Evaluation, requested_ids: Sequence[str]) -> PageData:
    """Collect the data of the report of `run`. Predictions of training rows are optimistic, so they are omitted."""
    panel = run.panel
    predictions = evaluation.run.read_table("predictions")
    forecast = run.read_table("forecast")
    ids = panel.ids
    targets = panel.target_names
    quantile_columns = _get_run_quantile_columns(run)
    model_columns = list(forecast.columns.intersection(["model_forecast"]))
    summary = build_series_summary(evaluation.rows, evaluation.metric, len(ids) * len(targets))

    def build_keyed_rows(table: pd.DataFrame, columns: list[str]) -> KeyedRows:
        return KeyedRows(compute_series_keys(table, ids, targets).clip(-1), table[columns])

    scored = build_keyed_rows(predictions, ["split", *TIME_INDEX_COLUMNS, "actual", "forecast", *quantile_columns])
    tables = {
        "scored": KeyedRows(
            np.where(predictions["split"] == "train", -1, scored.keys), scored.frame, is_truncatable=True
        ),
        "future": build_keyed_rows(forecast, [*TIME_INDEX_COLUMNS, "forecast", *quantile_columns, *model_columns]),
        "scores": _stack_summaries([(evaluation.source_name or run.experiment.model.label, summary)]),
    }
    summary = add_forecast_columns(summary, panel, forecast, run.metric_scales[1])
    if len(totals := run.read_table("totals")):
        tables["totals"] = build_keyed_rows(totals, ["steps", "forecast", *quantile_columns])
    typical_errors = summary[["mae", "typical_change"]].min(axis=1).to_numpy()
    if len(effects := select_distinguishable_effects(run.read_table("effects"), panel, typical_errors)):
        tables["effects"] = build_keyed_rows(effects, ["time", "kind", "input", "usual", "effect"])
    alert_rows = _build_alert_rows(run.alerts, ids, targets)
    if len(run.alerts):
        tables["alerts"] = alert_rows
    if run.record.kind == "update":
        # An update scores too few values for the flags, which would name healthy series by chance.
        summary = replace_flags_with_alerts(summary, alert_rows.keys, alert_rows.frame["message"])
    suffix = " of the source run" if evaluation.source_name else ""
    test_label = "previous forecast" if evaluation.run.record.kind == "update" else "test forecast"
    lines = [
        _build_line_settings(f"validation forecast{suffix}", PALETTE[2], "forecast", quantile_columns)
        | {"split": "val"},
        _build_line_settings(f"{test_label}{suffix}", PALETTE[1], "forecast", quantile_columns) | {"split": "test"},
        _build_line_settings("forecast", PALETTE[0], "forecast", quantile_columns) | {"table": "future"},
        *(
            _build_line_settings("before overrides", PALETTE[3], name, []) | {"table": "future"}
            for name in model_columns
        ),
    ]
    headings = {name: name for name in ("forecast", *quantile_columns, *model_columns)}
    settings = _build_explorer_settings(
        evaluation.metric, run.experiment.horizon, lines, headings, get_axis_zone(panel.timeline)
    )
    settings |= {"effectDescriptions": EFFECT_DESCRIPTIONS, "sourceName": evaluation.source_name}
    return PageData(ids, targets, panel.levels, summary, tables, settings, panel, requested_ids)


def _build_alert_rows(alerts: pd.DataFrame, ids: list[str], targets: list[str]) -> KeyedRows:
    """An alert without a target belongs to each target of its series, and one without a series to no key."""
    series = find_name_indices(alerts["series"].tolist(), ids)
    target = find_name_indices(alerts["target"].tolist(), targets)[:, None]
    row_indices, target_indices = np.nonzero((series[:, None] >= 0) & ((target < 0) | (target == range(len(targets)))))
    frame = alerts[["time", "kind", "actual", "message"]].take(row_indices)
    return KeyedRows(series[row_indices] * len(targets) + target_indices, frame)


def build_candidates_page_data(
    row_labels: pd.DataFrame,
    candidates: list[tuple[str, ScoredRows]],
    metric: str,
    levels: list[str],
    time_zone: str | None = None,
) -> PageData:
    """Collect the explorer's data for several forecasts of the same rows.

    Args:
        row_labels: The series, origin and time of each common row.
        candidates: The name and rows of each forecast, best first. Only the first one's interval is included.
        metric: The ranking metric.
        levels: The hierarchy level of each series, or empty.
        time_zone: The IANA zone in which to display times, or None to display them as labelled.
    """
    order = np.argsort(parse_coordinates(row_labels["origin"]), kind="stable")
    row_labels = row_labels.take(order)
    candidates = [(name, rows[order]) for name, rows in candidates]
    best_rows = candidates[0][1]
    targets = best_rows.target_names
    ids = np.full(best_rows.scale.shape[1], "", object)
    series, first_indices = np.unique(best_rows.series, return_index=True)
    ids[series] = row_labels["series"].take(first_indices)
    summaries = [(name, build_series_summary(rows, metric, len(ids) * len(targets))) for name, rows in candidates]
    points = {f"forecast{index}": rows.forecast for index, (_, rows) in enumerate(candidates)}
    bands = (
        {}
        if best_rows.quantiles is None
        else dict(zip((f"q{level:g}" for level in best_rows.levels), best_rows.quantiles.T, strict=True))
    )
    frame = row_labels[["origin", "time"]].assign(step=best_rows.step, actual=best_rows.actual, **points, **bands)
    keys = best_rows.series.astype(np.int64) * len(targets) + best_rows.target
    tables = {"scored": KeyedRows(keys, frame, is_truncatable=True), "scores": _stack_summaries(summaries)}
    lines = [
        _build_line_settings(name, color, column, list(bands) if rows is best_rows else [], f" of {name}")
        for (name, rows), color, column in zip(candidates, cycle(PALETTE), points, strict=False)
    ]
    headings = {line["point"]: line["name"] for line in lines} | {name: f"{candidates[0][0]} {name}" for name in bands}
    settings = _build_explorer_settings(metric, int(best_rows.step.max()), lines, headings, time_zone)
    settings["candidates"] = [name for name, _ in candidates]
    return PageData(ids.tolist(), targets, levels, summaries[0][1], tables, settings)


def _get_run_quantile_columns(run: Run) -> list[str]:
    return get_quantile_column_names(run.read_table("forecast"))[: len(run.experiment.quantiles)]


def _build_line_settings(
    name: str, color: str, point_column: str, quantile_columns: list[str], interval_suffix: str = ""
) -> dict[str, Any]:
    line = {"name": name, "color": color, "point": point_column, "table": "scored"}
    if len(quantile_columns) < 2:
        return line
    low, *_, high = quantile_columns
    return line | {"low": low, "high": high, "interval": format_interval_label(quantile_columns) + interval_suffix}


def _build_explorer_settings(
    metric: str, horizon: int, lines: list[dict[str, Any]], headings: dict[str, str], time_zone: str | None
) -> dict[str, Any]:
    """`headings` maps each forecast column to its heading in a CSV download."""
    colors = {"actual": ACTUAL_COLOR, "palette": PALETTE}
    return {
        "metric": get_metric_label(metric),
        "steps": horizon,
        "timeZone": time_zone,
        "lines": lines,
        "headings": [*headings.items()],
        "colors": colors,
    }


def _stack_summaries(summaries: list[tuple[str, pd.DataFrame]]) -> KeyedRows:
    frames = [
        summary.loc[summary["mae"].notna(), ["error", "mae", "wape", "bias", "coverage"]] for _, summary in summaries
    ]
    frame = pd.concat([scores.assign(name=name) for scores, (name, _) in zip(frames, summaries, strict=True)])
    return KeyedRows(frame.index.to_numpy(), frame)
