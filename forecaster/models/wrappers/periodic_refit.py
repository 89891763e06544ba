"""A wrapper that refits a fast model whenever its data has grown by 25%, on the rows up to that cutoff."""

from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.fold import Fold
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel, compute_digest
from forecaster.models.base import Model, ModelFactory, State, Task

REFIT_GROWTH_FACTOR = 1.25
MAX_CACHED_FITS = 32


class PeriodicRefitModel(Model):
    """The cutoffs are fixed in advance, so a forecast does not depend on which other origins are requested."""

    first_position: int
    last_position: int
    """The positions of the first and last rows of the latest fit."""
    median_length: int

    def __init__(self, experiment: ResolvedExperiment, model_factory: ModelFactory) -> None:
        super().__init__(experiment, model_factory)
        self.inner = model_factory(experiment.copy_with_changes(renews=False))
        self.max_origins = self.inner.max_origins
        self._model_cache = dict[str, Model]()

    def fit(self, task: Task) -> None:
        self.inner.fit(task)
        self._record_fit(task.train_panel)

    def refit(self, task: Task) -> None:
        self.inner.refit(task)
        self._record_fit(task.train_panel)

    def _record_fit(self, panel: Panel) -> None:
        last_origins = panel.last_observed_origins
        self.first_position = int(panel.start_positions[last_origins.series].min())
        self.last_position = int(panel.get_positions(last_origins).max())
        self.median_length = int(np.median(last_origins.rows)) + 1
        self._model_cache = {}
        self.history = self.inner.history
        self.notices = self.inner.notices

    def _compute_cutoffs(self, positions: np.ndarray) -> np.ndarray:
        """Return the last training position of the fit for each of `positions`. Cutoffs fall on scored origins."""
        stride = self.experiment.stride
        cutoffs = [self.last_position]
        while cutoffs[-1] <= positions.max():
            row_count = self.median_length + cutoffs[-1] - self.last_position
            cutoffs.append(cutoffs[-1] + stride * max(1, round(row_count * (REFIT_GROWTH_FACTOR - 1) / stride)))
        return np.array(cutoffs)[np.maximum(np.searchsorted(cutoffs, positions, "right") - 1, 0)]

    def _get_model_at_cutoff(self, panel: Panel, cutoff: int) -> Model:
        if cutoff == self.last_position:
            return self.inner
        history = panel.slice_rows(
            self.first_position - panel.start_positions,
            np.clip(cutoff + 1 - panel.start_positions, 0, panel.observed_lengths),
        )
        if history.is_excluded is not None:
            history = replace(history, targets=np.where(history.is_excluded[:, None], np.nan, history.targets))
        if history.observed_lengths.max() < self.median_length:
            return self.inner
        if (
            key := compute_digest(
                history.ids, history.offsets, history.start_positions, history.targets, *history.covariates.values()
            )
        ) not in self._model_cache:
            model = self.model_factory(self.inner.experiment)
            model.load_state(self.inner.to_state())
            model.refit(Task(history, Fold.from_all_rows(history)))
            self._model_cache = dict([*self._model_cache.items(), (key, model)][-MAX_CACHED_FITS:])
        return self._model_cache[key]

    def flag_unsupported_origins(self, panel: Panel, origins: Origins) -> np.ndarray:
        cutoffs = self._compute_cutoffs(panel.get_positions(origins))
        is_unsupported = np.zeros(len(origins), bool)
        for cutoff in np.unique(cutoffs).tolist():
            is_unsupported[cutoffs == cutoff] = self._get_model_at_cutoff(panel, cutoff).flag_unsupported_origins(
                panel, origins[cutoffs == cutoff]
            )
        return is_unsupported

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        cutoffs = self._compute_cutoffs(panel.get_positions(origins))
        forecasts = [
            self._get_model_at_cutoff(panel, cutoff).predict(panel, origins[cutoffs == cutoff], steps)
            for cutoff in np.unique(cutoffs).tolist()
        ]
        return Forecast.from_groups(forecasts, cutoffs)

    def to_state(self) -> State:
        return {
            "since": self.first_position,
            "until": self.last_position,
            "length": self.median_length,
            "inner": self.inner.to_state(),
        }

    def load_state(self, state: State) -> None:
        self.first_position = state["since"]
        self.last_position = state["until"]
        self.median_length = state["length"]
        self.inner.load_state(state["inner"])

    def describe_choices(self) -> list[str]:
        return self.inner.describe_choices()

    def describe(self) -> str:
        return f"Fitted again whenever the data has grown by a quarter.\n{self.inner.describe()}"
