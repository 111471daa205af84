"""File operations that survive power loss and Windows' locks, and temporary folders."""

import contextlib
import hashlib
import itertools
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

logger = logging.getLogger(__name__)

_RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0)
_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*%]|^[. ]|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|\Z)", re.IGNORECASE)
_MAX_NAME_BYTES = 120

LFS_POINTER = b"version https://git-lfs"
"""The start of the stub that Git LFS leaves in the place of a file that it has not fetched."""

_BESIDE = re.compile(r"(.+)\.new[0-9]*\.onnx", re.DOTALL)

_PREFIX = "kerasrl-scratch-"
_LOCK, _FILES = "lock", "files"
_PATTERN_CHARACTER = re.compile(r"[*?\[\]]")
# Windows may allow only 259, and TensorFlow's drafts add about 100 to a folder's path.
_MAX_LENGTH = 150
_OUR_LENGTH = len(f"/{_PREFIX}12345678/{_FILES}/version")


def safe_name(name: str) -> str:
    """Returns a file name for `name` that is valid on every system, and unchanged if ordinary.

    Sanitizers give two names one file, and urllib's `quote` escapes every name beyond ASCII.
    """
    safe = _UNSAFE_CHARACTER.sub(lambda match: percent_escape(match.group()), name) or "%"
    if _WINDOWS_DEVICE.match(safe):
        safe = percent_escape(safe[0]) + safe[1:]
    encoded = safe.encode("utf-8", "replace")
    if len(encoded) <= _MAX_NAME_BYTES:
        return safe
    digest = hashlib.sha256(encoded).hexdigest()[:12]
    return f"{encoded[: _MAX_NAME_BYTES - 13].decode('utf-8', 'ignore')}-{digest}"


def user_path(text: str) -> Path:
    """Returns the path that a user means, also if it was typed on Windows and is read elsewhere."""
    as_typed = Path(os.path.expanduser(text))
    if os.path.exists(as_typed):
        return as_typed
    return Path(os.path.expanduser(text.replace("\\", "/")))


def write_atomically(path: Path, data: bytes | str) -> None:
    """Leaves `path` with its old content or all of `data`, whenever the power goes.

    The standard library has no such call, and `rename` must outlast Windows' brief locks.
    """
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data.encode("utf-8") if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        rename(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def rename(source: Path, target: Path) -> None:
    """Renames a file over another, or a folder to a free name, and makes that durable."""
    _retry(lambda: os.replace(source, target))
    _sync_folder(target.parent)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there. Of a link, only the link goes."""
    is_folder = path.is_dir() and not path.is_symlink()
    _retry(lambda: shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True))


def sync_tree(folder: Path) -> None:
    """Forces everything under `folder` to the disk, as is needed before it is published."""
    for path in [*folder.rglob("*"), folder]:
        if path.is_dir():
            _sync_folder(path)
        else:
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    # Windows cannot open a folder, and some network file systems cannot sync one.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _retry(operation: Callable[[], None]) -> None:
    """Retries on PermissionError, since Windows' virus scanners hold new files for a moment."""
    for delay in _RETRY_DELAYS_SECONDS:
        try:
            return operation()
        except PermissionError:
            time.sleep(delay)
    return operation()


def percent_escape(character: str) -> str:
    return f"%{ord(character):02X}"


def write_model(path: Path, content: bytes) -> None:
    """Writes `A.onnx`, or else `A.new.onnx`, which goes once `A.onnx` can be written again."""
    numbers = itertools.chain([""], itertools.count(2))
    others = (path.with_suffix(f".new{number}.onnx") for number in numbers)
    for target in itertools.chain([path], filter(is_beside, others)):
        try:
            write_atomically(target, content)
            break
        except PermissionError:
            if not target.is_file():
                raise
    if target != path:
        logger.warning(
            "%s is open in another program, or read-only, so it keeps an older model. The new "
            "one is beside it, as %s.",
            path,
            target.name,
        )
    for outdated in set(_models_beside(path)) - {target}:
        with contextlib.suppress(OSError):
            outdated.unlink()


def newest_model(path: Path) -> Path:
    """Returns the file that was last written for `path`."""
    if beside := _models_beside(path):
        return max(filter(Path.exists, [*beside, path]), key=lambda x: x.stat().st_mtime_ns)
    return path


def is_beside(path: Path) -> bool:
    """Whether `write_model` wrote this in another's place. A behavior `A.new` has a folder."""
    return bool(_BESIDE.fullmatch(path.name)) and not path.with_suffix("").is_dir()


def meant_path(path: Path) -> Path:
    """Returns the path that a model was written for, whether it lies there or beside it."""
    return path.with_name(_BESIDE.sub(r"\1.onnx", path.name)) if is_beside(path) else path


def _models_beside(path: Path) -> list[Path]:
    candidates = filter(is_beside, path.parent.glob("*.new*.onnx"))
    return [other for other in candidates if meant_path(other).name == path.name]


def suits_tensorflow(folder: Path, *, room: int = 0) -> bool:
    """Whether TensorFlow can use a folder: its path must be short, ASCII and no pattern."""
    path = str(folder.absolute())
    has_escapes = os.sep == "/" and "\\" in path
    is_plain = path.isascii() and not has_escapes and not _PATTERN_CHARACTER.search(path)
    return is_plain and len(path) + room <= _MAX_LENGTH


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields an empty folder. If a kill leaves it behind, any process's next call removes it."""
    home = _make_home()
    try:
        _remove_abandoned(home.parent)
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):  # Where there are no locks, nothing is swept.
                held.enter_context(_lock(home))
            (home / _FILES).mkdir()
            yield home / _FILES
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _make_home() -> Path:
    """Makes a temporary folder that suits TensorFlow, which Windows' usual place may not."""
    shared = [os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA")]
    for place in [tempfile.gettempdir(), *(shared if os.name == "nt" else ["/tmp"])]:
        if place and suits_tensorflow(Path(place), room=_OUR_LENGTH):
            with contextlib.suppress(OSError):
                return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
    return Path(tempfile.mkdtemp(prefix=_PREFIX))


def _remove_abandoned(place: Path) -> None:
    """Removes scratch folders that have their files and no lock. A new one is locked first."""
    for home in place.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # It is in use, or another user's.
            if not home.is_symlink() and (home / _FILES).is_dir():
                with _lock(home):
                    pass
                shutil.rmtree(home)


def _lock(home: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(home / _LOCK, blocking=False, fallback_to_soft=False)
