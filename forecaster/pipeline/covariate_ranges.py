"""The range of each numeric future covariate in the rows that a model was fitted on."""

from dataclasses import dataclass

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.models.base import State


@dataclass(frozen=True)
class CovariateRanges:
    names: list[str]
    ids: list[str]
    limits: np.ndarray
    """Shape [(minimum, maximum), series, covariate]. An extra last series is the range over all series."""

    @staticmethod
    def fit(experiment: ResolvedExperiment, train_panel: Panel) -> CovariateRanges | None:
        """Return the ranges in `train_panel`, or None if the model reads no numeric future covariate."""
        names = [name for name in experiment.covariates.future if name not in train_panel.categories]
        if not names or "future" not in experiment.capabilities.covariates:
            return None
        limits = np.stack([_compute_limits(train_panel, train_panel.covariates[name]) for name in names], axis=2)
        return CovariateRanges(names, train_panel.ids, limits)

    def get_limits(self, panel: Panel) -> np.ndarray:
        """Return the limits of the series of `panel`, shape [(minimum, maximum), series, covariate]."""
        return self.limits[:, find_name_indices(panel.ids, self.ids)]

    def to_state(self) -> State:
        return {"names": self.names, "ids": self.ids, "limits": self.limits}

    @staticmethod
    def from_state(state: State) -> CovariateRanges:
        return CovariateRanges(state["names"], state["ids"], state["limits"])


def _compute_limits(panel: Panel, values: np.ndarray) -> np.ndarray:
    """Return shape [(minimum, maximum), series + 1].

    A series without values has the range over all series. So has a flag, whose effect is shared between series.
    """
    limits = np.full((2, len(panel.ids) + 1), np.nan)
    series = np.flatnonzero(panel.lengths)
    if not ((values == 0) | (values == 1) | np.isnan(values)).all():
        limits[:, series] = [function.reduceat(values, panel.offsets[series]) for function in (np.fmin, np.fmax)]
    pooled_limits = np.array([[function.reduce(values, initial=np.nan)] for function in (np.fmin, np.fmax)])
    return np.where(np.isnan(limits), pooled_limits, limits)
