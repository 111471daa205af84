"""Finds and ends writes that wait for a full pipe, or for a console in which text is selected."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TextIO

from kerasrl.windows.kernel import call

_CANCEL_SECONDS = 0.05


class BlockedWrites:
    """Windows cannot tell whether a write would wait. So a thread queues up behind the writers."""

    def __init__(self) -> None:
        self._probes: dict[int, threading.Thread] = {}

    def find(self, streams: Iterable[TextIO]) -> set[int]:
        """The descriptors whose probe has not got through since the last call."""
        blocked = {descriptor for descriptor, probe in self._probes.items() if probe.is_alive()}
        for stream in streams:
            with contextlib.suppress(AttributeError, OSError, ValueError):  # Closed, or no file.
                if (descriptor := stream.fileno()) not in blocked:
                    self._probes[descriptor] = _started(lambda s=stream: _write_nothing(s))
        return blocked

    def free(self, descriptor: int, redirect: Callable[[], None]) -> None:
        """A writer holds the descriptor's lock, so `redirect` waits until its write has failed."""
        if sys.platform == "win32":
            import msvcrt

            handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
            redirecting = _started(redirect)
            while redirecting.is_alive():
                with contextlib.suppress(OSError):  # No write is under way at this moment.
                    call("CancelIoEx", handle, None)
                redirecting.join(_CANCEL_SECONDS)


def _write_nothing(stream: TextIO) -> None:
    """Takes the buffer's lock, and then the C runtime's."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stream.buffer.flush()
        os.write(stream.fileno(), b"")


def _started(target: Callable[..., None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="kerasrl-output", daemon=True)
    thread.start()
    return thread
