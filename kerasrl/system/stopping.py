"""Turns Ctrl-C, other signals and a closing window into a request to save and end.

Output that nobody reads, as in a full pipe, must not hold that up, and is dropped meanwhile.
"""

import contextlib
import functools
import logging
import os
import select
import signal
import socket
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FrameType
from typing import Protocol, TextIO

from kerasrl.system.console import discard_output
from kerasrl.system.windows import BlockedWrites, delaying_close

logger = logging.getLogger(__name__)

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_ANNOUNCEMENT = "Saving, then stopping. Press Ctrl-C again to end at once."
_ANNOUNCING_SECONDS = 0.25

_TICK_SECONDS = 0.25
_PATIENCE_TICKS = 8


class StopRequest:
    """A flag that the run reads wherever it is safe to stop.

    Attributes:
        wake: Called with the request, to end a wait for the game.
    """

    def __init__(self) -> None:
        self._is_set = False
        self.wake: Callable[[], None] = lambda: None

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        self.wake()


@contextlib.contextmanager
def stopping_on_signals(
    stop: StopRequest, abort: Callable[[], None], *, pass_on: bool = False
) -> Iterator[None]:
    """Sets `stop` at the first signal, and calls `abort` at a Ctrl-C after that.

    Other signals never abort: a closing terminal and a scheduler both send theirs more than once.

    Args:
        pass_on: On leaving, each signal that came has the effect that it would have had. Ctrl-C
            is passed on only to a handler of the program's own.
    """
    received: list[int] = []
    # A handler that printed could wait forever for a thread that waits for the interrupted print.
    announcer = threading.Thread(target=logger.info, args=(_ANNOUNCEMENT,), daemon=True)

    def handle(number: int, _: FrameType | None) -> None:
        is_first = not received
        received.append(number)
        if is_first:
            stop.set()
            announcer.start()
            announcer.join(_ANNOUNCING_SECONDS)
        elif number == signal.SIGINT:
            abort()

    previous = {number: signal.signal(number, handle) for number in _signals_to_handle()}
    try:
        with (
            delaying_close(stop.set),
            _noticing(previous) as has_signal_come,
            dropping_unread_output(lambda: stop.is_set() or has_signal_come()),
        ):
            try:
                yield
            finally:
                if announcer.is_alive():
                    announcer.join()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for number in dict.fromkeys(received if pass_on else ()):
            if number != signal.SIGINT or _is_programs_own(previous[number]):
                signal.raise_signal(number)


@contextlib.contextmanager
def _noticing(numbers: Collection[int]) -> Iterator[Callable[[], bool]]:
    """Yields a test for these signals that works while the main thread can run no handler.

    It is so in a `print` that waits for another thread's. An event loop's wakeup is left to it.
    """
    reader, writer = socket.socketpair()
    seen: set[int] = set()

    def has_come() -> bool:
        with contextlib.suppress(BlockingIOError):
            seen.update(reader.recv(4096))
        return not seen.isdisjoint(numbers)

    with reader, writer, contextlib.ExitStack() as stack:
        reader.setblocking(False)
        writer.setblocking(False)
        if numbers:
            before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, before)
            if before != -1:
                stack.close()
        yield has_come


def _signals_to_handle() -> list[int]:
    """Returns SIGINT, and the other stop signals unless they are ignored, as under `nohup`."""
    if threading.current_thread() is not threading.main_thread():
        return []
    numbers = (getattr(signal, name) for name in _SIGNALS if hasattr(signal, name))
    return [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]


def _is_programs_own(handler: object) -> bool:
    return callable(handler) and handler is not signal.default_int_handler


class _Blockages(Protocol):
    def find(self, streams: Iterable[TextIO]) -> set[int]:
        """Returns the descriptors on which a write would wait."""

    def free(self, descriptor: int, redirect: Callable[[], None]) -> None:
        """Has `redirect` called, and ends the wait of whoever writes to `descriptor`."""


@contextlib.contextmanager
def dropping_unread_output(is_stopping: Callable[[], bool]) -> Iterator[None]:
    """Discards a standard stream that takes nothing for 2 s, while `is_stopping()`.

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
        """Redirects, and interrupts every write, which Python then repeats on the new target."""
        redirect()
        for thread in sys._current_frames():
            with contextlib.suppress(ProcessLookupError):
                self._interrupt(thread)
