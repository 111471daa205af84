"""Ends a player whose trainer is gone, also one that hangs or has not connected yet.

Run as a script, it reads the player's process id and then waits for its input to close, which
the system sees to however the trainer dies. It needs the standard library only.
Windows has job objects for this.
"""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any


class WatchedTree:
    """A process and whatever it starts, none of which outlives this process.

    It is a session of its own, which the terminal's Ctrl-C does not reach.
    """

    def __init__(self, command: list[str], **options: Any) -> None:
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self.leader = subprocess.Popen(command, start_new_session=True, **options)
        except BaseException:
            self.close()
            raise
        assert self._watchdog.stdin is not None
        self._watchdog.stdin.write(str(self.leader.pid).encode())

    def kill(self) -> None:
        _kill_group(self.leader.pid)

    def close(self) -> None:
        with self._watchdog:
            self._watchdog.kill()


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__" and (player := sys.stdin.read()):
    _kill_group(int(player))
