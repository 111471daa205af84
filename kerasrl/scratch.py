"""Temporary folders whose paths TensorFlow can use, and which do not pile up."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

_PREFIX = "kerasrl-scratch-"
_LOCK, _FILES = "lock", "files"
_PATTERN_CHARACTER = re.compile(r"[*?\[\]]")
# Windows may allow only 259, and TensorFlow's drafts add about 100 to a folder's path.
_MAX_LENGTH = 150
_OUR_LENGTH = len(f"/{_PREFIX}12345678/{_FILES}/version")


def suits_tensorflow(folder: Path, *, room: int = 0) -> bool:
    """Its file layer fails on Windows beyond ASCII, and everywhere reads names as patterns."""
    path = str(folder.absolute())
    has_escapes = os.sep == "/" and "\\" in path
    is_plain = path.isascii() and not has_escapes and not _PATTERN_CHARACTER.search(path)
    return is_plain and len(path) + room <= _MAX_LENGTH


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder. Should a kill leave it behind, the next call in any process removes it."""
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
    """On Windows, the usual place lies under the user's name, which may be anything."""
    shared = [os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA")]
    for place in [tempfile.gettempdir(), *(shared if os.name == "nt" else ["/tmp"])]:
        if place and suits_tensorflow(Path(place), room=_OUR_LENGTH):
            with contextlib.suppress(OSError):
                return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
    return Path(tempfile.mkdtemp(prefix=_PREFIX))


def _remove_abandoned(place: Path) -> None:
    """A folder has its files only once it is locked, so one that is being made is never taken."""
    for home in place.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # It is in use, or another user's.
            if not home.is_symlink() and (home / _FILES).is_dir():
                with _lock(home):
                    pass
                shutil.rmtree(home)


def _lock(home: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(home / _LOCK, blocking=False, fallback_to_soft=False)
