"""Checks `covariates.monotonic` against the data and the model."""

from forecaster.config.schema import Experiment
from forecaster.core.panel import Panel
from forecaster.errors import make_setting_error, truncate_text


def validate_monotonic_covariates(experiment: Experiment, panel: Panel) -> None:
    """Raise `InputError` if `covariates.monotonic` names a categorical column, or the model reads no covariates."""
    if experiment.covariates.monotonic and "future" not in experiment.capabilities.covariates:
        raise make_setting_error(
            "covariates.monotonic",
            f"{experiment.model.type} uses no future covariates, so it cannot follow covariates.monotonic. "
            "Remove that setting, or choose a model such as auto or regression.",
        )
    if names := [name for name in experiment.covariates.monotonic if name in panel.categories]:
        raise make_setting_error(
            "covariates.monotonic",
            f'covariates.monotonic has "{truncate_text(names[0])}", which is categorical and so has no order. '
            "Give it as numbers, and not in covariates.categorical, or remove it from covariates.monotonic.",
        )
