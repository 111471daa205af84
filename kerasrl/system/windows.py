"""Windows' own system calls: blocked writes, a closing console and job objects.

Windows calls a handler on a thread of its own, and ends the process when that returns, or after
about 5 s. Python's handler only makes a note for the main thread, and returns at once.
"""

import contextlib
import ctypes
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import psutil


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


_CREATE_SUSPENDED, _CREATE_NEW_PROCESS_GROUP, _CREATE_NO_WINDOW = 0x4, 0x200, 0x8000000
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
# JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows, with nothing but its LimitFlags.
_LIMITS = struct.pack("<16xI124x", _KILL_ON_JOB_CLOSE)


class JobTree:
    """A ProcessTree. It has a hidden console of its own, which Ctrl-C does not reach."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self._job = ctypes.c_void_p(call("CreateJobObjectW", None, None, returns=ctypes.c_void_p))
        try:
            call("SetInformationJobObject", self._job, _EXTENDED_LIMITS, _LIMITS, len(_LIMITS))
            # Suspended, so that it can start nothing before it is in the job.
            flags = _CREATE_SUSPENDED | _CREATE_NEW_PROCESS_GROUP | _CREATE_NO_WINDOW
            self.leader = subprocess.Popen(command, creationflags=flags, **options)
            self._admit_leader()
        except BaseException:
            self.close()
            raise

    def kill(self) -> None:
        if self._job:
            call("TerminateJobObject", self._job, 1)

    def close(self) -> None:
        call("CloseHandle", self._job)
        self._job = ctypes.c_void_p()  # Windows gives the number to the next handle.

    def _admit_leader(self) -> None:
        try:
            handle = ctypes.c_void_p(vars(self.leader)["_handle"])
            call("AssignProcessToJobObject", self._job, handle)
            psutil.Process(self.leader.pid).resume()
        except BaseException:
            self.leader.kill()
            raise
