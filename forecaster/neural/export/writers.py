"""Writes a model as a .keras or .onnx file, and loads the file back for verification."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from forecaster.neural.backends.startup import suppress_native_stderr
from forecaster.neural.export.specification import ExportSpecification

ExportedModelRunner = Callable[[dict[str, np.ndarray]], list[np.ndarray]]
"""Maps named inputs to the list of outputs."""
ONNX_OPSET = 17


def run_keras_model(model: keras.Model, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Run `model` in inference mode.

    Args:
        model: A standalone model.
        inputs: Arrays by input name.
    Returns:
        The outputs, in the model's order.
    """
    structured_inputs = keras.tree.map_structure(lambda tensor: inputs[tensor.name], model.input)
    return [np.asarray(output) for output in keras.tree.flatten(model(structured_inputs, training=False))]


def write_keras_model(model: keras.Model, path: Path) -> ExportedModelRunner:
    """Save `model` as a .keras file.

    Args:
        model: A standalone model.
        path: The output file.
    Returns:
        A function that runs the model as reloaded from `path` in safe mode.
    """
    model.save(path)
    return partial(run_keras_model, keras.saving.load_model(path, safe_mode=True))


def write_onnx_model(
    model: keras.Model, path: Path, specification: ExportSpecification, metadata: dict[str, Any]
) -> ExportedModelRunner:
    """Convert `model` to ONNX and save it.

    Keras' `export` calls the same converter, but leaves the outputs unnamed and cannot patch the graph.

    Args:
        model: A standalone model.
        path: The output file.
        specification: Provides the names and shapes of the inputs and outputs.
        metadata: JSON-serializable values to store as model properties.
    Returns:
        A function that runs the saved file in ONNX Runtime.
    """
    with suppress_native_stderr():
        import onnx
        import onnxruntime
        import tf2onnx

    def forecast(*inputs: Any) -> dict[str, Any]:
        outputs = keras.tree.flatten(model(keras.tree.pack_sequence_as(model.input, list(inputs)), training=False))
        return {tensor_spec.name: output for tensor_spec, output in zip(specification.outputs, outputs, strict=True)}

    signature = [
        tf.TensorSpec((None, *tensor_spec.shape), tensor_spec.dtype, tensor_spec.name)
        for tensor_spec in specification.inputs
    ]
    # Conversion failures are detected when the file is run.
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with suppress_native_stderr():
        onnx_model, _ = tf2onnx.convert.from_function(
            tf.function(forecast, autograph=False), signature, opset=ONNX_OPSET
        )
    _replace_erfc(onnx_model.graph)
    shapes = {
        tensor_spec.name: ["batch", *tensor_spec.shape]
        for tensor_spec in (*specification.inputs, *specification.outputs)
    }
    for value in (*onnx_model.graph.input, *onnx_model.graph.output):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name]))
    onnx.helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    path.write_bytes(onnx_model.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return partial(session.run, [tensor_spec.name for tensor_spec in specification.outputs])


def _replace_erfc(graph: Any) -> None:
    """Replace Erfc nodes with 1 - Erf. TensorFlow's GELU uses Erfc, which ONNX lacks and tf2onnx does not convert."""
    from onnx.helper import make_node

    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _replace_erfc(attribute.g)
        if node.op_type == "Erfc":
            source = node.input[0]
            result = node.output[0]
            one = f"{result}_one"
            erf = f"{result}_erf"
            node.CopyFrom(make_node("Sub", [one, erf], [result]))
            graph.node.insert(index, make_node("Erf", [source], [erf]))
            graph.node.insert(index, make_node("Constant", [], [one], value_float=1.0))
