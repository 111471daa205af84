"""Does to one process what a user or the system would, on every system."""

import ctypes
import os
import signal
import sys

import psutil

from kerasrl.system.windows import call

KILLED = 15 if sys.platform == "win32" else -9
"""The exit code after psutil's `kill`."""

_CTRL_C, _CTRL_BREAK, _CLOSE = 0, 1, 2
_ALL_ACCESS, _FOREVER = 0x1FFFFF, 0xFFFFFFFF


def ctrl_c(pid):
    if sys.platform == "win32":
        _console_event(pid, _CTRL_C)
    else:
        os.kill(pid, signal.SIGINT)


def terminate(pid):
    """SIGTERM, or Ctrl-Break, which is as near as Windows comes to it."""
    if sys.platform == "win32":
        _console_event(pid, _CTRL_BREAK)
    else:
        os.kill(pid, signal.SIGTERM)


def close_window(pid, seconds=None):
    """Windows ends the process once its handlers have returned, or after `seconds`."""
    if sys.platform == "win32":
        process = psutil.Process(pid)
        _console_event(pid, _CLOSE, _FOREVER if seconds is None else int(1000 * seconds))
        if process.is_running():
            kill(pid)
    else:
        os.kill(pid, signal.SIGHUP)


def kill(pid):
    try:
        psutil.Process(pid).kill()
    except (psutil.NoSuchProcess, psutil.AccessDenied):  # It has ended, or is about to.
        return


def _console_event(pid, event, wait_milliseconds=0):
    """A console delivers an event by starting a thread at CtrlRoutine, and so does this.

    GenerateConsoleCtrlEvent would reach the tests' own process too, and cannot close a window.
    """
    pointer, kernel = ctypes.c_void_p, ctypes.WinDLL("kernel32")
    process = pointer(call("OpenProcess", _ALL_ACCESS, False, pid, returns=pointer))
    arguments = process, None, pointer(0), kernel.CtrlRoutine, pointer(event), 0, None
    thread = pointer(call("CreateRemoteThread", *arguments, returns=pointer))
    kernel.WaitForSingleObject(thread, ctypes.c_ulong(wait_milliseconds))
    call("CloseHandle", thread)
    call("CloseHandle", process)
