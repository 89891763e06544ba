"""Runs Keras callbacks between the epochs of the compiled loop."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from forecaster.models.base import EpochRecord
from forecaster.neural.export.builtin_layers import UserDefinedCodeError, copy_with_builtin_layers
from forecaster.neural.weights import assign_weight_vector, get_weight_vector


class KerasCallbackRunner:
    """Gives callbacks a model with the current weights and learning rate, and reads back their changes to either.

    `begin_epoch`, `end_epoch` and `end_training` return whether a callback changed the weights.
    """

    def __init__(
        self, callbacks: Sequence[Any], network: keras.Model, optimizer: Any, epochs: int, steps_per_epoch: int
    ) -> None:
        self.network = self.model = network
        # A file that ModelCheckpoint saves should load without this package.
        with suppress(UserDefinedCodeError):
            if (builtin_copy := copy_with_builtin_layers(network)).count_params() == network.count_params():
                self.model = builtin_copy
        self.model.optimizer = type(optimizer)()
        self.model.stop_training = False
        self.callbacks = keras.callbacks.CallbackList(
            list(callbacks), add_history=True, model=self.model, epochs=epochs, steps=steps_per_epoch, verbose=0
        )
        self.learning_rate_override: float | None = None
        """The learning rate that a callback has set."""
        self.scheduled_learning_rate = 0.0
        self.logs: dict[str, float] = {}

    @property
    def should_stop(self) -> bool:
        return bool(self.model.stop_training)

    def _run_hook(self, hook_name: str, *arguments: Any) -> bool:
        """Run a hook of all callbacks. If they changed the weights, copy those to `network` and return True."""
        optimizer = self.model.optimizer
        weights_before = get_weight_vector(self.model)
        optimizer.learning_rate = rate_before = np.float32(
            self.scheduled_learning_rate if self.learning_rate_override is None else self.learning_rate_override
        )
        getattr(self.callbacks, hook_name)(*arguments)
        if (rate_after := np.float32(optimizer.learning_rate.numpy())) != rate_before:
            self.learning_rate_override = float(str(rate_after))
        if has_changed_weights := not np.array_equal(
            weights_after := get_weight_vector(self.model), weights_before, equal_nan=True
        ):
            assign_weight_vector(self.network, weights_after)
        return has_changed_weights

    def begin_epoch(self, epoch: int, scheduled_learning_rate: float) -> bool:
        self.scheduled_learning_rate = scheduled_learning_rate
        has_changed_weights = not epoch and self._run_hook("on_train_begin")
        return self._run_hook("on_epoch_begin", epoch) or has_changed_weights

    def end_epoch(self, record: EpochRecord, weights: Any) -> bool:
        assign_weight_vector(self.model, np.asarray(weights))
        self.logs = {name: record[name] for name in ("loss", "val_loss", "learning_rate") if record[name] is not None}
        return self._run_hook("on_epoch_end", record["epoch"] - 1, self.logs)

    def end_training(self) -> bool:
        return self._run_hook("on_train_end", self.logs)
