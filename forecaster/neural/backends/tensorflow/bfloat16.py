"""Matrix multiplication in bfloat16, for training only. Weights, accumulation and all forecasts stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla.xla_data_pb2 import DotDimensionNumbers

from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import WindowShape
from forecaster.neural.backends.tensorflow.compile_cache import has_bfloat16

Tensor = Any
MIN_INPUTS = 64
MIN_UNITS = 128
"""With `MIN_INPUTS`, the minimum size of a layer whose speedup justifies the rounding error."""
MIN_RELATIVE_CHANGE = 1 / 64
"""The minimum change of an input relative to its magnitude: eight times the worst rounding error."""
SAMPLE_ROWS = 50_000


def to_bfloat16(values: Tensor) -> Tensor:
    return tf.cast(values, tf.bfloat16)


def transpose_matrix(matrix: Tensor) -> Tensor:
    """Transpose `matrix`. For bfloat16, a barrier stops XLA from fusing that into a float32-only matmul."""
    if matrix.dtype == tf.float32:
        return tf.transpose(matrix)
    (flattened,) = xla.optimization_barrier(tf.reshape(tf.transpose(matrix), [-1]))
    return tf.reshape(flattened, matrix.shape[::-1])


def multiply_matrices(left: Tensor, right: Tensor, contracted_axes: tuple[int, int] = (1, 0)) -> Tensor:
    """Multiply two matrices, contracting one axis of each. The result is float32; Keras' matmul would round it."""
    if left.dtype == right.dtype == tf.float32:
        return tf.matmul(left, right, transpose_a=contracted_axes[0] == 0, transpose_b=contracted_axes[1] == 1)
    left = transpose_matrix(to_bfloat16(left)) if contracted_axes[0] == 0 else left
    dimension_numbers = DotDimensionNumbers(
        lhs_contracting_dimensions=[1], rhs_contracting_dimensions=contracted_axes[1:]
    )
    return xla.dot_general(
        to_bfloat16(left), to_bfloat16(right), dimension_numbers, preferred_element_type=tf.float32, use_v2=True
    )


@tf.custom_gradient
def _multiply_in_bfloat16(inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
    inputs = to_bfloat16(inputs)
    kernel = to_bfloat16(kernel)

    def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        return multiply_matrices(upstream, kernel, (1, 1)), multiply_matrices(inputs, upstream, (0, 0))

    return multiply_matrices(inputs, kernel), compute_gradients


class HalvedDense(keras.layers.Dense):
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        rows = tf.reshape(inputs, (-1, inputs.shape[-1]))
        outputs = tf.reshape(
            _multiply_in_bfloat16(rows, tf.convert_to_tensor(self.kernel)), (*inputs.shape[:-1], self.units)
        )
        return self.activation(outputs + self.bias if self.use_bias else outputs)


@cache
def is_bfloat16_faster() -> bool:
    """Return whether training runs on a CPU with native bfloat16 instructions; without them bfloat16 is slower."""
    return has_bfloat16() and not tf.config.list_logical_devices("GPU")


def is_bfloat16_precise_enough(features: EncodedPanel, shape: WindowShape) -> bool:
    """Return whether the input channels change by enough, relative to their magnitude, to survive rounding.

    bfloat16 has 8 significant bits, so inputs far from zero lose small changes: 280.4 K becomes 280.
    """
    values = features.values[
        -SAMPLE_ROWS:, shape.n_targets * shape.normalizes_windows : shape.calendar_channel_range[0]
    ]
    changes = np.abs(np.diff(values, axis=0))
    return bool(
        (changes.sum(axis=0) >= MIN_RELATIVE_CHANGE * (changes > 0).sum(axis=0) * np.abs(values).mean(axis=0)).all()
    )


def find_bfloat16_layers(network: keras.Model) -> list[Any]:
    """Return the large dense and recurrent layers, except the linear paths, which need the series' full precision."""

    def is_large(layer: Any) -> bool:
        if type(layer) is keras.layers.Dense:
            return bool(layer.kernel.shape[0] >= MIN_INPUTS and layer.units >= MIN_UNITS)
        return hasattr(layer, "matmul_dtype") and layer.units >= MIN_INPUTS

    return [layer for layer in network.layers if is_large(layer) and not layer.name.endswith("_path")]


@contextmanager
def use_bfloat16(layers: list[Any]) -> Iterator[None]:
    """Make `layers` multiply in bfloat16 in functions traced within this context. Those run only under XLA."""

    def set_precision(dense_class: type, matmul_dtype: Any) -> None:
        for layer in layers:
            if isinstance(layer, keras.layers.Dense):
                layer.__class__ = dense_class
            else:
                layer.matmul_dtype = matmul_dtype

    set_precision(HalvedDense, tf.bfloat16)
    try:
        yield
    finally:
        set_precision(keras.layers.Dense, tf.float32)
