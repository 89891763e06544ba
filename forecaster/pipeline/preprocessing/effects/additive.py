"""Tests whether effects are terms instead of factors, and converts them."""

from dataclasses import replace

import numpy as np

from forecaster.pipeline.preprocessing.effects.backfitting import Backfitter, Estimate
from forecaster.pipeline.preprocessing.effects.baseline import compute_group_medians
from forecaster.pipeline.preprocessing.effects.indicators import Indicator
from forecaster.pipeline.preprocessing.effects.shrinkage import Z_SCORE_RANGE, shrink_effects, summarize_series

MAX_FACTOR = 20.0
"""The limit on the factor by which a step's effects change it, and on its inverse. Dividing by almost 0 would amplify
the noise."""
MAX_ERROR_RATIO = 0.98
"""Terms must fit this much better than factors, because a factor also suits levels that the training rows lack."""
NEIGHBOR_CYCLES = (-3, -2, -1, 1, 2, 3)
"""A row is compared with these rows of its phase. They share the error of its baseline, which would otherwise favor
terms on a constant level, and factors on a curved one."""


def compute_terms(estimate: Estimate) -> np.ndarray:
    """Return the effects in the target's units, shape [series, level]. NaN where a level has not occurred.

    Each occurrence is moved to the median baseline of its level, where terms are shrunk as factors are.
    """
    occurrences = estimate.occurrences
    median_baselines = _compute_median_baselines(estimate)
    baselines = median_baselines[occurrences.series, occurrences.levels]
    differences = np.exp(occurrences.log_baselines) * np.expm1(occurrences.values)
    occurrences = replace(occurrences, values=np.log(add_terms(baselines, differences) / baselines))
    summary = summarize_series(occurrences, estimate.noise, estimate.indicator.level_count)
    return np.asarray(np.expm1(shrink_effects(summary, estimate.prior)) * median_baselines)


def _compute_median_baselines(estimate: Estimate) -> np.ndarray:
    """Return shape [series, level]. At these baselines, a term and a factor with the same median effect agree."""
    occurrences = estimate.occurrences
    shape = estimate.log_effects.shape
    groups = np.ravel_multi_index((occurrences.series, occurrences.levels), shape)
    return np.exp(compute_group_medians(occurrences.log_baselines, groups, estimate.log_effects.size)).reshape(shape)


def detect_additive_effects(backfitter: Backfitter, estimates: list[Estimate], covariates: list[Indicator]) -> bool:
    """Return whether terms fit significantly better than the factors of `estimates`, which `backfitter` has removed.

    `covariates` are all covariate indicators. Their effects that are too small to be removed would act as noise.
    """
    steps = backfitter.steps
    residuals = backfitter.get_calendar_residuals()
    remainders = residuals.values.copy()
    for indicator in covariates:
        rows, levels, weights = indicator.compute_activation(steps)
        medians = np.nan_to_num(compute_group_medians(remainders[rows], levels, indicator.level_count))
        np.subtract.at(remainders, rows, weights * medians[levels])
    log_factors, terms = np.zeros((2, len(steps.series)))
    for estimate in estimates:
        rows, levels, weights = estimate.indicator.compute_activation(steps)
        equivalent_terms = np.expm1(estimate.log_effects) * _compute_median_baselines(estimate)
        for totals, table in ((log_factors, estimate.log_effects), (terms, equivalent_terms)):
            np.add.at(totals, rows, weights * table[steps.series[rows], levels])
    rows = np.flatnonzero((log_factors != 0) & ~np.isnan(terms + remainders))
    neighbors = np.clip(rows[:, None] + backfitter.period * np.array(NEIGHBOR_CYCLES), 0, len(terms) - 1)
    neighbor_residuals = np.where(steps.series[neighbors] == steps.series[rows, None], remainders[neighbors], 0)
    errors = remainders[rows] - np.median(np.nan_to_num(neighbor_residuals), axis=1)
    baselines = np.exp(residuals.log_baselines[rows])
    differences = np.log(add_terms(baselines, terms[rows]) / baselines) - log_factors[rows]
    gains = np.abs(errors) - np.abs(errors - differences)
    min_gain = max(Z_SCORE_RANGE[0] * np.linalg.norm(gains), (1 - MAX_ERROR_RATIO) * np.abs(errors).sum())
    return bool(gains.sum() > min_gain)


def add_terms(values: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Add `terms` to the positive `values`, within `MAX_FACTOR`. So a closed day stays 0, and no sign changes."""
    return np.where(values > 0, np.clip(values + terms, values / MAX_FACTOR, values * MAX_FACTOR), values)
