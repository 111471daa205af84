"""A layer whose weights depend on the goal: Ha et al. 2016, arXiv:1609.09106."""

import math

import keras
import tensorflow as tf

from kerasrl.networks import layers
from kerasrl.settings import NetworkSettings


class HyperDense(keras.layers.Layer):
    """A hidden layer whose matrix a small network generates from each row's goal."""

    def __init__(
        self, inputs: int, goal_size: int, settings: NetworkSettings, *, seed: int, name: str
    ) -> None:
        super().__init__(name=name)
        seeds = layers.Seeds(seed)
        self.units = units = settings.hidden_units
        self.activation = layers.ACTIVATIONS[settings.activation]
        self.hidden = [
            layers.dense(
                size,
                units,
                initializer=layers.hidden_initializer(settings, next(seeds)),
                activation=self.activation,
                name=f"dense_{index}",
            )
            for index, size in enumerate((goal_size, units))
        ]
        initializer = layers.uniform(1 / math.sqrt(units * inputs), next(seeds))
        self.generator = layers.dense(
            units, inputs * units, initializer=initializer, name="generator"
        )
        self.bias = self.add_weight((units,), layers.constant(0), name="bias")
        self.built = True

    def call(self, x: tf.Tensor, goals: tf.Tensor) -> tf.Tensor:
        """[N, inputs] and [N, goal_size] give [N, units]."""
        inputs = x.shape[1]
        for layer in self.hidden:
            goals = layer(goals)
        matrices = tf.reshape(self.generator(layers.layer_norm(goals)), [-1, inputs, self.units])
        product = tf.matmul(tf.reshape(x, [-1, 1, inputs]), matrices)
        return self.activation(tf.reshape(product, [-1, self.units]) + self.bias)
