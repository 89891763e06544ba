"""Creates a run directory, and writes a job result to it."""

import platform
import time
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.observations import SourceRows
from forecaster.core.panel import Panel, compute_digest
from forecaster.diagnostics.alerts import collect_alerts
from forecaster.diagnostics.data_checks import (
    check_dataset,
    check_delivery_period,
    check_forecast_inputs,
    check_series_lengths,
)
from forecaster.diagnostics.extrapolation import detect_extrapolation
from forecaster.diagnostics.model_checks import diagnose_model
from forecaster.ingestion.coverage import drop_early_coverage
from forecaster.ingestion.dataset import Dataset
from forecaster.ingestion.sources.fingerprint import compute_fingerprint
from forecaster.jobs.planning import Plan, with_dataset_path
from forecaster.jobs.tensorboard import TensorBoardWriter
from forecaster.pipeline.baseline_metrics import compute_run_metrics
from forecaster.pipeline.job_result import JobResult
from forecaster.reporting.charts.render_process import render_in_background
from forecaster.runs.record import RunKind
from forecaster.runs.run import Run
from forecaster.scoring.metrics import get_evaluation_split
from forecaster.scoring.tables import build_forecast_table, build_predictions_table, build_totals_table

MAX_STORED_VALUES = 2_000_000
MAX_OVERLAPPING_CSV_ROWS = 300_000
"""About 30 MB. Overlapping forecasts have many rows for each value of the data, so more are stored as Parquet."""
PLOTTED_HISTORY_ROWS = 200
HISTORY_COLUMNS = ["epoch", "loss", "val_loss", "learning_rate", "seconds"]


def start_run(plan: Plan, kind: RunKind, runs_directory: str | Path, **record_fields: Any) -> Run:
    """Create a run in `runs_directory`. `record_fields` are additional fields of its `Record`."""
    package_versions = {name: version(name) for name in ("forecaster", "keras", "numpy", "pandas")}
    with suppress(ImportError):
        package_versions["tensorflow"] = version("tensorflow")
    record = {
        "kind": kind,
        "name": plan.experiment.name,
        "seed": plan.experiment.seed,
        "data_hash": plan.dataset.panel.data_hash,
        "versions": {"python": platform.python_version(), **package_versions},
        "request": plan.config.experiment.to_dict(),
        "data": plan.data_summary,
        "notices": check_dataset(plan.dataset, plan.experiment),
        "accepts": plan.merge_options.accept,
        "merge": plan.merge_options.merge,
        "as_of": None if plan.merge_options.as_of is None else str(plan.merge_options.as_of),
        "new_rows": with_dataset_path(plan.experiment, plan.data).dataset
        if record_fields.get("source") and plan.data is not None
        else None,
    }
    return Run.create(Path(runs_directory), plan.experiment, **record, **record_fields)


