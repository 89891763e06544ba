import json

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops

import forecaster
from forecaster.neural.graph_serialization import deserialize_graph, serialize_graph
from forecaster.storage import load_state, save_state
from tests.helpers import make_weekly_series
from tests.neural.helpers import BASE_CONFIG

pytestmark = pytest.mark.usefixtures("without_report")


def test_deserialized_graph_matches_the_network():
    past = keras.Input((6, 2))
    _, *state = layers.LSTM(3, return_state=True)(past)
    inner = keras.Sequential([layers.GRU(4, return_sequences=True), layers.LayerNormalization()])
    branches = [
        layers.LSTM(3)(past, initial_state=state),
        layers.LSTM(3, go_backwards=True, kernel_regularizer="l2")(past),
        layers.LSTM(3, recurrent_activation="relu")(past),
        layers.Bidirectional(layers.SimpleRNN(2))(past),
        ops.mean(layers.MultiHeadAttention(2, 2)(inner(past), past) * np.arange(4, dtype="float32"), axis=1),
        ops.gelu(past[:, -1, ...]) / 2,
    ]
    network = keras.Model(past, layers.Concatenate()(branches))
    rebuilt = deserialize_graph(serialize_graph(network))
    rebuilt.set_weights(network.get_weights())
    values = np.random.default_rng(0).normal(size=(5, 6, 2)).astype("float32")
    np.testing.assert_allclose(rebuilt(values), network(values), atol=1e-5)
    assert sum(type(layer).__module__.startswith("forecaster") for layer in rebuilt.layers) == 1


@pytest.mark.parametrize(
    "serialized_object",
    [
        {"module": "pathlib", "class_name": "Path", "config": {}},
        {"module": "builtins", "class_name": "function", "config": "print", "registered_name": "function"},
        {"module": "keras.layers", "class_name": "Lambda", "config": {}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
        {"module": "keras.layers", "class_name": "Dense", "config": {}, "registered_name": "other>Thing"},
        {"class_name": "__lambda__", "config": {"value": ["", None, None]}},
    ],
)
def test_graph_with_non_layer_objects_is_rejected(serialized_object):
    past = keras.Input((2,))
    graph = json.loads(serialize_graph(keras.Model(past, layers.Dense(1)(past))))
    graph["layers"][1]["config"]["activation"] = serialized_object
    with pytest.raises(ValueError, match="other than Keras' layers"):
        deserialize_graph(json.dumps(graph))


def test_graph_in_the_state_of_a_builtin_model_is_ignored():
    run = forecaster.train(BASE_CONFIG, make_weekly_series())
    state = load_state(run.path / "model.npz")
    state["model"]["state"]["graph"] = "nonsense"
    save_state(run.path / "model.npz", state)
    pd.testing.assert_frame_equal(forecaster.predict(run.path), run.forecast, rtol=1e-5)
