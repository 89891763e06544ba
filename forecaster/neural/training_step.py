"""The compiled training and validation loops, which process many batches in one XLA call."""

from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from forecaster.config.functions import FUNCTION_PREFIX, get_registered_object
from forecaster.config.registry import Member
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import WindowShape, extract_labels, extract_windows
from forecaster.neural.backends.tensorflow.bfloat16 import find_bfloat16_layers, use_bfloat16
from forecaster.neural.backends.tensorflow.recurrent import FusedLoopMixin
from forecaster.neural.backends.tensorflow.training_loop import CompiledLoop, FunctionWrapper
from forecaster.neural.head import build_network, select_network_inputs
from forecaster.neural.losses import compute_builtin_loss, compute_mean_output_loss, compute_user_loss
from forecaster.neural.weight_packing import WeightPacker

MAX_BATCHES = 256
"""Per call. Arrays are padded to fixed sizes, so that one executable serves all datasets of similar size."""
MIN_PADDED_ROWS = 1 << 16
VINTAGE_CHUNK_SIZE = 1 << 20
GAP_WEIGHT = 0.1
SHARDING_THRESHOLD = 20_000_000
"""The multiplications per batch in recurrent loops above which a second core outweighs the extra calls."""

# Indices are never negative here, so tf.gather suffices, and it is faster than Keras' take.
TENSOR_OPS = SimpleNamespace(**vars(ops) | {"take": tf.gather, "where": tf.where, "minimum": tf.minimum})


Batches = tuple[Any, Any]
"""The spans, shape [MAX_BATCHES, batch_size, 4], and the number of batches that are not padding."""


@dataclass(frozen=True)
class EngineSpecification:
    """The settings that are fixed at compile time. Runs with equal specifications share an engine."""

    options: str
    graph: str | None
    shape: WindowShape
    gap: int
    batch_size: int
    optimizer: str
    loss: str
    weight_decay: float
    clip_norm: float | None
    averages_weights: bool
    uses_bfloat16: bool


