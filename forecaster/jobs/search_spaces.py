"""The search space of `tune`: the default for each model, and validation of `tune.space`."""

from typing import Any

import numpy as np

from forecaster.config.load import apply_setting_changes, flatten_settings
from forecaster.config.options import Options
from forecaster.config.registry import Members, get_model_entry
from forecaster.config.schema import Experiment
from forecaster.config.sections import Range
from forecaster.errors import InputError, SettingProblem, make_setting_error
from forecaster.jobs.planning import Plan
from forecaster.models.defaults import choose_window_length

SearchSpace = dict[str, Range | list[Any]]

# These settings determine which rows are scored, or how, so trials that differ in them are not comparable.
UNTUNABLE_SETTINGS = {
    "name",
    "dataset",
    "target",
    "time",
    "series",
    "frequency",
    "season",
    "aggregate",
    "timezone",
    "read",
}
UNTUNABLE_SETTINGS |= {"missing_values", "horizon", "gap", "split", "backtest", "tune", "plots"}
UNTUNABLE_SETTINGS |= {"point", "absent", "as_of", "hierarchy", "totals", "inventory"}
SIZE_MULTIPLIERS = (0.5, 1, 2)


def resolve_search_space(plan: Plan) -> SearchSpace:
    """Return `tune.space` or the model's default space. Raise `InputError` if it cannot be searched."""
    space = plan.experiment.tune.space or _build_default_space(plan)
    problems = []
    for path, values in space.items():
        setting_key = ("tune", "space", path)
        if path.split(".")[0] in UNTUNABLE_SETTINGS or path.startswith("split"):
            problems.append(
                SettingProblem(
                    setting_key, f"{path} changes what is scored, so trials could not be compared. Remove it."
                )
            )
            continue
        # The option may belong to a model that another dimension of the space selects.
        if path.startswith("model.") and path != "model.type" and {"model", "model.type"} & space.keys():
            continue
        boundary_values = (
            [round(bound) if values.integer else bound for bound in (values.low, values.high)]
            if isinstance(values, Range)
            else values
        )
        try:
            for value in boundary_values:
                apply_trial_parameters(plan, {path: value})
        except InputError as error:
            problems += [SettingProblem(setting_key, f"in tune.space, {problem}") for problem in error.args]
    if not space:
        problems.append(SettingProblem(("model",), "This model has no settings to search. List some under tune.space."))
    if problems:
        raise InputError(*problems)
    if not plan.fold.count_rows("val"):
        raise make_setting_error("split.val", "Tuning chooses on validation rows, and there are none. Set split.val.")
    return space


def apply_trial_parameters(plan: Plan, parameters: dict[str, Any]) -> Experiment:
    """Apply `parameters` to the plan's experiment. A new model type is set first, so it starts from its defaults."""
    normalized_parameters = {"model" if path == "model.type" else path: value for path, value in parameters.items()}
    ordered_parameters = dict(sorted(normalized_parameters.items(), key=lambda setting: setting[0] != "model"))
    experiment = apply_setting_changes(plan.experiment, {"covariates.categorical": []} | ordered_parameters)
    covariates = experiment.covariates
    retained_categoricals = [name for name in plan.experiment.covariates.categorical if name in covariates.columns]
    return experiment.copy_with_changes(
        covariates=covariates.copy_with_changes(categorical=covariates.categorical or retained_categoricals)
    )


def _build_default_space(plan: Plan) -> SearchSpace:
    """Combine the model entry's space with what its capabilities allow. A member's explicit settings are not tuned."""
    experiment = plan.experiment
    default_window = choose_window_length(experiment, plan.fold)
    max_window = max(default_window, int(plan.fold.training_lengths.max()) // 2)

    def build_model_space(model: Options) -> SearchSpace:
        entry = get_model_entry(model)
        space: SearchSpace = {}
        if entry.capabilities.uses_windows:
            space["n_steps"] = sorted(
                {min(max_window, max(1, int(default_window * multiplier))) for multiplier in SIZE_MULTIPLIERS}
            )
        space |= entry.space
        if entry.is_network:
            space |= {"training.learning_rate": Range(low=1e-4, high=1e-2, log=True)} | _build_layer_size_space(model)
        for index, member in enumerate(model.members if isinstance(model, Members) else []):
            explicit_paths = flatten_settings(member.model_dump(exclude_none=True, exclude={"model"})).keys() | {
                "model"
            }
            for path, values in build_model_space(member.model).items():
                if path not in explicit_paths:
                    space[f"model.members.{index}.{path}" if path.startswith("model.") else path] = values
        return space

    allows_log_transform = not (plan.panel.targets < 0).any() and not get_model_entry(experiment.model).is_network
    return build_model_space(experiment.model) | ({"transform": ["none", "log"]} if allows_log_transform else {})


def _build_layer_size_space(model: Options) -> SearchSpace:
    """Offer only a few layer sizes, so that trials share compiled training loops."""
    option_name = next(
        (option_name for option_name in ("units", "filters", "width") if hasattr(model, option_name)), None
    )
    if option_name is None:
        return {}
    layer_size = np.array(getattr(model, option_name))
    return {
        f"model.{option_name}": [
            np.maximum(1, layer_size * multiplier).astype(int).tolist() for multiplier in SIZE_MULTIPLIERS
        ]
    }
