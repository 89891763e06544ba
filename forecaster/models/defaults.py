"""Data-dependent defaults for the settings of window models that the config leaves unset."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.fold import Fold
from forecaster.core.timeline import DAY, WEEK, YEAR, Timeline
from forecaster.errors import format_count, make_setting_error
from forecaster.features.similar_days import count_steps_per_year
from forecaster.models.base import ModelPlan, Task

MAX_STEPS_PER_EPOCH = 100
MAX_BATCH_STEPS = 1 << 14
MIN_BATCH_SIZE = 16
ADAMW_DECAY = 0.004
MAX_SIMILAR_DAY_TARGETS = 4


def get_training_horizon(experiment: Experiment) -> int:
    """Return the number of steps that a window model outputs per call: 1 if recursive, otherwise `max_lead`."""
    return 1 if experiment.strategy == "recursive" else experiment.max_lead


def count_training_windows(fold: Fold, min_input_steps: int) -> int:
    """Count the training windows of all series.

    Args:
        fold: Defines the training rows.
        min_input_steps: The number of rows that precede the first label of a series.
    Returns:
        The number of training rows that remain as labels.
    """
    return int(np.maximum(fold.training_lengths - min_input_steps, 0).sum())


def choose_batch_size(experiment: Experiment, max_batch_size: int) -> int:
    """Reduce `max_batch_size` for long horizons, whose windows have more labels and cost more to compute."""
    return min(
        max_batch_size, max(MIN_BATCH_SIZE, MAX_BATCH_STEPS >> (get_training_horizon(experiment) - 1).bit_length())
    )


def require_window(experiment: Experiment, fold: Fold, n_steps: int) -> int:
    """Return the unpadded input rows that a window needs. Raise `InputError` if no series is long enough."""
    max_length = int(fold.training_lengths.max())
    horizon = get_training_horizon(experiment)
    input_rows = min(experiment.training.min_steps or n_steps, n_steps)
    if max_length < input_rows + horizon:
        raise make_setting_error(
            "n_steps" if input_rows > 1 else "horizon",
            f"One window needs {input_rows + horizon:,} training rows ({input_rows:,} of input, {horizon:,} to "
            f"forecast), but the longest series has {format_count(max_length, 'row')} for training. Lower n_steps, "
            "horizon, or the split's val and test.",
        )
    return input_rows


def choose_point_loss(experiment: Experiment) -> str:
    return "mse" if experiment.objective.point == "mean" else "mae"


def choose_default_loss(experiment: Experiment, fallback_loss: str) -> str:
    return "pinball" if experiment.quantiles and experiment.strategy == "direct" else fallback_loss


def compute_cycle_window_length(experiment: Experiment) -> int:
    """Return the window length that covers every cycle: twice a short one, or a long one plus a margin."""
    return max(
        (min(2 * cycle, cycle + max(experiment.primary_cycle, 50)) for cycle in experiment.cycles or []), default=0
    )


def choose_window_length(experiment: Experiment, fold: Fold) -> int:
    """Choose the input length of a window model.

    Args:
        experiment: Supplies `n_steps`, the cycles and `max_lead`.
        fold: The default is at most half of its median training length.
    Returns:
        `experiment.n_steps` if it is set, otherwise the default length.
    """
    preferred_length = max(
        2 * experiment.primary_cycle, compute_cycle_window_length(experiment), 2 * experiment.max_lead, 12
    )
    default_length = min(
        preferred_length,
        max(512, experiment.max_lead, compute_cycle_window_length(experiment)),
        np.median(fold.training_lengths) // 2,
    )
    return experiment.n_steps or max(1, int(default_length))


def find_calendar_cycles(timeline: Timeline, series_length: int) -> dict[str, int]:
    """Map each calendar cycle to its steps, if it has at least 4 and `series_length` covers it sufficiently."""
    if timeline.unit == "step":
        return {}
    step_duration = timeline.step_duration if timeline.unit == "month" else timeline.period / len(timeline.slots)
    cycle_steps = {
        name: round(duration / step_duration) for name, duration in (("day", DAY), ("week", WEEK), ("year", YEAR))
    }
    return {
        name: step_count
        for name, step_count in cycle_steps.items()
        if step_count >= 4 and series_length >= step_count * (1.1 if step_count > 50 else 3)
    }


def resolve_similar_days(experiment: Experiment, task: Task) -> Experiment:
    """Enable similar days by default if annual covariates are set and most training rows have a year of history."""
    covariates = experiment.covariates
    steps_per_year = count_steps_per_year(task.panel.timeline)
    has_annual_covariates = bool(covariates.holidays) or "year" in (covariates.calendar or [])
    is_supported = (
        0 < 2 * steps_per_year <= task.fold.training_lengths.max() and len(experiment.target) <= MAX_SIMILAR_DAY_TARGETS
    )
    return experiment.copy_with_changes(
        covariates=covariates.copy_with_defaults(like_days=bool(has_annual_covariates and is_supported) or None)
    )


def plan_window_model(experiment: Experiment, task: Task) -> ModelPlan:
    """Fill in the defaults of a window model that is not a network: similar days, `n_steps` and the loss."""
    experiment = resolve_similar_days(experiment, task)
    require_window(experiment, task.fold, n_steps := choose_window_length(experiment, task.fold))
    return ModelPlan(
        experiment.copy_with_changes(
            n_steps=n_steps, training=experiment.training.copy_with_defaults(loss=choose_point_loss(experiment))
        )
    )


def plan_network(experiment: Experiment, task: Task) -> ModelPlan:
    """Fill in the defaults of a network: similar days, `n_steps`, the training settings and the head."""
    experiment = resolve_similar_days(experiment, task)
    n_steps = choose_window_length(experiment, task.fold)
    window_count = count_training_windows(task.fold, require_window(experiment, task.fold, n_steps))
    training = experiment.training
    batch_size = training.batch_size or choose_batch_size(
        experiment, 32 if window_count < 2000 else 64 if window_count < 20_000 else 128
    )
    training = training.copy_with_defaults(
        batch_size=batch_size,
        loss=choose_default_loss(experiment, choose_point_loss(experiment)),
        weight_decay=ADAMW_DECAY if training.optimizer == "adamw" else 0.0,
    )
    if training.epochs is None:
        steps_per_epoch = training.steps_per_epoch or min(-(-window_count // batch_size), MAX_STEPS_PER_EPOCH)
        training = training.copy_with_defaults(
            steps_per_epoch=steps_per_epoch, schedule="cosine", epochs=int(np.clip(2000 // steps_per_epoch, 30, 200))
        )
    uses_dense_head = experiment.scaling != "window" and not experiment.covariates.future
    model = experiment.model.copy_with_defaults(head="dense" if uses_dense_head else "residual")
    return ModelPlan(experiment.copy_with_changes(n_steps=n_steps, model=model, training=training))
