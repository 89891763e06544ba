"""Packs a network's small weights into one vector, because optimizer tracing and compilation take time per array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# Copying a larger array out of the vector at each step would cost more than it saves.
MAX_PACKED_WEIGHT_SIZE = 50_000
# XLA partitions a long vector among cores, and uses SIMD instructions only if the partitions are equal.
ALIGNMENT = 3 * 256


class WeightPacker:
    """Converts weights to and from the packed form: the vector, then each array that is large or has a constraint."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.shapes = [variable.shape for variable in variables]
        self.packed_sizes = {
            index: size
            for index, variable in enumerate(variables)
            if (size := math.prod(variable.shape)) <= MAX_PACKED_WEIGHT_SIZE and variable.constraint is None
        }
        self.constraints = [
            None,
            *(variable.constraint for index, variable in enumerate(variables) if index not in self.packed_sizes),
        ]
        self.padding = ALIGNMENT - sum(self.packed_sizes.values()) % ALIGNMENT

    def pack_weights(self, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
        vector = np.concatenate(
            [*(weights[index].ravel() for index in self.packed_sizes), np.zeros(self.padding, np.float32)]
        )
        return [vector, *(weight for index, weight in enumerate(weights) if index not in self.packed_sizes)]

    def unpack_weights(self, packed: Sequence[Any]) -> list[Any]:
        small_weights = iter(tf.split(packed[0], [*self.packed_sizes.values(), self.padding]))
        large_weights = iter(packed[1:])
        return [
            tf.reshape(next(small_weights), shape) if index in self.packed_sizes else next(large_weights)
            for index, shape in enumerate(self.shapes)
        ]
