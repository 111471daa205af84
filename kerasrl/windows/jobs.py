"""A job object: a group of processes that Windows itself ends when their owner is gone."""

import ctypes
import struct
import subprocess
from typing import Any

import psutil

from kerasrl.windows.kernel import call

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
