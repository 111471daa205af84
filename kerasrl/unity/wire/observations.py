"""Turns agents' records into arrays, in the axis order of each Unity package.

| Package        | Declared shape | Order of uncompressed values |
|----------------|----------------|------------------------------|
| 1.x and 2.x    | H, W, C        | H, W, C                      |
| 3.0.0 to 4.0.0 | C, H, W        | H, W, C                      |
| after 4.0.0    | C, H, W        | C, H, W                      |

A WireError from a sensor's decoder is a clause, which `ObservationDecoder` makes a sentence.
"""

import io
import itertools
import math
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import attrs
import numpy as np
from PIL import Image

from kerasrl.data.specs import ActionSpec, SensorKind, SensorSpec
from kerasrl.unity.wire.generated.unity_pb2 import (
    AgentInfoProto,
    ObservationProto,
    ObservationTypeProto,
)
from kerasrl.unity.wire.messages import WireError

MAX_OBSERVATION_VALUES = 2**26

# Values of `dimension_properties`: 1 has no structure, 2 is convolvable, 4 is an unordered set.
VECTOR_AXES = (1,)
ENTITY_AXES = (4, 1)
CHANNELS_FIRST_AXES = (1, 2, 2)
CHANNELS_LAST_AXES = (2, 2, 1)

_DISCARD = -1
_SQUARE_GRID = (
    "That is a fault of Unity's Grid Sensor whenever its grid is not square, and not of your "
    "scene. Give its Grid Size the same X and Z."
)

PLANES_PER_FILE = 3
"""Unity's own sensors write RGB."""

_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\x0dIHDR"
_PNG_HEADER = struct.Struct(">IIBBxxB4x")  # width, height, bit depth, colour type, interlacing
_PNG_CHUNK = struct.Struct(">I4s")  # length, kind
_CHECKSUM_BYTES = 4
_PNG_MODES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}  # by colour type; a letter for each plane
_BEST_DEFLATE_RATIO = 1032


class ObservationDecoder:
    """Decodes the observations of one behavior. Unity declares them only in its records.

    Args:
        first: Any record of the behavior. All others must have the same sensors.
        package_version: That of the Unity package, which decides how images are laid out.
        image_order: "channels_first" or "channels_last" overrules the package.

    Attributes:
        sensors: In Unity's order, empty vectors included. Images have their channels last.
    """

    def __init__(
        self, first: AgentInfoProto, *, package_version: str | None, image_order: str = "auto"
    ) -> None:
        self._decoders: list[FloatDecoder | PngDecoder] = []
        sensors = []
        for index, observation in enumerate(first.observations):
            is_png = observation.HasField("compressed_data")
            try:
                layout = read_layout(observation, package_version, image_order)
                if is_png and len(layout.shape) != 3:
                    raise WireError("it is compressed, which only an image can be")
                decoder = (PngDecoder if is_png else FloatDecoder)(observation, layout)
            except WireError as cause:
                raise _about_sensor(index, observation.name, cause) from None
            is_goal = observation.observation_type == ObservationTypeProto.GOAL_SIGNAL
            sensor = SensorSpec(observation.name, layout.shape, decoder.dtype, is_goal)
            if package_version and sensor.kind is SensorKind.IMAGE:
                sensor = attrs.evolve(sensor, floats_channels_first=layout.floats_channels_first)
            sensors.append(sensor)
            self._decoders.append(decoder)
        self.sensors = tuple(sensors)

    def decode(self, infos: Sequence[AgentInfoProto]) -> tuple[np.ndarray, ...]:
        """Returns [N, *shape] for each sensor, in its dtype, as new arrays."""
        per_agent = [info.observations for info in infos]
        for observations in per_agent:
            if len(observations) != len(self.sensors):
                raise WireError(
                    f"An agent sent {len(observations)} observations where the first of its "
                    f"behavior sent {len(self.sensors)}. Give all its agents the same sensors."
                )
        arrays = []
        for index, decoder in enumerate(self._decoders):
            try:
                arrays.append(decoder.decode([observations[index] for observations in per_agent]))
            except WireError as cause:
                raise _about_sensor(index, self.sensors[index].name, cause) from None
        return tuple(arrays)


