"""The encoders of images and grids that `vis_encode_type` chooses from."""

import math
from typing import NamedTuple

import keras
import tensorflow as tf

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks import layers
from kerasrl.networks.layers import Seeds, leaky_relu, swish
from kerasrl.settings import NetworkSettings

# In the order in which to suggest them for an image that is too small.
SMALLEST_SIDE = {"simple": 20, "match3": 5, "fully_connected": 1, "resnet": 15, "nature_cnn": 36}
SMALLEST_GRID_SIDE = 3

# (filters, kernel size, stride) of each convolution.
PLAIN_STACKS = {
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al. 2015
    "match3": ((35, 3, 1), (144, 3, 1)),  # Gudmundsson et al. 2018
    "fully_connected": (),
    "grid": ((16, 2, 1), (32, 2, 1)),
}
RESIDUAL_FILTERS = (16, 32, 32)
LARGEST_GAIN = 8.0
"""Of `fit_to`, in one layer. Images that hardly vary at first may do so later."""


def image_encoder(
    sensor: SensorSpec, settings: NetworkSettings, *, seed: int, name: str
) -> "PlainEncoder | ResidualEncoder":
    """Returns a layer from [N, height, width, channels] to [N, hidden_units]."""
    kind = settings.vis_encode_type
    height, width, _ = sensor.shape
    side = min(height, width)
    needed = SMALLEST_GRID_SIDE if kind == "grid" else SMALLEST_SIDE[kind]
    if side < needed:
        fitting = " or ".join(other for other, least in SMALLEST_SIDE.items() if least <= side)
        raise ConfigError(
            f"Sensor {sensor.name!r} gives images of {height} x {width}, but vis_encode_type "
            f"{kind} needs at least {needed} on each side. "
            f"Set network_settings.vis_encode_type to {fitting}, or make the image larger."
        )
    encoder = ResidualEncoder if kind == "resnet" else PlainEncoder
    return encoder(sensor.shape, settings, seed=seed, name=name)


