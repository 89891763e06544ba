import numpy as np
import pytest

from forecaster.neural.backends.tensorflow import recurrent

import keras  # isort: skip
import tensorflow as tf  # isort: skip


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
@pytest.mark.parametrize(
    "options", [{}, {"return_sequences": True, "go_backwards": True, "activation": "relu"}], ids=str
)
def test_recurrent_layers_match_keras_in_outputs_and_gradients(name, options):
    rng = np.random.default_rng(0)
    inputs = tf.constant(rng.normal(size=(3, 6, 2)), tf.float32)
    keras_layer = getattr(keras.layers, name)(4, **options)
    fused_layer = getattr(recurrent, name)(4, **options)
    output_weights = rng.normal(size=keras_layer(inputs).shape).astype("float32")
    fused_layer(inputs)
    keras_layer.set_weights([rng.normal(0, 0.5, weight.shape) for weight in keras_layer.weights])
    fused_layer.set_weights(keras_layer.get_weights())

    def compute_outputs_and_gradients(layer):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, training=True)
            loss = tf.reduce_sum(outputs * output_weights)
        return [outputs, layer(inputs), *tape.gradient(loss, [inputs, *layer.weights])]

    for actual, expected in zip(
        compute_outputs_and_gradients(fused_layer), compute_outputs_and_gradients(keras_layer), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
