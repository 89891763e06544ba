"""Simple, GRU and LSTM networks: stacked or not, in one direction or both."""

from forecaster.config.options import Lstm
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_recurrent_stack


def build(inputs: NetworkInputs, options: Lstm) -> Tensor:
    settings = {"activation": options.activation, "bidirectional": options.bidirectional}
    return apply_recurrent_stack(inputs.past, options.cell, options.units, options.dropout, **settings)
