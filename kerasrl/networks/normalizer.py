"""Running statistics of observations, and the preprocessor that standardizes by them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.networks.layers import constant

CLIP = 5.0
TAIL = 3.0
_WIDEST = 0.95 * CLIP  # leaves room for the mean to move
_ROUNDING = 1e-12


class Moments(NamedTuple):
    """The mean and deviation by which a sensor is standardized, as float32 vectors."""

    mean: tf.Tensor
    deviation: tf.Tensor

    def standardize(self, x: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value((x - self.mean) / self.deviation, -CLIP, CLIP)


class TailedMoments(NamedTuple):
    """Moments under which a reading beyond CLIP goes on at a lower slope, by up to TAIL."""

    mean: tf.Tensor
    deviation: tf.Tensor
    slope: tf.Tensor

    def standardize(self, x: tf.Tensor) -> tf.Tensor:
        whole = (x - self.mean) / self.deviation
        clipped = tf.clip_by_value(whole, -CLIP, CLIP)
        return clipped + tf.clip_by_value((whole - clipped) * self.slope, -TAIL, TAIL)


AnyMoments = Moments | TailedMoments


class Normalizer(keras.layers.Layer):
    """Standardizes [N, size] by the mean and variance of all the rows that it has been shown.

    The statistics are float64: float32 loses the variance of a reading such as 1800 ± 0.5.

    Args:
        fits_range: Squeezes outliers instead of clipping them, so that all readings so far stay
            distinct. One that has never varied is only centered, so it keeps its size when it does.

    Attributes:
        missed: For each reading, how many of the `count` rows came before the scene had it.
        largest: With `fits_range`, the furthest that each reading has lain from its mean. It stays
            negative for a reading that inherited weights expect to be clipped.
    """

    def __init__(self, size: int, name: str = "normalizer", *, fits_range: bool = False) -> None:
        super().__init__(name=name)
        self.count = self._add_statistic("count", (), "int64")
        self.mean = self._add_statistic("mean", (size,), "float64")
        self.variance = self._add_statistic("variance", (size,), "float64")
        self.missed = self._add_statistic("missed", (size,), "int64")
        self.largest = self._add_statistic("largest", (size,), "float64") if fits_range else None
        self.built = True

    def _add_statistic(self, name: str, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        return self.add_weight(
            shape, constant(0), dtype=dtype, trainable=False, autocast=False, name=name
        )

    def update(self, rows: np.ndarray) -> None:
        """Folds in [N, size], by the pairwise formula of Chan, Golub and LeVeque (1979)."""
        if not len(rows):
            return
        rows = np.asarray(rows, np.float64)
        count = int(self.count.numpy()) + len(rows)
        share = len(rows) / (count - self.missed.numpy())
        mean = self.mean.numpy()
        shift = rows.mean(axis=0) - mean
        within = (1 - share) * self.variance.numpy() + share * rows.var(axis=0)
        self.variance.value.assign(within + share * (1 - share) * shift**2)
        self.mean.value.assign(mean + share * shift)
        self.count.value.assign(count)
        if self.largest is not None:
            furthest = np.abs(rows - (mean + share * shift)).max(axis=0)
            largest = self.largest.numpy()
            self.largest.value.assign(np.where(largest < 0, largest, np.maximum(largest, furthest)))

    def widen(self) -> None:
        """Raises the variances until no reading so far is an outlier. Needs `fits_range`."""
        assert self.largest is not None
        needed = np.square(self.largest.numpy().clip(min=0) / _WIDEST)
        self.variance.value.assign(np.maximum(self.variance.numpy(), needed))

    def moments(self) -> AnyMoments:
        # The 1 / count makes a fresh normalizer the identity, and keeps a constant input finite.
        count = tf.maximum(tf.cast(self.count - self.missed, tf.float64), 1.0)
        deviation = tf.sqrt(tf.convert_to_tensor(self.variance) + 1 / count)
        if self.largest is None:
            return Moments(tf.cast(self.mean, tf.float32), tf.cast(deviation, tf.float32))
        is_constant = self.variance <= tf.square(_ROUNDING * self.mean)
        deviation = tf.maximum(deviation, tf.cast(is_constant, tf.float64))
        slope = TAIL / tf.maximum(self.largest / deviation - CLIP, TAIL)
        slope *= tf.cast(self.largest > 0, tf.float64)
        return TailedMoments(*(tf.cast(x, tf.float32) for x in (self.mean, deviation, slope)))

    def read_moments(self) -> AnyMoments:
        """Returns `moments()` in NumPy, which is far quicker outside a graph."""
        mean, variance = self.mean.numpy(), self.variance.numpy()
        deviation = np.sqrt(variance + 1 / np.maximum(self.count.numpy() - self.missed.numpy(), 1))
        if self.largest is None:
            return Moments(mean.astype(np.float32), deviation.astype(np.float32))
        largest = self.largest.numpy()
        deviation = np.maximum(deviation, variance <= np.square(_ROUNDING * mean))
        slope = (largest > 0) * TAIL / np.maximum(largest / deviation - CLIP, TAIL)
        return TailedMoments(*(x.astype(np.float32) for x in (mean, deviation, slope)))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.moments().standardize(x)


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
        """The normalizers, by the index of their sensor."""
        return dict(zip(self._indices, self._normalizers, strict=True))

    def update(self, observations: Sequence[np.ndarray]) -> None:
        """Folds rows of raw observations into the statistics."""
        for index, normalizer in self.normalizers.items():
            normalizer.update(observations[index])

    def moments(self) -> dict[int, AnyMoments]:
        return {index: normalizer.moments() for index, normalizer in self.normalizers.items()}

    def call(self, observations: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return prepare(observations, self.moments())


def prepare(
    observations: Sequence[tf.Tensor], moments: Mapping[int, AnyMoments]
) -> list[tf.Tensor]:
    """Preprocesses observations, given the moments of the sensors that are standardized."""
    prepared = []
    for index, observation in enumerate(observations):
        values = tf.cast(observation, tf.float32)
        if observation.dtype == tf.uint8:
            values /= 255.0
        prepared.append(moments[index].standardize(values) if index in moments else values)
    return prepared


def from_native(sensor: SensorSpec, values: tf.Tensor) -> tf.Tensor:
    """Converts a batch of a Gymnasium space's arrays to a sensor's floats, pixels in 0 to 1."""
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
