"""The default model: an ensemble whose members and settings are chosen from the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from forecaster.config import options
from forecaster.config.capabilities import Capabilities
from forecaster.config.registry import Member
from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.timeline import YEAR
from forecaster.models.base import Model, ModelFactory, ModelPlan, Task
from forecaster.models.defaults import (
    compute_cycle_window_length,
    count_training_windows,
    find_calendar_cycles,
    get_training_horizon,
    require_window,
)
from forecaster.models.ensembles.ensemble import Ensemble, build_member_experiments
from forecaster.models.ensembles.pretrained_blend import PretrainedBlend

Settings = dict[str, Any]

MAX_LOOKBACK = 720
MIN_WINDOWS_FOR_PERCEPTRON = 10_000
MAX_PERIODIC_REFIT_VALUES = 100_000
MIN_WEIGHT = 0.03
"""A member with less barely changes the forecast, and its refit costs as much as any other."""
VALIDATION_EFFORT = 0.4
"""The members' ranking is about the same as with their full budgets."""
PRIOR_PER_ROOT_ROW = 1 / 3
PERCEPTRON_PRIOR_RANGE = (8, 32)
"""A perceptron's prior weight, relative to a statistical model's, grows with the root of the training rows."""
MAX_LARGE_PANEL_MEMBERS = 3
"""Each member that is kept costs one pass over all series."""
INTERMITTENT_SHARE = 0.2
INTERMITTENT_MODELS: list[str | Settings] = ["ses", "croston", {"type": "croston", "method": "tsb"}]
# Approximate costs, used only to allocate `time_limit` among the members.
PERCEPTRON_STEPS_PER_SECOND = 100
MAX_PERCEPTRON_STEPS = 2000
MAX_BOOSTED_ROWS = 100_000
TREE_ROWS_PER_SECOND = 5000
LOCAL_ROWS_PER_SECOND = 50_000


def build_auto(experiment: ResolvedExperiment, model_factory: ModelFactory) -> Model:
    return (PretrainedBlend if experiment.model.get_submodels() else Auto)(experiment, model_factory)


class Auto(Ensemble):
    def fit(self, task: Task) -> None:
        """Race the members on a reduced budget. Only those that earn a weight are then refitted in full."""
        row_count = task.fold.count_rows("train")
        self._perceptron_prior = float(np.clip(PRIOR_PER_ROOT_ROW * row_count**0.5, *PERCEPTRON_PRIOR_RANGE))
        super().fit(replace(task, effort=VALIDATION_EFFORT) if len(self.get_validation_origins(task)) else task)

    def get_prior_weights(self) -> np.ndarray:
        return np.array([self._get_prior_weight(member.experiment.capabilities) for member in self.members])

    def _get_prior_weight(self, capabilities: Capabilities) -> float:
        """Favor high-capacity models, which lose most from the validation fit being smaller than the final fit."""
        if capabilities.has_native_quantiles:
            return self._perceptron_prior
        return 2 if capabilities.points else 0.3 if capabilities.is_baseline else 1

    def select_members(self, losses: np.ndarray) -> np.ndarray:
        """Drop members of negligible weight, which saves their refit, but keep the best one of each capability."""
        weights = np.mean(self.weights[:2], axis=2).max(axis=0)
        keep_mask = weights >= max(MIN_WEIGHT, np.sort(weights)[-MAX_LARGE_PANEL_MEMBERS:][0] * self.is_subsampled)
        has_quantiles = [
            member.experiment.capabilities.has_native_quantiles and self.experiment.quantiles for member in self.members
        ]
        supports_negatives = [member.experiment.transform != "log" for member in self.members]
        for is_capable in (np.array(list(map(bool, flags))) for flags in (has_quantiles, supports_negatives)):
            if is_capable.any() and not (keep_mask & is_capable).any():
                keep_mask[np.argmin(np.where(is_capable, losses, np.inf))] = True
        return np.asarray(keep_mask)


def plan_auto(experiment: Experiment, task: Task) -> ModelPlan:
    """Choose the members of `auto`, its window length, its calendar covariates and its extra validation steps."""
    auto_options = experiment.model
    requested_experiment = experiment
    assert isinstance(auto_options, options.Auto)
    extra_validation = _compute_extra_validation_steps(experiment, task)
    timeline = task.panel.timeline
    task = task.extend_validation(extra_validation)
    cycles = find_calendar_cycles(timeline, int(task.fold.training_lengths.max()))
    n_steps = _choose_max_window_length(experiment, task.fold, cycles)
    # With many series, a window model learns the cycles that fit in its window without calendar features.
    if task.fold.has_many_series and all(steps <= n_steps for steps in cycles.values()):
        cycles = {}
    experiment = experiment.copy_with_changes(
        n_steps=n_steps, covariates=experiment.covariates.copy_with_defaults(calendar=list(cycles))
    )
    if auto_options.pretrained:
        models = (auto_options.copy_with_changes(pretrained=False), *auto_options.get_submodels())
        return ModelPlan(
            experiment, [requested_experiment.copy_with_changes(model=model_options) for model_options in models]
        )
    log_settings = {"transform": experiment.transform or ("none" if (task.train_panel.targets <= 0).any() else "log")}
    members = [
        *({"model": model} for model in _plan_local_models(experiment, task, auto_options.time_limit)),
        log_settings | {"model": "regression"},
        *_plan_boosted_members(task.fold, log_settings, auto_options.time_limit),
        *_plan_window_members(experiment, task.fold, log_settings, auto_options.time_limit),
    ]
    refits_periodically = task.fold.count_rows("train") * len(experiment.target) <= MAX_PERIODIC_REFIT_VALUES
    return ModelPlan(
        experiment,
        build_member_experiments(experiment, map(Member.model_validate, members)),
        extra_validation,
        refits_periodically,
    )


