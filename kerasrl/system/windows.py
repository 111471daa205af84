"""Windows' own system calls, and plain explanations of its misleading errors."""

import contextlib
import ctypes
import os
import re
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from kerasrl.errors import ConfigError, KerasRLError

_CANCEL_SECONDS = 0.05

_CLOSE, _LOGOFF, _SHUTDOWN = 2, 5, 6

_CREATE_SUSPENDED, _CREATE_NEW_PROCESS_GROUP, _CREATE_NO_WINDOW = 0x4, 0x200, 0x8000000
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
# JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows, with nothing but its LimitFlags.
_LIMITS = struct.pack("<16xI124x", _KILL_ON_JOB_CLOSE)

_MAX_PATH = 259
_KEY, _VALUE = r"SYSTEM\CurrentControlSet\Control\FileSystem", "LongPathsEnabled"
HOW_TO_ENABLE = (
    f"enable long paths, as an administrator: reg add HKLM\\{_KEY} /v {_VALUE} /t REG_DWORD /d 1 /f"
)

_DLL_FAILURE = re.compile(r"DLL load failed.*|Could not find the DLL\(s\) '.*?'")
_INSTALLER = "https://aka.ms/vc14/vc_redist.x64.exe"


def call(name: str, *arguments: Any, returns: type = ctypes.c_int) -> Any:
    """Calls a kernel32 function that returns zero when it fails, and then raises OSError.

    A handle must be passed as a `ctypes.c_void_p`, or it would be cut to 32 bits.
    """
    if sys.platform != "win32":
        raise NotImplementedError(f"Only Windows has {name}.")
    function = getattr(ctypes.WinDLL("kernel32", use_last_error=True), name)
    function.restype = returns
    if result := function(*arguments):
        return result
    raise ctypes.WinError(ctypes.get_last_error())


class BlockedWrites:
    """Finds and cancels writes that hang, by queueing a thread up behind the writers."""

    def __init__(self) -> None:
        self._probes: dict[int, threading.Thread] = {}

    def find(self, streams: Iterable[TextIO]) -> set[int]:
        """Returns the descriptors whose probe has not got through since the last call."""
        blocked = {descriptor for descriptor, probe in self._probes.items() if probe.is_alive()}
        for stream in streams:
            with contextlib.suppress(AttributeError, OSError, ValueError):  # Closed, or no file.
                if (descriptor := stream.fileno()) not in blocked:
                    self._probes[descriptor] = _started(lambda s=stream: _write_nothing(s))
        return blocked

    def free(self, descriptor: int, redirect: Callable[[], None]) -> None:
        """Runs `redirect`, and cancels the writes that hold the descriptor's lock."""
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


@contextlib.contextmanager
def delaying_close(on_close: Callable[[], None]) -> Iterator[None]:
    """Calls `on_close` if the window closes, and keeps the process until the block ends.

    Windows calls a handler on a thread of its own, and ends the process when that returns, or after
    about 5 s.
    """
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


class JobTree:
    """A process and whatever it starts, in a job object that ends them all with this process.

    It has a hidden console of its own, which Ctrl-C does not reach.
    """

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
        import psutil  # Not at the top: a failure to load it is explained from this module.

        try:
            handle = ctypes.c_void_p(vars(self.leader)["_handle"])
            call("AssignProcessToJobObject", self._job, handle)
            psutil.Process(self.leader.pid).resume()
        except BaseException:
            self.leader.kill()
            raise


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


class NativeLibraryError(KerasRLError, ImportError):
    """Windows could not load a package's compiled code."""


@contextlib.contextmanager
def explaining_dll_failures() -> Iterator[None]:
    """Turns a failure to load a DLL into an error that says what to install."""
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
