"""Assembles a network: the shared inputs, an architecture, and the shared output head."""

import random
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from forecaster.config.options import FunctionOptions, NetworkOptions
from forecaster.config.registry import BUILT_IN_MODELS, get_model_entry
from forecaster.errors import ForecasterError, describe_user_code_error, make_setting_error
from forecaster.features.windows import Windows, WindowShape
from forecaster.models.regression.ridge import RidgeExamples, flatten_targets, solve_ridge
from forecaster.neural.blocks import NetworkInputs, Tensor, concatenate_tensors, flatten_tensor
from forecaster.neural.graph_serialization import deserialize_graph

MAX_PARAMETERS = 50_000_000
STEP_FEATURES = 4
DECODER_WIDTH = 32


def build_network(options: NetworkOptions, shape: WindowShape, seed: int, graph: str | None = None) -> keras.Model:
    """Build a network.

    Args:
        options: The model settings.
        shape: The input and output dimensions.
        seed: The seed of the initial weights.
        graph: A serialized graph, used instead of the build function that `options` names.
    Returns:
        A model from the inputs of `select_network_inputs` to [batch, step, target, output].
    Raises:
        InputError: If the build function fails, or the network exceeds `MAX_PARAMETERS`.
    """
    random_state = random.getstate()
    random.seed(seed)
    try:
        # This scope defers weight allocation, so an oversized model is rejected before it uses memory. It would also
        # discard weights that user-defined code sets, so it is not used for such code.
        with (
            keras.StatelessScope(initialize_variables=False)
            if graph or options.type in BUILT_IN_MODELS
            else nullcontext()
        ):
            network = deserialize_graph(graph) if graph else _assemble_network(options, shape)
        if (parameter_count := network.count_params()) > MAX_PARAMETERS:
            keras.backend.clear_session(free_memory=False)
            raise make_setting_error(
                "model",
                f"The model has {parameter_count:,} parameters. The limit is {MAX_PARAMETERS:,}. "
                "Lower its units or n_steps.",
            )
        with keras.StatelessScope():
            return network
    finally:
        random.setstate(random_state)


def select_network_inputs(windows: Windows, shape: WindowShape) -> dict[str, Any]:
    """Return the "past", "future" and "static" arrays of `windows` that have at least one channel."""
    channel_counts = {"past": shape.n_channels, "future": shape.n_future, "static": shape.n_static}
    return {name: getattr(windows, name) for name, count in channel_counts.items() if count}


def _assemble_network(options: NetworkOptions, shape: WindowShape) -> keras.Model:
    inputs = NetworkInputs(
        keras.Input((shape.n_steps, shape.n_channels), name="past"),
        keras.Input((shape.horizon, shape.n_future), name="future") if shape.n_future else None,
        keras.Input((shape.n_static,), name="static") if shape.n_static else None,
        shape,
        options.head == "residual",
    )
    features = _apply_architecture(inputs, options)
    if is_forecast := features.shape[1:] == (shape.horizon, shape.n_targets, shape.n_outputs):
        forecast = features
    else:
        features = flatten_tensor(features)
        future_inputs = [] if inputs.is_residual or inputs.future is None else [flatten_tensor(inputs.future)]
        forecast = inputs.project_jointly(concatenate_tensors([features, *future_inputs, inputs.static]))
    if inputs.is_residual:
        forecast = forecast + _apply_linear_path(inputs)
        if inputs.future is not None:
            forecast = forecast + _apply_temporal_decoder(inputs, features, forecast)
    elif is_forecast and (inputs.future is not None or inputs.static is not None):
        forecast = forecast + inputs.project_jointly(
            concatenate_tensors(
                [flatten_tensor(tensor) for tensor in (inputs.future, inputs.static) if tensor is not None]
            )
        )
    return keras.Model(select_network_inputs(inputs, shape), forecast, name=options.type)  # type: ignore[arg-type]


