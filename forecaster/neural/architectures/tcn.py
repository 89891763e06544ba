"""A temporal convolutional network (Bai et al., 2018), whose receptive field covers the whole window."""

from keras import layers, ops

from forecaster.config.options import Tcn
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dropout, concatenate_tensors


def build(inputs: NetworkInputs, options: Tcn) -> Tensor:
    """Stack residual blocks, subsampling the time axis by 2 after each.

    Only the last step's output is used, and it depends on every second step of the block below. Subsampling is
    therefore equivalent to doubling the dilation, at a fraction of the cost.
    """
    values = layers.Dense(options.filters)(inputs.past)
    last_step_features = []
    while True:
        block_output = values
        for _ in range(2):
            block_output = apply_dropout(_apply_causal_convolution(block_output, options), options.dropout)
        values = ops.relu(values + block_output)
        last_step_features.append(values[:, -1])
        if values.shape[1] <= 2 * options.kernel_size - 1:
            return concatenate_tensors(last_step_features)
        values = values[:, (values.shape[1] - 1) % 2 :: 2]


def _apply_causal_convolution(values: Tensor, options: Tcn) -> Tensor:
    """Apply a causal convolution as a dense layer over shifted copies, whose gradient is much faster under XLA."""
    step_count = values.shape[1]
    padded = layers.ZeroPadding1D((options.kernel_size - 1, 0))(values)
    taps = concatenate_tensors([padded[:, shift : shift + step_count] for shift in range(options.kernel_size)])
    return layers.Dense(options.filters, activation="relu")(taps)
