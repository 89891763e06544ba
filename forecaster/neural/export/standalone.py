"""Wraps a network in its scaling, recursive forecasting and bounds, as one Keras model in the data's units."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from forecaster.features.saturation import saturate_values
from forecaster.features.windows import WindowShape
from forecaster.models.wrappers.log_transform import MAX_LOG_FACTOR
from forecaster.neural.blocks import Tensor, concatenate_tensors
from forecaster.neural.export.builtin_layers import copy_with_builtin_layers
from forecaster.neural.export.specification import ExportSpecification, InputSource, has_identical_rows

FLOAT32_MAX = float(np.finfo(np.float32).max)


def build_standalone_model(network: keras.Model, specification: ExportSpecification) -> keras.Model:
    """Build a model that runs without this package.

    Args:
        network: The trained network.
        specification: The preprocessing and postprocessing to include.
    Returns:
        A model from `specification.inputs` to `specification.outputs`.
    Raises:
        UserDefinedCodeError: If `network` contains user-defined code.
    """
    return _StandaloneModelBuilder(copy_with_builtin_layers(network), specification).build_model()


class _StandaloneModelBuilder:
    def __init__(self, network: keras.Model, specification: ExportSpecification) -> None:
        self.network = network
        self.specification = specification
        self.inputs = {
            tensor.name: keras.Input(tensor.shape, dtype=tensor.dtype, name=tensor.name)
            for tensor in specification.inputs
        }

    def build_model(self) -> keras.Model:
        specification = self.specification
        shape = self.specification.shape
        log_transform = self.specification.log_transform
        assert specification.history.scaler is not None
        offset, scale = map(self._lookup_series_rows, specification.history.scaler)
        low, high = map(self._lookup_series_rows, specification.bounds)
        history = self.inputs[specification.history.tensor.name]
        if log_transform:
            shift = log_transform.shift.astype("float32")
            floor = log_transform.floor.astype("float32")
            history = ops.log(ops.where(history + shift <= 0.0, floor, history) + shift)
        outputs = self._forecast_all_steps((history - offset) / scale)[:, specification.gap :]

        def postprocess(values: Tensor) -> Tensor:
            if log_transform:
                values = ops.exp(values) - _expand_to_match(shift, values)
            return ops.minimum(ops.maximum(values, _expand_to_match(low, values)), _expand_to_match(high, values))

        points = _select_point_forecast(outputs, shape, specification.forecasts_mean) * scale + offset
        if log_transform and log_transform.variance_factors is not None and specification.variance_input:
            variance = ops.expand_dims(self.inputs[specification.variance_input.name], 1)
            points = points + ops.minimum(
                variance * log_transform.variance_factors[:, None].astype("float32"), MAX_LOG_FACTOR
            )
        results = [postprocess(points)]
        if specification.quantiles:
            sorted_quantiles = _sort_quantiles(outputs, shape)
            quantiles = ops.stack(
                [sorted_quantiles[:, :, :, shape.quantile_levels.index(level)] for level in specification.quantiles],
                axis=3,
            )
            results.append(
                postprocess(quantiles * _expand_to_match(scale, quantiles) + _expand_to_match(offset, quantiles))
            )
        named_outputs = [
            layers.Identity(name=tensor.name)(result)
            for tensor, result in zip(specification.outputs, results, strict=True)
        ]
        return keras.Model(_unwrap_single(list(self.inputs.values())), _unwrap_single(named_outputs), name="forecaster")

    def _lookup_series_rows(self, table: np.ndarray) -> Any:
        """Return each window's row of a [series, column] table, broadcastable against [batch, step, column]."""
        # A model's config is JSON, which cannot represent infinity.
        rows = np.clip(table, -FLOAT32_MAX, FLOAT32_MAX).astype("float32")
        if has_identical_rows(table):
            return rows[0]
        embedding = layers.Embedding(*rows.shape, trainable=False)
        series_rows = embedding(self.inputs["series"])
        embedding.set_weights([rows])
        return ops.expand_dims(series_rows, 1)

    def _encode_sources(self, sources: list[InputSource]) -> Tensor | None:
        return concatenate_tensors([self._encode_source(source) for source in sources]) if sources else None

    def _encode_source(self, source: InputSource) -> Tensor:
        values = self.inputs[source.tensor.name]
        if source.tensor.labels:
            # ONNX's OneHot would encode -1 as the last category instead of all zeros.
            codes = np.arange(source.channel_count, dtype="int32")
            return ops.cast(ops.equal(ops.expand_dims(values, -1), codes), "float32")
        if source.scaler is None:
            return values
        offset, scale = map(self._lookup_series_rows, source.scaler)
        scaled_values = (ops.expand_dims(values, -1) - offset) / scale
        if source.saturation_limits is None:
            return scaled_values
        return saturate_values(ops, scaled_values, source.saturation_limits.astype("float32"))

    def _forecast_all_steps(self, targets: Tensor) -> Tensor:
        """Return [batch, step, target, output] from the origin on, in scaled units; recursively if necessary."""
        specification = self.specification
        shape = self.specification.shape
        past, future, static = map(
            self._encode_sources, (specification.past, specification.future, specification.static)
        )

        def slice_window(targets: Tensor, step_offset: int) -> dict[str, Tensor]:
            origin = step_offset + shape.n_steps
            tensors = {"targets": targets, "past": past, "static": static}
            if future is not None:
                tensors |= {
                    "passed": future[:, step_offset:origin],
                    "future": future[:, origin : origin + shape.horizon],
                }
            return {name: values for name, values in tensors.items() if values is not None}

        if shape.horizon == specification.last_step:
            return self._forecast_block(slice_window(targets, 0))
        # Nesting each step as a model keeps the graph shallow enough for Keras, which traverses it recursively.
        step_inputs = {
            name: keras.Input(values.shape[1:], name=name) for name, values in slice_window(targets, 0).items()
        }
        block = self._forecast_block(step_inputs)
        points = _select_point_forecast(block, shape, True)
        next_targets = ops.concatenate([step_inputs["targets"], points], axis=1)[:, -shape.n_steps :]
        step_model = keras.Model(step_inputs, [block, next_targets], name="step")
        blocks = []
        for step_offset in range(0, specification.last_step, shape.horizon):
            block, targets = step_model(slice_window(targets, step_offset))
            blocks.append(block)
        return ops.concatenate(blocks, axis=1)

    def _forecast_block(self, window: dict[str, Tensor]) -> Tensor:
        if not self.specification.effects:
            return self._run_network(window)
        targets = window["targets"] - self._compute_effects(window["passed"])
        return self._run_network(window | {"targets": targets}) + ops.expand_dims(
            self._compute_effects(window["future"]), -1
        )

    def _compute_effects(self, channels: Tensor) -> Tensor:
        """Map the future `channels`, shape [batch, step, channel], to [batch, step, target]."""
        effects = self.specification.effects
        assert effects
        hinges = [
            ops.relu(channels[:, :, channel : channel + 1] - np.array(knots, "float32"))
            for channel, knots in enumerate(effects.basis.knots)
            if knots
        ]
        output_layer = layers.Dense(effects.weights.shape[1], use_bias=False, trainable=False)
        outputs = output_layer(concatenate_tensors([channels, *hinges]))
        output_layer.set_weights([effects.weights])
        return outputs

    def _run_network(self, window: dict[str, Tensor]) -> Tensor:
        targets = window["targets"]
        normalizes_windows = self.specification.shape.normalizes_windows
        if normalizes_windows:
            level = ops.mean(targets, axis=1, keepdims=True)
            variance = ops.mean(ops.square(targets - level), axis=1, keepdims=True)
            scale = ops.sqrt(variance + self.specification.shape.scale_floor**2)
            targets = (targets - level) / scale
        inputs = {name: window[name] for name in ("future", "static") if name in window}
        outputs = self.network(
            inputs | {"past": concatenate_tensors([targets, window.get("past"), window.get("passed")])}
        )
        return (
            outputs * _expand_to_match(scale, outputs) + _expand_to_match(level, outputs)
            if normalizes_windows
            else outputs
        )


def _sort_quantiles(outputs: Tensor, shape: WindowShape) -> Tensor:
    return ops.sort(outputs[:, :, :, : len(shape.quantile_levels)], axis=-1)


def _select_point_forecast(outputs: Tensor, shape: WindowShape, forecasts_mean: bool) -> Tensor:
    if shape.has_mean_output and forecasts_mean:
        return outputs[:, :, :, shape.n_outputs - 1]
    return (
        _sort_quantiles(outputs, shape)[:, :, :, shape.quantile_levels.index(0.5)]
        if shape.quantile_levels
        else outputs[:, :, :, 0]
    )


def _expand_to_match(values: Any, reference: Tensor) -> Any:
    """Append an axis to per-target `values` if `reference` has an output axis after its target axis."""
    if len(reference.shape) < 4:
        return values
    return values[..., None] if isinstance(values, np.ndarray) else ops.expand_dims(values, -1)


def _unwrap_single(tensors: list[Tensor]) -> Any:
    return tensors if len(tensors) > 1 else tensors[0]
