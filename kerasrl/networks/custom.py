"""Encoders that users write themselves."""

import keras
import tensorflow as tf

from kerasrl.errors import ConfigError
from kerasrl.internals import seeded_initializers
from kerasrl.plugins import load_object, user_code
from kerasrl.settings import Plugin
from kerasrl.spaces.specs import SensorSpec

_SETTING = "network_settings.encoders"
_TRIAL_ROWS = 2


class CustomEncoder(keras.layers.Layer):
    """Holds the layer that `Name(shape, **options)` returns, built and checked by one call."""

    def __init__(self, plugin: Plugin, sensor: SensorSpec, *, seed: int, name: str) -> None:
        super().__init__(name=name)
        self._description = f"The encoder {plugin.import_path} of sensor {sensor.name!r}"
        create = load_object(plugin.import_path, setting=_SETTING)
        with user_code(self._description), seeded_initializers(seed):
            layer = create(sensor.shape, **plugin.options)
            if not isinstance(layer, keras.layers.Layer):
                raise ConfigError(
                    f"{_SETTING}: {plugin.import_path} gave a {type(layer).__name__}. "
                    "Make it a Keras layer, or a function that returns one."
                )
            encoded = layer(tf.zeros([_TRIAL_ROWS, *sensor.shape]))
        shape = list(encoded.shape) if tf.is_tensor(encoded) else None
        if shape is None or len(shape) != 2 or shape[0] != _TRIAL_ROWS:
            raise ConfigError(
                f"{_SETTING}: for an input of shape {[_TRIAL_ROWS, *sensor.shape]}, "
                f"{plugin.import_path} gave {type(encoded).__name__ if shape is None else shape}. "
                f"It must give one tensor of shape [{_TRIAL_ROWS}, width]: end it with Flatten."
            )
        self.layer = layer
        self.width: int = shape[1]
        self.built = True

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        with user_code(self._description):
            encoded = self.layer(observation)
        return tf.reshape(tf.cast(encoded, tf.float32), [-1, self.width])
