"""Gets and sets a network's weights, by name or as one vector, and fingerprints its outputs."""

import re
from collections import defaultdict
from typing import Any

import keras
import numpy as np


def get_named_weights(network: keras.Model) -> dict[str, Any]:
    """Return the weights by stable names. Keras numbers unnamed layers per process; these are numbered per network."""
    layers_by_name = {}
    unnamed_layers = defaultdict(list)
    for layer in filter(lambda layer: layer.weights, network.layers):
        base_name = re.sub(r"_\d+$", "", layer.name)
        if base_name.replace("_", "") == type(layer).__name__.lower().replace("_", ""):
            unnamed_layers[base_name].append(layer)
        else:
            layers_by_name[layer.name] = layer
    for base_name, layers in unnamed_layers.items():
        sorted_layers = sorted(layers, key=lambda layer: (len(layer.name), layer.name))
        layers_by_name |= {f"{base_name}#{number}": layer for number, layer in enumerate(sorted_layers, 1)}
    return {
        f"{name}/{index}": weight
        for name, layer in layers_by_name.items()
        for index, weight in enumerate(layer.weights)
    }


def get_weight_vector(network: keras.Model) -> np.ndarray:
    """Concatenate all weights into a float32 vector. The inverse of `assign_weight_vector`."""
    variables = (*network.trainable_variables, *network.non_trainable_weights)
    return np.concatenate([variable.numpy().astype(np.float32).ravel() for variable in variables])


def assign_weight_vector(network: keras.Model, vector: np.ndarray) -> bool:
    """Set all weights from `vector`, in the training loop's order. Return False and set none if its size differs."""
    variables = [*network.trainable_variables, *network.non_trainable_weights]
    end_indices = np.cumsum([np.prod(variable.shape, dtype=int) for variable in variables])
    if end_indices[-1] != len(vector):
        return False
    for variable, values in zip(variables, np.split(vector, end_indices[:-1]), strict=True):
        variable.assign(values.reshape(variable.shape))
    return True


def assign_named_weights(network: keras.Model, weights: dict[str, np.ndarray]) -> bool:
    """Set all weights by name. Return False and set none if the names or shapes differ from those of `network`."""
    variables = get_named_weights(network)
    if {name: tuple(array.shape) for name, array in variables.items()} != {
        name: array.shape for name, array in weights.items()
    }:
        return False
    for name, variable in variables.items():
        variable.assign(weights[name])
    return True


def compute_output_probe(network: keras.Model) -> np.ndarray:
    """Return the outputs for fixed inputs, as a fingerprint that detects a change in what the layers compute."""

    def make_input(shape: tuple[int, ...]) -> np.ndarray:
        return 2 * np.sin(np.arange(4 * np.prod(shape)) ** 1.5).reshape(4, *shape).astype(np.float32)

    return np.asarray(
        network({name: make_input(tensor.shape[1:]) for name, tensor in network.input.items()}, training=False)
    )
