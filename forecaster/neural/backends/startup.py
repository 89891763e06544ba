"""Imports Keras with the TensorFlow backend, without log output and regardless of the user's Keras settings."""

import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version

from forecaster.errors import ForecasterError
from forecaster.neural.backends.tensorflow import compile_cache

# Keras imports these optional modules for features that are not used here. They take a third of its import time.
UNUSED_MODULES = ("scipy.signal", "scipy.io", "sklearn", "matplotlib", "torch", "jax", "IPython")
VECTOR_FLAG = "--xla_cpu_prefer_vector_width"
VERSIONS_WITH_FLAG = ("2.22.",)


def initialize_keras() -> None:
    """Import and configure Keras. Raises `ForecasterError` if it is already running on another backend."""
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    compile_cache.enable_cache()
    _enable_wide_vectors()
    with suppress_native_stderr(), _block_imports(UNUSED_MODULES if os.environ.get("FORECASTER_OWNS_PROCESS") else ()):
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            import keras
            import tensorflow as tf

            tf.config.list_logical_devices()
        finally:
            if os.environ.get("FORECASTER_OWNS_PROCESS"):
                gc.freeze()
            if was_gc_enabled:
                gc.enable()
    if keras.config.backend() != "tensorflow":
        raise ForecasterError("Keras is running on another backend. Set KERAS_BACKEND=tensorflow before importing it.")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")
    keras.config.set_image_data_format("channels_last")


def _enable_wide_vectors() -> None:
    """Make XLA use 512-bit vectors; by default it uses half of AVX-512's width.

    XLA aborts the process on an unknown flag, so the flag is set only for `VERSIONS_WITH_FLAG`.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    with suppress(PackageNotFoundError):
        supports_flag = version("tensorflow").startswith(VERSIONS_WITH_FLAG)
        if supports_flag and compile_cache.has_bfloat16() and VECTOR_FLAG not in flags:
            os.environ["XLA_FLAGS"] = f"{flags} {VECTOR_FLAG}=512".strip()


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Capture what is written to file descriptor 2, and print it only if an `ImportError` is raised."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as captured_output:
        original_descriptor = os.dup(2)
        os.dup2(captured_output.fileno(), 2)
        try:
            yield
        except ImportError:
            captured_output.seek(0)
            os.write(original_descriptor, captured_output.read())
            raise
        finally:
            os.dup2(original_descriptor, 2)
            os.close(original_descriptor)


@contextmanager
def _block_imports(modules: tuple[str, ...]) -> Iterator[None]:
    """Temporarily make those of `modules` that are not yet imported raise `ImportError`."""
    blocked_names = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked_names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in blocked_names:
            sys.modules.pop(name, None)
