import numpy as np
import pytest

from forecaster.features.encoding import PanelEncoder
from forecaster.models.regression.window_model import build_window_shape
from forecaster.neural.backends.tensorflow import bfloat16, recurrent
from tests.helpers import make_job, make_weekly_series

import keras  # isort: skip
import tensorflow as tf  # isort: skip


@pytest.mark.parametrize(
    "make_hidden_layer",
    [lambda: keras.layers.Dense(128, "tanh"), lambda: recurrent.LSTM(64, return_sequences=True)],
    ids=["dense", "lstm"],
)
@pytest.mark.slow
def test_bfloat16_outputs_and_gradients_are_close_to_float32(make_hidden_layer):
    inputs = tf.constant(np.random.default_rng(0).normal(size=(8, 5, 64)), tf.float32)
    network = keras.Sequential([keras.Input((5, 64)), make_hidden_layer(), keras.layers.Dense(1)])

    def compute_outputs_and_gradients(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = network(inputs, training=True)
        return [outputs, *tape.gradient(outputs, [inputs, *network.weights[:-1]])]

    with bfloat16.use_bfloat16(bfloat16.find_bfloat16_layers(network)):
        bfloat16_results = tf.function(compute_outputs_and_gradients, jit_compile=True, autograph=False)(inputs)
    for actual, expected in zip(bfloat16_results, compute_outputs_and_gradients(inputs), strict=True):
        assert 1e-5 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.01


@pytest.mark.parametrize(
    ("level", "scaling", "is_precise_enough"), [(0, "none", True), (3000, "none", False), (3000, "window", True)]
)
def test_bfloat16_is_disabled_when_rounding_exceeds_the_changes(level, scaling, is_precise_enough):
    job = make_job(make_weekly_series().assign(y=lambda rows: rows["y"] + level), model="mlp", scaling=scaling)
    features = PanelEncoder.fit(job.panel, job.experiment).encode(job.panel)
    assert (
        bfloat16.is_bfloat16_precise_enough(features, build_window_shape(job.experiment, features)) == is_precise_enough
    )
