"""The JSON files of a save: each states its format, and carries a checksum of its content."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerasrl.errors import CheckpointError
from kerasrl.files import LFS_POINTER, write_atomically
from kerasrl.version import __version__

FORMAT = 3


class DamagedError(CheckpointError):
    """A file is missing, or is not as it was written. An earlier save may still be whole."""


class Document(NamedTuple):
    content: dict[str, Any]
    checksum: str


def write_document(path: Path, content: Mapping[str, Any]) -> str:
    """Writes atomically, and returns the checksum."""
    plain = json.loads(json.dumps(content, default=_plain))
    checksum = _checksum(plain)
    header = {"format": FORMAT, "kerasrl_version": __version__, "checksum": checksum}
    write_atomically(path, json.dumps({**header, "content": plain}, indent=1) + "\n")
    return checksum


def read_document(path: Path) -> Document:
    """Raises DamagedError, or CheckpointError for a format from the future."""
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
    """A file that we may not open is not damaged: passing over it would give up a good save."""
    if isinstance(error, PermissionError):
        return CheckpointError(
            f"May not read {path}. Check its permissions, or close the program that holds it."
        )
    return DamagedError(f"{path} cannot be read: {error.strerror or error}.")


def _checksum(content: Any) -> str:
    """Of the values, not the bytes, so that a change of line endings does no harm."""
    return hashlib.sha256(json.dumps(content).encode("ascii")).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__} in its JSON.")
