"""The symbolic inputs of an architecture, and the building blocks that architectures share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keras import layers, ops

from forecaster.features.windows import WindowShape
from forecaster.neural.backends.tensorflow import recurrent
from forecaster.neural.backends.tensorflow.dropout import Dropout

Tensor = Any
RECURRENT_LAYERS: dict[str, Any] = {"lstm": recurrent.LSTM, "gru": recurrent.GRU, "rnn": recurrent.SimpleRNN}


@dataclass(frozen=True)
class NetworkInputs:
    past: Tensor
    """[batch, n_steps, channel]: the targets, then all time-varying covariates."""
    future: Tensor | None
    """[batch, horizon, covariate]"""
    static: Tensor | None
    """[batch, covariate]"""
    shape: WindowShape
    is_residual: bool

    @property
    def targets(self) -> Tensor:
        return self.past[:, :, : self.shape.n_targets]

    @property
    def target_histories(self) -> Tensor:
        """[batch, target, n_steps]"""
        return ops.transpose(self.targets, (0, 2, 1))

    @property
    def past_covariates(self) -> Tensor | None:
        """[batch, n_steps, covariate], without the calendar channels, whose past values are redundant with `future`."""
        start, stop = self.shape.calendar_channel_range
        channel_ranges = [(self.shape.n_targets, start), (stop, self.shape.n_channels)]
        tensors = [self.past[:, :, low:high] for low, high in channel_ranges if low < high]
        return concatenate_tensors(tensors) if tensors else None

    @property
    def flat_covariates(self) -> list[Tensor]:
        """The past, future and static covariates that exist, each flattened to [batch, feature]."""
        return [
            flatten_tensor(tensor) for tensor in (self.past_covariates, self.future, self.static) if tensor is not None
        ]

    def apply_output_layer(self, values: Tensor, width: int) -> Tensor:
        """Apply a final dense layer with `width` units.

        With a residual head its kernel is zero-initialized, so training starts from the linear path's forecast.
        """
        return layers.Dense(width, kernel_initializer="zeros" if self.is_residual else "glorot_uniform")(values)

    def project_per_target(self, features: Tensor) -> Tensor:
        """Project [batch, target, feature] to [batch, step, target, output], with weights shared across targets."""
        shape = self.shape
        outputs = self.apply_output_layer(features, shape.horizon * shape.n_outputs)
        return ops.transpose(layers.Reshape((shape.n_targets, shape.horizon, shape.n_outputs))(outputs), (0, 2, 1, 3))

    def project_jointly(self, features: Tensor, step_count: int | None = None) -> Tensor:
        """Project [batch, feature] to [batch, step, target, output]. `step_count` defaults to the horizon."""
        output_shape = (step_count or self.shape.horizon, self.shape.n_targets, self.shape.n_outputs)
        return layers.Reshape(output_shape)(
            self.apply_output_layer(features, output_shape[0] * output_shape[1] * output_shape[2])
        )


def flatten_tensor(values: Tensor) -> Tensor:
    return layers.Flatten()(values) if len(values.shape) > 2 else values


def concatenate_tensors(tensors: Sequence[Tensor | None]) -> Tensor:
    """Concatenate `tensors` along the last axis, skipping None."""
    present_tensors = [tensor for tensor in tensors if tensor is not None]
    return layers.Concatenate()(present_tensors) if len(present_tensors) > 1 else present_tensors[0]


def apply_dropout(values: Tensor, rate: float) -> Tensor:
    return Dropout(rate)(values) if rate else values


def apply_dense_stack(values: Tensor, units: Sequence[int], dropout: float, activation: str = "relu") -> Tensor:
    for width in units:
        values = apply_dropout(layers.Dense(width, activation=activation)(values), dropout)
    return values


def apply_recurrent_layer(values: Tensor, cell: str, bidirectional: bool = False, **options: Any) -> Tensor:
    forward_outputs = RECURRENT_LAYERS[cell](**options)(values)
    if not bidirectional:
        return forward_outputs
    backward_outputs = RECURRENT_LAYERS[cell](**options, go_backwards=True)(values)
    return concatenate_tensors(
        [forward_outputs, ops.flip(backward_outputs, axis=1) if options.get("return_sequences") else backward_outputs]
    )


def apply_recurrent_stack(values: Tensor, cell: str, units: Sequence[int], dropout: float, **options: Any) -> Tensor:
    for depth, width in enumerate(units, 1):
        values = apply_recurrent_layer(values, cell, units=width, return_sequences=depth < len(units), **options)
        values = apply_dropout(values, dropout)
    return values


def apply_convolution_stack(
    values: Tensor, filters: Sequence[int], kernel_size: int, pool_size: int, activation: str
) -> Tensor:
    for filter_count in filters:
        values = layers.Conv1D(filter_count, min(kernel_size, values.shape[1]), activation=activation)(values)
    return apply_max_pooling(values, pool_size)


def apply_max_pooling(values: Tensor, pool_size: int) -> Tensor:
    """Apply max pooling over time. If the steps do not fill whole pools, the oldest are dropped, never the newest."""
    _, step_count, channel_count = values.shape
    pool_size = min(pool_size, step_count)
    if pool_size == 1:
        return values
    return ops.max(
        layers.Reshape((step_count // pool_size, pool_size, channel_count))(values[:, step_count % pool_size :]), axis=2
    )
