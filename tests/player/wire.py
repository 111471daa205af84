"""The ML-Agents messages as raw protobuf bytes, independent of any generated code."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

PLAIN, SPATIAL, VARIABLE = 1, 2, 4  # dimension properties


def varint(n: int) -> bytes:
    out = bytearray()
    while n > 127:
        out.append(n & 127 | 128)
        n >>= 7
    out.append(n)
    return bytes(out)


def number(field: int, n: int) -> bytes:
    return bytes((field << 3,)) + varint(n) if n else b""


def real(field: int, x: float) -> bytes:
    return struct.pack("<Bf", field << 3 | 5, x) if x else b""


def blob(field: int, data: bytes) -> bytes:
    return bytes((field << 3 | 2,)) + varint(len(data)) + data


def numbers(field: int, values) -> bytes:
    return blob(field, b"".join(varint(int(v)) for v in values)) if len(values) else b""


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    n = shift = 0
    while data[at] > 127:
        n |= (data[at] & 127) << shift
        shift += 7
        at += 1
    return n | data[at] << shift, at + 1


def fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = read_varint(data, at)
        if tag & 7 == 0:
            value, at = read_varint(data, at)
            yield tag >> 3, value
            continue
        size, at = read_varint(data, at) if tag & 7 == 2 else (4 if tag & 7 == 5 else 8, at)
        yield tag >> 3, data[at : at + size]
        at += size


def read_action(data: bytes) -> tuple[tuple[float, ...], list[int]]:
    parts = dict(fields(data))
    floats, ints = parts.get(6, b""), parts.get(7, b"")
    discrete, at = [], 0
    while at < len(ints):
        choice, at = read_varint(ints, at)
        discrete.append(choice)
    return struct.unpack(f"<{len(floats) // 4}f", floats), discrete


def write_action(continuous, discrete) -> bytes:
    floats = blob(6, struct.pack(f"<{len(continuous)}f", *continuous)) if len(continuous) else b""
    return floats + numbers(7, discrete)


def png(pixels: np.ndarray) -> bytes:
    """Encode uint8 [H, W, 3]."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    rows = np.zeros((height, 1 + 3 * width), np.uint8)
    rows[:, 1:] = pixels.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    parts = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def red_pngs(frames: np.ndarray) -> bytes:
    """Encode uint8 [H, W, frames] as one file for each frame, whose green and blue stay 0."""
    planes = np.split(frames, frames.shape[-1], axis=-1)
    return b"".join(png(np.pad(plane, [(0, 0), (0, 0), (0, 2)])) for plane in planes)


@dataclass(frozen=True)
class Sensor:
    """One observation. A rank-3 shape is a camera, [H, W, 3]; rank 2 is a list of entities.

    An image whose name ends in -OneHot is a Grid Sensor with one tag, [Z, X, frames]. In a stack,
    `shape` is that of all frames together, and the game observes the newest.
    """

    name: str
    shape: tuple[int, ...]
    goal: bool = False
    frames: int = 1

    def encoder(self, channels_last: bool):
        shape, camera = self.shape, len(self.shape) == 3
        props = {1: (PLAIN,), 2: (VARIABLE, PLAIN), 3: (SPATIAL, SPATIAL, PLAIN)}[len(shape)]
        is_grid = camera and self.name.endswith("-OneHot")
        if is_grid:  # Unity declares X by Z, and sends Z by X.
            shape = (shape[1], shape[0], shape[2])
        if camera and not channels_last:
            shape, props = (shape[2], *shape[:2]), (PLAIN, SPATIAL, SPATIAL)
        head = numbers(1, shape)
        tail = numbers(6, props) + number(7, self.goal) + blob(8, self.name.encode())
        if is_grid:
            mapping = numbers(5, np.repeat(range(self.frames), 3)) if self.frames > 1 else b""
            return lambda x: blob(13, head + number(2, 1) + blob(3, red_pngs(x)) + mapping + tail)
        if camera:
            return lambda x: blob(
                13, head + number(2, 1) + blob(3, png(x)) + numbers(5, (0, 1, 2)) + tail
            )
        size = 4 * int(np.prod(shape))
        whole = blob(13, head + blob(4, blob(1, bytes(size))) + tail)
        before = whole[: len(whole) - len(tail) - size]
        return lambda x: before + np.asarray(x, "<f4").tobytes() + tail


def by_name(sensors, values) -> list:
    """Puts one value for each sensor into Unity's order, which goes by the sensors' names."""
    pairs = sorted(zip(sensors, values, strict=True), key=lambda pair: pair[0].name.casefold())
    return [value for _, value in pairs]


def brain_parameters(name: str, continuous: int, branches: tuple[int, ...]) -> bytes:
    spec = number(1, continuous) + number(2, len(branches)) + numbers(3, branches)
    return blob(7, name.encode()) + number(8, 1) + blob(9, spec)


def message(output: bytes | None, status: int = 200) -> bytes:
    return blob(1, number(1, status)) + (b"" if output is None else blob(2, output))
