"""Detects common problems of a trained model. Each message suggests a change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forecaster.config.registry import get_model_entry
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import SplitForecast
from forecaster.core.panel import Panel
from forecaster.errors import format_list
from forecaster.models.base import EpochRecord
from forecaster.pipeline.baseline_metrics import predict_baseline_points
from forecaster.pipeline.job_result import JobResult
from forecaster.scoring.metrics import get_evaluation_split

MIN_RELATIVE_BIAS = 0.1
FLAT_FORECAST_MESSAGE = (
    "The recursive forecast goes flat: its later steps hardly move while the data does. Try `strategy: direct` "
    "with `horizon` as long as you need, a longer n_steps, or covariates.calendar."
)


@dataclass(frozen=True)
class Finding:
    """A problem of a trained model. `code` identifies the check, and stays the same when `message` is reworded."""

    code: str
    message: str


def diagnose_model(job_result: JobResult, metrics: dict[str, Any], panel: Panel) -> list[Finding]:
    """Check a model's accuracy, bias, training history and interval coverage.

    Args:
        job_result: The forecasts and the training history.
        metrics: The scores of the model and the baselines, by split.
        panel: The data that the model was evaluated on.
    Returns:
        One finding per problem.
    """
    experiment = job_result.experiment
    split = get_evaluation_split(metrics)
    findings = (
        [*_check_training_history(job_result.history, experiment)]
        if get_model_entry(experiment.model).is_network
        else []
    )
    recursive_forecasts = [
        job_result.split_forecasts.get("chained"),
        job_result.split_forecasts.get(split) if experiment.strategy == "recursive" else None,
    ]
    if any(
        split_forecast and is_flat_forecast(split_forecast.forecast.points, split_forecast.actual)
        for split_forecast in recursive_forecasts
    ):
        findings.append(Finding("flat_forecast", FLAT_FORECAST_MESSAGE))
    if not metrics[split]:
        return findings
    baselines = {name: scores[split] for name, scores in metrics["baselines"].items()}
    baseline_findings = _compare_with_baselines(metrics[split], baselines, experiment, split)
    return [
        *baseline_findings,
        *_check_persistence(job_result.split_forecasts[split], panel, experiment),
        *_check_bias(job_result.split_forecasts[split], experiment, split),
        *findings,
        *_check_coverage(metrics[split], experiment),
        *_check_series_coverage(job_result.split_forecasts[split], panel, experiment),
    ]


def is_flat_forecast(points: np.ndarray, actual: np.ndarray) -> bool:
    """Test whether most forecasts span under 5% of the actual range in the second half of their steps.

    Args:
        points: Point forecasts, shape [origin, step, target].
        actual: The values to compare with, in the same shape.
    Returns:
        Whether they do; False if half the horizon is under four steps.
    """
    half = points.shape[1] // 2
    points = points[:, half:]
    actual = actual[:, half:]
    if half < 4:
        return False
    ranges = [
        np.nan_to_num(np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1)) for values in (points, actual)
    ]
    return bool(np.mean(ranges[0] < 0.05 * ranges[1]) > 0.5)


def _is_auto(experiment: ResolvedExperiment) -> bool:
    """Whether the model is selected automatically, so that no message may advise `model: auto`."""
    return experiment.capabilities.refits_on_validation


def _compare_with_baselines(
    scores: dict[str, Any], baselines: dict[str, Any], experiment: ResolvedExperiment, split: str
) -> Iterator[Finding]:
    metric = experiment.objective.select_primary_metric(scores)
    name = min(baselines, key=lambda name: baselines[name][metric])
    if scores[metric] > baselines[name][metric] * 1.000001 + 1e-6:
        advice = "covariates that drive the target" if _is_auto(experiment) else "`model: auto`, or a longer n_steps"
        yield Finding(
            "worse_than_baseline",
            f"The model loses to {name.replace('_', ' ')} on the {split} rows: {metric.upper()} {scores[metric]:.3g} "
            f"against {baselines[name][metric]:.3g}. Try {advice}; or use `model: {name}`.",
        )


def _check_persistence(
    split_forecast: SplitForecast, panel: Panel, experiment: ResolvedExperiment
) -> Iterator[Finding]:
    """Report a model that stays near the last observed value and barely improves on the naive forecast."""
    if get_model_entry(experiment.model).capabilities.is_baseline:
        return
    naive_points = predict_baseline_points("naive", panel, split_forecast, experiment)
    is_observed = ~np.isnan(split_forecast.actual)
    forecast_change, actual_change = (
        np.where(is_observed, np.abs(values - naive_points), 0).sum(axis=(1, 2))
        for values in (split_forecast.forecast.points, split_forecast.actual)
    )
    forecast_change, actual_change = (
        np.bincount(split_forecast.origins.series, values) for values in (forecast_change, actual_change)
    )
    absolute_error = np.bincount(
        split_forecast.origins.series,
        np.where(is_observed, np.abs(split_forecast.forecast.points - split_forecast.actual), 0).sum(axis=(1, 2)),
    )
    if (
        (has_change := actual_change > 0).any()
        and np.median(forecast_change[has_change] / actual_change[has_change]) < 0.3
        and np.median(absolute_error[has_change] / actual_change[has_change]) > 0.97
    ):
        yield Finding(
            "repeats_last_value",
            "The model only repeats the last value, so its plot looks better than it is. The series may be a random "
            "walk. Try covariates that lead the target; or use `model: naive`.",
        )


def _check_bias(split_forecast: SplitForecast, experiment: ResolvedExperiment, split: str) -> Iterator[Finding]:
    """Report a bias that is consistent across origins or, if there are few origins, across series."""
    is_observed = ~np.isnan(split_forecast.actual)
    errors, actual = (
        np.where(is_observed, values, 0).sum(axis=1)
        for values in (split_forecast.forecast.points - split_forecast.actual, split_forecast.actual)
    )
    series_indices = np.unique(split_forecast.origins.series, return_inverse=True)[1]
    origin_rows = pd.Series(split_forecast.origins.rows)
    groups = (origin_rows.groupby(series_indices).transform("max") - origin_rows).to_numpy() // experiment.horizon
    groups = np.unique(groups, return_inverse=True)[1]
    groups = groups if groups.max() >= 7 else series_indices
    for name, error, total, values in zip(
        experiment.target, errors.T, actual.sum(axis=0), split_forecast.actual.T, strict=True
    ):
        group_errors = np.bincount(groups, error)
        if (
            len(group_errors) < 8
            or total <= 0.8 * np.nansum(np.abs(values))
            or abs(group_errors.sum()) < MIN_RELATIVE_BIAS * total
        ):
            continue
        if abs(group_errors.mean()) > 3 * group_errors.std(ddof=1) / np.sqrt(len(group_errors)):
            is_low_median = group_errors.sum() < 0 and experiment.point == "median"
            advice = (
                "Medians do not add up; try `point: mean`."
                if is_low_median
                else f"Try {'' if _is_auto(experiment) else '`model: auto`, or '}a later split.train."
            )
            direction = "low" if group_errors.sum() < 0 else "high"
            yield Finding(
                "bias",
                f"The forecasts of {name} run {abs(group_errors.sum()) / total:.0%} too {direction} "
                f"throughout the {split} rows, so orders based on them would too. {advice}",
            )


def _check_training_history(history: list[EpochRecord], experiment: ResolvedExperiment) -> Iterator[Finding]:
    """Report overfitting, and training that ended before convergence."""
    if len(history) < 2:
        return
    loss = np.array([epoch["loss"] for epoch in history])
    has_val = history[0]["val_loss"] is not None
    monitored_loss = np.array([epoch["val_loss"] for epoch in history]) if has_val else loss
    best_epoch = int(np.argmin(monitored_loss))
    recent_epoch_count = max(1, len(history) // 5)
    final_loss = float(np.median(monitored_loss[-min(recent_epoch_count, 5) :]))
    if (
        has_val
        and final_loss > 1.25 * monitored_loss[best_epoch]
        and loss[-1] < 0.75 * loss[best_epoch]
        and final_loss > 1.5 * loss[-1]
    ):
        keeps_best = experiment.callbacks.checkpoint or experiment.callbacks.early_stopping
        yield Finding(
            "overfitting",
            f"The model overfits: after epoch {best_epoch + 1} the training loss kept falling while the "
            f"validation loss rose by {final_loss / max(monitored_loss[best_epoch], 1e-12) - 1:.0%}. "
            "Try fewer units, model.dropout: 0.2 or "
            f"training.weight_decay: 0.1{'' if keeps_best else ', and turn callbacks.early_stopping on'}.",
        )
    earlier_best_loss = monitored_loss[:-recent_epoch_count].min()
    is_negligible = monitored_loss[best_epoch] < 1e-3 * max(monitored_loss[0], 1)
    if (
        len(history) == experiment.training.epochs
        and monitored_loss[-1] < 0.95 * earlier_best_loss
        and not is_negligible
    ):
        yield Finding(
            "not_converged",
            f"Training stopped while still improving: "
            f"the loss fell by {1 - monitored_loss[-1] / earlier_best_loss:.0%} near the end. "
            f"Try training.epochs: {3 * len(history)}.",
        )


def _check_coverage(scores: dict[str, Any], experiment: ResolvedExperiment) -> Iterator[Finding]:
    coverage = scores.get("coverage")
    nominal = scores.get("nominal_coverage")
    if coverage is None or nominal is None:
        return
    # Errors are correlated across the steps of one forecast, which reduces the effective sample size.
    standard_error = np.sqrt(nominal * (1 - nominal) * np.sqrt(experiment.horizon) / scores["count"])
    if nominal - coverage > max(0.5 * (1 - nominal), 2 * standard_error):
        yield Finding(
            "low_coverage",
            f"The intervals are too narrow: the {nominal:.0%} interval covers {coverage:.0%} of the values. "
            "Try a longer split.val, or `transform: log` if the errors grow with the level.",
        )


def _check_series_coverage(
    split_forecast: SplitForecast, panel: Panel, experiment: ResolvedExperiment
) -> Iterator[Finding]:
    """Report series with very low interval coverage, which good overall coverage can hide."""
    quantiles = split_forecast.forecast.quantiles
    levels = experiment.quantiles
    if quantiles is None or len(levels) < 2 or len(panel.ids) == 1:
        return
    is_covered = (quantiles[..., 0] <= split_forecast.actual) & (split_forecast.actual <= quantiles[..., -1])
    covered_counts, observed_counts = (
        np.bincount(split_forecast.origins.series, mask.sum(axis=(1, 2)))
        for mask in (is_covered, ~np.isnan(split_forecast.actual))
    )
    nominal = levels[-1] - levels[0]
    # One forecast can miss at all its steps by chance, so a series needs several origins to be evaluated.
    has_enough_data = (np.bincount(split_forecast.origins.series) >= 4) & (observed_counts >= 16)
    if len(undercovered := np.flatnonzero(has_enough_data & (covered_counts < nominal / 2 * observed_counts))):
        series_list = format_list(
            [f"{panel.ids[index]} ({covered_counts[index] / observed_counts[index]:.0%})" for index in undercovered]
        )
        yield Finding(
            "low_series_coverage",
            f"The {nominal:.0%} interval covers far fewer of the values of {series_list}. "
            f"{'Train' if _is_auto(experiment) else 'Try `model: auto`, or train'} such series apart from the others.",
        )
