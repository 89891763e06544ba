"""Hides one-off outliers, temporary changes and level shifts from a model, and applies those that last to its forecast.

A model has no training example of a one-off, so it extrapolates it, or repeats it a year later.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, expand_level_axis
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.core.recent_statistics import get_recent_value_count
from forecaster.core.timeline import DAY, YEAR
from forecaster.errors import format_count, format_list
from forecaster.features.lag_features import get_short_periods
from forecaster.models.base import State
from forecaster.models.parallel import list_series_blocks
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.preprocessing.intervention_detection import (
    AdjustedSeries,
    Deviations,
    Intervention,
    TimeScales,
    measure_deviations,
    remove_interventions,
)

MIN_HALF_LIFE = 1.75
"""In steps. Two unusual rows are more often one late order, and five are seldom anything but a new level."""
DATE_TOLERANCE = 35 * DAY
"""The range of Easter, which also covers the drift of lunar holidays."""
HISTORY_YEARS = 4
"""Enough years to tell a yearly event from chance. Older ones say little about today's series."""
BLOCK_ROWS = 50_000
"""Temporary arrays of this size stay in the cache."""
NAMED_INTERVENTION_COUNT = 3
"""As many as fit on one line."""


@dataclass
class Interventions(Preprocessor):
    experiment: ResolvedExperiment
    scales: TimeScales
    ids: list[str]
    stop_positions: np.ndarray
    """For each of `ids`, the position after its last fitted row."""

    def __post_init__(self) -> None:
        self.lookback = self.scales.history

    @classmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        if not experiment.capabilities.adjusts_targets:
            return None
        timeline = panel.timeline
        cycle = next(iter(get_short_periods(experiment, timeline)), 1)
        window = get_recent_value_count(cycle)
        steps_per_day = 0 if timeline.unit == "step" else DAY / timeline.step_duration
        # Where the cycle is a year, or a step is, the expected value has the yearly events already.
        steps_per_year = YEAR / DAY * steps_per_day if cycle < YEAR / DAY * steps_per_day / 2 else 0
        scales = TimeScales(
            cycle,
            window,
            half_life=max(MIN_HALF_LIFE, steps_per_day / 2),
            year=steps_per_year,
            date_tolerance=round(DATE_TOLERANCE / DAY * steps_per_day),
            history=HISTORY_YEARS * max(round(steps_per_year) + 1, window),
        )
        return cls(experiment, scales, panel.ids, panel.start_positions + stops)

    def apply(self, panel: Panel) -> Adjustment:
        targets = panel.targets.copy()
        factors = np.ones_like(targets)
        interventions = list[tuple[int, Intervention]]()
        for series, target, adjusted in self._iter_adjusted_series(panel):
            rows = slice(*panel.offsets[series : series + 2])
            targets[rows, target] = adjusted.values
            factors[rows, target] = adjusted.factors
            interventions += [(series, intervention) for intervention in adjusted.interventions]
        if not interventions:
            return Adjustment(panel, lambda forecast, _: forecast)

        def restore(forecast: Forecast, origins: Origins) -> Forecast:
            rows = np.clip(origins.rows, 0, np.maximum(panel.lengths[origins.series] - 1, 0))
            origin_factors = factors[panel.offsets[origins.series] + rows, None]
            return forecast.map_arrays(lambda values: values * expand_level_axis(origin_factors, values))

        return Adjustment(
            replace(panel, targets=targets), restore, lambda: [_describe_interventions(interventions, panel)]
        )

    def _iter_adjusted_series(self, panel: Panel) -> Iterator[tuple[int, int, AdjustedSeries]]:
        """Yield the series index, the target index and the adjustment of each column with an intervention."""
        indices = find_name_indices(panel.ids, self.ids)
        fitted_row_counts = np.where(indices < 0, 0, self.stop_positions[indices] - panel.start_positions)
        covariates = [panel.covariates[name] for name in self.experiment.covariates.future if name in panel.covariates]
        for target, values in enumerate(panel.targets.T):
            for series, deviations in self._screen_series(values, panel.offsets):
                rows = slice(*panel.offsets[series : series + 2])
                columns = [column[rows] for column in covariates]
                fitted_row_count = int(fitted_row_counts[series])
                adjusted = remove_interventions(values[rows], columns, fitted_row_count, self.scales, deviations)
                if adjusted.interventions:
                    yield series, target, adjusted

    def _screen_series(self, values: np.ndarray, offsets: np.ndarray) -> Iterator[tuple[int, Deviations]]:
        """Yield each series that has an extreme row, with its deviations."""
        for block in list_series_blocks(offsets, BLOCK_ROWS):
            block_offsets = offsets[block.start : block.stop + 1] - offsets[block.start]
            block_values = values[offsets[block.start] : offsets[block.stop]]
            deviations = measure_deviations(block_values, block_offsets, self.scales)
            for index in np.unique(find_series_indices(block_offsets, np.flatnonzero(deviations.is_extreme))).tolist():
                rows = slice(*block_offsets[index : index + 2])
                yield block.start + index, Deviations(*(array[rows] for array in deviations))

    def to_state(self) -> State:
        return {"scales": asdict(self.scales), "ids": self.ids, "stops": self.stop_positions}

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self:
        return cls(experiment, TimeScales(**state["scales"]), state["ids"], state["stops"])


def _describe_interventions(interventions: list[tuple[int, Intervention]], panel: Panel) -> str:
    """Count `interventions`, each with the index of its series, and name the latest."""
    lengths = panel.lengths
    latest_first = sorted(interventions, key=lambda pair: lengths[pair[0]] - pair[1].stop_row)
    descriptions = [
        f"{f'{panel.ids[series]} ' if panel.keys else ''}×{intervention.factor:.3g} "
        f"{'at' if intervention.stop_row == intervention.start_row + 1 else 'from'} "
        f"{panel.format_time(series, intervention.start_row)}"
        for series, intervention in latest_first[:NAMED_INTERVENTION_COUNT]
    ]
    # The others are only counted.
    descriptions += [""] * (len(interventions) - len(descriptions))
    count = format_count(len(interventions), "one-off change")
    return f"{count} left out of what is learnt: {format_list(descriptions, NAMED_INTERVENTION_COUNT)}"
