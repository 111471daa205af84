"""Keeps output that nobody reads, as in a full pipe, from holding up a stop.

It works on file descriptors, so it frees a game's own `print` as well as our messages.
"""

import contextlib
import functools
import os
import select
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TextIO

from kerasrl.system.windows import BlockedWrites

_TICK_SECONDS = 0.25
_PATIENCE_TICKS = 8


class _Blockages(Protocol):
    def find(self, streams: Iterable[TextIO]) -> set[int]:
        """The descriptors on which a write would wait."""

    def free(self, descriptor: int, redirect: Callable[[], None]) -> None:
        """Has `redirect` called, and ends the wait of whoever writes to `descriptor`."""


@contextlib.contextmanager
def dropping_unread_output(is_stopping: Callable[[], bool]) -> Iterator[None]:
    """While `is_stopping()`, a standard stream that takes nothing for 2 s goes nowhere instead.

    The streams are put back on leaving. On Windows, the write that waited raises OSError.
    It does nothing outside the main thread.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    closed = threading.Event()
    originals: dict[int, int] = {}

    def redirect(descriptor: int) -> None:
        if descriptor not in originals:
            originals[descriptor] = os.dup(descriptor)
        discard_output(descriptor)

    def watch(blockages: _Blockages) -> None:
        full_ticks: Counter[int] = Counter()
        while not closed.wait(_TICK_SECONDS):
            full = blockages.find(_streams()) if is_stopping() else ()
            full_ticks = Counter({descriptor: full_ticks[descriptor] + 1 for descriptor in full})
            for descriptor, ticks in full_ticks.items():
                if ticks >= _PATIENCE_TICKS:
                    blockages.free(descriptor, functools.partial(redirect, descriptor))

    with _blockages() as blockages:
        watcher = threading.Thread(
            target=watch, args=[blockages], name="kerasrl-output", daemon=True
        )
        watcher.start()
        try:
            yield
        finally:
            for stream in _streams() if is_stopping() else ():
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()  # What stayed in a buffer would block the process's exit.
            closed.set()
            watcher.join()
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)


def discard_output(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def _streams() -> list[TextIO]:
    return [stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__) if stream]


@contextlib.contextmanager
def _blockages() -> Iterator[_Blockages]:
    if sys.platform == "win32":
        yield BlockedWrites()
        return
    # Only a signal that has a handler interrupts a write. Little else uses this one.
    previous = signal.getsignal(signal.SIGURG)
    if not callable(previous):
        signal.signal(signal.SIGURG, lambda *_: None)
    try:
        yield _FullPipes(lambda thread: signal.pthread_kill(thread, signal.SIGURG))
    finally:
        signal.signal(signal.SIGURG, previous or signal.SIG_DFL)


class _FullPipes:
    def __init__(self, interrupt: Callable[[int], None]) -> None:
        self._interrupt = interrupt

    def find(self, streams: Iterable[TextIO]) -> set[int]:
        full = set()
        for stream in streams:
            with contextlib.suppress(AttributeError, OSError, ValueError):  # Closed, or no file.
                if not select.select([], [stream], [], 0)[1]:
                    full.add(stream.fileno())
        return full

    def free(self, descriptor: int, redirect: Callable[[], None]) -> None:
        """Python repeats an interrupted write, on whatever the descriptor stands for by then."""
        redirect()
        for thread in sys._current_frames():
            with contextlib.suppress(ProcessLookupError):
                self._interrupt(thread)