def _apply_architecture(inputs: NetworkInputs, options: NetworkOptions) -> Tensor:
    """Call the architecture's build function. It may be user-defined, so its exceptions become setting errors."""
    entry = get_model_entry(options)
    remedy = f"Correct it, or check that n_steps, {inputs.shape.n_steps}, is enough for it."
    try:
        features = entry.load_builder()(inputs, options)
        if getattr(features, "compiled", False):
            raise make_setting_error(
                "model",
                f"{get_builder_name(options)} returns a compiled model, whose loss and optimizer would be "
                "ignored. Set those under `training`, and return the hidden layers alone, or their output for "
                "inputs.past.",
            )
        # A build function may return a layer, typically a Sequential as in Keras tutorials, instead of a tensor.
        features = features(inputs.past) if isinstance(features, keras.Layer) else features
        if not keras.backend.is_keras_tensor(features):
            raise TypeError(f"{get_builder_name(options)} returns a {type(features).__name__}, not a layer's output")
        if 0 in features.shape:
            raise ValueError(f"its layers leave no values, as their shape is {features.shape[1:]}")
    except ForecasterError:
        raise
    except Exception as error:
        raise make_setting_error(
            "model", f"The model {options.label} cannot be built: {describe_user_code_error(error)} {remedy}"
        ) from error
    return features


def get_builder_name(options: NetworkOptions) -> str:
    return options.function if isinstance(options, FunctionOptions) else get_model_entry(options).builder


def _apply_linear_path(inputs: NetworkInputs) -> Tensor:
    """Forecast each target linearly from its own history: one layer for all quantiles, and one for the mean."""
    shape = inputs.shape

    def apply_path(name: str) -> Tensor:
        outputs = layers.Dense(shape.horizon, kernel_initializer="zeros", name=name)(inputs.target_histories)
        return ops.expand_dims(ops.transpose(outputs, (0, 2, 1)), -1)

    if not shape.has_mean_output:
        return apply_path("linear_path")
    is_mean = np.eye(shape.n_outputs, dtype="float32")[-1]
    return apply_path("linear_path") * (1 - is_mean) + apply_path("mean_path") * is_mean


def _apply_temporal_decoder(inputs: NetworkInputs, features: Tensor, forecast: Tensor) -> Tensor:
    """Compute a correction for each step from that step's covariates, with weights shared across steps."""
    shape = inputs.shape
    decoder_inputs = [inputs.future, forecast[:, :, :, len(shape.quantile_levels) // 2]]
    if len(features.shape) == 2:
        decoder_inputs.append(
            layers.Reshape((shape.horizon, STEP_FEATURES))(layers.Dense(shape.horizon * STEP_FEATURES)(features))
        )
    if inputs.static is not None:
        decoder_inputs.append(layers.RepeatVector(shape.horizon)(inputs.static))
    hidden = layers.Dense(DECODER_WIDTH, activation="relu")(concatenate_tensors(decoder_inputs))
    outputs = inputs.apply_output_layer(concatenate_tensors([hidden, inputs.future]), shape.n_targets * shape.n_outputs)
    return layers.Reshape((shape.horizon, shape.n_targets, shape.n_outputs))(outputs)


def initialize_linear_path(
    network: keras.Model, windows: Windows, labels: np.ndarray, is_observed: np.ndarray, is_robust: bool
) -> None:
    """Set the linear path to a ridge regression on `windows`, so that the other layers learn only its residuals."""
    histories = flatten_targets(windows.past[:, :, : labels.shape[2]])
    examples = RidgeExamples.from_windows(
        np.hstack([histories, np.ones_like(histories[:, :1])]), windows, labels, is_observed
    )
    layer_names = {layer.name for layer in network.layers}
    for name, is_path_robust in [("linear_path", is_robust), ("mean_path", False)]:
        if name in layer_names:
            (weights,) = solve_ridge(examples, [max(1e-3, histories.shape[1] / len(histories))], is_path_robust)
            network.get_layer(name).set_weights([weights[:-1], weights[-1]])
