"""A small multilayer perceptron for tabular rows, in NumPy.

It trains in about a second, which is a tenth of what importing TensorFlow and compiling a training loop take.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

QUANTILE_LEVELS = (0.1, 0.25, 0.75, 0.9)
"""The levels that models fit beside the median."""
BATCH_SIZE = 256
LEARNING_RATE = 4e-3
WARMUP_STEPS = 50
WEIGHT_DECAY = 0.5
MOMENT_DECAYS = (0.9, 0.99)
MAX_INPUT = 10.0
"""The limit on a scaled input, which bounds extrapolation."""
PINBALL_SHARPNESS = 5.0
"""The pinball loss is quadratic for errors below the mean absolute label divided by this."""
MAX_MEAN_GRADIENT = 30.0
"""The limit on the gradient of the squared error, in mean absolute labels, so that one outlier cannot dominate."""
SAMPLE_ROWS = 5000
"""The rows from which the scales of the inputs and the means of the outputs are estimated."""
MAX_MEAN_LABEL = 1000.0
"""In mean absolute labels. A larger label is clipped in the mean that the outputs must match."""
NOISE_ROWS = 4096
MIN_STEPS = 300
STEPS_PER_ROOT_LABEL = 6
NOISE_TIMES_ROOT_LABELS = 22
MAX_INPUT_NOISE = 0.6


@dataclass(frozen=True)
class PerceptronSettings:
    units: list[int]
    max_steps: int
    label_count: int
    """The number of distinct labels. Fewer labels get shorter training and more input noise."""
    seed: int
    effort: float = 1.0
    """The fraction of the steps to train."""

    @property
    def step_count(self) -> int:
        full_count = min(self.max_steps, max(MIN_STEPS, STEPS_PER_ROOT_LABEL * self.label_count**0.5))
        return math.ceil(self.effort * full_count)

    @property
    def input_noise(self) -> float:
        """The standard deviation of the Gaussian noise that is added to the scaled inputs in training."""
        return min(MAX_INPUT_NOISE, float(NOISE_TIMES_ROOT_LABELS / max(self.label_count, 1) ** 0.5))


@dataclass(frozen=True)
class Perceptron:
    """ReLU layers on robustly scaled inputs. Each output is a quantile or the mean of a label."""

    input_scaler: np.ndarray
    """[(center, scale), input]"""
    parameters: list[np.ndarray]
    """The kernel and the bias of each layer in turn."""
    output_scale: float

    @staticmethod
    def fit(
        inputs: np.ndarray,
        labels: np.ndarray,
        label_weights: np.ndarray,
        levels: list[float | None],
        settings: PerceptronSettings,
    ) -> Perceptron:
        """Train with AdamW and a linearly decaying learning rate.

        Args:
            inputs: Shape [row, input], NaN where missing.
            labels: Shape [row, output].
            label_weights: Broadcasts against `labels`.
            levels: The quantile level of each output, or None for the mean.
            settings: The size of the network and the length of training.
        Returns:
            The fitted network.
        """
        rng = np.random.default_rng(settings.seed)
        step_count = settings.step_count
        input_scaler = _fit_input_scaler(inputs[:: len(inputs) // SAMPLE_ROWS + 1])
        inputs = _scale_inputs(inputs, input_scaler)
        output_scale = float(np.mean(np.abs(labels))) + 1e-9
        labels = (labels / output_scale).astype(np.float32)
        label_weights = (label_weights / (label_weights.mean() * BATCH_SIZE + 1e-30)).astype(np.float32)
        loss = _Loss.from_levels(levels)
        optimizer = _AdamW([inputs.shape[1], *settings.units, len(levels)])
        # The output layer starts at 0, so that an untrained network changes nothing.
        for kernel in optimizer.parameters[:-2:2]:
            kernel[:] = rng.normal(0, len(kernel) ** -0.5, kernel.shape)
        noise = settings.input_noise * rng.standard_normal((NOISE_ROWS + BATCH_SIZE, inputs.shape[1]), np.float32)
        for step in range(step_count):
            rows = rng.integers(len(inputs), size=BATCH_SIZE)
            noise_start = rng.integers(NOISE_ROWS)
            batch = inputs[rows] + noise[noise_start : noise_start + BATCH_SIZE]
            activations = compute_activations(optimizer.parameters, batch)
            output_gradient = loss.compute_gradient(activations[-1] - labels[rows]) * label_weights[rows]
            backpropagate(optimizer.parameters, activations, output_gradient, optimizer.gradients)
            optimizer.apply_gradients(LEARNING_RATE * min(1, (step + 1) / WARMUP_STEPS) * (1 - step / step_count))
        return Perceptron(input_scaler, [np.array(parameter) for parameter in optimizer.parameters], output_scale)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, shape [row, output]. Float64 keeps a row's result independent of the batch."""
        scaled_inputs = _scale_inputs(inputs, self.input_scaler).astype(np.float64)
        return np.asarray(compute_activations(self.parameters, scaled_inputs)[-1] * self.output_scale)

    def shift_outputs(self, offsets: np.ndarray) -> Perceptron:
        """Return a copy that adds `offsets`, shape [output], to its outputs."""
        *parameters, bias = self.parameters
        return replace(self, parameters=[*parameters, bias + offsets / self.output_scale])

    def to_state(self) -> dict[str, Any]:
        return {"input_scaler": self.input_scaler, "parameters": self.parameters, "output_scale": self.output_scale}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Perceptron:
        """Raises `ValueError` unless the layers fit together. Empty arrays could claim any width, and memory for it."""
        widths = [state["input_scaler"].shape[1], *map(len, state["parameters"][1::2])]
        if [parameter.shape for parameter in state["parameters"]] != _list_shapes(widths) or 0 in widths:
            raise ValueError("a perceptron is malformed")
        return Perceptron(state["input_scaler"], state["parameters"], state["output_scale"])


