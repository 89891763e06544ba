"""Dropout whose mask is a hash of each element's index. XLA's random numbers can cost as much as a small network."""

from typing import Any

import keras
import tensorflow as tf


def _mix_bits(bits: Any) -> Any:
    """MurmurHash3's finaliser: every bit of the input affects every bit of the output."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint32)
    return bits


@keras.saving.register_keras_serializable("forecaster")
class Dropout(keras.layers.Dropout):
    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training or not self.rate:
            return inputs
        seed, counter = tf.unstack(tf.cast(self.seed_generator.next(), tf.uint32))
        indices = tf.reshape(tf.cast(tf.range(tf.size(inputs)), tf.uint32), tf.shape(inputs))
        bits = _mix_bits(indices + _mix_bits(seed + _mix_bits(counter)))
        is_kept = tf.cast(tf.bitwise.right_shift(bits, 8), tf.int32) >= int(self.rate * 2**24)
        return inputs * (tf.cast(is_kept, inputs.dtype) / (1 - self.rate))
