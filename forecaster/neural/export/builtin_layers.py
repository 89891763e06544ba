"""Copies a network using only Keras' built-in layers, so that it loads without this package."""

from typing import Any

import keras
from keras import layers

from forecaster.neural.architectures.patchtst import Position
from forecaster.neural.backends.tensorflow import recurrent
from forecaster.neural.backends.tensorflow.dropout import Dropout
from forecaster.neural.blocks import Tensor

# This package's layers differ from the built-in ones only in speed, and have the same configs and weights.
BUILTIN_EQUIVALENTS: dict[type, Any] = {
    recurrent.LSTM: layers.LSTM,
    recurrent.GRU: layers.GRU,
    recurrent.SimpleRNN: layers.SimpleRNN,
    Dropout: layers.Dropout,
}


class UserDefinedCodeError(Exception):
    """Raised with the name of a network component whose code a saved file could reference but not contain."""


def copy_with_builtin_layers(network: keras.Model) -> keras.Model:
    """Return an equivalent copy of `network`. Raises `UserDefinedCodeError` if it contains user-defined code."""
    layer_pairs = []

    def clone_operation(operation: Any) -> Any:
        if type(operation) is Position:
            return operation
        operation_class = BUILTIN_EQUIVALENTS.get(type(operation), type(operation))
        if not _is_keras_module(operation_class.__module__) or operation_class is layers.Lambda:
            raise UserDefinedCodeError(operation_class.__name__)
        config = operation.get_config()
        _validate_builtin_config(keras.saving.serialize_keras_object(config))
        if operation_class in (layers.LSTM, layers.GRU):
            # On a GPU, the graph would contain a cuDNN operation that ONNX does not support.
            config |= {"use_cudnn": False}
        copy = operation_class.from_config(config)
        if isinstance(operation, layers.Layer):
            layer_pairs.append((operation, copy))
        return copy

    def call_operation(operation: Any, *arguments: Any, **options: Any) -> Tensor:
        if type(operation) is Position:
            return arguments[0] + operation.table.numpy()
        return operation(*arguments, **options)

    network_copy = keras.models.clone_model(
        network, clone_function=clone_operation, call_function=call_operation, recursive=True
    )
    for layer, copy in layer_pairs:
        copy.set_weights(layer.get_weights())
        # Normalization uses cached constants, which only `finalize_state` updates from the weights.
        if isinstance(copy, layers.Normalization):
            copy.finalize_state()
    network_copy.name = "network"
    return network_copy


def _is_keras_module(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "keras"


def _validate_builtin_config(config: Any) -> None:
    """Raise `UserDefinedCodeError` if `config` has a user-defined activation, constraint or nested layer."""
    if isinstance(config, dict):
        name = config.get("class_name")
        if name in ("Lambda", "__lambda__") or (name and "module" in config and not _is_keras_module(config["module"])):
            raise UserDefinedCodeError(config["config"] if name == "function" else name.strip("_"))
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            _validate_builtin_config(item)
