"""Dense layers on the flattened window."""

from forecaster.config.options import Mlp
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dense_stack, concatenate_tensors, flatten_tensor


def build(inputs: NetworkInputs, options: Mlp) -> Tensor:
    return apply_dense_stack(
        concatenate_tensors([flatten_tensor(inputs.past), inputs.static]),
        options.units,
        options.dropout,
        options.activation,
    )
