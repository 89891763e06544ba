"""TiDE (Das et al., 2023): a dense encoder and decoder, then a small decoder at each step."""

from keras import layers

from forecaster.config.options import Tide
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dropout, concatenate_tensors, flatten_tensor


def build(inputs: NetworkInputs, options: Tide) -> Tensor:
    shape = inputs.shape
    dropout_rate = options.dropout
    past = future = None
    if (covariates := inputs.past_covariates) is not None:
        past = flatten_tensor(
            _apply_residual_block(covariates, 2 * options.projection, options.projection, dropout_rate)
        )
    if inputs.future is not None:
        future = _apply_residual_block(inputs.future, options.temporal_width, options.projection, dropout_rate)
    hidden = concatenate_tensors(
        [flatten_tensor(inputs.targets), past, None if future is None else flatten_tensor(future), inputs.static]
    )
    for width in options.units:
        hidden = _apply_residual_block(hidden, width, width, dropout_rate)
    decoded = layers.Reshape((shape.horizon, -1))(layers.Dense(shape.horizon * options.decoder_width)(hidden))
    step_features = concatenate_tensors([decoded, future])
    step_features = concatenate_tensors(
        [layers.Dense(options.temporal_width, activation="relu")(step_features), step_features]
    )
    outputs = inputs.apply_output_layer(step_features, shape.n_targets * shape.n_outputs)
    return layers.Reshape((shape.horizon, shape.n_targets, shape.n_outputs))(outputs)


def _apply_residual_block(values: Tensor, hidden_width: int, output_width: int, dropout: float) -> Tensor:
    block_output = layers.Dense(output_width)(layers.Dense(hidden_width, activation="relu")(values))
    return apply_dropout(block_output, dropout) + (
        values if values.shape[-1] == output_width else layers.Dense(output_width)(values)
    )
