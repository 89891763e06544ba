"""Loads the data of a config, splits it and resolves the config, which detects every error that needs no training."""

import os
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from forecaster.config.load import ConfigLike, LoadedConfig, Overrides, load_config
from forecaster.config.merge_options import MergeOptions
from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.core.scaling import compute_metric_scales
from forecaster.diagnostics.data_summary import DataSummary, summarize_data
from forecaster.errors import make_setting_error, require_extra
from forecaster.features.calendar import validate_calendar_covariates
from forecaster.ingestion.dataset import Dataset, load_dataset
from forecaster.ingestion.sources.files import DataLike
from forecaster.models.config_resolution import resolve_experiment
from forecaster.pipeline.job_result import check_forecast_size
from forecaster.runs.run import Run
from forecaster.splitting.split import make_fold


@dataclass(frozen=True)
class Plan:
    """A config whose data has been read and split."""

    config: LoadedConfig
    """The config as requested."""
    dataset: Dataset
    fold: Fold
    experiment: Experiment
    """The request plus the settings inferred from the data. Model defaults are not resolved yet."""
    start_time: float = field(default_factory=time.monotonic)
    read_seconds: float = 0.0
    data: DataLike | None = None
    """The data passed instead of the config's dataset."""
    merge_options: MergeOptions = field(default_factory=MergeOptions)
    """How `data` was merged with an earlier run's rows."""
    parent: Run | None = None
    """The run being updated. Its error scales are reused, so that larger errors raise the scaled metrics."""

    @property
    def panel(self) -> Panel:
        return self.dataset.model_panel

    @cached_property
    def resolved(self) -> ResolvedExperiment:
        with self.config.locate_errors():
            return resolve_experiment(_add_event_covariates(self.experiment, self.dataset), self.panel, self.fold)

    @property
    def data_summary(self) -> DataSummary:
        cycles = self.resolved.cycles if self.experiment.cycles is None else self.experiment.cycles
        return summarize_data(self.dataset, self.fold, self.experiment.copy_with_changes(cycles=cycles))

    @cached_property
    def error_scale(self) -> np.ndarray:
        """The MASE and RMSSE denominators, shape [2, series, target]."""
        scale = compute_metric_scales(self.panel, self.fold.val_end, self.dataset.season)
        if not self.parent:
            return scale
        parent_ids, parent_scale = self.parent.metric_scales
        parent_indices = find_name_indices(self.panel.ids, parent_ids)
        return np.where(
            (parent_indices[:, None] < 0) | np.isnan(parent_scale[:, parent_indices]),
            scale,
            parent_scale[:, parent_indices],
        )

    def validate_model_config(self) -> Plan:
        """Resolve the experiment, which raises `InputError` if it is invalid, and return this plan."""
        self.resolved  # noqa: B018 (resolving is the check)
        return self

    def with_seed_offset(self, offset: int) -> Plan:
        config = replace(self.config, experiment=self.config.experiment.with_seed_offset(offset))
        return replace(self, config=config, experiment=self.experiment.with_seed_offset(offset)) if offset else self


def _add_event_covariates(experiment: Experiment, dataset: Dataset) -> Experiment:
    """Return `experiment` with the event names of `dataset` among its future covariates."""
    if not (names := list(dataset.schema.annotations.events)):
        return experiment
    if "future" not in experiment.capabilities.covariates:
        raise make_setting_error(
            "covariates.events",
            f"{experiment.model.type} uses no future covariates, so it cannot use covariates.events. "
            "Remove the setting, or choose a model such as auto.",
        )
    covariates = experiment.covariates
    return experiment.copy_with_changes(covariates=covariates.copy_with_changes(future=[*covariates.future, *names]))


def load_requested_config(
    source: ConfigLike, overrides: Overrides = (), grid_settings: Container[str] = ()
) -> LoadedConfig:
    """Load a config, and migrate it if it belongs to a stored run.

    Args:
        source: The config or its path.
        overrides: Settings that replace those of `source`.
        grid_settings: The paths of the overrides that come from a grid.
    Returns:
        The validated config.
    """
    return load_config(
        source, overrides, run.migrate_config if (run := Run.from_config_path(source)) else dict, grid_settings
    )


def make_plan(
    config: LoadedConfig | ConfigLike,
    data: DataLike | None = None,
    overrides: Overrides = (),
    dataset_loader: Callable[[Experiment, DataLike | None], Dataset] = load_dataset,
) -> Plan:
    """Load and split the data of a config, and validate the config against it.

    Args:
        config: A loaded config, or a source to load.
        data: Data that replaces the config's dataset, or None.
        overrides: Settings to apply. Ignored if `config` is already loaded.
        dataset_loader: Loads the dataset; a grid passes a caching loader.
    Returns:
        A plan whose experiment resolves without errors.
    Raises:
        InputError: If the config or the data is invalid.
    """
    start_time = time.monotonic()
    if not isinstance(config, LoadedConfig):
        config = load_requested_config(config, overrides)
    config = replace(config, experiment=with_dataset_path(config.experiment, data))
    with config.locate_errors():
        for extra in config.experiment.capabilities.extras:
            require_extra(extra, f"The model {config.experiment.model.type}")
        dataset = dataset_loader(config.experiment, data)
        check_forecast_size(dataset.panel, dataset.experiment, dataset.experiment.horizon)
        fold, experiment = make_fold(dataset.model_panel, dataset.experiment)
        experiment = experiment.copy_with_changes(point=experiment.objective.point)
        validate_calendar_covariates(dataset.model_panel, fold.start, experiment)
    return Plan(
        config, dataset, fold, experiment, start_time, time.monotonic() - start_time, data
    ).validate_model_config()


def make_full_data_plan(experiment: Experiment, dataset: Dataset, source_name: str) -> Plan:
    """Plan the use of an earlier run's model on all rows of `dataset`. `source_name` says where they are from."""
    dataset = replace(dataset, source_name=source_name)
    return Plan(LoadedConfig(experiment), dataset, Fold.from_all_rows(dataset.model_panel), experiment)


def with_dataset_path(experiment: Experiment, data: DataLike | None) -> Experiment:
    """Set `dataset` to the absolute path of `data`, or to None for a DataFrame. No change if `data` is None."""
    if data is None:
        return experiment
    return experiment.copy_with_changes(dataset=os.path.abspath(data) if isinstance(data, str | os.PathLike) else None)
