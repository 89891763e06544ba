"""The epoch loop around the compiled training loop: batch order, learning-rate schedules, callbacks, checkpoints."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Origins, compute_digest
from forecaster.errors import TrainingError
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.models.base import EpochRecord, Hooks, State
from forecaster.neural.callbacks import KerasCallbackRunner
from forecaster.neural.training_step import MAX_BATCHES, TrainingEngine
from forecaster.neural.weights import get_weight_vector

CHECKPOINT_INTERVAL_SECONDS = 2.0
TARGET_CALL_SECONDS = 0.7
WARMUP_FRACTION = 0.05


@dataclass
class TrainingProgress:
    """The trainer's state. Together with the engine's state, it is sufficient to resume training."""

    history: list[EpochRecord] = field(default_factory=list)
    batch_index: int = 0
    loss_sums: np.ndarray = field(default_factory=lambda: np.zeros(2, np.float32))
    """The weighted loss sum and the label weight sum of the current epoch."""
    weights: Any = None
    """The weight vector of `selected_epoch`, which is the best epoch or the last one."""
    selected_epoch: int = 0
    best_loss: float | None = None
    early_stopping_wait: int = 0
    plateau_wait: int = 0
    learning_rate_factors: list[float] = field(default_factory=lambda: [1.0])
    """The learning-rate multiplier of each epoch, from reductions on plateau."""
    elapsed_seconds: float = 0.0
    is_finished: bool = False

    def to_state(self) -> State:
        return {
            "history": self.history,
            "batch": self.batch_index,
            "totals": self.loss_sums,
            "weights": None if self.weights is None else np.asarray(self.weights),
            "kept_epoch": self.selected_epoch,
            "best": self.best_loss,
            "stalled": self.early_stopping_wait,
            "plateau": self.plateau_wait,
            "factors": self.learning_rate_factors,
            "seconds": self.elapsed_seconds,
            "finished": self.is_finished,
        }

    @staticmethod
    def from_state(state: State) -> TrainingProgress:
        return TrainingProgress(*(state[key] for key in TrainingProgress().to_state()))


@dataclass
class Trainer:
    """Runs the epochs of one fit on a `TrainingEngine`."""

    engine: TrainingEngine
    experiment: ResolvedExperiment
    features: EncodedPanel
    train_origins: Origins
    train_stops: np.ndarray
    """The exclusive end of the training labels in each series."""
    val_spans: np.ndarray
    hooks: Hooks
    replay_factors: list[float] | None = None
    """For a refit: train one epoch for each of these learning-rate multipliers."""
    callbacks: KerasCallbackRunner | None = None

    def run_epochs(self, initial_state: list[np.ndarray]) -> TrainingProgress:
        """Train from the engine state `initial_state`, or resume from a compatible checkpoint, until finished."""
        engine = self.engine
        hooks = self.hooks
        # A Keras callback's state cannot be saved, so training with one restarts instead of resuming.
        checkpoint = None if self.callbacks else hooks.read_checkpoint(hooks.scope)
        if checkpoint and not self._is_checkpoint_compatible(checkpoint, initial_state):
            checkpoint = None
        self.progress = progress = (
            TrainingProgress.from_state(checkpoint["progress"]) if checkpoint else TrainingProgress()
        )
        if progress.is_finished:
            return progress
        engine.set_state(checkpoint["variables"] if checkpoint else initial_state)
        self.data = engine.build_data_tensors(self.features)
        self.val_batches = engine.build_batches(self.val_spans)
        self.last_checkpoint_time = time.monotonic()
        self.batches_per_call = 16
        self._epochs_by_weights = dict[str, int]()
        with _defer_interrupt() as interrupted:
            while not progress.is_finished:
                for _ in self._run_epoch():
                    if (
                        interrupted.is_set()
                        or time.monotonic() - self.last_checkpoint_time > CHECKPOINT_INTERVAL_SECONDS
                    ):
                        self._save_checkpoint()
                    if interrupted.is_set():
                        raise KeyboardInterrupt
        if self.callbacks and self.callbacks.end_training():
            self._select_callback_weights(get_weight_vector(self.callbacks.network))
        if progress.elapsed_seconds > 0.5:
            self._save_checkpoint()
        return progress

    def _select_callback_weights(self, weights: np.ndarray) -> None:
        """Select weights that a callback set. If they are an earlier epoch's, a refit trains that many epochs."""
        self.progress.weights = weights
        self.progress.selected_epoch = self._epochs_by_weights.get(compute_digest(weights), len(self.progress.history))

    def _is_checkpoint_compatible(self, checkpoint: State, initial_state: list[np.ndarray]) -> bool:
        """Return False if `checkpoint` has other weight shapes, as when another release or plug-in version saved it."""
        if checkpoint["progress"]["finished"]:
            return bool(len(checkpoint["progress"]["weights"]) == self.engine.network.count_params())
        return list(map(np.shape, checkpoint["variables"])) == list(map(np.shape, initial_state))

    def _save_checkpoint(self) -> None:
        if self.hooks.write_checkpoint:
            variables = [] if self.progress.is_finished else self.engine.to_state()
            self.hooks.write_checkpoint(
                self.hooks.scope, {"progress": self.progress.to_state(), "variables": variables}
            )
        self.last_checkpoint_time = time.monotonic()

    def _sample_window_order(self, epoch: int) -> np.ndarray:
        """Return the window indices of `epoch`, which depend only on the seed and `epoch`."""
        generator = np.random.default_rng([self.experiment.seed, epoch])
        window_count = len(self.train_origins)
        batch_size = self.engine.specification.batch_size
        batches_per_epoch = self.experiment.training.steps_per_epoch
        if batches_per_epoch is None or batches_per_epoch == -(-window_count // batch_size):
            return generator.permutation(window_count) if self.experiment.training.shuffle else np.arange(window_count)
        if not self.experiment.training.shuffle:
            return (epoch * batches_per_epoch * batch_size + np.arange(batches_per_epoch * batch_size)) % window_count
        pass_count, remainder = divmod(batches_per_epoch * batch_size, window_count)
        return np.concatenate(
            [
                *(generator.permutation(window_count) for _ in range(pass_count)),
                generator.choice(window_count, remainder, replace=False),
            ]
        )

    def _run_epoch(self) -> Iterator[None]:
        """Run one epoch, and yield whenever the state can be checkpointed: at least about once a second."""
        engine = self.engine
        progress = self.progress
        batch_size = self.engine.specification.batch_size
        epoch = len(progress.history)
        time_limit = self.experiment.training.time_limit
        window_order = self._sample_window_order(epoch)
        batches_per_epoch = -(-len(window_order) // batch_size)
        rate_override = self._begin_callbacks(epoch * batches_per_epoch + np.arange(batches_per_epoch))
        while True:
            start_time = time.monotonic()
            batch_count = min(self.batches_per_call, batches_per_epoch - progress.batch_index)
            is_last_call = progress.batch_index + batch_count == batches_per_epoch or bool(
                time_limit and progress.elapsed_seconds >= time_limit
            )
            origins = self.train_origins[
                window_order[progress.batch_index * batch_size : (progress.batch_index + batch_count) * batch_size]
            ]
            schedule = self._compute_schedule(
                epoch * batches_per_epoch + progress.batch_index + np.arange(batch_count), batches_per_epoch
            )
            if rate_override is not None:
                schedule[:, 0] = rate_override
            train_batches = engine.build_batches(self.features.get_spans(origins, self.train_stops))
            progress.loss_sums, weights = engine.train_batches(self.data, train_batches, schedule, progress.loss_sums)
            progress.batch_index += batch_count
            call_seconds = time.monotonic() - start_time
            progress.elapsed_seconds += call_seconds
            target_seconds = min(TARGET_CALL_SECONDS, time_limit / 20) if time_limit else TARGET_CALL_SECONDS
            self.batches_per_call = int(np.clip(batch_count * target_seconds / max(call_seconds, 1e-6), 1, MAX_BATCHES))
            if is_last_call or not np.isfinite(progress.loss_sums).all():
                val_loss = engine.compute_validation_loss(self.data, self.val_batches) if len(self.val_spans) else None
                progress.elapsed_seconds += time.monotonic() - start_time - call_seconds
                self._end_epoch(weights, float(schedule[-1, 0]), val_loss)
                yield
                return
            yield

    def _begin_callbacks(self, steps: np.ndarray) -> float | None:
        """Run the epoch-begin hooks. Return the learning rate that they set, which overrides the schedule."""
        if not (callbacks := self.callbacks):
            return None
        progress = self.progress
        factor = progress.learning_rate_factors[-1]
        progress.learning_rate_factors[-1] = 1.0
        scheduled_rates = self._compute_schedule(steps, len(steps))[:, 0]
        # Exclude the warm-up factor: a callback that scales the rate would make the small warm-up rate permanent.
        if callbacks.begin_epoch(
            len(progress.history),
            factor * scheduled_rates[-1] / self._compute_warmup_factors(steps[-1:], len(steps))[0],
        ):
            self.engine.load_weights(callbacks.network)
        # A refit runs no callbacks, and reproduces their learning rates from these factors.
        progress.learning_rate_factors[-1] = (
            factor
            if callbacks.learning_rate_override is None
            else callbacks.learning_rate_override / max(float(scheduled_rates.mean()), 1e-30)
        )
        return callbacks.learning_rate_override

    def _compute_schedule(self, steps: np.ndarray, batches_per_epoch: int) -> np.ndarray:
        """Return the (learning rate, weight-averaging decay) of each optimizer step, with shape [step, 2]."""
        training = self.experiment.training
        progress = self.progress
        time_fraction = min(1, progress.elapsed_seconds / training.time_limit) if training.time_limit else 0
        completed_fraction = np.clip(steps / (training.epochs * batches_per_epoch), time_fraction, 1)
        factor = (self.replay_factors or progress.learning_rate_factors)[len(progress.history)]
        learning_rates = np.full(len(steps), training.learning_rate * factor)
        if training.schedule == "cosine":
            learning_rates *= (
                self._compute_warmup_factors(steps, batches_per_epoch) * (1 + np.cos(np.pi * completed_fraction)) / 2
            )
        elif training.schedule == "exponential":
            learning_rates *= 0.01**completed_fraction
        # The decay starts low, so that the initial weights quickly drop out of the moving average.
        return np.column_stack([learning_rates, np.minimum(training.weight_averaging, (steps + 1) / (steps + 10))])

    def _compute_warmup_factors(self, steps: np.ndarray, batches_per_epoch: int) -> np.ndarray:
        """Return the linear warm-up multiplier of each step. Only the cosine schedule has a warm-up."""
        training = self.experiment.training
        warmup_steps = (
            min(WARMUP_FRACTION * training.epochs * batches_per_epoch, 100) if training.schedule == "cosine" else 1
        )
        return np.minimum(1, (steps + 1) / warmup_steps)

    def _end_epoch(self, weights: Any, learning_rate: float, val_loss: float | None) -> None:
        """Record the epoch, and apply early stopping, learning-rate reduction and the Keras callbacks."""
        progress = self.progress
        training = self.experiment.training
        callbacks = self.experiment.callbacks
        loss_sum, weight_sum = progress.loss_sums.tolist()
        loss = loss_sum / max(weight_sum, 1e-9)
        epoch_number = len(progress.history) + 1
        if not math.isfinite(loss + (val_loss or 0)):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {epoch_number}. {explain_non_finite_loss(self.experiment)}"
            )
        early_stopping = callbacks.early_stopping
        reduce_lr = callbacks.reduce_lr
        monitored_loss = loss if val_loss is None else val_loss
        has_improved = progress.best_loss is None or monitored_loss < progress.best_loss - (
            early_stopping.min_delta if early_stopping else 0
        )
        progress.best_loss = monitored_loss if has_improved else progress.best_loss
        progress.early_stopping_wait = 0 if has_improved else progress.early_stopping_wait + 1
        progress.plateau_wait = 0 if has_improved else progress.plateau_wait + 1
        if has_improved or val_loss is None or not (early_stopping or callbacks.checkpoint):
            progress.weights = weights
            progress.selected_epoch = epoch_number
        factor = progress.learning_rate_factors[-1]
        if reduce_lr and not has_improved and progress.plateau_wait >= reduce_lr.patience:
            factor = min(factor, max(factor * reduce_lr.factor, reduce_lr.min_lr / training.learning_rate))
            progress.plateau_wait = 0
        progress.learning_rate_factors.append(factor)
        max_epochs = len(self.replay_factors) if self.replay_factors else training.epochs
        stops_early = bool(
            early_stopping
            and val_loss is not None
            and not has_improved
            and progress.early_stopping_wait >= early_stopping.patience
        )
        is_timed_out = bool(training.time_limit and progress.elapsed_seconds >= training.time_limit)
        progress.is_finished = epoch_number >= max_epochs or stops_early or is_timed_out
        progress.batch_index = 0
        progress.loss_sums = np.zeros(2, np.float32)
        record = {
            "epoch": epoch_number,
            "loss": loss,
            "val_loss": val_loss,
            "learning_rate": learning_rate,
            "seconds": progress.elapsed_seconds,
        }
        progress.history.append(record)
        if self.callbacks:
            self._epochs_by_weights[compute_digest(np.asarray(weights))] = epoch_number
            if self.callbacks.end_epoch(record, weights):
                self.engine.load_weights(self.callbacks.network)
                self._select_callback_weights(get_weight_vector(self.callbacks.network))
            progress.is_finished |= self.callbacks.should_stop
        self.hooks.on_epoch(self.hooks.scope, record, max_epochs)


def explain_non_finite_loss(experiment: ResolvedExperiment) -> str:
    training = experiment.training
    if experiment.scaling == "none" and training.learning_rate <= 0.01:
        return (
            "The likely cause is large values with `scaling: none`. Remove that line, or lower training.learning_rate."
        )
    if training.learning_rate > 0.01 or training.optimizer == "sgd":
        return f"The likely cause is a training.learning_rate of {training.learning_rate:g}. Try a tenth of it or less."
    return (
        "The likely cause is an extreme value (see `forecast check`) or exploding gradients: set training.clip_norm: 1."
    )


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Make Ctrl-C set the yielded event, so that training can stop between steps. A second one raises immediately."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def handle_interrupt(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)