class Convolution(keras.layers.Layer):
    def __init__(
        self,
        channels: int,
        filters: int,
        settings: NetworkSettings,
        *,
        size: int = 3,
        stride: int = 1,
        padding: str = "SAME",
        seeds: Seeds,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.stride = stride
        self.padding = padding
        if settings.initialization == "orthogonal":
            kernel, bias = layers.hidden_initializer(settings, next(seeds)), layers.constant(0)
        else:
            bound = 1 / math.sqrt(size * size * channels)
            kernel, bias = layers.uniform(bound, next(seeds)), layers.uniform(bound, next(seeds))
        self.kernel = self.add_weight((size, size, channels, filters), kernel, name="kernel")
        self.bias = self.add_weight((filters,), bias, name="bias")
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        convolved = tf.nn.conv2d(images, self.kernel, self.stride, self.padding)
        return tf.nn.bias_add(convolved, self.bias)


class PlainEncoder(keras.layers.Layer):
    """Unpadded convolutions and a dense layer, with a leaky ReLU after each.

    Attributes:
        feature_shape: (height, width, channels) of what the dense layer reads.
    """

    def __init__(
        self, shape: tuple[int, ...], settings: NetworkSettings, *, seed: int, name: str
    ) -> None:
        super().__init__(name=name)
        seeds = Seeds(seed)
        height, width, channels = shape
        self.convolutions = []
        for index, (filters, size, stride) in enumerate(PLAIN_STACKS[settings.vis_encode_type]):
            self.convolutions.append(
                Convolution(
                    channels,
                    filters,
                    settings,
                    size=size,
                    stride=stride,
                    padding="VALID",
                    seeds=seeds,
                    name=f"conv_{index}",
                )
            )
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            channels = filters
        self.feature_shape = (height, width, channels)
        self.dense = _last_layer(self.feature_shape, settings, next(seeds))
        self.width = settings.hidden_units
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        for convolution in self.convolutions:
            images = leaky_relu(convolution(images))
        return leaky_relu(self.dense(tf.reshape(images, [-1, math.prod(self.feature_shape)])))

    def fit_to(self, images: tf.Tensor) -> None:
        """Rescales new weights, so that each layer's outputs for these images are standardized.

        Mishkin and Matas 2016, arXiv:1511.06422.
        """
        for convolution in self.convolutions:
            images = leaky_relu(_standardize(convolution, images))
        _standardize(self.dense, tf.reshape(images, [-1, math.prod(self.feature_shape)]))


def _standardize(layer: Convolution | layers.Dense, inputs: tf.Tensor) -> tf.Tensor:
    """Centers each of a layer's units, and gives them a mean variance of 1. Returns its outputs."""
    outputs = layer(inputs)
    mean, variance = tf.nn.moments(outputs, axes=list(range(outputs.shape.rank - 1)))
    gain = tf.minimum(tf.math.rsqrt(tf.reduce_mean(variance)), LARGEST_GAIN)
    layer.kernel.assign(gain * layer.kernel)
    layer.bias.assign(gain * (layer.bias - mean))
    return gain * (outputs - mean)


class ResidualEncoder(keras.layers.Layer):
    """The large network of IMPALA: Espeholt et al. 2018, arXiv:1802.01561, fig. 3.

    Attributes:
        feature_shape: (height, width, channels) of what the dense layer reads.
    """

    def __init__(
        self, shape: tuple[int, ...], settings: NetworkSettings, *, seed: int, name: str
    ) -> None:
        super().__init__(name=name)
        seeds = Seeds(seed)
        height, width, channels = shape
        self.convolutions: list[Convolution] = []
        for filters in RESIDUAL_FILTERS:
            # One before the pooling, then two in each of two blocks.
            for inputs in (channels, filters, filters, filters, filters):
                label = f"conv_{len(self.convolutions)}"
                self.convolutions.append(
                    Convolution(inputs, filters, settings, seeds=seeds, name=label)
                )
            height, width, channels = (height - 3) // 2 + 1, (width - 3) // 2 + 1, filters
        self.feature_shape = (height, width, channels)
        self.dense = _last_layer(self.feature_shape, settings, next(seeds))
        self.width = settings.hidden_units
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        x = images
        for start in range(0, len(self.convolutions), 5):
            entry, *blocks = self.convolutions[start : start + 5]
            x = tf.nn.max_pool2d(entry(x), ksize=3, strides=2, padding="VALID")
            for first, second in (blocks[:2], blocks[2:]):
                x += second(swish(first(swish(x))))
        return tf.nn.relu(self.dense(tf.reshape(swish(x), [-1, math.prod(self.feature_shape)])))


def _last_layer(shape: tuple[int, ...], settings: NetworkSettings, seed: int) -> layers.Dense:
    initializer = layers.hidden_initializer(settings, seed, gain=1.41)
    return layers.Dense(
        math.prod(shape), settings.hidden_units, initializer=initializer, name="dense"
    )


class Grid(NamedTuple):
    """How a sensor's values are laid out as cells."""

    shape: tuple[int, ...]  # height, width, channels
    is_channels_first: bool = False
    scale: float = 1.0


def find_grid(sensor: SensorSpec, settings: NetworkSettings) -> Grid | None:
    """Returns a sensor's layout as a grid, if it has one and the settings ask for grids."""
    if settings.vis_encode_type != "grid":
        return None
    grid = _layout(sensor)
    return grid if grid and min(grid.shape[:2]) >= SMALLEST_GRID_SIDE else None


def _layout(sensor: SensorSpec) -> Grid | None:
    native = sensor.native
    if sensor.kind is SensorKind.IMAGE:
        # A Gymnasium grid of bytes looks like a picture and is scaled as one, but holds codes.
        return Grid(sensor.shape, scale=255.0 if native and sensor.dtype == "uint8" else 1.0)
    if native is None or len(native.shape) not in (2, 3) or len(set(native.categories)) > 1:
        return None
    if len(native.shape) == 2 or native.categories:  # One-hot choices are channels.
        height, width = native.shape[:2]
        return Grid((height, width, math.prod(sensor.shape) // (height * width)))
    # A board may have more channels than rows, as chess has. Its sides are the closer pair.
    first, middle, last = native.shape
    if abs(middle - last) < abs(first - middle):
        return Grid((middle, last, first), is_channels_first=True)
    return Grid(native.shape)


class GridEncoder(keras.layers.Layer):
    """Encodes a prepared sensor that is a grid into [N, hidden_units]."""

    def __init__(self, grid: Grid, settings: NetworkSettings, *, seed: int, name: str) -> None:
        super().__init__(name=name)
        self._grid = grid
        self.cells = PlainEncoder(grid.shape, settings, seed=seed, name="cells")
        self.width = self.cells.width
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return self.cells(self._as_image(values))

    def fit_to(self, values: tf.Tensor) -> None:
        self.cells.fit_to(self._as_image(values))

    def _as_image(self, values: tf.Tensor) -> tf.Tensor:
        (height, width, channels), is_channels_first, scale = self._grid
        if is_channels_first:
            cells = tf.transpose(tf.reshape(values, [-1, channels, height, width]), (0, 2, 3, 1))
        else:
            cells = tf.reshape(values, [-1, height, width, channels])
        return cells if scale == 1 else cells * scale
