"""Fingerprints user-defined build functions and losses, which may share a name, and validates what they build."""

import json
import re

import keras
import numpy as np

from forecaster.config.functions import get_registered_object
from forecaster.config.options import FunctionOptions
from forecaster.config.resolved import ResolvedExperiment
from forecaster.errors import format_list, make_setting_error
from forecaster.features.windows import WindowShape
from forecaster.neural.graph_serialization import apply_stored_module_names, serialize_graph
from forecaster.neural.head import build_network
from forecaster.neural.losses import compute_user_loss

KERAS_COUNTER_PATTERN = re.compile(r'_\d+(?=")|(, )?"shared_object_id": \d+')
"""Matches the process-wide counters that Keras puts into layer names and object ids."""


def describe_architecture(network: keras.Model) -> str:
    """Return the layers, configs and connections of `network` as text that is independent of the seed.

    The text is hashed into `code_hash`, so it must be stable across releases.
    """
    try:
        config_json = json.dumps(network.get_config(), default=lambda value: type(value).__name__)
        return KERAS_COUNTER_PATTERN.sub("", apply_stored_module_names(config_json))
    except NotImplementedError, TypeError, ValueError:
        return str([(type(layer).__name__, layer.count_params()) for layer in network.layers])


def compute_loss_probe(experiment: ResolvedExperiment, shape: WindowShape) -> np.ndarray | None:
    """Evaluate a user-defined loss on fixed errors of both signs, as a fingerprint. None for a built-in loss."""
    if not experiment.has_custom_loss:
        return None
    values = 2 + np.sin(np.arange(16 * shape.horizon * shape.n_targets, dtype=np.float32) ** 1.5)
    labels, forecasts = values.reshape(2, 8, shape.horizon, shape.n_targets)
    losses = compute_user_loss(
        get_registered_object(experiment.training.loss), labels, forecasts, np.ones(labels.shape, bool)
    )
    return np.asarray(losses).sum(axis=(1, 2))


def build_user_network(options: FunctionOptions, shape: WindowShape, seed: int) -> tuple[keras.Model, str | None]:
    """Call a user's build function, and return the network with its serialized graph, if it has one.

    A serializable network is rebuilt from its graph, so that it is identical to the one that a later process loads.
    """
    network = build_network(options, shape, seed)
    if graph := serialize_graph(network):
        if options.dropout and describe_architecture(network) == describe_architecture(
            build_network(options.copy_with_changes(dropout=0.0), shape, seed)
        ):
            raise make_setting_error(
                "model.dropout", f"{options.label} makes no use of dropout. Add layers.Dropout(options.dropout) to it."
            )
        rebuilt_network = build_network(options, shape, seed, graph)
        rebuilt_network.set_weights(network.get_weights())
        return rebuilt_network, graph
    # Without a graph the network cannot be copied, so training would modify any layers that the user shares with it.
    second_network = build_network(options, shape, seed)
    if shared_paths := [
        weight.path
        for weight in second_network.trainable_weights
        if any(weight is first_weight for first_weight in network.weights)
    ]:
        raise make_setting_error(
            "model",
            f"{options.label} uses layers that are made outside it ({format_list(shared_paths, 2)}), so each run "
            "would start from the previous run's weights. Make them inside it, and load any weights there; or freeze "
            "them.",
        )
    return network, None
