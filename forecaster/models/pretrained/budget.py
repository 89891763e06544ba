"""Fits a pretrained model into a compute budget: first by its settings, then by the origins that it forecasts from.

Costs are counted as in `PipelineAdapter.estimate_costs`, and never timed, so a run repeats on any machine.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from forecaster.config import options
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_series_means
from forecaster.models.base import Task
from forecaster.models.pretrained.chronos import (
    CROSS_LEARNING_SERIES,
    Pretrained,
    count_channels,
    resolve_cross_learning,
)
from forecaster.models.pretrained.pipeline_adapter import PipelineAdapter

FUTURE_SHARE = 0.5
"""Of the budget, the most for the forecast past the end of the data, which is the one that users act on."""
WEIGHTING_SHARE = 0.2
"""Of the budget, the part that is reserved for the validation origins on which the blend's weights are fitted."""
MIN_WEIGHTING_ORIGINS = 16
"""Settings are reduced until this many origins fit `WEIGHTING_SHARE`. Fewer cannot tell two models apart."""
MAX_COVARIATES = 4
"""Each covariate costs as much as a target, and those that correlate best give most of the gain."""
PREFERRED_CONTEXT = 1024
"""Down to this, the context is shortened before any covariate is dropped."""
MIN_CONTEXT = 512
"""It holds a year of days, or three weeks of hours. With less, validation can favor a model that then fails in another
season, so fewer series are forecast instead."""
NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class OriginSchedule:
    """The origins at which the pretrained model runs. Arrays have shape [series], and hold timeline positions.

    It depends on no request, so a forecast is the same whichever other origins are requested with it.
    """

    ids: list[str]
    test_starts: np.ndarray
    test_intervals: np.ndarray
    """The steps between the scheduled origins from `test_starts` on, or 0 for none."""
    future_starts: np.ndarray
    """Every origin from here on is scheduled. `NEVER` for a series that the budget does not cover."""

    @property
    def is_covered(self) -> np.ndarray:
        """A mask, shape [series], of the series whose future forecasts use the pretrained model."""
        return np.asarray(self.future_starts != NEVER)

    def flag_origins(self, panel: Panel, origins: Origins) -> np.ndarray:
        """Return a mask, shape [origin], of the scheduled origins. A new series is covered if all others are."""
        series = find_name_indices(panel.ids, self.ids)[origins.series]
        positions = panel.get_positions(origins)
        test_steps = positions - self.test_starts[series]
        intervals = self.test_intervals[series]
        is_test_origin = (intervals > 0) & (test_steps >= 0) & (test_steps % np.maximum(intervals, 1) == 0)
        return np.where(series < 0, self.is_covered.all(), is_test_origin | (positions >= self.future_starts[series]))

    def to_state(self) -> dict[str, Any]:
        return {
            "ids": self.ids,
            "test_starts": self.test_starts,
            "test_intervals": self.test_intervals,
            "future_starts": self.future_starts,
        }


@dataclass(frozen=True)
class BudgetPlan:
    """How a budget is spent."""

    model_options: options.Pretrained
    schedule: OriginSchedule
    weighting_origin_count: int
    """The number of validation origins that the rest of the budget pays for."""


