"""Computes the metrics listed in `config.metrics`, in the units of the data."""

from pkgutil import resolve_name
from typing import Any

import numpy as np

from forecaster.config.metrics import METRICS
from forecaster.scoring.formulas import MetricTerms, ScoredRows

SERIES, TARGET, STEP = AXES = range(3)
POOLED_AXES = {"all": AXES, "target": (SERIES, STEP), "series": (STEP,)}
Scores = dict[str, Any]


def compute_metric_terms(rows: ScoredRows, metric_name: str) -> MetricTerms:
    """Return the per-row terms of the metric `metric_name`, a key of `METRICS`, for `rows`."""
    with np.errstate(all="ignore"):
        terms: MetricTerms = resolve_name(METRICS[metric_name].formula)(rows)
    return terms


def compute_scores(rows: ScoredRows, details: bool = True) -> Scores:
    """Compute every applicable metric.

    Args:
        rows: Forecasts paired with actuals.
        details: Whether to add "by_target" and "by_step".
    Returns:
        Scores by metric name, None where undefined; {} if there are no rows.
    """
    if not len(rows.actual):
        return {}
    first_step = int(rows.step.min())
    shape = (
        int(rows.series.max()) + 1,
        len(rows.target_names),
        int(rows.step.max()) - first_step + 1 if details else 1,
    )
    cell_indices = (rows.series.astype(np.int64) * shape[1] + rows.target) * shape[2] + (
        rows.step - first_step
    ) * details

    def sum_by_cell(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cell_indices, values, int(np.prod(shape))).reshape(shape)

    row_counts = sum_by_cell(None)
    undefined_counts = {}
    columns: dict[int | None, dict[str, list[float | None]]] = {
        group_axis: {} for group_axis in [None, *(TARGET, STEP) * details]
    }
    for name, metric in METRICS.items():
        if metric.needs_quantiles and not rows.levels:
            continue
        terms = compute_metric_terms(rows, name)
        values = terms.values
        counts = row_counts
        if (is_undefined := np.isnan(values[0])).any():
            undefined_counts[name] = int(is_undefined.sum())
            values = [np.where(is_undefined, 0, entries) for entries in values]
            counts = sum_by_cell(~is_undefined)
        totals = [sum_by_cell(entries) for entries in values]
        for group_axis, column in columns.items():
            pooled_axes = tuple(axis for axis in POOLED_AXES[metric.pooling] if axis != group_axis)
            with np.errstate(all="ignore"):
                pooled_counts = counts.sum(pooled_axes, keepdims=True)
                column[name] = _compute_finite_means(
                    terms.combine_means(
                        *(entries.sum(pooled_axes, keepdims=True) / pooled_counts for entries in totals)
                    ),
                    group_axis,
                )

    def list_scores(group_axis: int | None) -> list[Scores]:
        return [
            dict(zip(columns[group_axis], entries, strict=True))
            for entries in zip(*columns[group_axis].values(), strict=True)
        ]

    scores = list_scores(None)[0] | {"count": len(rows.actual), "undefined": undefined_counts}
    if len(rows.levels) > 1:
        scores["nominal_coverage"] = round(rows.levels[-1] - rows.levels[0], 9)
    if details:
        scores["by_target"] = dict(zip(rows.target_names, list_scores(TARGET), strict=True))
        scores["by_step"] = {str(step): entries for step, entries in enumerate(list_scores(STEP), first_step)}
    return scores


def _compute_finite_means(values: np.ndarray, group_axis: int | None) -> list[float | None]:
    """Average the finite `values`, shape [series, target, step], per index of `group_axis`, or overall if None."""
    is_finite = np.isfinite(values)
    reduced_axes = tuple(axis for axis in AXES if axis != group_axis)
    sums = np.where(is_finite, values, 0).sum(reduced_axes)
    counts = is_finite.sum(reduced_axes)
    return [float(total / count) if count else None for total, count in zip(sums.flat, counts.flat, strict=True)]


def compute_row_contributions(rows: ScoredRows, metric_name: str) -> np.ndarray:
    """Decompose a metric into additive per-row contributions. A root or a ratio is linearized at the means.

    Args:
        rows: Forecasts paired with actuals.
        metric_name: A key of `METRICS`.
    Returns:
        Contributions of shape [row] that sum to the metric.
    """
    terms = compute_metric_terms(rows, metric_name)
    indices_by_pooling = {
        "all": 0 * rows.target,
        "target": rows.target,
        "series": rows.series * len(rows.target_names) + rows.target,
    }
    pool_indices = indices_by_pooling[METRICS[metric_name].pooling]
    is_defined = ~np.isnan(terms.values[0])
    with np.errstate(all="ignore"):
        pool_sizes = np.bincount(pool_indices, is_defined)
        means = [np.bincount(pool_indices, np.where(is_defined, term, 0)) / pool_sizes for term in terms.values]
        pool_scores = terms.combine_means(*means)
        contributions = pool_scores[pool_indices]
        for index, (term, mean) in enumerate(zip(terms.values, means, strict=True)):
            perturbed_scores = terms.combine_means(*means[:index], mean * (1 + 1e-6), *means[index + 1 :])
            contributions = contributions + np.nan_to_num((perturbed_scores - pool_scores) / (mean * 1e-6))[
                pool_indices
            ] * (term - mean[pool_indices])
        return (
            np.where(is_defined & np.isfinite(pool_scores)[pool_indices], contributions / pool_sizes[pool_indices], 0)
            / np.isfinite(pool_scores).sum()
        )


def compute_skill(score: float | None, reference_score: float | None) -> float | None:
    """Return the fraction by which `score` is below `reference_score`, or None if that is undefined."""
    return 1 - score / reference_score if reference_score and score is not None else None


def get_evaluation_split(metrics: dict[str, Scores]) -> str:
    """Return "test" if a run's `metrics` have test scores, else "val", whose scores may also be empty."""
    return "test" if metrics["test"] else "val"
