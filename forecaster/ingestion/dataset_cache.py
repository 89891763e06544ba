"""Loads a dataset once for all the experiments that would load it alike."""

from forecaster.config.schema import Experiment
from forecaster.errors import InputError
from forecaster.ingestion.dataset import Dataset, load_dataset
from forecaster.ingestion.sources.files import DataLike

MODEL_SETTINGS = {
    *("name", "n_steps", "horizon", "gap", "strategy", "split", "scaling", "transform", "cycles", "point", "totals"),
    *("non_negative", "bounds", "model", "training", "callbacks", "quantiles", "seed", "plots", "backtest", "tune"),
    *("cumulative", "inventory"),
}
"""Loading neither uses nor infers these. A setting that is missing here only costs another load."""
MODEL_COVARIATE_SETTINGS = {"calendar", "holidays", "like_days"}


class DatasetCache:
    """A replacement for `load_dataset`, for calls that all have the same `data`."""

    def __init__(self) -> None:
        self._results: dict[str, Dataset | InputError] = {}

    def load(self, experiment: Experiment, data: DataLike | None) -> Dataset:
        excluded = dict.fromkeys(MODEL_SETTINGS, True) | {"covariates": MODEL_COVARIATE_SETTINGS}
        if (key := experiment.model_dump_json(exclude=excluded)) not in self._results:
            try:
                self._results[key] = load_dataset(experiment, data)
            except InputError as error:
                self._results[key] = error
        if isinstance(dataset := self._results[key], InputError):
            raise dataset
        settings = {name: value for name, value in dataset.experiment if name not in MODEL_SETTINGS}
        covariate_settings = {name: getattr(experiment.covariates, name) for name in MODEL_COVARIATE_SETTINGS}
        settings["covariates"] = dataset.experiment.covariates.copy_with_changes(**covariate_settings)
        changes = {name: value for name, value in settings.items() if value != getattr(experiment, name)}
        return dataset.with_experiment(experiment.copy_with_changes(**changes))
