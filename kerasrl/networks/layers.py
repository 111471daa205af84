"""The parts that every network is made of.

They are spelt in the few operations that convert to Unity's ONNX operators. Initial values come
from NumPy, so that building a network runs no TensorFlow kernel and a seed fixes it on any device.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kerasrl.settings import NetworkSettings

Initializer = Callable[..., np.ndarray]
"""Takes a shape, whose last axis is the outputs, and Keras' `dtype` argument."""

Activation = Callable[[tf.Tensor], tf.Tensor]


class Seeds:
    """An endless supply of independent seeds, fixed by one."""

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed % 2**64)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        return int(self._generator.integers(2**31))


def he(gain: float, seed: int) -> Initializer:
    """Normal with deviation gain / √fan_in. Keras' `he_normal` is truncated, and √2 wider."""
    return _drawn(seed, lambda rng, rows, columns: _normal(rng, rows, columns, gain**2 / rows))


def small(width: int, seed: int) -> Initializer:
    """Normal with deviation √(0.125 / width), for attention."""
    return _drawn(seed, lambda rng, rows, columns: _normal(rng, rows, columns, 0.125 / width))


def glorot(seed: int, gain: float = 1.0) -> Initializer:
    """Uniform in ±gain·√(6 / (fan_in + fan_out))."""
    return _drawn(
        seed,
        lambda rng, rows, columns: (
            rng.uniform(-gain, gain, (rows, columns)) * math.sqrt(6 / (rows + columns))
        ),
    )


def uniform(bound: float, seed: int) -> Initializer:
    return _drawn(seed, lambda rng, rows, columns: rng.uniform(-bound, bound, (rows, columns)))


def orthogonal(gain: float, seed: int) -> Initializer:
    """Orthogonal weights: Saxe et al. 2013, arXiv:1312.6120."""

    def draw(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= gain * np.sign(np.diag(r))
        return q if rows >= columns else q.T

    return _drawn(seed, draw)


def constant(value: float | np.ndarray) -> Initializer:
    return lambda shape, dtype=None: np.full(shape, value, dtype or np.float32)


def hidden_initializer(settings: NetworkSettings, seed: int, *, gain: float = 1.0) -> Initializer:
    """Returns He(gain) for a hidden layer, unless the settings ask for orthogonal weights."""
    if settings.initialization == "orthogonal":
        return orthogonal(math.sqrt(2), seed)
    return he(gain, seed)


def _normal(rng: np.random.Generator, rows: int, columns: int, variance: float) -> np.ndarray:
    return rng.standard_normal((rows, columns), np.float32) * math.sqrt(variance)


def _drawn(seed: int, draw: Callable[[np.random.Generator, int, int], np.ndarray]) -> Initializer:
    """An initializer that draws a [fan_in, fan_out] matrix and folds it into shape."""

    def initialize(shape: Sequence[int], dtype: Any = None) -> np.ndarray:
        if 0 in shape:
            return np.zeros(shape, np.float32)
        matrix = draw(np.random.default_rng(seed), math.prod(shape[:-1]), shape[-1])
        return matrix.astype(np.float32).reshape(shape)

    return initialize


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


def leaky_relu(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.leaky_relu(x, alpha=0.01)


ACTIVATIONS: dict[str, Activation] = {
    "swish": swish,
    "tanh": tf.tanh,
    "relu": tf.nn.relu,
    "sigmoid": tf.sigmoid,
}


def layer_norm(x: tf.Tensor) -> tf.Tensor:
    """Standardizes the last axis, without a learned scale or offset."""
    # Sums, because tf2onnx can turn a mean into a pooling operator.
    share = 1 / x.shape[-1]
    centered = x - tf.reduce_sum(x, axis=-1, keepdims=True) * share
    variance = tf.reduce_sum(centered * centered, axis=-1, keepdims=True) * share
    return centered / tf.sqrt(variance + 1e-5)


def axis_size(x: tf.Tensor, axis: int) -> int | tf.Tensor:
    """Returns an axis' size, as a constant if known, since Unity wants constant shapes."""
    return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def concatenate(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins tensors along axis 1. Empty ones are left out, as inference engines trip on them."""
    filled = [part for part in parts if part.shape[1] != 0] or parts[:1]
    return tf.concat(filled, axis=1) if len(filled) > 1 else filled[0]


class Dense(keras.layers.Layer):
    """A fully connected layer over the last axis, which has its variables from the start."""

    def __init__(
        self,
        inputs: int,
        units: int,
        *,
        initializer: Initializer,
        activation: str | None = None,
        use_bias: bool = True,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.units = units
        self.activation = ACTIVATIONS[activation] if activation else None
        self.kernel = self.add_weight((inputs, units), initializer, name="kernel")
        self.bias: keras.Variable = None
        if use_bias:
            self.bias = self.add_weight((units,), constant(0), name="bias")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        # One matrix product with constant shapes, whatever the rank.
        middle = [axis_size(x, axis) for axis in range(1, len(x.shape) - 1)]
        y = tf.matmul(tf.reshape(x, [-1, x.shape[-1]]) if middle else x, self.kernel)
        if self.bias is not None:
            y = tf.nn.bias_add(y, self.bias)
        if self.activation:
            y = self.activation(y)
        return tf.reshape(y, [-1, *middle, self.units]) if middle else y
