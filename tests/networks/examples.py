"""Sensors, inputs and users' encoders for the tests of networks."""

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.specs import SensorSpec
from kerasrl.networks.variables import named_variables

VECTOR = SensorSpec("speed", (5,))
EMPTY = SensorSpec("nothing", (0,))
GOAL = SensorSpec("goal", (2,), is_goal=True)
CAMERA = SensorSpec("camera", (20, 28, 3), "uint8")
ENTITIES = SensorSpec("others", (4, 3))


def random_observations(sensors, rows, seed=0):
    """Row r of a variable-length sensor holds r entities, as far as they fit."""
    rng = np.random.default_rng(seed)
    observations = []
    for sensor in sensors:
        shape = (rows, *sensor.shape)
        if sensor.dtype == "uint8":
            observations.append(rng.integers(256, size=shape, dtype=np.uint8))
            continue
        values = rng.standard_normal(shape, np.float32)
        if len(sensor.shape) == 2:
            for row in range(rows):
                values[row, row:] = 0
        observations.append(values)
    return observations


def randomize(layer, seed=0):
    """Gives every trainable weight, biases too, a value that matters. Returns them by name."""
    rng = np.random.default_rng(seed)
    for variable in layer.trainable_variables:
        fan_in = np.prod(variable.shape[:-1]) if len(variable.shape) > 1 else 10
        variable.assign(rng.standard_normal(variable.shape) / np.sqrt(max(fan_in, 1)))
    return {name[1:]: value.numpy() for name, value in named_variables(layer, "").items()}


class Gated(keras.layers.Layer):
    """Names nothing, and keeps layers in a dictionary."""

    def __init__(self, shape, width=6):
        super().__init__()
        self.parts = {"value": keras.layers.Dense(width), "gate": keras.layers.Dense(width)}
        self.scale = self.add_weight(shape=(width,), initializer="random_normal")

    def call(self, x):
        x = keras.layers.Flatten()(x)
        return self.parts["value"](x) * keras.ops.sigmoid(self.parts["gate"](x)) * self.scale


def convolutional(shape):
    return keras.Sequential(
        [
            keras.Input(shape),
            keras.layers.Conv2D(4, 3, strides=2, activation="swish"),
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.5),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(3),
        ]
    )


def unflattened(shape):
    return keras.layers.Identity()


def no_layer(shape):
    return len


def failing(shape):
    raise RuntimeError("my own bug")


def not_convertible(shape):
    return keras.layers.Lambda(tf.math.lgamma)


def frozen(shape):
    pretrained = keras.layers.Dense(4, trainable=False)
    return keras.Sequential([keras.Input(shape), pretrained, keras.layers.Dense(2)])


def interrupted(shape, by):
    """Calls `by` between two layers, as another thread might run there."""
    first = keras.layers.Dense(4)
    by()
    return keras.Sequential([keras.Input(shape), first, keras.layers.Dense(2)])