def decode_action_masks(infos: Sequence[AgentInfoProto], actions: ActionSpec) -> np.ndarray | None:
    """Returns [N, choices], True where allowed; None if no record has a fitting mask.

    A branch with nothing allowed has everything allowed, since some choice has to be made.
    """
    width = actions.num_choices
    if not width:
        return None
    masks = [info.action_mask[:] for info in infos]
    if all(len(mask) != width for mask in masks):
        return None
    joined = b"".join([bytes(mask) if len(mask) == width else bytes(width) for mask in masks])
    allowed = ~np.ndarray((len(masks), width), bool, joined)
    sizes = np.array(actions.branches)
    has_choice = np.logical_or.reduceat(allowed, sizes.cumsum() - sizes, axis=1)
    return allowed | ~has_choice.repeat(sizes, axis=1)


def _about_sensor(index: int, name: str, cause: WireError) -> WireError:
    label = f"Observation {index} ({name!r})" if name else f"Observation {index}"
    remedy = cause.remedy or (
        "Check that the sensor writes what its ObservationSpec declares, alike in every agent of "
        "the behavior."
    )
    return WireError(f"{label} cannot be decoded: {cause}. {remedy}")


class AxisOrder(NamedTuple):
    shape: tuple[int, ...]  # ours: an image's channels come last
    floats_channels_first: bool = False  # whether uncompressed values arrive plane by plane


def read_layout(
    observation: ObservationProto, package_version: str | None, image_order: str
) -> AxisOrder:
    """Interprets the declared shape.

    Args:
        package_version: Unity's. Without one, values are taken to arrive in H, W, C order.
        image_order: Other than "auto", it decides the order of uncompressed values, and that of
            the declared shape where neither `dimension_properties` nor a PNG tells it.
    """
    shape, axes = tuple(observation.shape), tuple(observation.dimension_properties)
    if not 1 <= len(shape) <= 3:
        raise WireError(f"it has {len(shape)} axes, where 1, 2 or 3 can be learned from")
    kind = SensorKind(len(shape))
    if min(shape) < (0 if kind is SensorKind.VECTOR else 1):
        raise WireError(f"its shape {list(shape)} holds nothing")
    if math.prod(shape) > MAX_OBSERVATION_VALUES:
        raise WireError(f"its shape {list(shape)} is over {MAX_OBSERVATION_VALUES:,} values")

    if kind is SensorKind.VECTOR or (kind is SensorKind.ENTITIES and axes == ENTITY_AXES):
        return AxisOrder(shape)
    is_image = axes in (CHANNELS_FIRST_AXES, CHANNELS_LAST_AXES) or not any(axes)
    if kind is not SensorKind.IMAGE or not is_image:
        raise WireError(
            f"its shape {list(shape)} with dimension properties {list(axes[:4])} is no "
            "ObservationSpec.Vector, VariableLength or Visual"
        )

    version = tuple(map(int, re.findall("[0-9]{1,9}", package_version or "")[:3]))
    declared_first = _declares_channels_first(observation, version, image_order)
    if image_order == "auto":
        floats_first = declared_first and version > (4, 0, 0)
    else:
        floats_first = image_order == "channels_first"
    return AxisOrder((*shape[1:], shape[0]) if declared_first else shape, floats_first)


def _declares_channels_first(
    observation: ObservationProto, version: tuple[int, ...], image_order: str
) -> bool:
    if any(observation.dimension_properties):
        return tuple(observation.dimension_properties) == CHANNELS_FIRST_AXES
    if observation.HasField("compressed_data"):
        png = next(split_pngs(observation.compressed_data))
        size = [png.height, png.width]
        fits_first, fits_last = observation.shape[1:] == size, observation.shape[:2] == size
        if fits_first != fits_last:
            return fits_first
    return version >= (3,) if image_order == "auto" else image_order == "channels_first"


