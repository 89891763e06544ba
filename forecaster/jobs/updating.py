"""Executes an update: scores the previous forecast on the new rows, and writes the next run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.alerts import Alert
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.forecast import Forecast, SplitForecast
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.overrides import Overrides
from forecaster.core.panel import Origins, Panel
from forecaster.diagnostics.alerts import summarize_export_alerts
from forecaster.diagnostics.change_alerts import detect_changes
from forecaster.diagnostics.change_detection import MAX_RUN_LENGTH
from forecaster.diagnostics.drift import (
    ErrorHistory,
    compute_expected_errors,
    detect_drift,
    detect_series_drift,
    extend_error_history,
    extend_series_errors,
    get_expected_errors,
    is_drift_widespread,
)
from forecaster.errors import format_count, format_list
from forecaster.ingestion.dataset import Dataset, load_stored_dataset
from forecaster.jobs.planning import Plan, make_full_data_plan
from forecaster.jobs.progress import ProgressListener, create_run_hooks
from forecaster.jobs.recording import finish_run, start_run
from forecaster.pipeline.baseline_metrics import compute_run_metrics
from forecaster.pipeline.fitting import recalibrate_and_refit
from forecaster.pipeline.job_result import build_final_result, predict_run_forecast
from forecaster.pipeline.model_loading import count_rows_before_run, load_predictor
from forecaster.pipeline.overrides import check_overrides
from forecaster.pipeline.predictor import Predictor
from forecaster.pipeline.temporal_aggregation import add_totals
from forecaster.reporting.tables.formatting import format_number
from forecaster.runs.run import Run
from forecaster.scoring.metrics import compute_scores
from forecaster.scoring.tables import build_scored_rows

MAX_NAMED_SERIES = 10


@dataclass(frozen=True)
class DriftReport:
    """The model's recent errors, pooled and by series, and what follows from them."""

    error_history: ErrorHistory
    series_errors: pd.DataFrame
    alerts: list[Alert]
    """Not empty if a refit is advised."""
    lines: list[str]


def write_update(
    parent: Run,
    dataset: Dataset,
    overrides: Overrides,
    has_new_rows: bool,
    has_all_rows: bool,
    refit: bool,
    runs_directory: Path,
    listener: ProgressListener,
) -> Run:
    """Score the forecast of `parent` on `dataset`, check for drift, and write a run with the next forecast.

    Args:
        parent: The run being updated.
        dataset: The rows of `parent` merged with the new rows.
        overrides: The overrides of `parent` merged with the new ones.
        has_new_rows: Whether the update was given rows of data.
        has_all_rows: Whether `dataset` holds the full history, not only recent rows.
        refit: Whether to recalibrate and refit the model on `dataset`.
        runs_directory: The directory in which the new run is created.
        listener: Receives the progress of the refit.
    Returns:
        The finished run.
    """
    experiment = parent.experiment
    panel = dataset.model_panel
    parent_record = parent.record
    predictor = load_predictor(parent)
    plan = make_full_data_plan(experiment, dataset, f"the rows of {parent.path.name}, and new ones")
    plan = replace(plan, parent=parent)
    run = start_run(plan, "update", runs_directory, source=str(parent.path.absolute()))
    previous_forecast = _align_previous_forecast(predictor, parent, panel)
    metrics = compute_run_metrics({"test": previous_forecast}, panel, predictor.experiment, plan.error_scale)
    drift = _check_drift(parent, plan, predictor, previous_forecast, metrics, refit)
    if metrics["test"] and previous_forecast.model_points is not None:
        model_forecast = replace(previous_forecast, forecast=Forecast(previous_forecast.model_points))
        model_rows = build_scored_rows(model_forecast, predictor.experiment, plan.error_scale)
        metrics["before_overrides"] = compute_scores(model_rows)
    change_alerts = detect_changes(predictor, dataset, parent.panel)
    if refit:
        recalibrate_and_refit(predictor, panel, parent_record.unseen_from, create_run_hooks(run, listener))
    # The next update compares a change with the forecast from before it began.
    predictor.overrides = overrides.drop_expired(panel, MAX_RUN_LENGTH)
    result = build_final_result(predictor, panel)
    if predictor.overrides:
        is_new = not overrides.table.equals(parent.overrides.table)
        result.notices += check_overrides(overrides, result.split_forecasts["future"], panel, experiment.gap, is_new)
    result.alerts += [*change_alerts, *drift.alerts]
    result.split_forecasts["test"] = previous_forecast
    result.metrics = metrics
    result.findings = []
    result.unseen_from = result.unseen_from if refit else parent_record.unseen_from
    run.update_record(
        notices=[*dataset.notices, *summarize_export_alerts(dataset.alerts)],
        account=[
            *_summarize_scores(metrics, has_new_rows),
            *_summarize_overrides(previous_forecast, panel),
            *drift.lines,
        ],
        expected=get_expected_errors(parent),
        errors=[] if refit else drift.error_history,
        is_refitted=refit,
        needs_refit=bool(drift.alerts),
        holds_all_rows=has_all_rows,
        rows_left_out=0
        if has_all_rows
        else max(parent_record.rows_left_out - count_rows_before_run(parent, dataset.panel), 0),
        dataset_file=parent_record.dataset_file,
    )
    if len(drift.series_errors) and not refit:
        run.write_table("errors", drift.series_errors)
    finish_run(run, plan, result, experiment)
    return run


