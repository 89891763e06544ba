"""Replaces censored sales by an estimate of demand, so that a model learns and forecasts demand."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.censoring import flag_censored_rows, replace_censored_targets
from forecaster.core.hierarchy import find_ancestors, get_bottom_level_mask
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.errors import format_count
from forecaster.models.base import State
from forecaster.pipeline.panel_cache import PanelCache
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.preprocessing.censoring_filter import DemandDistribution, filter_demand
from forecaster.pipeline.step_groupings import NO_GROUP, list_groupings

LEVEL_GAINS = (0.03, 0.1, 0.3)
"""From a slow seller, whose level needs months of sales, to a level that moves more than the noise."""
MAX_SELECTION_SERIES = 200
MAX_SELECTION_STEPS = 1000
"""With `MAX_SELECTION_SERIES`, the sample on which the gain is selected."""
LOOKBACK_STEPS = 400
LOOKBACK_CYCLES = 60
"""With `LOOKBACK_STEPS`, the history after which the filter has all but forgotten its start."""
BLOCK_VALUE_COUNT = 2_000_000
"""Series are filtered in blocks of about this many steps, which bounds the memory."""


@dataclass(frozen=True)
class CensoredValues:
    """Censored values of one target: their flat rows, and their demand as predicted from earlier rows."""

    rows: np.ndarray
    target: int
    distribution: DemandDistribution


@dataclass
class CensoringPreprocessor(Preprocessor):
    experiment: ResolvedExperiment
    column: str
    level_gain: float
    _cache: PanelCache[list[CensoredValues]] = field(default_factory=PanelCache, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.lookback = max(LOOKBACK_STEPS, LOOKBACK_CYCLES * self.experiment.primary_cycle)

    @classmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        """Select the level gain that predicts the uncensored training values best."""
        if not (column := experiment.censored):
            return None
        series = np.flatnonzero(get_bottom_level_mask(panel) & (stops > 0))
        is_sampled = np.isin(np.arange(len(panel.ids)), series[:: len(series) // MAX_SELECTION_SERIES + 1])
        sample = panel.select_series(is_sampled).slice_rows(stops[is_sampled] - MAX_SELECTION_STEPS, stops[is_sampled])
        candidates = [cls(experiment, column, gain) for gain in LEVEL_GAINS]
        return min(candidates, key=lambda candidate: candidate._compute_loss(sample))

    def _compute_loss(self, panel: Panel) -> float:
        """Return the sum over the series of the log mean squared error, in which their scales do not matter."""
        loss = 0.0
        for _, _, sales, is_censored, distribution in self._filter_series(panel, np.arange(len(panel.ids))):
            errors = np.where(is_censored, np.maximum(sales - distribution.mean, 0), sales - distribution.mean)
            loss += np.log(np.nansum(errors**2, axis=0) + 1e-100).sum()
        return loss

    def _filter_series(
        self, panel: Panel, series: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray, DemandDistribution]]:
        """For each block and target, yield its index and the rows, sales, flags and demand as [step, series]."""
        is_flagged = flag_censored_rows(panel, self.column)
        groupings = list_groupings(self.experiment, panel.timeline, includes_season=False)
        label_types = [np.min_scalar_type(grouping.count_groups(panel)) for grouping in groupings]
        row_labels = [
            (grouping.label_rows(panel) - NO_GROUP).astype(label_type)
            for grouping, label_type in zip(groupings, label_types, strict=True)
        ]
        lengths = panel.observed_lengths
        series = series[np.argsort(-lengths[series], kind="stable")]
        while len(series) and (step_count := lengths[series[0]]):
            block, series = np.split(series, [BLOCK_VALUE_COUNT // step_count + 1])
            steps = np.arange(step_count)[:, None]
            is_in_series = steps < lengths[block]
            rows = np.where(is_in_series, panel.offsets[block] + steps, 0)
            labels = [values[rows].astype(np.int32) for values in row_labels]
            for target, values in enumerate(panel.targets.T):
                sales = np.where(is_in_series, values[rows], np.nan)
                is_censored = is_flagged[rows] & ~np.isnan(sales)
                yield target, rows, sales, is_censored, filter_demand(sales, is_censored, labels, self.level_gain)

    def _find_censored_values(self, panel: Panel) -> list[CensoredValues]:
        series = np.unique(find_series_indices(panel.offsets, np.flatnonzero(flag_censored_rows(panel, self.column))))
        blocks = self._filter_series(panel, series[get_bottom_level_mask(panel)[series]]) if len(series) else ()
        return [
            CensoredValues(rows[is_censored], target, distribution[is_censored])
            for target, rows, _, is_censored, distribution in blocks
        ]

    def estimate_demand(self, panel: Panel, is_sampled: bool = False) -> Panel:
        """Return `panel` with demand instead of censored sales, and without the flag column.

        Args:
            panel: The sales and their flags.
            is_sampled: Whether demand is a reproducible draw instead of the expected value. Expected values vary less
                than demand does, so intervals that are calibrated on them would be too narrow.
        """
        targets = panel.targets.copy()
        for values in self._cache.get_or_compute(panel, self._find_censored_values):
            sales = panel.targets[values.rows, values.target]
            series = find_series_indices(panel.offsets, values.rows)
            locations = Origins(series, values.rows - panel.offsets[series])
            demand = (
                values.distribution.compute_tail_quantiles(sales, _draw_uniform_values(panel, locations))
                if is_sampled
                else values.distribution.compute_tail_moments(sales)[0]
            )
            # Before a series has a level, positive sales are the only estimate.
            demand = np.where(np.isnan(demand) & (sales > 0), sales, demand)
            targets[values.rows, values.target] = demand
            if panel.levels:
                indices, ancestors = find_ancestors(panel, locations)
                lost_sales = (np.nan_to_num(demand - sales) * panel.is_active_at(locations))[indices]
                np.add.at(targets[:, values.target], panel.get_flat_rows(ancestors), lost_sales)
        return replace_censored_targets(panel, self.column, targets)

    def apply(self, panel: Panel) -> Adjustment:
        return Adjustment(
            self.estimate_demand(panel), lambda forecast, _: forecast, lambda: self._describe_choices(panel)
        )

    def to_state(self) -> State:
        return {"level_gain": self.level_gain}

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self:
        return cls(experiment, str(experiment.censored), state["level_gain"])

    def _describe_choices(self, panel: Panel) -> list[str]:
        is_bottom = panel.repeat_per_row(get_bottom_level_mask(panel))
        is_censored = flag_censored_rows(panel, self.column)[is_bottom & ~np.isnan(panel.targets).all(axis=1)]
        return [
            f"{self.column} flags {format_count(int(is_censored.sum()), 'step')} ({is_censored.mean():.0%}), which the "
            "model sees as estimated demand. They are not scored, so the scores may understate demand"
        ]


def _draw_uniform_values(panel: Panel, locations: Origins) -> np.ndarray:
    """Return values in (0, 1) that depend only on the series id and the time, so that every command draws alike."""
    id_hashes = pd.util.hash_array(np.array(panel.ids, object))[locations.series]
    hashes = pd.util.hash_array(id_hashes + panel.get_positions(locations).astype(np.uint64))
    return np.asarray(((hashes >> 32) + 0.5) / 2**32)
