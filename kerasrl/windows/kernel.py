"""Calls of kernel32.dll, which the standard library does not wrap."""

import ctypes
import sys
from typing import Any


def call(name: str, *arguments: Any, returns: type = ctypes.c_int) -> Any:
    """For the functions that return zero when they fail, which raises OSError here.

    A handle must be passed as a `ctypes.c_void_p`, or it would be cut to 32 bits.
    """
    if sys.platform != "win32":
        raise NotImplementedError(f"Only Windows has {name}.")
    function = getattr(ctypes.WinDLL("kernel32", use_last_error=True), name)
    function.restype = returns
    if result := function(*arguments):
        return result
    raise ctypes.WinError(ctypes.get_last_error())
