"""The `Model` base class, the inputs of a fit, and model serialization."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, Final

import numpy as np

from forecaster.config.load import validate_settings
from forecaster.config.registry import get_model_entry
from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError
from forecaster.models.parallel import ParallelMap, predict_in_blocks
from forecaster.splitting.origins import select_scored_origins

State = dict[str, Any]
"""Arbitrarily nested JSON-compatible values and NumPy arrays."""
EpochRecord = dict[str, Any]


def _ignore_arguments(*_: object) -> None:
    return None


@dataclass(frozen=True)
class Hooks:
    """Callbacks of a fit: progress reporting, checkpoint storage and parallel execution."""

    on_epoch: Callable[[str, EpochRecord, int], None] = _ignore_arguments
    write_checkpoint: Callable[[str, State], None] | None = None
    read_checkpoint: Callable[[str], State | None] = _ignore_arguments
    scope: str = ""
    """Identifies the fit, such as an ensemble member, in progress reports and checkpoint keys."""
    parallel_map: ParallelMap = starmap
    on_note: Callable[[str], None] = _ignore_arguments
    on_fit_end: Callable[[str], None] = _ignore_arguments
    """Receives the scope of an ensemble member that has been fitted."""
    on_progress: Callable[[float, str], None] = _ignore_arguments
    """Receives the fraction of a job that is done, and a status text, which is empty after an epoch."""

    def with_scope(self, name: str) -> Hooks:
        """Return a copy with `name` appended to `scope`."""
        return replace(self, scope=f"{self.scope} {name}".strip())


@dataclass(frozen=True)
class Task:
    """The data and hooks of one fit. In `Model.fit`, `panel` ends with the last validation row."""

    panel: Panel
    fold: Fold
    hooks: Hooks = Hooks()
    effort: float = 1.0
    """The fraction of its usual training budget that a model spends. Below 1 for a fit that a refit will replace."""

    @property
    def train_panel(self) -> Panel:
        return self.panel.slice_rows(self.fold.start, self.fold.train_end)

    def with_scope(self, name: str) -> Task:
        return replace(self, hooks=self.hooks.with_scope(name))

    def subsample_series(self, row_count: int) -> Task:
        """Return a deterministic sample of whole series with about `row_count` rows in total, or `self` if it fits."""
        panel = self.panel
        if len(panel.targets) <= row_count or len(panel.ids) == 1:
            return self
        order = np.random.default_rng(0).permutation(np.flatnonzero(self.fold.train_end > 0))
        series_mask = panel.lengths < 0
        series_mask[order[: np.searchsorted(np.cumsum(panel.lengths[order]), row_count) + 1]] = True
        return self.select_series(series_mask)

    def select_series(self, series_mask: np.ndarray) -> Task:
        return replace(self, panel=self.panel.select_series(series_mask), fold=self.fold.select_series(series_mask))

    def extend_validation(self, steps: int) -> Task:
        return replace(self, fold=self.fold.extend_validation(steps))


@dataclass(frozen=True)
class ModelPlan:
    """The result of a model's planner for one experiment and dataset."""

    experiment: Experiment
    """The experiment with the model's data-dependent defaults filled in."""
    members: Sequence[Experiment] = ()
    extra_validation: int = 0
    """The number of steps to move from the training split to the validation split."""
    refits_periodically: bool = False
    """Whether the members that are fast to refit are wrapped in `PeriodicRefitModel`."""