class TrainingEngine:
    """A network, its optimizer and their compiled loops. Engines are shared, so call `set_state` before training."""

    def __init__(self, specification: EngineSpecification) -> None:
        self.specification = specification
        options = Member.model_validate_json(specification.options).model
        self.network = build_network(options, specification.shape, 0, specification.graph)  # type: ignore[arg-type]
        self.bfloat16_layers = find_bfloat16_layers(self.network) if specification.uses_bfloat16 else []
        self.packer = WeightPacker(self.network.trainable_variables)
        packed_weights = self._pack_weights(self.network)
        self.weights = [keras.Variable(values) for values in packed_weights]
        for weight, constraint in zip(self.weights, self.packer.constraints, strict=True):
            weight.constraint = constraint
        self.weight_averages = [tf.Variable(values) for values in packed_weights if specification.averages_weights]
        self.non_trainable_variables = self.network.non_trainable_variables
        """Random seeds and batch-normalization statistics."""
        # adamw is adam with weight decay, which every Keras optimizer takes.
        optimizer_name = "adam" if specification.optimizer == "adamw" else specification.optimizer
        optimizer_config = {
            "global_clipnorm": specification.clip_norm,
            "weight_decay": specification.weight_decay or None,
        }
        self.optimizer = keras.optimizers.get({"class_name": optimizer_name, "config": optimizer_config})
        self.optimizer.build(self.weights)
        self._initial_optimizer_state = [variable.numpy() for variable in self.optimizer.variables]
        self.variables = [
            *self.weights,
            *self.weight_averages,
            *self.non_trainable_variables,
            *self.optimizer.variables,
        ]
        self.shard_count = _choose_shard_count(self.network, specification)
        self._training_loop = CompiledLoop(
            self._run_training_loop,
            f"train {specification}",
            self.shard_count > 1,
            self.variables,
            partial(use_bfloat16, self.bfloat16_layers),
        )
        self._validation_loop = CompiledLoop(
            self._run_validation_loop, f"validate {specification}", self.shard_count > 1, []
        )

    @property
    def xla_errors(self) -> list[str]:
        """The error message of each loop that fell back to running without XLA."""
        return [loop.xla_error for loop in (self._training_loop, self._validation_loop) if loop.xla_error]

    @property
    def device_name(self) -> str:
        if gpus := tf.config.list_physical_devices("GPU"):
            return f"the GPU, {tf.config.experimental.get_device_details(gpus[0]).get('device_name')}"
        return "the CPU, with bfloat16 products" if self.bfloat16_layers else "the CPU"

    def _pack_weights(self, network: keras.Model) -> list[np.ndarray]:
        return self.packer.pack_weights([variable.numpy() for variable in network.trainable_variables])

    def create_initial_state(self, network: keras.Model) -> list[np.ndarray]:
        """Return an engine state with the weights of `network` and an untrained optimizer."""
        weights = self._pack_weights(network)
        non_trainable = [variable.numpy() for variable in network.non_trainable_variables]
        return [*weights, *(weights if self.weight_averages else []), *non_trainable, *self._initial_optimizer_state]

    def load_weights(self, network: keras.Model) -> None:
        """Copy the weights of `network` into the engine, and keep the optimizer state."""
        model_variable_count = len(self.variables) - len(self._initial_optimizer_state)
        self.set_state(
            [*self.create_initial_state(network)[:model_variable_count], *self.to_state()[model_variable_count:]]
        )

    def to_state(self) -> list[np.ndarray]:
        return [np.asarray(variable.numpy()) for variable in self.variables]

    def set_state(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self.variables, state, strict=True):
            variable.assign(value)

    def build_data_tensors(self, features: EncodedPanel) -> list[Any]:
        """Return the zero-padded values, labels and static covariates, and the vintage values if there are any."""
        arrays = [features.values, features.labels, features.static]
        if features.vintage_channels:
            steps = np.arange(1, self.specification.shape.horizon + 1)
            rows = np.arange(len(features.values))[:, None]
            chunks = np.array_split(rows, len(rows) * len(steps) // VINTAGE_CHUNK_SIZE + 1)
            arrays.append(
                np.concatenate(
                    [features.get_vintage_values(origin_rows + steps, origin_rows) for origin_rows in chunks]
                )
            )
        return [tf.constant(_pad_rows(array, max(MIN_PADDED_ROWS, 1 << len(array).bit_length()))) for array in arrays]

    def build_batches(self, spans: np.ndarray) -> Batches:
        """Group `spans` into batches. The last one is completed with repeated windows whose labels are masked."""
        batch_size = self.specification.batch_size
        batch_count = -(-len(spans) // batch_size)
        padded_spans = _pad_rows(spans, MAX_BATCHES * batch_size)
        if len(spans):
            padding_spans = padded_spans[len(spans) : batch_count * batch_size]
            padding_spans[:] = np.resize(spans, padding_spans.shape)
            padding_spans[:, 2] = padding_spans[:, 0]
        return tf.constant(padded_spans.reshape(MAX_BATCHES, batch_size, 4)), tf.constant(batch_count)

    def train_batches(
        self, data: list[Any], batches: Batches, schedule: np.ndarray, loss_sums: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Run one optimizer step for each batch.

        Args:
            data: From `build_data_tensors`.
            batches: From `build_batches`.
            schedule: The (learning rate, weight-averaging decay) of each batch, shape [batch, 2].
            loss_sums: The weighted loss sum and the label weight sum so far.
        Returns:
            The updated `loss_sums`, and the inference weights (averaged, if enabled) as one vector.
        """
        padded_schedule = tf.constant(_pad_rows(schedule.astype(np.float32), MAX_BATCHES))
        new_loss_sums, weights = self._training_loop(data, *batches, padded_schedule, tf.constant(loss_sums))
        return new_loss_sums.numpy(), weights

    def compute_validation_loss(self, data: list[Any], batches: Batches) -> float | None:
        """Return the weighted mean loss of `batches`, or None if they have no observed label."""
        loss_sum, weight_sum = self._validation_loop(data, *batches).numpy().tolist()
        return loss_sum / weight_sum if weight_sum else None

    def _run_training_loop(
        self, wrap_function: FunctionWrapper, data: Any, batches: Any, batch_count: Any, schedule: Any, loss_sums: Any
    ) -> Any:
        compute_gradients = wrap_function(self._compute_gradients)
        apply_gradients = wrap_function(self._apply_gradients)

        def train_batch(index: Any) -> Any:
            weights = _to_tensors(self.weights)
            non_trainable = _to_tensors(self.non_trainable_variables)
            # With several shards, all non-trainable variables are seeds, and each shard needs different ones.
            shard_results = [
                compute_gradients(
                    data, spans, weights, [seed + shard * 2**24 for seed in non_trainable] if shard else non_trainable
                )
                for shard, spans in enumerate(tf.split(tf.gather(batches, index), self.shard_count))
            ]
            apply_gradients(shard_results, tf.gather(schedule, index))
            return tf.add_n([result[0] for result in shard_results])

        new_loss_sums = _sum_over_steps(train_batch, batch_count, loss_sums)
        inference_weights = [
            *self.packer.unpack_weights(_to_tensors(self.weight_averages or self.weights)),
            *self.network.non_trainable_weights,
        ]
        return new_loss_sums, tf.concat(
            [tf.reshape(tf.cast(weight, tf.float32), [-1]) for weight in inference_weights], 0
        )

    def _run_validation_loop(self, wrap_function: FunctionWrapper, data: Any, batches: Any, batch_count: Any) -> Any:
        compute_loss_sums = wrap_function(self._compute_loss_sums)
        weights = _to_tensors(self.weight_averages or self.weights)
        non_trainable = _to_tensors(self.non_trainable_variables)

        def validate_batch(index: Any) -> Any:
            shards = tf.split(tf.gather(batches, index), self.shard_count)
            return tf.add_n([compute_loss_sums(data, spans, weights, non_trainable)[0] for spans in shards])

        return _sum_over_steps(validate_batch, batch_count, tf.zeros(2))

    def _compute_loss_sums(
        self, data: Any, spans: Any, weights: Any, non_trainable: Any, training: bool = False
    ) -> tuple[Any, Any]:
        """Return a batch's [weighted loss sum, label weight sum], and the updated non-trainable variables."""
        values, labels, static, *vintages = data
        shape = self.specification.shape
        windows = extract_windows(
            TENSOR_OPS, values, static, spans, shape, None, tf.gather(vintages[0], spans[:, 0]) if vintages else None
        )
        window_labels, is_observed = extract_labels(TENSOR_OPS, labels, spans, shape.horizon)
        outputs, non_trainable, penalties = self.network.stateless_call(
            self.packer.unpack_weights(weights),
            non_trainable,
            select_network_inputs(windows, shape),
            training=training,
            return_losses=True,
        )
        forecasts = outputs * windows.scale[..., None] + windows.level[..., None]
        errors = window_labels[..., None] - forecasts
        loss_name = self.specification.loss
        is_in_gap = np.arange(shape.horizon) < self.specification.gap
        step_weights = np.where(is_in_gap, GAP_WEIGHT, 1).astype("float32")[:, None]
        label_weights = tf.cast(is_observed, tf.float32) * step_weights
        is_user_loss = loss_name.startswith(FUNCTION_PREFIX)
        losses = (
            compute_user_loss(get_registered_object(loss_name), window_labels, forecasts[..., 0], is_observed)
            if is_user_loss
            else compute_builtin_loss(loss_name, errors, shape.quantile_levels)
        )
        loss = tf.reduce_sum(
            (losses + compute_mean_output_loss(errors, windows.scale) if shape.has_mean_output else losses)
            * label_weights
        )
        # Regularizers and `add_loss` terms are added once to the batch's mean loss, as in `model.fit`.
        for penalty in penalties:
            loss += tf.reduce_sum(penalty) * tf.reduce_sum(label_weights)
        return tf.stack([loss, tf.reduce_sum(label_weights)]), _to_tensors(non_trainable)

    def _compute_gradients(self, data: Any, spans: Any, weights: Any, non_trainable: Any) -> tuple[Any, Any, Any]:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss_sums, non_trainable = self._compute_loss_sums(data, spans, weights, non_trainable, training=True)
        return loss_sums, tape.gradient(loss_sums, weights, tf.constant([1.0, 0.0]), "zero"), non_trainable

    def _apply_gradients(self, shard_results: list[tuple[Any, Any, Any]], schedule_row: Any) -> None:
        """Run one optimizer step on the mean loss of all shards, and update the weight averages."""
        loss_sums, gradients, non_trainable = zip(*shard_results, strict=True)
        normalizer = 1 / tf.maximum(tf.add_n(loss_sums)[1], GAP_WEIGHT)
        self.optimizer.learning_rate, decay = tf.unstack(schedule_row)
        self.optimizer.apply(
            [tf.add_n(shard_gradients) * normalizer for shard_gradients in zip(*gradients, strict=True)], self.weights
        )
        for variable, value in zip(self.non_trainable_variables, non_trainable[0], strict=True):
            variable.assign(value)
        for average, weight in zip(self.weight_averages, self.weights, strict=False):
            average.assign(decay * average + (1 - decay) * weight.value)


def _sum_over_steps(step_function: Any, step_count: Any, initial_total: Any) -> Any:
    """Return `initial_total` plus the results of `step_count` sequential calls of `step_function`."""

    def add_step(index: Any, total: Any) -> Any:
        return index + 1, total + step_function(index)

    return tf.while_loop(lambda index, _: index < step_count, add_step, (0, initial_total), parallel_iterations=1)[1]


def _to_tensors(variables: Any) -> list[Any]:
    return [tf.convert_to_tensor(variable) for variable in variables]


def _choose_shard_count(network: keras.Model, specification: EngineSpecification) -> int:
    """Return 2 for a large recurrent network on a CPU, else 1.

    XLA runs a recurrent loop on one core. Two half batches, as separate calls, use two cores.
    """
    fused_layers = [layer for layer in network.layers if isinstance(layer, FusedLoopMixin)]
    cost_per_window = sum(layer.count_params() * layer.input.shape[1] for layer in fused_layers)  # type: ignore[attr-defined]
    multiplication_count = cost_per_window * specification.batch_size
    is_divisible = specification.batch_size % 2 == 0 and not network.non_trainable_weights
    return (
        2
        if multiplication_count > SHARDING_THRESHOLD and is_divisible and not tf.config.list_logical_devices("GPU")
        else 1
    )


@lru_cache(maxsize=16)
def get_cached_engine(specification: EngineSpecification, builder: object) -> TrainingEngine:
    """Return a shared engine. `builder` is only a cache key, for plug-ins that are redefined while Python runs."""
    return TrainingEngine(specification)


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