def compute_mean_errors(
    predict: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray, labels: np.ndarray, label_weights: np.ndarray
) -> np.ndarray:
    """Return the weighted mean of `labels - predict(inputs)`, shape [output].

    Noisy updates on skewed labels end several percent below their mean, which accumulates over a lead time.
    """

    def compute_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.asarray((values * weights).sum(axis=0, dtype=float) / (weights.sum(axis=0, dtype=float) + 1e-30))

    limit = MAX_MEAN_LABEL * np.mean(np.abs(labels))
    sample = slice(None, None, len(inputs) // SAMPLE_ROWS + 1)
    label_means = compute_mean(np.clip(labels, -limit, limit), label_weights)
    return np.asarray(label_means - compute_mean(predict(inputs[sample]), label_weights[sample]))


def compute_activations(parameters: list[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    """Return `inputs`, the activations of each hidden layer, and the outputs."""
    activations = [inputs]
    for index in range(0, len(parameters), 2):
        values = activations[-1] @ parameters[index]
        values += parameters[index + 1]
        activations.append(np.maximum(values, 0, out=values) if index < len(parameters) - 2 else values)
    return activations


def backpropagate(
    parameters: list[np.ndarray],
    activations: list[np.ndarray],
    output_gradient: np.ndarray,
    gradients: list[np.ndarray],
) -> None:
    """Write the gradient of each of `parameters` to `gradients`, given the gradient of the outputs."""
    gradient = output_gradient
    for index in reversed(range(0, len(parameters), 2)):
        layer_inputs = activations[index // 2]
        np.matmul(layer_inputs.T, gradient, out=gradients[index])
        gradient.sum(axis=0, out=gradients[index + 1])
        if index:
            gradient = gradient @ parameters[index].T
            gradient *= layer_inputs > 0


@dataclass(frozen=True)
class _Loss:
    """The gradient of each output's loss is its error times `slopes`, clipped to `limits`."""

    slopes: np.ndarray
    limits: np.ndarray

    @staticmethod
    def from_levels(levels: list[float | None]) -> _Loss:
        limits = [
            (-MAX_MEAN_GRADIENT, MAX_MEAN_GRADIENT) if level is None else (-2 * level, 2 * (1 - level))
            for level in levels
        ]
        slopes = [0.5 if level is None else PINBALL_SHARPNESS for level in levels]
        return _Loss(np.array(slopes, np.float32), np.array(limits, np.float32).T)

    def compute_gradient(self, errors: np.ndarray) -> np.ndarray:
        return np.asarray(np.minimum(np.maximum(errors * self.slopes, self.limits[0]), self.limits[1]))


class _AdamW:
    """`parameters` and `gradients` are views of one vector each, so a step is a few array operations."""

    def __init__(self, layer_widths: list[int]) -> None:
        shapes = _list_shapes(layer_widths)
        offsets = np.cumsum([0, *map(np.prod, shapes)])
        self._weights, self._gradient, self._first_moment, self._second_moment = np.zeros((4, offsets[-1]), np.float32)
        self.parameters, self.gradients = (
            [vector[start:stop].reshape(shape) for (start, stop), shape in zip(pairwise(offsets), shapes, strict=True)]
            for vector in (self._weights, self._gradient)
        )
        self._step_count = 0

    def apply_gradients(self, learning_rate: float) -> None:
        first_decay, second_decay = MOMENT_DECAYS
        self._step_count += 1
        self._first_moment += (1 - first_decay) * (self._gradient - self._first_moment)
        self._second_moment += (1 - second_decay) * (np.square(self._gradient) - self._second_moment)
        gradient_scale = np.sqrt(self._second_moment / (1 - second_decay**self._step_count)) + 1e-8
        self._weights -= learning_rate * (self._first_moment / gradient_scale + WEIGHT_DECAY * self._weights)


def _list_shapes(layer_widths: list[int]) -> list[tuple[int, ...]]:
    return [shape for fan_in, fan_out in pairwise(layer_widths) for shape in ((fan_in, fan_out), (fan_out,))]


def _fit_input_scaler(inputs: np.ndarray) -> np.ndarray:
    inputs = np.where(np.isnan(inputs).all(axis=0), 0, inputs)
    center = np.nanmedian(inputs, axis=0)
    deviation = np.nanmean(np.abs(inputs - center), axis=0)
    # An input that was constant has an infinite scale, since its weights are untrained.
    return np.array([center, np.where(deviation > 1e-6, 1.25 * deviation, np.inf)], np.float32)


def _scale_inputs(inputs: np.ndarray, input_scaler: np.ndarray) -> np.ndarray:
    center, scale = input_scaler
    scaled = np.subtract(inputs, center, order="C", dtype=np.float32)
    scaled /= scale
    scaled[np.isnan(scaled)] = 0
    np.clip(scaled, -MAX_INPUT, MAX_INPUT, out=scaled)
    # This compresses large values like an arcsinh, at a fraction of its cost.
    scaled /= np.sqrt(1 + np.abs(scaled))
    return np.asarray(scaled)
