"""A sequential network of the hidden layers in `model.layers`."""

from keras import layers

from forecaster.config.options import Layers
from forecaster.errors import InputError, SettingProblem
from forecaster.neural.blocks import NetworkInputs, Tensor, apply_dropout, apply_recurrent_layer

CELL_NAMES = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn"}
STEP_PRESERVING_LAYERS = ("Dense", "Dropout", "Activation", "LayerNormalization", "BatchNormalization")


def build(inputs: NetworkInputs, options: Layers) -> Tensor:
    values = inputs.past
    for index, layer in enumerate(options.layers):
        arguments = {name: value for name, value in layer.get_non_null_settings().items() if name != "type"}
        later_types = [other.type for other in options.layers[index + 1 :] if other.type not in STEP_PRESERVING_LAYERS]
        try:
            if layer.type in CELL_NAMES:
                return_sequences = bool(later_types) and later_types[0] != "Flatten"
                values = apply_recurrent_layer(
                    values, CELL_NAMES[layer.type], **{"return_sequences": return_sequences} | arguments
                )
            elif layer.type == "Dropout":
                values = apply_dropout(values, arguments["rate"])
            else:
                values = getattr(layers, layer.type)(**arguments)(values)
            is_shape_valid = 0 not in values.shape
        except ValueError, IndexError:
            is_shape_valid = False
        if not is_shape_valid:
            raise InputError(
                SettingProblem(
                    ("model", "layers", index),
                    f"model.layers.{index}, {layer.type}, does not fit values of shape {values.shape[1:]}. It needs "
                    "(steps, channels), with enough steps: move it before any layer that flattens, or raise n_steps.",
                )
            )
    return apply_dropout(values, options.dropout)