def _check_drift(
    parent: Run, plan: Plan, predictor: Predictor, forecast: SplitForecast, metrics: dict[str, Any], refit: bool
) -> DriftReport:
    """Judge the model by `forecast`, whose scores are `metrics`. Overrides count neither for nor against it."""
    panel = plan.panel
    experiment = predictor.experiment
    if forecast.model_points is not None:
        model_forecast = add_totals(Forecast(forecast.model_points), experiment)
        forecast = SplitForecast(forecast.origins, model_forecast, forecast.actual)
        metrics = compute_run_metrics({"test": forecast}, panel, experiment, plan.error_scale)
    expected_mases = get_expected_errors(parent)
    error_history = extend_error_history(parent.record.errors, metrics, expected_mases)
    # No evaluation says what to expect of a series that started after the model was fitted.
    start_positions = (
        np.maximum(panel.start_positions, panel.lifetimes.starts) if panel.lifetimes else panel.start_positions
    )
    error_scale = np.where((start_positions < parent.record.unseen_from)[:, None], plan.error_scale[0], np.nan)
    expected_errors = compute_expected_errors(forecast, metrics, expected_mases, error_scale)
    series_errors = extend_series_errors(parent.read_table("errors"), forecast, panel, expected_errors)
    if not error_history:
        return DriftReport(error_history, series_errors, [], [])
    error_ratio, is_significant = detect_drift(error_history, len(panel.ids))
    step_text = format_count(len(error_history), "step")
    line = f"Over the last {step_text}, errors are {error_ratio:.1f} times what was expected."
    alerts = []
    if is_significant and not refit:
        alerts = detect_series_drift(series_errors, panel, experiment.horizon)
        if alerts or is_drift_widespread(series_errors):
            line += " That is statistically significant, so pass --refit next time."
            if not alerts:
                time = panel.timeline.format_position(int((panel.start_positions + panel.observed_lengths).max()) - 1)
                alerts = [Alert.from_export("drift", time, line)]
                line += " No series stands out." * (len(panel.ids) > 1)
            elif len(panel.ids) > 1:
                ids = list(dict.fromkeys(alert.series for alert in alerts))
                line += f" {format_count(len(ids), 'series')} drifted: {format_list(ids, MAX_NAMED_SERIES)}."
    return DriftReport(error_history, series_errors, alerts, [line])


def _align_previous_forecast(predictor: Predictor, parent: Run, panel: Panel) -> SplitForecast:
    """Pair the forecast of `parent` with the actuals in `panel`. It lacks the series that had none."""
    parent_panel = load_stored_dataset(parent).model_panel
    forecast, *_ = predict_run_forecast(predictor, parent_panel)
    series = find_name_indices(parent_panel.ids, panel.ids)[forecast.origins.series]
    origins = Origins(series, parent_panel.get_positions(forecast.origins) - panel.start_positions[series])
    is_in_panel = (series >= 0) & (origins.rows >= 0)
    forecast = replace(forecast, origins=origins)[is_in_panel]
    panel = mask_censored_targets(panel, predictor.experiment.censored)
    actual = SplitForecast.from_panel(panel, forecast.origins, forecast.forecast, predictor.experiment.gap).actual
    actual = actual if forecast.step_mask is None else np.where(forecast.step_mask[..., None], actual, np.nan)
    return replace(forecast, actual=actual, step_mask=None)[~np.isnan(actual).all(axis=(1, 2))]


def _summarize_overrides(forecast: SplitForecast, panel: Panel) -> list[str]:
    """Return a sentence that compares the overridden values of `forecast` with the model's, if any has an actual."""
    if forecast.model_points is None:
        return []
    is_compared = (forecast.forecast.points != forecast.model_points) & ~np.isnan(forecast.actual)
    is_compared &= get_bottom_level_mask(panel)[forecast.origins.series, None, None]
    if not is_compared.any():
        return []
    mae, model_mae = (
        format_number(np.abs(points - forecast.actual)[is_compared].mean())
        for points in (forecast.forecast.points, forecast.model_points)
    )
    count_text = format_count(int(is_compared.sum()), "value")
    return [f"Overrides changed {count_text}, with an MAE of {mae}; the model had {model_mae} there."]


def _summarize_scores(metrics: dict[str, Any], has_new_rows: bool) -> list[str]:
    if not (scores := metrics["test"]):
        if not has_new_rows:
            return ["No new rows were given, so the last forecast has no score yet."]
        return ["The new rows cover no step of the last forecast, so it has no score yet."]
    naive_mae, seasonal_naive_mae = (
        format_number(metrics["baselines"][name]["test"]["mae"]) for name in ("naive", "seasonal_naive")
    )
    mae_text = (
        f"The last forecast had an MAE of {format_number(scores['mae'])} on {format_count(scores['count'], 'value')}"
    )
    lines = [f"{mae_text}; naive had {naive_mae}, and seasonal naive {seasonal_naive_mae}."]
    if scores.get("bias_pct") is not None:
        lines.append(f"Its sum was {abs(scores['bias_pct']):.1f}% too {'high' if scores['bias_pct'] > 0 else 'low'}.")
    if scores.get("coverage") is not None:
        lines.append(f"Its {scores['nominal_coverage']:.0%} interval held {scores['coverage']:.0%} of them.")
    return lines
