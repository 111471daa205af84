"""Runs on the Windows side: gives a command a console of its own, and acts as its user.

Its argument is JSON: the `command`, its `variables`, and the files to be `held` open meanwhile.
Each line of its input is `ctrl-c`, `ctrl-break` or `close`.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable

import psutil

from kerasrl.system.windows import call
from tests import signals

CLOSE_SECONDS = 5


def main() -> None:
    given = json.loads(sys.argv[1])
    lines, output = os.fdopen(os.dup(0)), os.dup(1)
    call("FreeConsole")
    call("AllocConsole")
    call("SetConsoleCtrlHandler", None, False)  # A background job inherits that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, lambda *_: None)
    for path in given["held"]:
        os.open(path, os.O_RDONLY)
    process = subprocess.Popen(
        given["command"],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=os.environ | given["variables"],
    )
    threading.Thread(target=obey, args=[lines], daemon=True).start()
    os._exit(min(process.wait(), 255))


def obey(lines: Iterable[str]) -> None:
    for key in map(str.strip, lines):
        if key == "ctrl-c":
            call("GenerateConsoleCtrlEvent", 0, 0)
            continue
        # Wine cannot make the others, so each process gets what a console would give it.
        for pid in on_the_console():
            if key == "close":
                signals.close_window(pid, CLOSE_SECONDS)
            else:
                signals.terminate(pid)


def on_the_console() -> list[int]:
    """Returns the console's other processes, newest first, as Windows takes them."""
    ids = (ctypes.c_ulong * 64)()
    others = set(ids[: call("GetConsoleProcessList", ids, len(ids))]) - {os.getpid()}
    return sorted(others, key=lambda pid: psutil.Process(pid).create_time(), reverse=True)


if __name__ == "__main__":
    main()
