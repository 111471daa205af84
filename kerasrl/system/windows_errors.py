"""Explains Windows' misleading errors: a path that is too long, and a missing C++ runtime."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from kerasrl.errors import ConfigError, KerasRLError

_MAX_PATH = 259
_KEY, _VALUE = r"SYSTEM\CurrentControlSet\Control\FileSystem", "LongPathsEnabled"
HOW_TO_ENABLE = (
    f"enable long paths, as an administrator: reg add HKLM\\{_KEY} /v {_VALUE} /t REG_DWORD /d 1 /f"
)


def require_room(deepest: Path, *, remedy: str) -> None:
    """Raises ConfigError if this system could not make the file `deepest`."""
    length = len(str(deepest).encode("utf-16-le", "surrogatepass")) // 2
    if length > _MAX_PATH and are_paths_limited():
        raise ConfigError(
            f"Windows allows a path {_MAX_PATH} characters, and this run needs {length}, as in "
            f"{deepest}. {remedy}, or {HOW_TO_ENABLE}"
        )


def are_paths_limited() -> bool:
    if sys.platform == "win32":
        import winreg

        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _KEY) as key:
            return not winreg.QueryValueEx(key, _VALUE)[0]
    return sys.platform == "win32"


_DLL_FAILURE = re.compile(r"DLL load failed.*|Could not find the DLL\(s\) '.*?'")
_INSTALLER = "https://aka.ms/vc14/vc_redist.x64.exe"


class NativeLibraryError(KerasRLError, ImportError):
    """Windows could not load a package's compiled code."""


@contextlib.contextmanager
def explaining_dll_failures() -> Iterator[None]:
    """Windows' own message names neither the library that is missing nor where to get it."""
    try:
        yield
    except NativeLibraryError:
        raise
    except ImportError as error:
        if not (failure := _DLL_FAILURE.search(str(error))):
            raise
        raise NativeLibraryError(
            f"Windows could not load a library: {failure[0].strip().rstrip('.')}. Most often the "
            "Microsoft Visual C++ Redistributable is missing or old. Install the latest, from "
            f"{_INSTALLER}, and try again. If a name is said to be too long, install kerasrl in "
            f"a folder with a shorter path, or {HOW_TO_ENABLE}"
        ) from error
