"""Detects drift: published forecasts that are less accurate than the model was at evaluation."""

from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.alerts import Alert
from forecaster.core.forecast import SplitForecast
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.diagnostics.change_alerts import format_subject
from forecaster.runs.run import Run
from forecaster.scoring.metrics import get_evaluation_split

MAX_ERROR_HISTORY_STEPS = 28
MIN_DRIFT_STEPS = 3
MIN_DRIFT_RATIO = 1.25
"""Of observed to expected error. An evaluation misses the later errors by this much without any drift."""
POOLED_DRIFT_MARGIN = 1.5
"""It is added to that ratio for one error: two standard deviations of an absolute normal error over its mean."""
SERIES_DRIFT_MARGIN = 2.5
"""The same for each series' own errors. It is larger, since many series are tested."""
MAX_ERROR_RATIO = 4
"""A series' errors are clipped at this many times the expected error, so that one outlier is no drift."""
SERIES_MEMORY_STEPS = 14
"""The time constant of each series' mean error. Its mean age is that of the pooled errors."""
ErrorHistory = list[tuple[float, float]]


def get_expected_errors(run: Run) -> list[float | None]:
    """Return the evaluation MASE at each forecast step of `run`; None for a step without a score."""
    if run.record.source or not (scores := run.metrics[get_evaluation_split(run.metrics)]):
        return run.record.expected
    by_step = scores["by_step"]
    return [by_step.get(str(step + 1), {}).get("mase") for step in range(run.experiment.horizon)]


def extend_error_history(errors: ErrorHistory, metrics: dict[str, Any], expected: list[float | None]) -> ErrorHistory:
    """Append the latest errors to the history.

    Args:
        errors: (observed MASE, expected MASE) pairs, oldest first.
        metrics: The scores of the previous forecast on the new rows.
        expected: The expected MASE at each step. Where it is missing, that of seasonal naive on the same rows is used.
    Returns:
        The last `MAX_ERROR_HISTORY_STEPS` pairs.
    """
    for step, scores in metrics["test"].get("by_step", {}).items():
        expected_error = _get_expected_mase(step, metrics, expected)
        errors = (
            [*errors, (scores["mase"], expected_error)] if scores["mase"] is not None and expected_error else errors
        )
    return errors[-MAX_ERROR_HISTORY_STEPS:]


def _get_expected_mase(step: str, metrics: dict[str, Any], expected: list[float | None]) -> float | None:
    naive_error: float | None = metrics["baselines"]["seasonal_naive"]["test"]["by_step"][step]["mase"]
    return (expected[int(step) - 1] if int(step) <= len(expected) else None) or naive_error


def detect_drift(errors: ErrorHistory, series_count: int) -> tuple[float, bool]:
    """Test whether the observed errors exceed the expected errors by more than chance.

    Args:
        errors: (observed MASE, expected MASE) pairs.
        series_count: The number of series. It is capped at four, because errors are correlated across series.
    Returns:
        The ratio of observed to expected error, and whether it indicates drift.
    """
    ratio = sum(error for error, _ in errors) / sum(expected_error for _, expected_error in errors)
    return ratio, len(errors) >= MIN_DRIFT_STEPS and ratio > _compute_pooled_threshold(len(errors), series_count)


def _compute_pooled_threshold(step_count: float, series_count: int) -> float:
    return float(MIN_DRIFT_RATIO + POOLED_DRIFT_MARGIN / np.sqrt(step_count * min(series_count, 4)))