def _compute_extra_validation_steps(experiment: Experiment, task: Task) -> int:
    """Extend validation toward one year, so that weighting and calibration cover every season.

    No training data is lost, because the model is refitted on these rows afterward.
    """
    fold = task.fold
    timeline = task.panel.timeline
    stride = experiment.stride
    if fold.has_many_series or timeline.unit == "step" or not fold.count_rows("val"):
        return 0
    validation_steps = int((fold.val_end - fold.train_end).max())
    steps_per_year = timeline.floor_to_positions(timeline.get_timestamps(np.zeros(1, int)) + YEAR)[0]
    max_validation_steps = (np.median(fold.training_lengths) + validation_steps) // 3
    return int(
        max(
            0,
            min(
                round((min(steps_per_year, max_validation_steps) - validation_steps) / stride) * stride,
                max_validation_steps - validation_steps,
            ),
        )
    )


def _choose_max_window_length(experiment: Experiment, fold: Fold, cycles: dict[str, int]) -> int:
    lengths = fold.training_lengths
    season = experiment.primary_cycle
    steps_per_week = cycles.get("week", 0)
    preferred_length = max(
        2 * steps_per_week if steps_per_week <= 400 else 0,
        8 * season if season <= 12 else 2 * season,
        4 * experiment.max_lead,
        16,
    )
    preferred_length = max(preferred_length, compute_cycle_window_length(experiment))
    # With many series, padded windows are still useful. A single series must yield many unpadded windows.
    max_length = (
        np.quantile(lengths, 0.75)
        if fold.has_many_series
        else (np.median(lengths) - get_training_horizon(experiment)) / 4
    )
    default_length = int(max(2, min(preferred_length, max(MAX_LOOKBACK, experiment.max_lead), max_length)))
    if experiment.n_steps and experiment.n_steps > default_length and not fold.has_many_series:
        require_window(experiment, fold, experiment.n_steps)
    return experiment.n_steps or default_length


def _is_intermittent(task: Task) -> bool:
    return bool(np.mean(task.subsample_series(1_000_000).train_panel.targets == 0) > INTERMITTENT_SHARE)


def _plan_local_models(experiment: Experiment, task: Task, time_limit: float | None) -> list[str | Settings]:
    is_within_time_limit = (
        not time_limit or task.fold.count_rows("train") * len(experiment.target) < LOCAL_ROWS_PER_SECOND * time_limit
    )
    return [
        "naive",
        *["seasonal_naive"] * (experiment.season != 1),
        *["theta", "ets", "arima"] * is_within_time_limit,
        *INTERMITTENT_MODELS * _is_intermittent(task),
    ]


def _plan_boosted_members(fold: Fold, log_settings: Settings, time_limit: float | None) -> list[Settings]:
    """Plan `boosted_mlp` twice: with curves and `log_settings`, and with neither.

    With few series, a perceptron's seed matters more, so a second one is added.
    """
    model = {"type": "boosted_mlp", "perceptrons": 1 if fold.has_many_series else 2} | _limit_training_steps(time_limit)
    if time_limit:
        model["rows"] = int(np.clip(TREE_ROWS_PER_SECOND * time_limit, 1000, MAX_BOOSTED_ROWS))
    return [log_settings | {"model": model | {"curves": True}}, {"model": model}]


def _limit_training_steps(time_limit: float | None) -> Settings:
    return (
        {"steps": int(np.clip(PERCEPTRON_STEPS_PER_SECOND * time_limit, 100, MAX_PERCEPTRON_STEPS))}
        if time_limit
        else {}
    )


def _plan_window_members(
    experiment: Experiment, fold: Fold, log_settings: Settings, time_limit: float | None
) -> list[Settings]:
    """Plan `linear`, or `residual_mlp` for many series with enough windows.

    That gets the newer half of the window and `log_settings`. Positive series get a second one, with neither.
    """
    n_steps = experiment.n_steps or 1
    # Padded windows are used for training only if there are many series.
    min_steps = min(n_steps, max(experiment.primary_cycle, experiment.max_lead, 4)) if fold.has_many_series else None
    if (min_steps or n_steps) > fold.training_lengths.max() - get_training_horizon(experiment) - 2:
        return []
    training = {"loss": "mae", "min_steps": min_steps}
    window_count = count_training_windows(fold, min(n_steps, experiment.max_lead))
    if not fold.has_many_series or window_count < MIN_WINDOWS_FOR_PERCEPTRON:
        return [{"model": {"type": "linear", "curves": True}, "training": training}]
    model = {"type": "residual_mlp", "curves": True} | _limit_training_steps(time_limit)
    variants = [log_settings | {"n_steps": -(-n_steps // 2)}]
    if not experiment.transform and log_settings["transform"] == "log":
        variants.append({})
    return [variant | {"model": model, "training": training} for variant in variants]
