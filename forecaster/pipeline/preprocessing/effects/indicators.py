"""Indicators: inputs that are known in advance, and that assign some steps to one of their levels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel

NO_LEVEL = -1
MIN_REFERENCE_SHARE = 0.5
"""The share of rows at which a numeric covariate must equal its mode. Those rows give the baseline of the others."""
KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
"""Of the other values of such a covariate. Quantiles ensure that each level has enough occurrences."""
MAX_CATEGORY_COUNT = 64
"""Each category stores one effect for each series."""


@dataclass(frozen=True)
class Steps:
    """Steps of `panel`, which may lie after its last row. All arrays have shape [step]."""

    panel: Panel
    series: np.ndarray
    positions: np.ndarray
    get_covariate: Callable[[str], np.ndarray]

    @staticmethod
    def from_rows(panel: Panel) -> Steps:
        rows = Origins.from_ranges(np.zeros_like(panel.lengths), panel.lengths)
        return Steps(panel, rows.series, panel.get_positions(rows), panel.covariates.__getitem__)

    @staticmethod
    def from_origins(panel: Panel, origins: Origins, step_count: int) -> Steps:
        """Return the `step_count` steps after each origin, with the covariate values that are visible from it."""
        return Steps(
            panel,
            np.repeat(origins.series, step_count),
            (panel.get_positions(origins)[:, None] + np.arange(1, step_count + 1)).ravel(),
            lambda name: get_future_covariate(panel, name, origins, step_count).ravel(),
        )


class Activation(NamedTuple):
    """The steps at which an indicator is active. All arrays have shape [entry], and a step may have two entries."""

    step_indices: np.ndarray
    levels: np.ndarray
    weights: np.ndarray
    """The share of the level's effect that applies."""

    @staticmethod
    def from_levels(levels: np.ndarray) -> Activation:
        step_indices = np.flatnonzero(levels != NO_LEVEL)
        return Activation(step_indices, levels[step_indices], np.ones(len(step_indices), np.float32))


@dataclass(frozen=True)
class Indicator(ABC):
    """Its fields are stored in a run."""

    name: str

    @property
    @abstractmethod
    def level_count(self) -> int: ...

    @abstractmethod
    def compute_activation(self, steps: Steps) -> Activation: ...


@dataclass(frozen=True)
class CategoryIndicator(Indicator):
    """A categorical future covariate."""

    categories: list[str]
    """One for each level. The most frequent category is the reference, and has no level."""

    @property
    def level_count(self) -> int:
        return len(self.categories)

    def compute_activation(self, steps: Steps) -> Activation:
        level_by_code = np.append(find_name_indices(steps.panel.categories[self.name], self.categories), NO_LEVEL)
        return Activation.from_levels(level_by_code[np.nan_to_num(steps.get_covariate(self.name), nan=-1).astype(int)])


@dataclass(frozen=True)
class NumberIndicator(Indicator):
    """A numeric future covariate that is mostly at one value, such as a flag or a discount depth.

    The effect is interpolated between the knots, and is constant beyond them.
    """

    knots: list[float]
    """Sorted, one for each level."""
    reference_level: int
    """The index in `knots` of the mode, whose effect is 0."""

    @property
    def level_count(self) -> int:
        return len(self.knots)

    def compute_activation(self, steps: Steps) -> Activation:
        values = steps.get_covariate(self.name)
        step_indices = np.flatnonzero((values != self.knots[self.reference_level]) & ~np.isnan(values))
        fractional_levels = np.interp(values[step_indices], self.knots, np.arange(self.level_count))
        levels = (fractional_levels.astype(int)[:, None] + [0, 1]).ravel()
        weights = 1 - np.abs(np.repeat(fractional_levels, 2) - levels)
        is_active = (weights > 0) & (levels != self.reference_level)
        return Activation(np.repeat(step_indices, 2)[is_active], levels[is_active], weights[is_active])


def list_covariate_indicators(experiment: ResolvedExperiment, panel: Panel) -> list[Indicator]:
    """Return an indicator for each future covariate of `panel` that is categorical, or mostly at one value."""
    indicators = list[Indicator]()
    for name in experiment.covariates.future:
        values = panel.covariates[name][~np.isnan(panel.covariates[name])]
        distinct_values, counts = np.unique(values, return_counts=True)
        if len(distinct_values) < 2:
            continue
        mode, *other_values = distinct_values[np.argsort(-counts, kind="stable")[: MAX_CATEGORY_COUNT + 1]]
        if name in panel.categories:
            indicators.append(CategoryIndicator(name, [panel.categories[name][int(code)] for code in other_values]))
        elif counts.max() >= MIN_REFERENCE_SHARE * len(values):
            knots = np.union1d(np.quantile(values[values != mode], KNOT_QUANTILES, method="nearest"), [mode]).tolist()
            indicators.append(NumberIndicator(name, knots, knots.index(mode)))
    return indicators
