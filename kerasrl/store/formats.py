"""The JSON and .npz files of a save, with their format versions and checksums."""

import contextlib
import hashlib
import io
import json
import math
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard

from kerasrl.errors import CheckpointError
from kerasrl.system.files import LFS_POINTER, write_atomically
from kerasrl.version import __version__

FORMAT = 3

_CHUNK_BYTES = 2**20
_COMPRESSED = ".zst"
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class DamagedError(CheckpointError):
    """A file is missing, or is not as it was written. An earlier save may still be whole."""


class Document(NamedTuple):
    """The content of a JSON file, with its checksum."""

    content: dict[str, Any]
    checksum: str


def write_document(path: Path, content: Mapping[str, Any]) -> str:
    """Writes JSON atomically, and returns the checksum."""
    plain = json.loads(json.dumps(content, default=_plain))
    checksum = _checksum(plain)
    header = {"format": FORMAT, "kerasrl_version": __version__, "checksum": checksum}
    write_atomically(path, json.dumps({**header, "content": plain}, indent=1) + "\n")
    return checksum


def read_document(path: Path) -> Document:
    """Reads and checks JSON. Raises DamagedError, or CheckpointError for a later format."""
    try:
        stored = json.loads(path.read_bytes())
        version = stored["kerasrl_version"]
        if stored["format"] > FORMAT:
            raise CheckpointError(
                f"{path} is in checkpoint format {stored['format']}, written by kerasrl {version}. "
                f"This is kerasrl {__version__}, which reads formats up to {FORMAT}. Upgrade it."
            )
        document = Document(stored["content"], stored["checksum"])
        is_whole = _checksum(document.content) == document.checksum
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, KeyError, TypeError, RecursionError):
        is_whole = False
    if not is_whole:
        raise damaged(path)
    return document


def damaged(path: Path) -> DamagedError:
    with contextlib.suppress(OSError), path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            return DamagedError(f"{path} is only a Git LFS pointer: `git lfs pull` fetches it.")
    return DamagedError(f"{path} is damaged.")


def unreadable(path: Path, error: OSError) -> CheckpointError:
    """Returns the error for a failed read. A locked file is not damaged: its save may be good."""
    if isinstance(error, PermissionError):
        return CheckpointError(
            f"May not read {path}. Check its permissions, or close the program that holds it."
        )
    return DamagedError(f"{path} cannot be read: {error.strerror or error}.")


def _checksum(content: Any) -> str:
    """Hashes the values and not the file, so that a change of line endings does no harm."""
    return hashlib.sha256(json.dumps(content).encode("ascii")).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__} in its JSON.")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def compress_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Returns an .npz file whose members are .npy files compressed with Zstandard.

    Images are stored as differences between neighboring colors and pixels, which shading keeps
    small. Deflate would be three times slower, and its window cannot hold two camera frames.
    """
    members = {name + _COMPRESSED: _compress(array) for name, array in arrays.items()}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **members)
    return file.getvalue()


def read_arrays(path: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Reads all arrays of a plain or compressed file, or those of `names` that it has."""
    with _reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        members = {member.removesuffix(_COMPRESSED): member for member in archive}
        return {
            name: archive[member] if name == member else _decompress(archive[member])
            for name, member in members.items()
            if names is None or name in names
        }


def array_names(path: Path) -> list[str]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [x.removesuffix(".npy").removesuffix(_COMPRESSED) for x in archive.namelist()]


def read_rows(path: Path, name: str, rows: slice) -> np.ndarray:
    """Reads some rows of an array in a plain file. `np.load` can only read all of them."""
    with _reading(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        file.seek(archive.getinfo(f"{name}.npy").header_offset)
        file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), io.SEEK_CUR)
        np.lib.format.read_magic(file)
        (length, *shape), _, dtype = np.lib.format.read_array_header_1_0(file)
        start, stop, _ = rows.indices(length)
        width = math.prod(shape)
        values = np.fromfile(
            file, dtype, (stop - start) * width, offset=start * width * dtype.itemsize
        )
        return values.reshape(stop - start, *shape)


def file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def verify_file(path: Path, checksum: int) -> None:
    """Raises DamagedError unless the file is as it was written."""
    with _reading(path):
        is_whole = file_checksum(path) == checksum
    if not is_whole:
        raise damaged(path)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zstandard.ZstdError) as error:
        raise DamagedError(f"{path} is damaged.") from error


def _is_images(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim == 4


def _differences(images: np.ndarray) -> np.ndarray:
    """Returns the differences between colors and pixels of [N, H, W, C], modulo 256."""
    colors = images.copy()
    for channel in range(1, images.shape[3]):
        colors[..., channel] -= images[..., channel - 1]
    pixels = colors.copy()
    pixels[:, :, 1:] -= colors[:, :, :-1]
    return pixels


def _compress(array: np.ndarray) -> np.ndarray:
    """Compresses an array as .npy, a few rows at a time so that they stay in the CPU's cache."""
    array, compressed = np.require(array, requirements="C"), io.BytesIO()
    rows = np.atleast_1d(array)
    with zstandard.ZstdCompressor().stream_writer(compressed, closefd=False) as stream:
        np.lib.format.write_array_header_1_0(
            stream, np.lib.format.header_data_from_array_1_0(array)
        )
        for part in np.array_split(rows, 1 + array.nbytes // _CHUNK_BYTES):
            stream.write((_differences(part) if _is_images(array) else part).tobytes())
    return np.frombuffer(compressed.getbuffer(), np.uint8)


def _decompress(member: np.ndarray) -> np.ndarray:
    with zstandard.ZstdDecompressor().stream_reader(member.data) as stream:
        array: np.ndarray = np.lib.format.read_array(stream, allow_pickle=False)
    if _is_images(array):
        array.cumsum(axis=2, dtype=np.uint8, out=array)
        for channel in range(1, array.shape[3]):
            array[..., channel] += array[..., channel - 1]
    return array
