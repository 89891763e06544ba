"""Convolution and pooling shorten the window that an LSTM then reads."""

from forecaster.config.options import CnnLstm
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_convolution_stack, apply_recurrent_stack


def build(inputs: NetworkInputs, options: CnnLstm) -> Tensor:
    feature_maps = apply_convolution_stack(inputs.past, options.filters, options.kernel_size, options.pool_size, "relu")
    return apply_recurrent_stack(feature_maps, "lstm", options.units, options.dropout)