def plan_budget(experiment: ResolvedExperiment, adapter: PipelineAdapter, task: Task, budget: float) -> BudgetPlan:
    """Spend `budget` on the future forecast, the weights and the test origins, in that order and largest series first.

    Args:
        experiment: The experiment of the pretrained model, with the settings that it would have without a budget.
        adapter: The loaded model.
        task: The training and validation rows. Of the test rows, it has only their count.
        budget: The total cost of a training run.
    Returns:
        The most accurate settings that fit, and the origins to use them at.
    """
    panel = task.panel
    test_lengths = np.zeros(len(panel.ids), int) if task.fold.test_lengths is None else task.fold.test_lengths
    lengths = panel.observed_lengths + test_lengths
    for model_options in _iter_reduced_options(experiment, panel):
        costs = count_channels(experiment, model_options.covariates, adapter, panel) * adapter.estimate_costs(
            np.minimum(lengths, model_options.context), experiment.max_lead, model_options.augmentation
        )
        explanation_cost = _estimate_explanation_cost(experiment, model_options, panel, costs)
        if (
            costs.sum() + explanation_cost <= FUTURE_SHARE * budget
            and MIN_WEIGHTING_ORIGINS * costs.mean() <= WEIGHTING_SHARE * budget
        ):
            break
    # A group of series that are read together runs as a whole or not at all.
    group_size = min(len(costs), CROSS_LEARNING_SERIES)
    is_affordable = bool(np.sort(costs)[-group_size:].sum() <= WEIGHTING_SHARE * budget)
    uses_cross_learning = is_affordable and resolve_cross_learning(model_options, adapter, panel)
    model_options = model_options.copy_with_changes(cross_learning=uses_cross_learning)
    group_size = group_size if uses_cross_learning else 1

    order = _rank_series(panel, group_size)
    is_covered = _allocate_shares(costs, order, FUTURE_SHARE * budget - explanation_cost, group_size) == 1
    is_covered[order[0]] = True
    remaining_budget = budget - explanation_cost - costs[is_covered].sum()
    test_counts = np.ceil(test_lengths / experiment.stride)
    # Intervals adapt to the errors of forecasts that are one horizon apart, and those may be no test origins.
    residual_counts = np.ceil(test_lengths / experiment.horizon) * bool(experiment.horizon % experiment.stride)
    test_costs = costs * (test_counts + residual_counts) * is_covered
    shares = _allocate_shares(test_costs, order, remaining_budget - WEIGHTING_SHARE * budget, group_size) * is_covered
    sparse_intervals = experiment.stride * np.ceil(1 / np.maximum(shares, 1e-9)) * (shares * test_counts >= 1)
    test_starts = panel.start_positions + panel.observed_lengths - 1
    schedule = OriginSchedule(
        panel.ids,
        test_starts,
        np.where(shares == 1, 1, sparse_intervals).astype(np.int64),
        np.where(is_covered, test_starts.astype(np.int64) + test_lengths, NEVER),
    )
    weighting_budget = remaining_budget - (shares * test_costs).sum()
    return BudgetPlan(model_options, schedule, max(1, int(weighting_budget / costs[is_covered].mean())))


def _iter_reduced_options(experiment: ResolvedExperiment, panel: Panel) -> Iterator[options.Pretrained]:
    """Yield ever cheaper settings. Those that gain least for their cost are given up first."""
    model_options = experiment.model
    assert isinstance(model_options, options.Pretrained)
    context = model_options.context
    covariate_count = min(MAX_COVARIATES, len(panel.covariates))
    yield model_options.copy_with_changes(covariates=covariate_count)
    preferred_context = min(context, PREFERRED_CONTEXT)
    min_context = min(context, MIN_CONTEXT)
    for reduced_context, reduced_count in (
        (context, covariate_count),
        *((preferred_context, count) for count in range(max(covariate_count, 1), 0, -1)),
        (min_context, 1),
        (min_context, 0),
    ):
        yield model_options.copy_with_changes(
            augmentation=False, context=reduced_context, covariates=min(reduced_count, covariate_count)
        )


def _estimate_explanation_cost(
    experiment: ResolvedExperiment, model_options: options.Pretrained, panel: Panel, costs: np.ndarray
) -> float:
    """Return the cost of the effects table, which forecasts a few series again for each input that the model reads."""
    input_count = (model_options.covariates or 0) + bool(experiment.covariates.holidays)
    return float(input_count * min(len(panel.ids), Pretrained.max_origins) * costs.mean())


def _rank_series(panel: Panel, group_size: int) -> np.ndarray:
    """Return the series indices by falling mean absolute value. Groups that are read together stay together."""
    sizes = np.nansum(compute_series_means(np.abs(panel.targets), panel.offsets), axis=1)
    groups = np.arange(len(sizes)) // group_size
    return np.argsort(-np.bincount(groups, sizes)[groups], kind="stable")


def _allocate_shares(costs: np.ndarray, order: np.ndarray, budget: float, group_size: int) -> np.ndarray:
    """Pay `costs`, shape [series], in `order`, and return the share of each that is paid. It is equal in a group."""
    groups = np.arange(len(costs)) // group_size
    group_order = np.array(list(dict.fromkeys(groups[order].tolist())))
    group_costs = np.bincount(groups, costs)[group_order]
    available = budget - (np.cumsum(group_costs) - group_costs)
    shares = np.empty(len(group_costs))
    shares[group_order] = np.where(group_costs > 0, np.clip(available / np.maximum(group_costs, 1), 0, 1), 1)
    return np.asarray(shares[groups])
