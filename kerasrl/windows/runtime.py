"""TensorFlow and onnxruntime need Microsoft's C++ runtime, which pip cannot install."""

import contextlib
import re
from collections.abc import Iterator

from kerasrl.errors import KerasRLError
from kerasrl.windows.long_paths import HOW_TO_ENABLE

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
