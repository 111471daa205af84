"""Workers as child processes, spoken to in pickles over their standard input and output.

`multiprocessing` would import the user's main module in each child, and TensorFlow with it.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

import psutil

from kerasrl.errors import EnvCrashError
from kerasrl.rollout.remote_pool import CLOSE_SECONDS, REPORT_SECONDS
from kerasrl.rollout.service import ONE_THREAD, Delta, Launch, Service, ServiceReply

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_GREETING = b"kerasrl worker\n"  # whatever comes before it was printed while Python started


class Subprocesses:
    """The Host on this machine. Its workers start in `directory`."""

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory

    def start(self, launch: Launch, tell: Callable[[ServiceReply], None]) -> "Subprocess":
        return Subprocess(launch, tell, self._directory)

    def close(self) -> None:
        """Does nothing, since each link ends its own process."""


class Subprocess:
    """The Link to one child. A thread serves each pipe, so a child that hangs blocks nobody."""

    def __init__(
        self, launch: Launch, tell: Callable[[ServiceReply], None], directory: Path | None = None
    ) -> None:
        # In a process group of its own, the child does not get the terminal's Ctrl-C.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=directory,
            env=os.environ | ONE_THREAD,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._outbox: queue.SimpleQueue[Launch | Delta | None] = queue.SimpleQueue()
        self._outbox.put(launch)
        _start_thread(self._write, self._process.stdin)
        _start_thread(self._read, self._process.stdout, tell)

    def send(self, delta: Delta) -> None:
        self._outbox.put(delta)

    def is_placed(self) -> bool:
        return True

    def close(self, *, patiently: bool) -> None:
        descendants = _descendants(self._process.pid) if self._process.poll() is None else []
        self._outbox.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(CLOSE_SECONDS if patiently else 0)
        self._process.kill()
        _kill(descendants)
        self._process.wait()

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:  # the reading thread tells of the child's death
            while (message := self._outbox.get()) is not None:
                _send(pipe, message)

    def _read(self, pipe: IO[bytes], tell: Callable[[ServiceReply], None]) -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError), pipe:
            while (line := pipe.readline()) and not line.endswith(_GREETING):
                pass
            try:
                while True:
                    tell(pickle.load(pipe))
            except MemoryError as error:
                return tell(ServiceReply(error))
        code = self._process.wait()
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        cause = "a crash in the environment's native code, or too little memory"
        tell(ServiceReply(EnvCrashError(f"The worker's process {ending}. Look for {cause}.")))


def serve() -> None:
    """Runs the child, until its input ends, as it does if the trainer dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "win32":  # Ctrl-Break reaches every process group of the console.
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
    inbound, outbound = _claim_pipes()
    try:
        launch = pickle.load(inbound)
    except EOFError:
        return
    service: Service | None = None
    input_ended = threading.Event()
    deltas: queue.SimpleQueue[Delta | None] = queue.SimpleQueue()
    sending = threading.Lock()

    def send(report: ServiceReply) -> None:
        with sending, contextlib.suppress(OSError):
            _send(outbound, report)

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                deltas.put(pickle.load(inbound))
        input_ended.set()
        deltas.put(None)
        if service:
            service.interrupt()
        time.sleep(CLOSE_SECONDS)
        _kill(_descendants(os.getpid()))
        os._exit(1)

    def keep_reporting(service: Service) -> None:
        exchanges = 0
        while True:
            time.sleep(REPORT_SECONDS)
            report = service.report()
            if report.logs or report.exchanges != exchanges:
                exchanges = report.exchanges
                send(report)

    _start_thread(listen)  # first, since opening the game may hang
    service = Service(launch)
    _start_thread(keep_reporting, service)
    try:
        while (delta := deltas.get()) is not None and not input_ended.is_set():
            send(service.collect(delta))
    except MemoryError as error:  # A rollout's pickle is as large again.
        send(service.report(error))
    finally:
        service.close()
        send(service.report())


def _claim_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Takes the pipes out of the game's reach: it reads nothing, and prints to standard error."""
    inbound, outbound = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "r+b") as nowhere:
        os.dup2(nowhere.fileno(), 0)
        os.dup2(2 if sys.stderr else nowhere.fileno(), 1)
    sys.stdout = sys.stderr
    outbound.write(_GREETING)
    return inbound, outbound


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _start_thread(target: Callable[..., None], *args: object) -> None:
    threading.Thread(target=target, args=args, name="kerasrl-pipe", daemon=True).start()


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
