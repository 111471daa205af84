"""Ctrl-C, SIGTERM and SIGHUP ask a run to save and end."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

logger = logging.getLogger(__name__)

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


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
def stopping_on_signals(stop: StopRequest, abort: Callable[[], None]) -> Iterator[None]:
    """The first signal sets `stop`. A Ctrl-C after that calls `abort`.

    Other signals never abort: a closing terminal and a scheduler both send theirs more than once.
    """

    def handle(number: int, _: FrameType | None) -> None:
        if not stop.is_set():
            stop.set()
            logger.info("Saving, then stopping. Press Ctrl-C again to end at once.")
        elif number == signal.SIGINT:
            abort()

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)):
            # `nohup` ignores SIGHUP so that the run goes on.
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