class Model(ABC):
    """Base class of all models. Inputs and forecasts are in the original units of the data.

    A forecast starts at the step after the origin, so it includes the steps of any `gap`.
    """

    max_origins = 20_000
    """The maximum number of origins to forecast only for plots."""

    def __init__(self, experiment: ResolvedExperiment, model_factory: ModelFactory) -> None:
        self.experiment: Final = experiment
        self.model_factory = model_factory
        self.history: list[EpochRecord] = []
        self.notices: list[str] = []

    @property
    def lookback(self) -> int | None:
        """The number of rows up to an origin that a forecast reads, or None for all rows."""
        return None

    @property
    def max_calibration_origins(self) -> int:
        """The maximum number of validation origins to forecast for interval calibration."""
        return self.max_origins

    @property
    def max_window_length(self) -> int:
        """The maximum length to which this model, or one of its members, pads a short series."""
        return self.experiment.n_steps

    def fit(self, task: Task) -> None:  # noqa: B027 (some models have no parameters)
        """Fit on the training rows, and select hyperparameters on the validation rows.

        Args:
            task: The panel, which contains no test rows, its fold, and the hooks.
        """

    def refit(self, task: Task) -> None:
        """Fit again on more rows, with the hyperparameters that `fit` selected.

        Args:
            task: The panel, a fold whose validation rows are not needed, and the hooks.
        """
        self.fit(task)

    @abstractmethod
    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        """Forecast from each origin. After an origin, only future covariates may be read.

        Args:
            panel: The history and the future covariates.
            origins: The (series, row) pairs to forecast from.
            steps: The number of steps to forecast, including any gap.
        Returns:
            A forecast whose points have shape [origin, step, target].
        """

    def flag_unsupported_origins(self, panel: Panel, origins: Origins) -> np.ndarray:
        """Return a mask, shape [origin], of the origins at which an ensemble should exclude this model."""
        return np.zeros(len(origins), bool)

    def get_validation_origins(self, task: Task) -> Origins:
        """Select the origins whose labels were excluded from training.

        Args:
            task: The task that was passed to `fit`.
        Returns:
            The scored origins of the validation split, extended by `extra_validation` steps.
        """
        fold = task.fold.extend_validation(self.experiment.extra_validation)
        return select_scored_origins(task.panel, fold, "val", self.experiment)

    def predict_validation(self, task: Task, origins: Origins) -> Forecast:
        """Forecast `max_lead` steps from validation origins.

        Args:
            task: The task that was passed to `fit`.
            origins: A subset of `get_validation_origins(task)`.
        Returns:
            A forecast whose points have shape [origin, step, target].
        """
        return predict_in_blocks(self.predict, task.panel, origins, self.experiment.max_lead, task.hooks.parallel_map)

    def limit_weighting_origins(self, panel: Panel, origins: Origins) -> Origins:
        """Return the subset of `origins` that fits this model's compute budget for ensemble weighting."""
        return origins

    def to_state(self) -> State:
        """Return the fitted parameters. The keys are part of the stored run format."""
        return {}

    def load_state(self, state: State) -> None:  # noqa: B027
        """Restore the fitted parameters from the result of `to_state`."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a fitted model as its state, for transfer to another process."""
        return _unpickle_model, (self.model_factory, self.experiment, self.to_state(), self.history, self.notices)

    def describe_choices(self) -> list[str]:
        """Return one line of text for each hyperparameter choice made during the fit."""
        return []

    def get_user_code_fingerprint(self) -> str:
        """Return text that changes with the behavior of user-defined functions, since the config holds only names."""
        return ""

    def describe(self) -> str:
        """Return a text summary of the fitted model."""
        return f"{self.experiment.model.type}: no trained weights\n"


ModelFactory = Callable[[ResolvedExperiment], Model]


def _unpickle_model(
    model_factory: ModelFactory,
    experiment: ResolvedExperiment,
    state: State,
    history: list[EpochRecord],
    notices: list[str],
) -> Model:
    model = model_factory(experiment)
    model.load_state(state)
    model.history = history
    model.notices = notices
    return model


def serialize_model(model: Model) -> State:
    """Convert a fitted model to storable data.

    Args:
        model: The fitted model.
    Returns:
        Its settings, the revision of its registry entry, and its state.
    """
    revision = get_model_entry(model.experiment.model).revision
    return {"settings": model.experiment.to_dict(), "revision": revision, "state": model.to_state()}


def deserialize_model(serialized: State, model_factory: ModelFactory) -> Model:
    """Rebuild a fitted model.

    Args:
        serialized: The result of `serialize_model`.
        model_factory: Builds an unfitted model from the stored settings.
    Returns:
        The model with its state loaded.
    Raises:
        InputError: If the stored revision differs from the installed one.
    """
    experiment = validate_settings(serialized["settings"], ResolvedExperiment)
    if serialized["revision"] != (entry := get_model_entry(experiment.model)).revision:
        raise InputError(
            f"The model {entry.name} has changed: the run has revision {serialized['revision']}, and "
            f"{entry.revision} is installed. Install the one that trained it, or train again."
        )
    model = model_factory(experiment)
    model.load_state(serialized["state"])
    return model


def predict_with_unseen_series(
    origins: Origins, is_unseen_series: np.ndarray, predict: Callable[[Origins, np.ndarray | None], Forecast]
) -> Forecast:
    """Forecast such that the statistics of a series unseen in training use only the rows up to each origin.

    Args:
        origins: The origins to forecast from.
        is_unseen_series: Mask, shape [series], of the series that were absent from the training data.
        predict: Called once with all origins of the training series and None. It is then called with at most one
            origin per unseen series at a time, and the number of visible rows of each series, shape [series].
    Returns:
        The forecasts in the order of `origins`.
    """
    is_unseen_origin = is_unseen_series[origins.series]
    if not is_unseen_origin.any():
        return predict(origins, None)
    order = np.lexsort((origins.rows, origins.series))
    batch_indices = np.empty(len(origins), int)
    batch_indices[order] = np.arange(len(order)) - np.searchsorted(origins.series[order], origins.series[order])
    batch_indices[~is_unseen_origin] = -1
    forecasts = []
    for batch_index in np.unique(batch_indices):
        batch_origins = origins[batch_indices == batch_index]
        visible_lengths = np.zeros(len(is_unseen_series), int)
        visible_lengths[batch_origins.series] = batch_origins.rows + 1
        forecasts.append(predict(batch_origins, visible_lengths if batch_index >= 0 else None))
    return Forecast.from_groups(forecasts, batch_indices)
