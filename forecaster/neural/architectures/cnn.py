"""Convolution and pooling, then dense layers."""

from keras import layers, ops

from forecaster.config.options import Cnn
from forecaster.neural.blocks import (
    NetworkInputs,
    Tensor,
    apply_convolution_stack,
    apply_dense_stack,
    concatenate_tensors,
    flatten_tensor,
)


def build(inputs: NetworkInputs, options: Cnn) -> Tensor:
    shape = inputs.shape
    feature_maps = apply_convolution_stack(
        inputs.past, options.filters, options.kernel_size, options.pool_size, options.activation
    )
    features = apply_dense_stack(
        concatenate_tensors([flatten_tensor(feature_maps), inputs.static]),
        options.units,
        options.dropout,
        options.activation,
    )
    if not options.head_per_target:
        return features
    heads = [inputs.apply_output_layer(features, shape.horizon * shape.n_outputs) for _ in range(shape.n_targets)]
    return ops.stack([layers.Reshape((shape.horizon, shape.n_outputs))(head) for head in heads], axis=2)