def finish_run(run: Run, plan: Plan, result: JobResult, config: Experiment, **extra_metrics: Any) -> None:
    """Write the model, tables and report of `result`, and mark `run` finished. `config` must reproduce the run."""
    from forecaster.reporting.html.run_report import build_run_charts, write_report

    panel = plan.panel
    experiment = result.experiment
    split_forecasts = result.split_forecasts
    error_scale = plan.error_scale
    metrics = (result.metrics or compute_run_metrics(split_forecasts, panel, experiment, error_scale)) | extra_metrics
    predictions = build_predictions_table(panel, split_forecasts, experiment)
    true_panel = plan.dataset.panel
    first_required_rows = result.first_required_rows + panel.start_positions - true_panel.start_positions
    stored_panel = true_panel if plan.parent else _select_stored_rows(true_panel, first_required_rows)
    run.write_config(config)
    run.write_model(result.state, result.description, stored_panel, error_scale, plan.parent)
    run.write_metrics(metrics)
    run.write_table(
        "history", pd.DataFrame(result.history) if result.history else pd.DataFrame(columns=HISTORY_COLUMNS)
    )
    if len(predictions) > MAX_OVERLAPPING_CSV_ROWS and _has_overlapping_forecasts(result):
        notice = f"The {len(predictions):,} predictions are in predictions.parquet, which is far smaller than CSV."
        run.update_record(predictions_format="parquet", notices=[*run.record.notices, notice])
    run.write_table("predictions", predictions)
    run.write_table("forecast", build_forecast_table(panel, split_forecasts["future"], experiment))
    if len(result.effects):
        run.write_table("effects", result.effects)
    if result.overrides:
        run.write_table("overrides", result.overrides.table)
    if experiment.totals:
        run.write_table("totals", build_totals_table(panel, split_forecasts["future"], experiment))
    # A worker process reports no epochs while it trains, so they are written here.
    if experiment.callbacks.tensorboard and not run.tensorboard_path.exists():
        tensorboard_writer = TensorBoardWriter(run)
        for epoch in result.history:
            tensorboard_writer.write_epoch(epoch.get("member", ""), epoch)
    run.update_record(**_build_record_fields(run, panel, result, metrics), rows=len(predictions))
    if stored_panel is not true_panel:
        run.update_record(
            holds_all_rows=False, rows_left_out=int((stored_panel.start_positions - true_panel.start_positions).sum())
        )
        run.update_record(dataset_file=run.record.dataset_file or compute_fingerprint(config.dataset))
    recursive_table = (
        build_forecast_table(panel, split_forecasts["chained"], experiment) if "chained" in split_forecasts else None
    )
    with render_in_background(build_run_charts(run, recursive_table)) as wait_for_plots:
        run.write_source(plan.dataset.schema.to_state(), _select_source_rows(plan.dataset, stored_panel), plan.parent)
        alerts = detect_extrapolation(result.covariate_ranges, panel, split_forecasts["future"], experiment.gap)
        alerts += result.alerts
        run.write_table("alerts", collect_alerts(plan.dataset, plan.parent.panel if plan.parent else None, alerts))
        write_report(run, (), wait_for_plots)
    timings = {"read": plan.read_seconds, **result.timings, "total": time.monotonic() - plan.start_time}
    run.finish(timings={name: round(seconds, 3) for name, seconds in timings.items()})


def _has_overlapping_forecasts(result: JobResult) -> bool:
    """Return whether two scored origins of a series are less than a horizon apart."""
    return any(
        (np.diff(split_forecast.origins.codes) < result.experiment.horizon).any()
        for split, split_forecast in result.split_forecasts.items()
        if split in ("val", "test")
    )


def _build_record_fields(run: Run, panel: Panel, result: JobResult, metrics: dict[str, Any]) -> dict[str, Any]:
    experiment = result.experiment
    scored_hash = None
    if evaluated_forecast := result.split_forecasts.get(get_evaluation_split(metrics)):
        scored_origins = np.array([evaluated_forecast.origins.series, evaluated_forecast.origins.rows], np.int64)
        scored_hash = compute_digest(panel.targets_hash, experiment.gap, scored_origins, evaluated_forecast.actual)
    origins = result.split_forecasts["future"].origins
    notices = check_series_lengths(panel, result.window)
    notices += [*check_forecast_inputs(panel, origins, experiment), *check_delivery_period(panel, origins, experiment)]
    findings = result.findings
    if findings is None:
        findings = [finding.message for finding in diagnose_model(result, metrics, panel)]
    return {
        "scored_hash": scored_hash,
        "code_hash": result.user_code and compute_digest(result.user_code),
        "unseen_from": result.unseen_from,
        "calibrated": result.is_calibrated,
        "choices": result.choices,
        "notices": list(dict.fromkeys([*run.record.notices, *notices, *result.notices])),
        "findings": findings,
    }


def _select_source_rows(dataset: Dataset, stored_panel: Panel) -> SourceRows:
    """Return the source rows and the coverage of the time for which `stored_panel` has every series' steps."""
    is_trimmed = stored_panel.start_positions > dataset.panel.start_positions
    if not is_trimmed.any():
        return dataset.source_rows
    first_position = int(stored_panel.start_positions[is_trimmed].max())
    return drop_early_coverage(dataset.source_rows, first_position, stored_panel.timeline)


def _select_stored_rows(panel: Panel, first_required_rows: np.ndarray | int) -> Panel:
    """Return all of a small panel, or only the rows of a large one that future forecasts and plots need."""
    if panel.targets.size + len(panel.covariates) * len(panel.targets) <= MAX_STORED_VALUES:
        return panel
    recent_panel = panel.slice_rows(
        np.minimum(first_required_rows, panel.observed_lengths - PLOTTED_HISTORY_ROWS), panel.lengths
    )
    return replace(
        recent_panel,
        vintage_tables=tuple(
            vintage_table.slice_positions(recent_panel.start_positions.min(), np.inf)
            for vintage_table in panel.vintage_tables
        ),
    )
