"""Applies the preprocessors of a predictor in order, and inverts them in reverse order."""

from dataclasses import dataclass, field

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.models.base import State
from forecaster.pipeline.panel_cache import PanelCache
from forecaster.pipeline.preprocessing.base import Adjustment, Preprocessor
from forecaster.pipeline.preprocessing.censoring import CensoringPreprocessor
from forecaster.pipeline.preprocessing.cumulative import CumulativePreprocessor
from forecaster.pipeline.preprocessing.day_counts import DayCountEffects
from forecaster.pipeline.preprocessing.effects.preprocessor import IndicatorEffects
from forecaster.pipeline.preprocessing.interventions import Interventions
from forecaster.pipeline.preprocessing.monotonic import MonotonicResponse

PREPROCESSORS: dict[str, type[Preprocessor]] = {
    "cumulative": CumulativePreprocessor,
    "monotonic": MonotonicResponse,
    "censoring": CensoringPreprocessor,
    "day_counts": DayCountEffects,
    "effects": IndicatorEffects,
    "interventions": Interventions,
}
"""By the key under which a run stores each, in the order in which they are applied."""


@dataclass(frozen=True)
class PreprocessorChain:
    preprocessors: dict[str, Preprocessor] = field(default_factory=dict)
    _cache: PanelCache[Adjustment] = field(default_factory=PanelCache, compare=False, repr=False)

    @staticmethod
    def fit(experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> tuple[PreprocessorChain, Adjustment]:
        """Fit each preprocessor on the output of the previous ones, up to the rows `stops`, shape [series].

        Returns:
            The chain, and its adjustment of `panel`.
        """
        chain = PreprocessorChain()

        def fit_preprocessors(panel: Panel) -> Adjustment:
            adjustments = []
            for name, preprocessor_type in PREPROCESSORS.items():
                if preprocessor := preprocessor_type.fit(experiment, panel, stops):
                    chain.preprocessors[name] = preprocessor
                    adjustments.append(preprocessor.apply(panel))
                    panel = adjustments[-1].panel
            return _compose_adjustments(panel, adjustments)

        chain._cache.get_or_compute(panel, fit_preprocessors)
        return chain, chain.apply(panel)

    @property
    def lookback(self) -> int:
        return sum(preprocessor.lookback for preprocessor in self.preprocessors.values())

    def apply(self, panel: Panel) -> Adjustment:
        """Adjust `panel`. The result is cached for as long as `panel` exists."""
        if not self.preprocessors:
            return _compose_adjustments(panel, [])
        return self._cache.get_or_compute(panel, self._apply_preprocessors)

    def _apply_preprocessors(self, panel: Panel) -> Adjustment:
        adjustments = []
        for preprocessor in self.preprocessors.values():
            adjustments.append(preprocessor.apply(panel))
            panel = adjustments[-1].panel
        return _compose_adjustments(panel, adjustments)

    def describe_choices(self, panel: Panel) -> list[str]:
        return self.apply(panel).describe_choices()

    def to_state(self) -> State:
        return {name: preprocessor.to_state() for name, preprocessor in self.preprocessors.items()}

    @staticmethod
    def from_state(experiment: ResolvedExperiment, state: State) -> PreprocessorChain:
        return PreprocessorChain({name: PREPROCESSORS[name].from_state(experiment, state[name]) for name in state})


def _compose_adjustments(panel: Panel, adjustments: list[Adjustment]) -> Adjustment:
    def restore(forecast: Forecast, origins: Origins) -> Forecast:
        for adjustment in reversed(adjustments):
            forecast = adjustment.restore(forecast, origins)
        return forecast

    return Adjustment(
        panel, restore, lambda: [line for adjustment in adjustments for line in adjustment.describe_choices()]
    )
