"""Lets a model forecast the increments of a running total."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast
from forecaster.core.imputation import fill_forward
from forecaster.core.panel import Origins, Panel
from forecaster.core.recent_statistics import RecentStatistics, get_recent_row_count
from forecaster.core.running_totals import convert_to_increments
from forecaster.errors import format_list
from forecaster.models.base import State
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.structural_zeros import StructuralZeros


def get_last_totals(panel: Panel, origins: Origins) -> np.ndarray:
    """Return the last value up to each origin, shape [origin, 1, target], or 0 if there is none."""
    return np.asarray(np.nan_to_num(fill_forward(panel.targets, panel.offsets)[panel.get_flat_rows(origins)])[:, None])


@dataclass
class CumulativePreprocessor(Preprocessor):
    experiment: ResolvedExperiment

    def __post_init__(self) -> None:
        self.lookback = get_recent_row_count(self.experiment.primary_cycle)

    @classmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        return cls(experiment) if experiment.models_increments else None

    def apply(self, panel: Panel) -> Adjustment:
        increment_panel = convert_to_increments(panel)
        detect_zeros = cache(lambda: StructuralZeros.detect(self.experiment, increment_panel))

        def restore(forecast: Forecast, origins: Origins) -> Forecast:
            is_variable = ~detect_zeros().flag_future_steps(increment_panel, origins, forecast.points.shape[1])
            start_totals = get_last_totals(panel, origins) + self._estimate_missed_growth(
                panel, increment_panel, origins
            )
            totals = start_totals + np.cumsum(np.maximum(forecast.points, 0) * is_variable, axis=1)
            if forecast.quantiles is None:
                return Forecast(totals)
            # Errors are added as if they were independent. Calibration corrects their growth over the steps.
            distances = (forecast.quantiles - forecast.centers[..., None]) * is_variable[..., None]
            signs = np.sign(np.array(self.experiment.quantiles) - 0.5)
            return Forecast(totals, totals[..., None] + signs * np.sqrt(np.cumsum(distances**2, axis=1)))

        return Adjustment(increment_panel, restore, self._describe_choices)

    def _estimate_missed_growth(self, panel: Panel, increment_panel: Panel, origins: Origins) -> np.ndarray | float:
        """Return the growth from the last value to each origin at the recent rate, shape [origin, 1, target]."""
        origin_rows = panel.get_flat_rows(origins)
        if not np.isnan(panel.targets[origin_rows]).any():
            return 0.0
        observed_rows = np.where(np.isnan(panel.targets), np.nan, np.arange(len(panel.targets))[:, None])
        step_counts = np.nan_to_num(origin_rows[:, None] - fill_forward(observed_rows, panel.offsets)[origin_rows])
        rates = RecentStatistics.from_panel(increment_panel, origins, self.experiment.primary_cycle).level
        return np.asarray(step_counts * rates)[:, None]

    def to_state(self) -> State:
        return {}

    @classmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self:
        return cls(experiment)

    def _describe_choices(self) -> list[str]:
        return [
            f"the model forecasts the increments of {format_list(self.experiment.target)}, as of a running total, "
            "so forecasts never decrease (cumulative: false turns it off)"
        ]
