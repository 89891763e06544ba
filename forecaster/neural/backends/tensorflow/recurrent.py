"""Keras' recurrent layers with a faster, fused time loop, and identical weights, outputs and gradients.

A step is one matrix product, [state, input, 1] @ kernel, followed by elementwise gates. In the backward pass only the
state's gradient is computed in the loop; the gradients of the weights and inputs are one large product each, after it.

`memory` is the state that the gates carry between steps: an LSTM's cell state, or a GRU's hidden state.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from forecaster.neural.backends.tensorflow import bfloat16

Tensor = Any
GateFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Maps a step's (matrix product, memory) to its (output, new memory)."""


def _apply_sigmoid(values: Tensor) -> Tensor:
    # XLA's tanh is faster than its logistic function.
    return 0.5 * tf.tanh(0.5 * values) + 0.5


def _flatten(values: Tensor) -> Tensor:
    # XLA copies short rows element by element, so tensors are stored flat.
    return tf.reshape(values, [-1])


def _run_forward_pass(
    apply_gates: GateFunction, inputs: Tensor, kernel: Tensor, units: int, recorded_names: list[str]
) -> tuple[Tensor, list[Tensor]]:
    """Return the last output, and a [step, batch, width] tensor for each of `recorded_names`."""
    step_count = inputs.shape[0]

    def run_step(index: Tensor, output: Tensor, memory: Tensor, recorded: list[Any]) -> tuple[Any, ...]:
        step_input = tf.concat([tf.cast(output, inputs.dtype), tf.gather(inputs, index)], axis=1)
        product = bfloat16.multiply_matrices(step_input, kernel)
        new_output, new_memory = apply_gates(product, memory)
        values = {"step_input": step_input, "product": product, "memory": memory, "output": new_output}
        return (
            index + 1,
            new_output,
            new_memory,
            [array.write(index, _flatten(values[name])) for array, name in zip(recorded, recorded_names, strict=True)],
        )

    zeros = tf.zeros([tf.shape(inputs)[1], units])
    initial_values = (
        0,
        zeros,
        zeros,
        [tf.TensorArray(inputs.dtype if name == "step_input" else tf.float32, step_count) for name in recorded_names],
    )
    _, last_output, _, recorded = tf.while_loop(
        lambda index, *_: index < step_count, run_step, initial_values, maximum_iterations=step_count
    )
    widths = {"step_input": kernel.shape[0], "product": kernel.shape[1]}
    return last_output, [
        tf.reshape(array.stack(), [step_count, -1, widths.get(name, units)])
        for array, name in zip(recorded, recorded_names, strict=True)
    ]


