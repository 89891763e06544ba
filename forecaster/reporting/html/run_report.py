"""Builds a run's plots and writes its HTML report."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from forecaster.config.metrics import METRICS
from forecaster.config.yaml_text import dump_yaml
from forecaster.core.panel import SINGLE_SERIES_ID
from forecaster.errors import InputError
from forecaster.files import write_text
from forecaster.reporting.charts import builders
from forecaster.reporting.charts.render_process import ChartsByPath
from forecaster.reporting.charts.specification import Chart
from forecaster.reporting.html.data_table import DataTable, build_data_table
from forecaster.reporting.html.page_data import Evaluation, build_run_page_data, load_evaluation
from forecaster.reporting.html.payload import MAX_PAYLOAD_BYTES, PageData, build_payload
from forecaster.reporting.html.rendering import render_template
from forecaster.reporting.html.summary_cards import MAX_TABLE_SERIES, build_series_error_table, build_summary_cards
from forecaster.reporting.tables.effects import build_effects_table, parse_ensemble_members
from forecaster.reporting.tables.formatting import (
    SPLIT_NAMES,
    TextTable,
    build_result_tables,
    format_number,
    format_result_lines,
    get_metric_label,
)
from forecaster.reporting.tables.tuning import build_tuning_tables
from forecaster.runs.run import Run

MAX_SCATTER_POINTS = 1000
MAX_CHARTED_TARGETS = 4
MAX_LISTED_TRIALS = 100
"""A search may have 100,000 trials, which would exceed the size limit of a page."""
MAX_DATA_TABLE_BYTES = 500_000
"""The alerts and the totals may each take this much of a page's payload, which leaves most of it to the series."""


def build_run_charts(run: Run, recursive_forecast: pd.DataFrame | None = None) -> ChartsByPath:
    """Build the charts of a run's PNG files.

    Args:
        run: A run whose tables have been written.
        recursive_forecast: The forecast table for `plots.chained`, or None.
    Returns:
        The charts to draw in each file.
    """
    predictions = run.read_table("predictions")
    plots = {
        "loss": [builders.build_loss_chart(run.history)],
        "predictions": builders.build_prediction_charts(run.panel, predictions),
        "forecast": builders.build_forecast_charts(run.panel, run.read_table("forecast")),
    }
    if recursive_forecast is not None:
        plots["chained"] = builders.build_forecast_charts(run.panel, recursive_forecast, predictions)
    if trial_charts := _build_trial_charts(run):
        plots["trials"] = trial_charts
    return {run.get_plot_path(name): charts for name, charts in plots.items()}


def write_report(run: Run, series: Sequence[str] = (), wait_for_plots: Callable[[], None] = lambda: None) -> None:
    """Write the HTML report to `run.report_path`.

    Args:
        run: A run whose tables have been written.
        series: Ids of series to include in addition to those that are selected automatically.
        wait_for_plots: Returns once the run's PNG files are complete. The page shows them where scripts are disabled.
    """
    experiment = run.experiment
    evaluation = load_evaluation(run)
    metrics = evaluation.run.metrics
    page_data = build_run_page_data(run, evaluation, series)
    small_charts = _build_error_charts(evaluation, page_data) if len(evaluation.rows.actual) else []
    small_charts += [builders.build_loss_chart(run.history)] if len(run.history) else []
    data_tables = _build_data_tables(run)
    members, choices = parse_ensemble_members(run.record.choices)
    content = {
        "title": experiment.name,
        "run": run.path.name,
        "record": run.record,
        "model": experiment.model.label,
        "cards": build_summary_cards(run, evaluation, page_data),
        "source_name": evaluation.source_name,
        "source_findings": evaluation.run.record.findings if evaluation.source_name else [],
        "explorer": build_payload(
            page_data, MAX_PAYLOAD_BYTES - sum(len(table.json_text) for table in data_tables.values())
        ),
        "data_tables": data_tables,
        "alert_counts": Counter(run.alerts["kind"]),
        "series": build_series_error_table(page_data, evaluation.metric),
        "effects": _build_static_effects_table(page_data),
        "has_effects": "effects" in page_data.tables,
        "has_forecast": not run.read_table("forecast").empty,
        "members": members,
        "choices": choices,
        "importance": _build_importance_table(run),
        "split": SPLIT_NAMES[evaluation.split] if metrics[evaluation.split] else "",
        "lines": format_result_lines(metrics, experiment.objective),
        "scores": build_result_tables(metrics, experiment.model.label, experiment.objective),
        "tuning": build_tuning_tables(run, MAX_LISTED_TRIALS),
        "small_charts": small_charts + _build_trial_charts(run),
        "config": dump_yaml(experiment.to_dict()),
    }
    wait_for_plots()
    images = {name: _read_plot(run, name) for name in ("forecast", "predictions")}
    write_text(run.report_path, render_template("report.html", images=images, **content))


