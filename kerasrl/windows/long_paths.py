"""Unless long paths are enabled, Windows says of a long one only that it cannot be found."""

import contextlib
import sys
from pathlib import Path

from kerasrl.errors import ConfigError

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
