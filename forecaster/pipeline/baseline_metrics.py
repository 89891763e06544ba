"""Computes a model's metrics together with those of the naive baselines."""

from dataclasses import replace
from typing import Any

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, SplitForecast
from forecaster.core.hierarchy import get_level_indices
from forecaster.core.panel import Panel
from forecaster.models.baselines import Naive, SeasonalNaive
from forecaster.pipeline.predictor import build_model
from forecaster.scoring.metrics import Scores, compute_scores
from forecaster.scoring.tables import build_scored_rows

BASELINE_MODELS = {"naive": Naive, "seasonal_naive": SeasonalNaive}


def predict_baseline_points(
    baseline_name: str, panel: Panel, split_forecast: SplitForecast, experiment: ResolvedExperiment
) -> np.ndarray:
    """Forecast with a baseline from the origins of `split_forecast`.

    Args:
        baseline_name: A key of `BASELINE_MODELS`.
        panel: The history.
        split_forecast: Supplies the origins and the number of steps.
        experiment: Supplies the gap and the seasonal period.
    Returns:
        Point forecasts, shape [origin, step, target].
    """
    step_count = experiment.gap + split_forecast.actual.shape[1]
    return (
        BASELINE_MODELS[baseline_name](experiment, build_model)
        .predict(panel, split_forecast.origins, step_count)
        .points[:, experiment.gap :]
    )


def compute_run_metrics(
    split_forecasts: dict[str, SplitForecast], panel: Panel, experiment: ResolvedExperiment, error_scale: np.ndarray
) -> dict[str, Any]:
    """Score the validation and test forecasts of a model and of each baseline.

    Args:
        split_forecasts: The model's forecasts by split name.
        panel: The history that the baselines forecast from.
        experiment: The resolved experiment.
        error_scale: The MASE and RMSSE denominators, shape [2, series, target].
    Returns:
        Scores under "val" and "test", and the same per baseline under "baselines". A split without origins has {}.
    """
    metrics: dict[str, Any] = {
        "val": {},
        "test": {},
        "baselines": {baseline_name: {"val": {}, "test": {}} for baseline_name in BASELINE_MODELS},
    }
    for split in ("val", "test"):
        if split in split_forecasts and len((split_forecast := split_forecasts[split]).origins):
            metrics[split] = _score_split(split_forecast, panel, experiment, error_scale)
            for baseline_name in BASELINE_MODELS:
                points = predict_baseline_points(baseline_name, panel, split_forecast, experiment)
                totals = Forecast(np.cumsum(points, axis=1)[:, np.array(experiment.totals, int) - 1])
                baseline_forecast = replace(split_forecast, forecast=Forecast(points, totals=totals))
                metrics["baselines"][baseline_name][split] = _score_split(
                    baseline_forecast, panel, experiment, error_scale
                )
    return metrics


def _score_split(
    split_forecast: SplitForecast, panel: Panel, experiment: ResolvedExperiment, error_scale: np.ndarray
) -> Scores:
    """Compute the overall scores, and those per hierarchy level and per total."""
    scores = compute_scores(rows := build_scored_rows(split_forecast, experiment, error_scale))
    if scores and panel.levels:
        level_indices = get_level_indices(panel)[rows.series]
        by_level = {
            name: compute_scores(rows[level_indices == index], False)
            for index, name in enumerate(dict.fromkeys(panel.levels))
        }
        scores["by_level"] = {name: group_scores for name, group_scores in by_level.items() if group_scores}
    if scores and experiment.totals:
        rows = build_scored_rows(split_forecast.to_totals(experiment.totals), experiment, error_scale)
        # The scale of a total is the per-step scale times its number of steps.
        by_total = {
            str(step_count): compute_scores(replace(rows[rows.step == index], scale=error_scale * step_count), False)
            for index, step_count in enumerate(experiment.totals, 1)
        }
        scores["totals"] = {step_count: group_scores for step_count, group_scores in by_total.items() if group_scores}
    return scores
