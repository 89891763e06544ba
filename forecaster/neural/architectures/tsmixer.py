"""TSMixer (Chen et al., 2023): dense layers that alternate between mixing time steps and mixing channels."""

from keras import layers, ops

from forecaster.config.options import TsMixer
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dropout


def build(inputs: NetworkInputs, options: TsMixer) -> Tensor:
    shape = inputs.shape
    dropout_rate = options.dropout
    values = ops.transpose(inputs.past, (0, 2, 1))
    for _ in range(options.blocks):
        normalized = layers.LayerNormalization(axis=(1, 2))(values)
        values = values + apply_dropout(layers.Dense(shape.n_steps, activation="relu")(normalized), dropout_rate)
        if shape.n_channels > 1:
            normalized = ops.transpose(layers.LayerNormalization(axis=(1, 2))(values), (0, 2, 1))
            mixed = layers.Dense(shape.n_channels)(layers.Dense(options.width, activation="relu")(normalized))
            values = values + ops.transpose(apply_dropout(mixed, dropout_rate), (0, 2, 1))
    return inputs.project_per_target(values[:, : shape.n_targets])
