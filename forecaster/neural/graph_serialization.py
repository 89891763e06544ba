"""Serializes a network's graph (its layers, their configs and their connections) as JSON.

Keras' deserializer imports any module that a file names. A graph here may name only computational layers and their
initializers, regularizers and constraints.
"""

import inspect
import json
from functools import cache
from typing import Any

import keras

from forecaster.neural.backends.tensorflow import dropout, recurrent
from forecaster.neural.export.builtin_layers import BUILTIN_EQUIVALENTS

STORED_MODULE_NAMES = {
    recurrent.__name__: "forecaster.neural.scan",
    dropout.__name__: "forecaster.neural.dropout",
}
"""The module names that stored graphs and `code_hash` use for this package's layers.

The values are part of the run format and must not change when a module moves. They are never imported, because Keras
finds these classes by their registered names.
"""
ALLOWED_LAYER_PACKAGES = (
    "activations attention convolutional core merging normalization pooling regularization reshaping rnn"
)
ALLOWED_MODULE_PREFIXES = (
    *(f"keras.src.layers.{package}." for package in ALLOWED_LAYER_PACKAGES.split()),
    *(f"keras.src.{package}." for package in ("initializers", "regularizers", "constraints")),
)
SERIALIZED_VALUE_TYPES = {"__keras_tensor__", "__tensor__", "__numpy__", "__slice__", "__ellipsis__", "__tuple__"}
FUSED_LAYER_NAMES = ("LSTM", "GRU", "SimpleRNN")
FUSED_LAYER_SETTINGS = {
    "recurrent_activation": "sigmoid",
    "use_bias": True,
    "reset_after": True,
    "stateful": False,
    "return_state": False,
    "dropout": 0,
    "recurrent_dropout": 0,
}


@cache
def _get_allowed_classes() -> set[str]:
    """Return the classes that a graph may name, as the "module.ClassName" of their serialized configs."""
    public_modules = [keras.layers, keras.initializers, keras.regularizers, keras.constraints]
    keras_classes = {
        f"{module.__name__}.{name}"
        for module in public_modules
        for name, member in inspect.getmembers(module, inspect.isclass)
        if member.__module__.startswith(ALLOWED_MODULE_PREFIXES) and member is not keras.layers.Lambda
    }
    for function in (keras.ops.add, keras.ops.relu, keras.ops.top_k, keras.ops.cast, keras.ops.norm):
        for name, member in inspect.getmembers(inspect.getmodule(function), inspect.isclass):
            if issubclass(member, keras.Operation) and member.__module__ == function.__module__:
                keras_classes.add(f"{member.__module__}.{name}")
    model_classes = {"keras.Sequential", "keras.src.models.functional.Functional"}
    package_classes = {f"{STORED_MODULE_NAMES[member.__module__]}.{member.__name__}" for member in BUILTIN_EQUIVALENTS}
    return keras_classes | model_classes | package_classes | {"keras.DTypePolicy"}


def _has_only_allowed_classes(config: Any) -> bool:
    if isinstance(config, dict) and {"class_name", "module", "registered_name"} & config.keys():
        name = config.get("class_name")
        is_allowed = (
            f"{config['module']}.{name}" in _get_allowed_classes()
            if "module" in config
            else name in SERIALIZED_VALUE_TYPES
        )
        if not is_allowed or config.get("registered_name") not in (None, name, f"forecaster>{name}"):
            return False
    children = config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
    return all(map(_has_only_allowed_classes, children))


def apply_stored_module_names(config_json: str) -> str:
    """Replace the module paths in a JSON-encoded Keras config according to `STORED_MODULE_NAMES`."""
    for module_name, stored_name in STORED_MODULE_NAMES.items():
        config_json = config_json.replace(f'"module": "{module_name}"', f'"module": "{stored_name}"')
    return config_json


def serialize_graph(network: keras.Model) -> str | None:
    """Return the graph of `network` as JSON, or None if it contains user-defined code."""
    try:
        graph = apply_stored_module_names(json.dumps(network.get_config()))
    except NotImplementedError, TypeError, ValueError:
        return None
    return graph if _has_only_allowed_classes(json.loads(graph)) else None


def deserialize_graph(graph: str) -> keras.Model:
    """Build a network with newly initialized weights. Raises `ValueError` if `graph` names a disallowed class."""
    config = json.loads(graph)
    if not _has_only_allowed_classes(config):
        raise ValueError("its network names something other than Keras' layers")
    # The fused time loop does not support masks.
    if "Masking" not in graph and '"mask_zero": true' not in graph:
        _substitute_fused_layers(config["layers"])
    return keras.Model.from_config(config)


def _substitute_fused_layers(layers: list[dict[str, Any]]) -> None:
    """Replace Keras' recurrent layers with the fused ones, in place, wherever both compute the same outputs."""
    for layer in layers:
        name = layer["class_name"]
        settings = layer["config"]
        _substitute_fused_layers(settings.get("layers", []))
        has_initial_state = any(
            len(node["args"]) > 1 or node["kwargs"].get("initial_state") for node in layer.get("inbound_nodes", [])
        )
        is_supported = all(settings.get(key, value) == value for key, value in FUSED_LAYER_SETTINGS.items())
        if name in FUSED_LAYER_NAMES and is_supported and not has_initial_state:
            layer.update(module=STORED_MODULE_NAMES[recurrent.__name__], registered_name=f"forecaster>{name}")
