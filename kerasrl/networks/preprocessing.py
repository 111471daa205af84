"""From observations as they are stored to what networks take."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from kerasrl.networks.normalizer import Moments, Normalizer
from kerasrl.spaces.specs import SensorKind, SensorSpec


class Preprocessor(keras.layers.Layer):
    """Makes every observation float32: pixels in 0 to 1 and, if asked, vectors standardized."""

    def __init__(
        self,
        sensors: Sequence[SensorSpec],
        *,
        normalize: bool,
        fits_range: bool = False,
        name: str = "preprocessor",
    ) -> None:
        super().__init__(name=name)
        self._indices = tuple(
            index
            for index, sensor in enumerate(sensors)
            if normalize and sensor.kind is SensorKind.VECTOR and sensor.shape[0]
        )
        self._normalizers = [
            Normalizer(sensors[index].shape[0], name=f"normalizer_{index}", fits_range=fits_range)
            for index in self._indices
        ]
        self.built = True

    @property
    def normalizers(self) -> dict[int, Normalizer]:
        """By the index of their sensor."""
        return dict(zip(self._indices, self._normalizers, strict=True))

    def update(self, observations: Sequence[np.ndarray]) -> None:
        """Folds rows of raw observations into the statistics."""
        for index, normalizer in self.normalizers.items():
            normalizer.update(observations[index])

    def moments(self) -> dict[int, Moments]:
        return {index: normalizer.moments() for index, normalizer in self.normalizers.items()}

    def call(self, observations: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return prepare(observations, self.moments())


def prepare(observations: Sequence[tf.Tensor], moments: Mapping[int, Moments]) -> list[tf.Tensor]:
    """What a Preprocessor computes, given the moments of the sensors that it standardizes."""
    prepared = []
    for index, observation in enumerate(observations):
        values = tf.cast(observation, tf.float32)
        if observation.dtype == tf.uint8:
            values /= 255.0
        prepared.append(moments[index].standardize(values) if index in moments else values)
    return prepared


def from_native(sensor: SensorSpec, values: tf.Tensor) -> tf.Tensor:
    """A sensor's floats, with pixels in 0 to 1, from a batch of a Gymnasium space's own arrays."""
    native = sensor.native
    if native is None:
        return values
    if native.categories:
        choices = tf.reshape(tf.cast(values, tf.int64), (-1, len(native.categories)))
        choices -= tf.constant(native.starts or 0, tf.int64)
        one_hots = [tf.one_hot(choices[:, i], size) for i, size in enumerate(native.categories)]
        return tf.concat(one_hots, axis=1)
    values = tf.cast(values, tf.float32)
    if native.axes:
        values = tf.transpose(values, (0, *(axis + 1 for axis in native.axes)))
    values = tf.reshape(values, (tf.shape(values)[0], *sensor.shape))
    return values / 255 if sensor.dtype == "uint8" else values