class FloatDecoder:
    """Decodes uncompressed values.

    Serialized again, they are a prefix that states their size, then little-endian floats, even
    if they arrived unpacked. On vector sensors, handing the field to NumPy takes up to five times
    as long as cutting those bytes out.
    """

    def __init__(self, first: ObservationProto, layout: AxisOrder) -> None:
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
    """Decodes compressed images. They stay uint8 unless planes are averaged."""

    def __init__(self, first: ObservationProto, layout: AxisOrder) -> None:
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
        """Returns [height, width, planes]: one plane for each entry of the mapping."""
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


class Png(NamedTuple):
    """One file, still compressed, so that its size is checked before RAM is spent on it."""

    height: int
    width: int
    mode: str
    compressed_rows: bytes

    @property
    def num_planes(self) -> int:
        return len(self.mode)

    def pixels(self) -> np.ndarray:
        """Returns [height, width, planes] uint8, read-only."""
        shape = (self.height, self.width, self.num_planes)
        if shape[0] * shape[1] * shape[2] > _BEST_DEFLATE_RATIO * len(self.compressed_rows):
            raise WireError("a PNG holds too few bytes for its size")
        # Pillow's PNG decoder, without Image.open: that adds 30% at 84×84, and doubles 20×20.
        try:
            image = Image.frombytes(
                self.mode, (self.width, self.height), self.compressed_rows, "zip", self.mode
            )
        except (ValueError, OSError) as error:
            raise WireError(f"a PNG is damaged ({error})") from error
        return np.ndarray(shape, np.uint8, image.tobytes())


def split_pngs(data: bytes) -> Iterator[Png]:
    """Yields the one or more PNG files that Unity lays back to back for an image's channels.

    It walks the chunks itself, since Pillow does not say where a file ends.
    """
    position = 0
    while True:
        try:
            png, position = _read_png(data, position)
        except struct.error:
            raise WireError("a PNG is cut short") from None
        yield png
        if position >= len(data):
            return


def join_pngs(pixels: np.ndarray) -> tuple[bytes, list[int]]:
    """Encodes [height, width, channels] uint8, and returns its channel mapping too."""
    channels = pixels.shape[-1]
    if channels == 1:
        files, mapping = [pixels[..., 0]], [0]
    else:
        spare = -channels % PLANES_PER_FILE
        planes = np.pad(pixels, [(0, 0), (0, 0), (0, spare)])
        files = np.split(planes, planes.shape[-1] // PLANES_PER_FILE, axis=-1)
        mapping = [*range(channels), *[-1] * spare]
    output = io.BytesIO()
    for file in files:
        Image.fromarray(file).save(output, format="PNG")
    return output.getvalue(), mapping


def _read_png(data: bytes, position: int) -> tuple[Png, int]:
    """Returns the file that begins at `position`, and where it ends."""
    if not data.startswith(_PNG_START, position):
        raise WireError("its compressed data is not a PNG")
    position += len(_PNG_START)
    width, height, bit_depth, colour_type, interlaced = _PNG_HEADER.unpack_from(data, position)
    if bit_depth != 8 or interlaced or colour_type not in _PNG_MODES:
        raise WireError("a PNG is not 8-bit grey or colour, or has a palette or interlacing")
    position += _PNG_HEADER.size

    parts = []
    kind = b""
    while kind != b"IEND":
        length, kind = _PNG_CHUNK.unpack_from(data, position)
        position += _PNG_CHUNK.size
        if kind == b"IDAT":
            parts.append(data[position : position + length])
        position += length + _CHECKSUM_BYTES
    return Png(height, width, _PNG_MODES[colour_type], b"".join(parts)), position