def extend_series_errors(
    previous_table: pd.DataFrame, forecast: SplitForecast, panel: Panel, expected_errors: np.ndarray
) -> pd.DataFrame:
    """Add the latest errors to each series' recent ones.

    Args:
        previous_table: The previous run's result of this function, or an empty table.
        forecast: The model's previous forecast, with the actual values. It has at most one origin per series.
        panel: Supplies the series and targets.
        expected_errors: The expected absolute errors, in the shape of `forecast.actual`.
    Returns:
        A row for each series and target: `ratio`, the decaying mean of observed over expected error; `weight`, the
        steps that this mean is worth; and `expected`, the latest expected error.
    """
    index = pd.MultiIndex.from_product([panel.ids, panel.target_names], names=["series", "target"])
    table = previous_table.reindex(columns=[*index.names, "ratio", "weight", "expected"])
    table = table.astype(dict.fromkeys(index.names, "str")).set_index(index.names).reindex(index).astype(float)
    means, weights, expected = (
        table[name].fillna(0).to_numpy(copy=True).reshape(len(panel.ids), -1) for name in table.columns
    )
    series = forecast.origins.series
    ratios = np.minimum(np.abs(forecast.actual - forecast.forecast.points) / expected_errors, MAX_ERROR_RATIO)
    for step in range(ratios.shape[1]):
        origins, targets = np.nonzero(~np.isnan(ratios[:, step]))
        cells = series[origins], targets
        weights[cells] = weights[cells] * (1 - 1 / SERIES_MEMORY_STEPS) + 1
        means[cells] += (ratios[origins, step, targets] - means[cells]) / weights[cells]
        expected[cells] = expected_errors[origins, step, targets]
    columns = {"ratio": means.ravel(), "weight": weights.ravel(), "expected": expected.ravel()}
    return pd.DataFrame(columns, index).query("weight > 0").reset_index()


def compute_expected_errors(
    forecast: SplitForecast, metrics: dict[str, Any], expected: list[float | None], error_scale: np.ndarray
) -> np.ndarray:
    """Return the expected absolute errors of `forecast`. `error_scale` is MASE's, shape [series, target]."""
    mases = np.full(forecast.actual.shape[1], np.nan)
    for step in metrics["test"].get("by_step", {}):
        mases[int(step) - 1] = _get_expected_mase(step, metrics, expected) or np.nan
    return np.asarray(error_scale[forecast.origins.series, None] * mases[:, None])


def detect_series_drift(series_errors: pd.DataFrame, panel: Panel, horizon: int) -> list[Alert]:
    """Return a `drift` alert for each series whose own errors stay too large, largest excess first.

    Args:
        series_errors: The result of `extend_series_errors`.
        panel: Supplies the series. The sums of a hierarchy get no alert.
        horizon: The steps of each forecast that the errors affect.
    """
    series = find_name_indices(series_errors["series"].tolist(), panel.ids)
    rows = series_errors.assign(index=series, error=series_errors["ratio"] * series_errors["expected"])
    # The decay makes the weight of `MIN_DRIFT_STEPS` steps a little lower than their count.
    is_drifted = (rows["weight"] > MIN_DRIFT_STEPS - 1) & (
        rows["ratio"] > MIN_DRIFT_RATIO + SERIES_DRIFT_MARGIN / np.sqrt(rows["weight"])
    )
    rows = rows[is_drifted & get_bottom_level_mask(panel)[series]].sort_values("error", ascending=False, kind="stable")
    indices = rows["index"].to_numpy()
    times = panel.format_times(Origins(indices, panel.observed_lengths[indices] - 1))
    return [
        Alert(
            row.series,
            row.target,
            time,
            "drift",
            row.error,
            row.expected,
            f"The recent errors in {format_subject(panel, index, row.target)} are at least {row.ratio:.1f} times "
            "what was expected. Pass --refit next time.",
            horizon,
        )
        for row, index, time in zip(rows.itertuples(index=False), indices, times, strict=True)
    ]


def is_drift_widespread(series_errors: pd.DataFrame) -> bool:
    """Whether the errors of all series together stay too large once clipped, so that no few values are the cause."""
    if series_errors.empty:
        return False
    threshold = _compute_pooled_threshold(series_errors["weight"].mean(), len(series_errors))
    return bool(series_errors["ratio"].mean() > threshold)
