"""PatchTST (Nie et al., 2023): a transformer over patches of each target's own history."""

import keras
from keras import layers, ops

from forecaster.config.options import PatchTst
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dropout, concatenate_tensors


class Position(layers.Layer):
    """Adds a learned positional embedding to each patch."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape=input_shape[1:], initializer=keras.initializers.RandomUniform(-0.02, 0.02))

    def call(self, values: Tensor) -> Tensor:
        return values + self.table


def build(inputs: NetworkInputs, options: PatchTst) -> Tensor:
    shape = inputs.shape
    width = options.width
    histories = inputs.target_histories
    patch_size = min(options.patch, shape.n_steps)
    # Counted back from the origin, so that the newest steps are always in a patch.
    starts = range(shape.n_steps - patch_size, -1, -options.stride)
    patches = ops.stack([histories[:, :, start : start + patch_size] for start in reversed(starts)], axis=2)
    values = Position()(layers.Dense(width)(ops.reshape(patches, (-1, len(starts), patch_size))))
    for _ in range(options.blocks):
        attention_output = layers.MultiHeadAttention(options.heads, max(1, width // options.heads))(values, values)
        values = layers.LayerNormalization()(values + apply_dropout(attention_output, options.dropout))
        feedforward_output = layers.Dense(width)(layers.Dense(2 * width, activation="relu")(values))
        values = layers.LayerNormalization()(values + apply_dropout(feedforward_output, options.dropout))
    forecast = inputs.project_per_target(ops.reshape(values, (-1, shape.n_targets, len(starts) * width)))
    return (
        forecast + inputs.project_jointly(concatenate_tensors(inputs.flat_covariates))
        if inputs.flat_covariates
        else forecast
    )
