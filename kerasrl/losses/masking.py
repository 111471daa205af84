"""Averages that leave padding out."""

import tensorflow as tf


def masked_mean(values: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """The mean of [N, ...] values over all axes, counting only rows where [N] `valid` is 1."""
    per_row = tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))
    return tf.reduce_sum(per_row * valid) / tf.reduce_sum(valid)
