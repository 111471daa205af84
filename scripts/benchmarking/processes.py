"""Runs one command under the same conditions as every other, and measures what it takes."""

import contextlib
import math
import os
import random
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[2]
_TUNING = ("PYTHON", "OPENBLAS_", "OMP_", "MKL_", "TF_", "XLA_", "JAX_", "KERAS_", "MALLOC_")
_SAMPLE_SECONDS = 0.25
_ASKING_SECONDS = 2
_GROWTH = 1.02


class RunError(Exception):
    """A run gave no figures."""


class Usage(NamedTuple):
    """What a command and its descendants took. Memory and CPU leave out the stand-in players."""

    launched: float
    seconds: float
    megabytes: float
    cpu_seconds: float


def clean_environment(inherited: Mapping[str, str], checkout: Path = ROOT) -> dict[str, str]:
    """Takes kerasrl from `checkout`, and drops variables that would tune only some libraries."""
    kept = {
        name: value
        for name, value in inherited.items()
        if name == "PYTHONHOME" or not name.startswith(_TUNING)
    }
    return kept | {
        "PYTHONPATH": os.pathsep.join([str(checkout), str(ROOT / "scripts")]),
        "CUDA_VISIBLE_DEVICES": "-1",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def free_ports(count: int) -> int:
    """The first of `count` free ports in a row, below those that outgoing connections take."""
    for first in random.sample(range(15_000, 30_000), 100):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise RunError(f"there are no {count} free ports in a row")


def measure(
    command: Sequence[str | Path],
    log: Path,
    *,
    timeout: float = math.inf,
    checkout: Path = ROOT,
    until: Callable[[], bool] | None = None,
) -> Usage:
    """Runs `command` in the folder of `log`, which gets its output. Leaves no process behind.

    `until` is asked every few seconds, and ends the run early.
    """
    with log.open("wb") as output:
        launched, started = time.time(), time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env=clean_environment(os.environ, checkout),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        watcher = _Watcher(process.pid, timeout)
        try:
            status = _wait(process, until) if until else process.wait()
            seconds = time.perf_counter() - started
        finally:
            watcher.close()
            process.wait()
    if status != 0:
        cause = f"no end after {timeout:g} s" if seconds >= timeout else f"exit status {status}"
        raise RunError(f"{cause}; see {log}")
    return Usage(launched, seconds, watcher.peak_bytes / 1e6, sum(watcher.cpu_seconds.values()))


def _wait(process: subprocess.Popen[bytes], until: Callable[[], bool]) -> int:
    while not until():
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_ASKING_SECONDS)
    return 0


class _Watcher:
    """Follows a process and its descendants from a thread, and ends them when time is up."""

    def __init__(self, pid: int, timeout: float) -> None:
        self.peak_bytes = 0
        self.cpu_seconds: dict[psutil.Process, float] = {}
        self._root = psutil.Process(pid)
        self._seen = {self._root}
        self._resident_at_peak = 0
        self._deadline = time.perf_counter() + timeout
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_over.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._is_over.wait(_SAMPLE_SECONDS) and time.perf_counter() < self._deadline:
            with contextlib.suppress(psutil.Error):  # One of them ended meanwhile.
                self._sample()
        with contextlib.suppress(psutil.Error):
            self._seen.update(self._root.children(recursive=True))
        for process in self._seen:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _sample(self) -> None:
        family = [self._root, *self._root.children(recursive=True)]
        # A newborn may still be a copy of its parent, about to become the player.
        trainers = [x for x in family if x in self._seen and "--mlagents-port" not in x.cmdline()]
        self._seen.update(family)
        for process in trainers:
            self.cpu_seconds[process] = sum(process.cpu_times()[:2])  # user and system
        resident = sum(process.memory_info().rss for process in trainers)
        # The proportional size counts shared pages once, but reading it walks the page tables.
        if resident > self._resident_at_peak * _GROWTH:
            self.peak_bytes = max(self.peak_bytes, sum(map(_proportional_size, trainers)))
            self._resident_at_peak = resident


def _proportional_size(process: psutil.Process) -> int:
    return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
