"""Computes metrics per group of scored rows, in one pass for any number of groups."""

import numpy as np
import pandas as pd

from forecaster.config.metrics import METRICS
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import Scores, compute_metric_terms

Pools = tuple[np.ndarray, np.ndarray]
"""The pool index of each row, and the group index of each pool. A metric's formula is applied to each pool."""


def compute_metric_by_group(rows: ScoredRows, labels: pd.Categorical, metric: str) -> np.ndarray:
    """Return `metric` for each category of `labels` (shape [row]); NaN where it is undefined."""
    return _average_pools(rows, metric, _assign_pools(rows, labels, METRICS[metric].pooling), len(labels.categories))


def compute_grouped_metrics(rows: ScoredRows, labels: pd.Categorical) -> dict[str, Scores]:
    """Return the `compute_scores` metrics of each non-empty category of `labels` (shape [row]), in category order."""
    group_count = len(labels.categories)
    metrics = {name: metric for name, metric in METRICS.items() if rows.levels or not metric.needs_quantiles}
    pools = {pooling: _assign_pools(rows, labels, pooling) for pooling in {item.pooling for item in metrics.values()}}
    metric_values = {}
    for name, metric in metrics.items():
        means = _average_pools(rows, name, pools[metric.pooling], group_count)
        metric_values[name] = [value if value == value else None for value in means.tolist()]
    row_counts = np.bincount(labels.codes, minlength=group_count).tolist()
    return {
        str(label): {name: values[index] for name, values in metric_values.items()} | {"count": row_counts[index]}
        for index, label in enumerate(labels.categories)
        if row_counts[index]
    }


def compute_all_grouped_metrics(rows: ScoredRows, row_labels: pd.DataFrame) -> Scores:
    """Return `compute_grouped_metrics` for each categorical column of `row_labels`, under the key by_COLUMN."""
    return {f"by_{name}": compute_grouped_metrics(rows, labels.array) for name, labels in row_labels.items()}


def _assign_pools(rows: ScoredRows, labels: pd.Categorical, pooling: str) -> Pools:
    group_count = len(labels.categories)
    keys = np.zeros(len(labels), np.int64) if pooling == "all" else rows.target.astype(np.int64)
    if pooling == "series":
        keys += rows.series.astype(np.int64) * len(rows.target_names)
    pool_indices, pool_keys = pd.factorize(keys * group_count + labels.codes)
    return pool_indices, pool_keys % group_count


def _average_pools(rows: ScoredRows, metric: str, pools: Pools, group_count: int) -> np.ndarray:
    pool_indices, pool_groups = pools
    terms = compute_metric_terms(rows, metric)
    is_defined = ~np.isnan(terms.values[0])
    with np.errstate(all="ignore"):
        pool_sizes = np.bincount(pool_indices, is_defined)
        values = terms.combine_means(
            *(np.bincount(pool_indices, np.where(is_defined, term, 0)) / pool_sizes for term in terms.values)
        )
        is_finite = np.isfinite(values)
        sums = np.bincount(pool_groups, np.where(is_finite, values, 0), group_count)
        return np.asarray(sums / np.bincount(pool_groups, is_finite, group_count))
