"""Generic N-BEATS (Oreshkin et al., 2020): each block subtracts its backcast, and adds to the forecast."""

from keras import layers

from forecaster.config.options import NBeats
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dense_stack, concatenate_tensors, flatten_tensor


def build(inputs: NetworkInputs, options: NBeats) -> Tensor:
    residual = flatten_tensor(inputs.targets)
    covariates = inputs.flat_covariates
    block_features = []
    for block in range(options.blocks):
        hidden = apply_dense_stack(concatenate_tensors([residual, *covariates]), options.units, options.dropout)
        block_features.append(hidden)
        if block + 1 < options.blocks:
            residual = residual - layers.Dense(residual.shape[1])(hidden)
    # One dense layer over the concatenated features equals the sum of one layer per block.
    return concatenate_tensors(block_features)
