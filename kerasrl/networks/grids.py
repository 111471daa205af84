"""`vis_encode_type: grid`: convolutions over a board, which is otherwise read as a flat vector."""

import math
from typing import NamedTuple

import keras
import tensorflow as tf

from kerasrl.networks.images import SMALLEST_GRID_SIDE, PlainEncoder
from kerasrl.settings import NetworkSettings
from kerasrl.spaces.specs import SensorKind, SensorSpec


class Grid(NamedTuple):
    """How a sensor's values are laid out as cells."""

    shape: tuple[int, ...]  # height, width, channels
    is_channels_first: bool = False
    scale: float = 1.0


def find_grid(sensor: SensorSpec, settings: NetworkSettings) -> Grid | None:
    """None unless the settings ask for grids, and this sensor is one."""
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
    """From a prepared sensor to [N, hidden_units]."""

    def __init__(self, grid: Grid, settings: NetworkSettings, *, seed: int, name: str) -> None:
        super().__init__(name=name)
        self._grid = grid
        self.cells = PlainEncoder(grid.shape, settings, seed=seed, name="cells")
        self.width = self.cells.width
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        (height, width, channels), is_channels_first, scale = self._grid
        if is_channels_first:
            cells = tf.transpose(tf.reshape(values, [-1, channels, height, width]), (0, 2, 3, 1))
        else:
            cells = tf.reshape(values, [-1, height, width, channels])
        return self.cells(cells if scale == 1 else cells * scale)