def _read_plot(run: Run, name: str) -> bytes:
    """Return the PNG file `name`, or no bytes if it is missing, a link, or not a regular file."""
    with suppress(InputError, OSError):
        if (path := run.get_plot_path(name)).is_file():
            return path.read_bytes()
    return b""


def _build_data_tables(run: Run) -> dict[str, DataTable]:
    name_columns = ["series"] * (run.panel.ids != [SINGLE_SERIES_ID]) + ["target"] * (len(run.panel.target_names) > 1)
    tables = {}
    if len(alerts := run.alerts):
        columns = [*name_columns[:1], "kind", "message"]
        tables["alerts"] = build_data_table("Alerts", alerts, columns, MAX_DATA_TABLE_BYTES)
    if len(totals := run.read_table("totals")):
        columns = [*name_columns, "steps", "forecast", *builders.get_quantile_column_names(totals), "start", "end"]
        tables["totals"] = build_data_table("Totals", totals, columns, MAX_DATA_TABLE_BYTES)
    return tables


def _build_static_effects_table(page_data: PageData) -> TextTable | None:
    if not (effects := page_data.tables.get("effects")):
        return None
    key = int(page_data.series_summary["size"].iloc[np.unique(effects.keys)].idxmax())
    return build_effects_table(effects.frame[effects.keys == key], page_data.format_series_name(key))


def _build_trial_charts(run: Run) -> list[Chart]:
    return [builders.build_trial_chart(run.read_table("trials"), run.record.tuned.metric)] if run.record.tuned else []


def _build_importance_table(run: Run) -> TextTable | None:
    if (table := run.read_table("importance")).empty:
        return None
    rows = [
        [name, format_number(increase), format_number(spread)]
        for name, increase, spread, _ in table[: 2 * MAX_TABLE_SERIES].itertuples(False)
    ]
    header = ["Input", f"Rise in {get_metric_label(str(table['metric'][0]))}", "Spread"]
    return TextTable("Permutation importance of the inputs", header, rows)


def _build_error_charts(evaluation: Evaluation, page_data: PageData) -> list[Chart]:
    rows = evaluation.rows
    metric = evaluation.metric
    metric_label = get_metric_label(metric)
    is_scaled = METRICS[metric].pooling == "series"
    charts = []
    if is_scaled or len(rows.target_names) == 1:
        charts.append(builders.build_step_error_chart(evaluation.run.metrics, evaluation.split, metric))
    scales_residuals = is_scaled and len(page_data.ids) > 1
    residual_label = "forecast minus actual" + f", scaled as in {metric_label}" * scales_residuals
    scale = rows.scale[evaluation.run.experiment.objective.power - 1]
    # Targets differ in units, so each has its own charts.
    for target_index, target in enumerate(rows.target_names[:MAX_CHARTED_TARGETS]):
        if not len(indices := np.flatnonzero(rows.target == target_index)):
            continue
        suffix = f": {target}" * (len(rows.target_names) > 1)
        sample = np.random.default_rng(0).choice(indices, min(len(indices), MAX_SCATTER_POINTS), replace=False)
        residuals = rows.error[indices] / (scale[rows.series[indices], target_index] if scales_residuals else 1)
        charts += [
            builders.build_scatter_chart(
                f"Actual against predicted{suffix}", rows.actual[sample], rows.forecast[sample]
            ),
            builders.build_histogram(f"Residuals{suffix}", residuals, residual_label, "values"),
        ]
    if rows.quantiles is not None:
        charts.append(builders.build_coverage_chart(rows.actual, np.array(rows.levels), rows.quantiles))
    if len(page_data.series_summary) > MAX_TABLE_SERIES:
        errors = page_data.series_summary["error"].to_numpy()
        charts.append(builders.build_histogram("Error by series", errors, metric_label, "series"))
    return charts
