"""Decodes one sensor's observations, for many agents at once.

A WireError from here is a clause about the sensor. `ObservationDecoder` completes the sentence.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np

from kerasrl.spaces.specs import SensorSpec
from kerasrl.unity.wire.errors import WireError
from kerasrl.unity.wire.layouts import MAX_OBSERVATION_VALUES, Layout
from kerasrl.unity.wire.messages import ObservationProto
from kerasrl.unity.wire.png import PLANES_PER_FILE, split_pngs

_DISCARD = -1
_SQUARE_GRID = (
    "That is a fault of Unity's Grid Sensor whenever its grid is not square, and not of your "
    "scene. Give its Grid Size the same X and Z."
)


class SensorDecoder(Protocol):
    dtype: Literal["float32", "uint8"]

    def decode(self, observations: Sequence[ObservationProto]) -> np.ndarray:
        """[N, *shape], contiguous."""


class FloatDecoder:
    """Uncompressed values.

    Serialized again, they are a prefix that states their size, then little-endian floats, even
    if they arrived unpacked. On vector sensors, handing the field to NumPy takes up to five times
    as long as cutting those bytes out.
    """

    def __init__(self, first: ObservationProto, layout: Layout) -> None:
        self.dtype: Literal["float32", "uint8"] = "float32"
        self._layout = layout
        self._size = math.prod(layout.shape)
        self._require_size(first)
        values = ObservationProto.FloatData(data=first.float_data.data).SerializeToString()
        self._prefix = values[: len(values) - 4 * self._size]
        self._values = slice(len(self._prefix), len(values))

    def decode(self, observations: Sequence[ObservationProto]) -> np.ndarray:
        serialized = [observation.float_data.SerializeToString() for observation in observations]
        rows = [data[self._values] for data in serialized if data.startswith(self._prefix)]
        if len(rows) < len(observations) or not self._size:
            for observation in observations:
                self._require_size(observation)

        joined, shape = bytearray().join(rows), self._layout.shape
        if self._layout.floats_channels_first:
            planes = np.ndarray((len(rows), shape[2], *shape[:2]), "<f4", joined)
            return np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        return np.ndarray((len(rows), *shape), "<f4", joined)

    def _require_size(self, observation: ObservationProto) -> None:
        found = len(observation.float_data.data)
        if found != self._size:
            raise WireError(f"it sent {found} values where its shape takes {self._size}")


class PngDecoder:
    """Compressed images. They stay uint8 unless planes are averaged, which gives fractions."""

    def __init__(self, first: ObservationProto, layout: Layout) -> None:
        self._shape = layout.shape
        height, width, channels = layout.shape
        mapping = list(first.compressed_channel_mapping)
        self._has_mapping = bool(mapping)
        if not mapping:
            num_planes = next(split_pngs(first.compressed_data)).num_planes
            # A valid PNG is longer than its number of planes, which bounds this list.
            kept = range(min(channels, len(first.compressed_data)))
            mapping = [0] * num_planes if channels == 1 else list(kept)
        used = set(mapping) - {_DISCARD}
        if len(used) != channels or used != set(range(channels)):
            raise WireError(f"its channel mapping {mapping[:24]} does not fill {channels} channels")
        if height * width * len(mapping) > PLANES_PER_FILE * MAX_OBSERVATION_VALUES:
            raise WireError(f"its channel mapping has {len(mapping)} entries, which is too many")

        self._num_planes = len(mapping)
        self._is_grid = SensorSpec(first.name, layout.shape).is_grid
        self._sources: list[list[int]] = [[] for _ in range(channels)]
        for plane, channel in enumerate(mapping):
            # A Grid Sensor with one tag fills only the red plane, where a gray camera fills three.
            if channel != _DISCARD and not (self._is_grid and self._sources[channel]):
                self._sources[channel].append(plane)
        self._in_order = mapping == list(range(channels))
        averages = any(len(planes) > 1 for planes in self._sources)
        self.dtype: Literal["float32", "uint8"] = "float32" if averages else "uint8"

    def decode(self, observations: Sequence[ObservationProto]) -> np.ndarray:
        planes = np.empty((len(observations), *self._shape[:2], self._num_planes), np.uint8)
        for row, observation in enumerate(observations):
            planes[row] = self._planes(observation.compressed_data)
        if self._in_order:
            return planes
        if self.dtype == "uint8":
            return planes.take(list(itertools.chain(*self._sources)), axis=-1)
        images = np.zeros((len(planes), *self._shape), np.float32)
        for channel, sources in enumerate(self._sources):
            for source in sources:
                images[..., channel] += planes[..., source]
            images[..., channel] /= 255 * len(sources)
        return images

    def _planes(self, data: bytes) -> np.ndarray:
        """[height, width, planes]: one plane for each entry of the mapping."""
        height, width, _ = self._shape
        files = []
        missing = self._num_planes
        for png in split_pngs(data):
            if png.height != height or png.width != width:
                is_swapped = self._is_grid and (png.width, png.height) == (height, width)
                raise WireError(
                    f"it sent a PNG of height {png.height} and width {png.width} where its shape "
                    f"has {height} and {width}",
                    remedy=_SQUARE_GRID if is_swapped else None,
                )
            missing -= png.num_planes
            if missing < 0 and self._has_mapping:
                raise WireError(f"it sent more than the {self._num_planes} planes that it maps")
            files.append(png.pixels())
            if missing <= 0 and not self._has_mapping:
                break

        if missing > 0:
            # Before package 4.1, a stacking sensor sends one black PNG for each frame from before
            # the episode, however many its other frames take. Those frames come first.
            if not self._has_mapping or missing % PLANES_PER_FILE or files[0].any():
                raise WireError(f"it sent {missing} of its {self._num_planes} planes too few")
            files.insert(0, np.zeros((height, width, missing), np.uint8))
        planes = files[0] if len(files) == 1 else np.concatenate(files, axis=-1)
        return planes[..., : self._num_planes]
