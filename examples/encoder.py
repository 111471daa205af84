"""An encoder of your own: random Fourier features (Rahimi and Recht 2007), then a dense layer."""

import keras
import tensorflow as tf


class FourierEncoder(keras.layers.Layer):
    """Made for each sensor as `FourierEncoder(shape, **options)`. It gives [N, width]."""

    def __init__(self, shape: tuple[int, ...], frequencies: int = 16, width: int = 64) -> None:
        super().__init__()
        self.project = keras.layers.Dense(frequencies, use_bias=False, trainable=False)
        self.mix = keras.layers.Dense(width, activation="tanh")

    def call(self, observations: tf.Tensor) -> tf.Tensor:
        angles = self.project(observations)
        return self.mix(tf.concat([observations, tf.sin(angles), tf.cos(angles)], axis=1))