def _scan_with_custom_gradient(
    apply_gates: GateFunction, inputs: Tensor, kernel: Tensor, units: int, return_sequences: bool, matmul_dtype: Any
) -> Tensor:
    step_count = inputs.shape[0]

    @tf.custom_gradient
    def run_scan(inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        inputs = tf.cast(inputs, matmul_dtype)
        kernel = tf.cast(kernel, matmul_dtype)
        last_output, (step_inputs, products, memories) = _run_forward_pass(
            apply_gates, inputs, kernel, units, ["step_input", "product", "memory"]
        )

        def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            recurrent_kernel = bfloat16.transpose_matrix(kernel[:units])

            def run_backward_step(
                iteration: Tensor, output_gradient: Tensor, memory_gradient: Tensor, product_gradients: Any
            ) -> tuple[Any, ...]:
                index = step_count - 1 - iteration
                sources = [tf.gather(products, index), tf.gather(memories, index)]
                with tf.GradientTape() as tape:
                    tape.watch(sources)
                    results = [tf.identity(result) for result in apply_gates(*sources)]
                output_gradient = output_gradient + tf.gather(upstream, index) if return_sequences else output_gradient
                product_gradient, memory_gradient = tape.gradient(
                    results, sources, [output_gradient, memory_gradient], "zero"
                )
                product_gradient = tf.cast(product_gradient, matmul_dtype)
                return (
                    iteration + 1,
                    bfloat16.multiply_matrices(product_gradient, recurrent_kernel),
                    memory_gradient,
                    product_gradients.write(index, _flatten(product_gradient)),
                )

            zeros = tf.zeros_like(last_output)
            initial_values = (
                0,
                zeros if return_sequences else upstream,
                zeros,
                tf.TensorArray(matmul_dtype, step_count),
            )
            product_gradients = tf.while_loop(
                lambda iteration, *_: iteration < step_count,
                run_backward_step,
                initial_values,
                maximum_iterations=step_count,
            )[3]
            product_gradient = tf.reshape(product_gradients.stack(), [-1, kernel.shape[1]])
            input_gradient = tf.reshape(
                bfloat16.multiply_matrices(product_gradient, kernel[units:], (1, 1)), tf.shape(inputs)
            )
            kernel_gradient = bfloat16.multiply_matrices(
                tf.reshape(step_inputs, [-1, kernel.shape[0]]), product_gradient, (0, 0)
            )
            return input_gradient, kernel_gradient

        return (
            tf.concat([tf.cast(step_inputs[1:, :, :units], tf.float32), last_output[None]], axis=0)
            if return_sequences
            else last_output
        ), compute_gradients

    return run_scan(inputs, kernel)


class FusedLoopMixin:
    """Replaces the time loop of a Keras recurrent layer. It starts from a zero state and does not support masks."""

    cell: Any
    go_backwards: bool
    return_sequences: bool
    matmul_dtype: Any = tf.float32

    def get_fused_kernel(self) -> Tensor:
        return tf.concat([self.cell.recurrent_kernel, self.cell.kernel, self.cell.bias[None]], axis=0)

    def apply_gates(self, product: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def inner_loop(self, sequences: Tensor, initial_state: Any, mask: Any, training: bool = False) -> tuple[Any, ...]:
        inputs = tf.transpose(sequences[:, ::-1] if self.go_backwards else sequences, [1, 0, 2])
        inputs = tf.concat([inputs, tf.ones_like(inputs[:, :, :1])], axis=2)
        if training:
            result = _scan_with_custom_gradient(
                self.apply_gates,
                inputs,
                self.get_fused_kernel(),
                self.cell.units,
                self.return_sequences,
                self.matmul_dtype,
            )
        else:
            last_output, recorded = _run_forward_pass(
                self.apply_gates, inputs, self.get_fused_kernel(), self.cell.units, ["output"] * self.return_sequences
            )
            result = recorded[0] if recorded else last_output
        result = tf.transpose(result, [1, 0, 2]) if self.return_sequences else result
        return result, result, initial_state


@keras.saving.register_keras_serializable("forecaster")
class LSTM(FusedLoopMixin, keras.layers.LSTM):
    def apply_gates(self, product: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        input_gate, forget_gate, candidate, output_gate = tf.split(product, 4, axis=1)
        memory = _apply_sigmoid(forget_gate) * memory + _apply_sigmoid(input_gate) * self.cell.activation(candidate)
        return _apply_sigmoid(output_gate) * self.cell.activation(memory), memory


@keras.saving.register_keras_serializable("forecaster")
class GRU(FusedLoopMixin, keras.layers.GRU):
    def get_fused_kernel(self) -> Tensor:
        """The reset gate scales only the state's term of the candidate, so the two terms have separate columns."""
        cell = self.cell
        gate_width = 2 * self.cell.units
        state_kernel = tf.concat([cell.recurrent_kernel, tf.zeros_like(cell.kernel), cell.bias[1:]], axis=0)
        input_kernel = tf.concat([tf.zeros_like(cell.recurrent_kernel), cell.kernel, cell.bias[:1]], axis=0)
        return tf.concat(
            [(state_kernel + input_kernel)[:, :gate_width], input_kernel[:, gate_width:], state_kernel[:, gate_width:]],
            axis=1,
        )

    def apply_gates(self, product: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        update_gate, reset_gate, input_term, state_term = tf.split(product, 4, axis=1)
        candidate = self.cell.activation(input_term + _apply_sigmoid(reset_gate) * state_term)
        output = candidate + _apply_sigmoid(update_gate) * (memory - candidate)
        return output, output


@keras.saving.register_keras_serializable("forecaster")
class SimpleRNN(FusedLoopMixin, keras.layers.SimpleRNN):
    def apply_gates(self, product: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.cell.activation(product), memory
