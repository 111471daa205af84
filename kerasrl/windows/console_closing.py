"""The closing of a console's window, which no signal handler can hold up.

Windows calls a handler on a thread of its own, and ends the process when that returns, or after
about 5 s. Python's handler only makes a note for the main thread, and returns at once.
"""

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable, Iterator

from kerasrl.windows.kernel import call

_CLOSE, _LOGOFF, _SHUTDOWN = 2, 5, 6


@contextlib.contextmanager
def delaying_close(on_close: Callable[[], None]) -> Iterator[None]:
    """If the window closes, calls `on_close`, and lives on until the block ends or time is up."""
    if sys.platform != "win32":
        yield
        return
    has_ended = threading.Event()

    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
    def handle(event: int) -> bool:
        if event in (_CLOSE, _LOGOFF, _SHUTDOWN):
            on_close()
            has_ended.wait()
        return False  # The event goes on to the other handlers.

    call("SetConsoleCtrlHandler", handle, True)
    try:
        yield
    finally:
        has_ended.set()  # First, since removing a handler waits for it to return.
        call("SetConsoleCtrlHandler", handle, False)
