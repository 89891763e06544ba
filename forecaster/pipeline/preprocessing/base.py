"""The protocol of a preprocessor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.models.base import State


@dataclass(frozen=True)
class Adjustment:
    panel: Panel
    """The adjusted panel, with the series and rows of the original."""
    restore: Callable[[Forecast, Origins], Forecast]
    """Converts a forecast of the adjusted targets, whose first step follows each origin, to the original ones."""
    describe_choices: Callable[[], list[str]] = list
    """Returns one line of text for each choice that affects the forecasts of the panel."""


class Preprocessor(ABC):
    """An invertible adjustment of the targets.

    It must be causal, so that one adjusted panel serves every origin: an adjusted row may depend on the rows that `fit`
    saw, on earlier targets and on covariates, and never on later targets.
    """

    lookback: int = 0
    """The rows that it reads before the first row that the model reads."""

    @classmethod
    @abstractmethod
    def fit(cls, experiment: ResolvedExperiment, panel: Panel, stops: np.ndarray) -> Self | None:
        """Fit on the rows of `panel` before `stops`, shape [series]. Return None if none is needed."""

    @abstractmethod
    def apply(self, panel: Panel) -> Adjustment:
        """Adjust `panel`, which may have other series and later rows than `fit` saw."""

    @abstractmethod
    def to_state(self) -> State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, experiment: ResolvedExperiment, state: State) -> Self: ...
