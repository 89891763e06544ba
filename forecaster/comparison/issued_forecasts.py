"""Builds the candidates of `score`, and their naive baselines, from issued forecasts and actual values."""

import numpy as np
import pandas as pd

from forecaster.comparison.actuals import Actuals
from forecaster.comparison.candidates import (
    Baseline,
    Candidate,
    CandidateGroup,
    build_table_candidates,
    get_run_settings,
)
from forecaster.comparison.grouped_metrics import compute_all_grouped_metrics
from forecaster.comparison.row_alignment import (
    ForecastFrame,
    build_row_labels,
    convert_positions_to_rows,
    format_key_labels,
)
from forecaster.config.metrics import Objective
from forecaster.core.naive import compute_naive_forecast
from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_metric_scales
from forecaster.errors import format_count
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import compute_scores


def group_issued_forecasts(forecasts: list[ForecastFrame], actuals: Actuals, notices: list[str]) -> CandidateGroup:
    """Build the group of candidates that `score` ranks.

    Args:
        forecasts: The result of `align_forecasts`, so all have the rows of the first.
        actuals: The actual values, which also give the metric scales and the baseline forecasts.
        notices: Receives messages about excluded rows and quantiles.
    Returns:
        The group. It has no baselines if no forecast states its origins, or `actuals` has no row up to any origin.
    """
    frame = forecasts[0].frame
    panel = actuals.panel
    season = actuals.experiment.season or panel.timeline.season
    origins = convert_positions_to_rows(frame, "origin", panel)
    target = frame["target"].to_numpy()
    lead = (frame["time"] - frame["origin"]).to_numpy()
    # As in a run's tables, steps are counted from the end of `gap`.
    step = lead - min(actuals.experiment.gap, lead.min() - 1)
    scale = compute_metric_scales(panel, _count_history_rows(panel, origins), season)
    actual = frame["actual"].to_numpy()
    rows = ScoredRows(origins.series, target, step, actual, actual, scale, panel.target_names)
    row_labels = build_row_labels(format_key_labels(frame, panel), rows, panel.levels)
    if unscaled_count := int(np.isnan(scale[0, rows.series, target]).sum()):
        notices.append(
            f"MASE and RMSSE leave out {unscaled_count:,} of {format_count(len(frame), 'value')}, "
            "whose series is constant or has under two values up to its first origin."
        )
    candidates = []
    for forecast in forecasts:
        settings = get_run_settings(forecast.run) if forecast.run else {}
        template = Candidate(forecast.path, forecast.run, rows, settings, has_origins=forecast.has_origins)
        candidates += build_table_candidates(template, forecast.frame, notices)
    # As in `compare`, if any run forecasts the mean, all are scored as means. A file does not declare its statistic.
    point_statistics = {forecast.run.experiment.objective.point for forecast in forecasts if forecast.run}
    objective = Objective("median" if point_statistics == {"median"} else "mean")
    if not any(forecast.has_origins for forecast in forecasts):
        return CandidateGroup(candidates, row_labels, [], objective)
    baseline_points = {
        name: compute_naive_forecast(panel, origins, lead, target, baseline_season)
        for name, baseline_season in {"naive": 1, "seasonal_naive": season}.items()
    }
    has_history = ~np.isnan(baseline_points["naive"])
    if not has_history.all():
        notices.append(
            f"The baselines and the skill leave out {int((~has_history).sum()):,} of "
            f"{format_count(len(frame), 'value')}, since {actuals.source_name} has no row up to their origin. "
            "Add earlier rows."
        )
    baselines = [
        _score_baseline(name, rows.with_point_forecast(points)[has_history], row_labels[has_history])
        for name, points in baseline_points.items()
        if has_history.any()
    ]
    return CandidateGroup(
        candidates, row_labels, baselines, objective, None, None if has_history.all() else has_history
    )


def _count_history_rows(panel: Panel, origins: Origins) -> np.ndarray:
    """Return the row count of each series up to and including its first origin."""
    row_counts = panel.observed_lengths.astype(np.int64)
    np.minimum.at(row_counts, origins.series, np.maximum(origins.rows + 1, 0))
    return row_counts


def _score_baseline(name: str, rows: ScoredRows, row_labels: pd.DataFrame) -> Baseline:
    grouped_scores = compute_all_grouped_metrics(rows, row_labels.drop(columns="time"))
    return Baseline(name, compute_scores(rows, details=False) | grouped_scores)
