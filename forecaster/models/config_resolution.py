"""Resolves the settings that depend on the data but need no training, and raises the errors detectable by then."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from forecaster.config.registry import get_model_entry
from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.fold import Fold
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.panel import Panel
from forecaster.core.running_totals import compute_changes, convert_to_increments, detect_running_totals
from forecaster.errors import InputError, SettingProblem, make_setting_error
from forecaster.features.seasonality import detect_seasonal_periods
from forecaster.models.base import ModelPlan, Task
from forecaster.models.monotonic_validation import validate_monotonic_covariates
from forecaster.models.wrappers.log_transform import validate_log_transform

MAX_MEMBERS = 64
MAX_DECREASE_FRACTION = 0.3
"""Of the changes of a running total. Resets and corrections are fewer, and a value for each step has about 0.5."""


def resolve_experiment(experiment: Experiment, panel: Panel, fold: Fold) -> ResolvedExperiment:
    """Fill in all data-dependent settings of an experiment and of its ensemble members.

    Args:
        experiment: The validated config, in which unset settings are None.
        panel: The data.
        fold: The split of `panel`.
    Returns:
        The experiment with every setting and member resolved.
    Raises:
        InputError: If a setting is incompatible with the data, or there are more than `MAX_MEMBERS` members.
    """
    validate_log_transform(experiment, panel)
    validate_monotonic_covariates(experiment, panel)
    for name in (name for name in experiment.bound_columns if name in panel.categories):
        raise make_setting_error("bounds", f"bounds has {name}, which is categorical. Name a numeric covariate.")
    _reject_violated_bounds(experiment, panel, fold)
    # The model is planned for the values that it will see.
    panel = _mask_censored_zeros(experiment, panel, fold)
    experiment = _resolve_cumulative(experiment, panel, fold)
    panel = convert_to_increments(panel) if experiment.models_increments else panel
    if experiment.cycles is None:
        season = experiment.season or panel.timeline.season
        # A season that the user configured counts as a cycle without being detected.
        configured_cycles = {season} - {panel.timeline.season, 1}
        experiment = experiment.copy_with_changes(
            cycles=sorted({*detect_seasonal_periods(panel, fold, season), *configured_cycles})
        )
    return _resolve_recursively(experiment.copy_with_changes(point=experiment.objective.point), Task(panel, fold))


def _mask_censored_zeros(experiment: Experiment, panel: Panel, fold: Fold) -> Panel:
    if not experiment.censored:
        return panel
    masked_panel = mask_censored_targets(panel, experiment.censored)
    if np.isnan(Task(masked_panel, fold).train_panel.targets).all():
        raise make_setting_error(
            "censored",
            f"{experiment.censored} is true in every training row, so demand cannot be estimated. It must be true "
            "only where the stock ran out.",
        )
    # Positive sales still show the cycles and the scale of demand, and a 0 shows nothing.
    return replace(masked_panel, targets=np.where(panel.targets > 0, panel.targets, masked_panel.targets))


def _reject_violated_bounds(experiment: Experiment, panel: Panel, fold: Fold) -> None:
    """Refuse a covariate bound that most training values violate, as when a daily capacity meets weekly sums."""
    if not experiment.bound_columns or experiment.aggregate != "sum":
        return
    rows = panel.slice_rows(0, fold.train_end)
    for values, pair in zip(rows.targets.T, experiment.bound_pairs, strict=True):
        for name, sign in zip(pair or (), (-1, 1), strict=False):
            if isinstance(name, str) and np.nansum(np.where(sign * (values - rows.covariates[name]) > 0, 1, -1)) > 0:
                problem = f"bounds has {name}, but most training values lie beyond it. Give it in the target's units"
                raise make_setting_error("bounds", f"{problem} for a whole step, since `aggregate` averages it.")


def _resolve_cumulative(experiment: Experiment, panel: Panel, fold: Fold) -> Experiment:
    """Infer `cumulative` from the training rows, or check it against them. A baseline ignores the setting."""
    if experiment.is_baseline or experiment.censored or experiment.cumulative is False:
        return experiment
    train_panel = select_bottom_level(Task(replace(panel, covariates={}), fold).train_panel)
    if experiment.cumulative is None:
        return experiment.copy_with_changes(cumulative=detect_running_totals(train_panel))
    for name, changes in zip(panel.target_names, compute_changes(train_panel).T, strict=True):
        if (fraction := np.sum(changes < 0) / max(np.sum(np.abs(changes) > 0), 1)) > MAX_DECREASE_FRACTION:
            raise make_setting_error(
                "cumulative",
                f"cumulative is true, but {fraction:.0%} of the changes of {name} are decreases, so it is not a "
                "running total. Remove the setting. To forecast sums of steps, set totals.",
            )
    return experiment


def _resolve_recursively(experiment: Experiment, task: Task) -> ResolvedExperiment:
    if experiment.transform == "log" and (task.panel.targets < 0).any():
        validate_log_transform(experiment, task.train_panel, task.train_panel)
    planner = get_model_entry(experiment.model).planner
    plan: ModelPlan = resolve_name(planner)(experiment, task) if planner else ModelPlan(experiment)
    members = list[ResolvedExperiment]()
    task = task.extend_validation(plan.extra_validation)
    for member_number, member in enumerate(plan.members, 1):
        try:
            members.append(
                _resolve_recursively(member, task).copy_with_changes(
                    renews=plan.refits_periodically and member.capabilities.is_fast_to_refit
                )
            )
        except InputError as error:
            raise InputError(
                *(_attribute_problem_to_member(problem, member_number, member, experiment) for problem in error.args)
            ) from None
        if sum(map(_count_leaf_members, members)) > MAX_MEMBERS:
            raise make_setting_error(
                "model.members", f"The ensemble has over {MAX_MEMBERS} members, which is the limit."
            )
    # A model without windows ignores `n_steps`, which the config may set for other models.
    planned_experiment = (
        plan.experiment if experiment.capabilities.uses_windows else plan.experiment.copy_with_changes(n_steps=None)
    )
    return ResolvedExperiment.from_experiment(planned_experiment).copy_with_changes(
        members=tuple(members), extra_validation=plan.extra_validation
    )


def _count_leaf_members(resolved: ResolvedExperiment) -> int:
    return sum(map(_count_leaf_members, resolved.members)) or 1


def _attribute_problem_to_member(
    problem: SettingProblem, member_number: int, member: Experiment, parent: Experiment
) -> SettingProblem:
    """Report `problem` at the key `model`, unless `member` inherited the invalid setting from `parent`."""
    setting_name = str(problem.key[0])
    is_inherited = (
        getattr(member, setting_name) == getattr(parent, setting_name) and setting_name in parent.model_fields_set
    )
    return SettingProblem(
        problem.key if is_inherited else ("model",), f"In member {member_number}, {member.model.type}: {problem}"
    )
