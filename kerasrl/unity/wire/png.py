"""PNG files laid back to back, which is how Unity sends an image of any number of channels."""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from kerasrl.unity.wire.messages import WireError

PLANES_PER_FILE = 3
"""Unity's own sensors write RGB."""

_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\x0dIHDR"
_HEADER = struct.Struct(">IIBBxxB4x")  # width, height, bit depth, colour type, interlacing
_CHUNK = struct.Struct(">I4s")  # length, kind
_CHECKSUM_BYTES = 4
_MODES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}  # by colour type; a letter for each plane
_BEST_DEFLATE_RATIO = 1032


class Png(NamedTuple):
    """One file, still compressed, so that its size can be judged before memory is spent on it."""

    height: int
    width: int
    mode: str
    compressed_rows: bytes

    @property
    def num_planes(self) -> int:
        return len(self.mode)

    def pixels(self) -> np.ndarray:
        """[height, width, planes] uint8, read-only."""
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
    """Yields at least one file. Walks the chunks itself: Pillow does not say where one ends."""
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
    """The file that begins at `position`, and where it ends."""
    if not data.startswith(_START, position):
        raise WireError("its compressed data is not a PNG")
    position += len(_START)
    width, height, bit_depth, colour_type, interlaced = _HEADER.unpack_from(data, position)
    if bit_depth != 8 or interlaced or colour_type not in _MODES:
        raise WireError("a PNG is not 8-bit grey or colour, or has a palette or interlacing")
    position += _HEADER.size

    parts = []
    kind = b""
    while kind != b"IEND":
        length, kind = _CHUNK.unpack_from(data, position)
        position += _CHUNK.size
        if kind == b"IDAT":
            parts.append(data[position : position + length])
        position += length + _CHECKSUM_BYTES
    return Png(height, width, _MODES[colour_type], b"".join(parts)), position
