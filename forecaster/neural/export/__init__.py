"""Standalone Keras and ONNX networks."""
