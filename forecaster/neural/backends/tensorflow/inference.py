"""Runs inference with a trained network."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

MAX_TRACED_BATCH_SIZE = 1024
MIN_CALLS_TO_TRACE = 3


class InferenceRunner:
    """Calls a network eagerly, and through a traced graph once small batches recur.

    An eager call has Python overhead for every layer and time step. Tracing costs as much as several eager calls, so it
    is deferred until one batch size has occurred `MIN_CALLS_TO_TRACE` times. A server soon reaches that count, and a
    single forecast does not.
    """

    def __init__(self, network: Any) -> None:
        self.network = network
        self.graph: Any = None
        self._batch_size_counts: Counter[int] | None = Counter()
        """None once tracing has been attempted."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the network: a model may be sent to another process, and the traced graph cannot."""
        return InferenceRunner, (self.network,)

    def __call__(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        if (batch_size := len(inputs["past"])) <= MAX_TRACED_BATCH_SIZE:
            if (counts := self._batch_size_counts) is not None:
                counts[batch_size] += 1
                if counts[batch_size] >= MIN_CALLS_TO_TRACE:
                    self._batch_size_counts = None
                    self._trace_graph(inputs)
            if self.graph is not None:
                return np.asarray(self.graph(_to_tensors(inputs)))
        return np.asarray(self.network(inputs, training=False))

    def _trace_graph(self, inputs: dict[str, np.ndarray]) -> None:
        """Trace one graph for all batch sizes. It reads the current weights at each call."""
        network = self.network
        signature = {name: tf.TensorSpec((None, *array.shape[1:]), tf.float32) for name, array in inputs.items()}
        # A user-defined layer may need a static batch size. The network then stays in eager mode.
        with suppress(Exception):
            function = tf.function(lambda batch: network(batch, training=False), autograph=False)
            graph = function.get_concrete_function(signature)
            graph(_to_tensors(inputs))
            self.graph = graph


def _to_tensors(inputs: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: tf.constant(np.asarray(array, np.float32)) for name, array in inputs.items()}
