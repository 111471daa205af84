"""The pool of one worker, which plays in the trainer's own process and is watched for hangs.

A thread watches for progress, and signals the main thread only when there is none. So a healthy
environment is never disturbed, and no step pays for the watch.
"""

import contextlib
import math
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EditorStoppedError, EnvCrashError
from kerasrl.rollout.pool import Restarts, allowed_silence, describe_silence, open_worker
from kerasrl.rollout.requests import Rollout, RolloutRequest

if TYPE_CHECKING:
    from kerasrl.rollout.worker import Worker

_TICK_SECONDS = 0.25
_SIGNAL = getattr(signal, "SIGVTALRM", None)  # Little else uses it. Windows has none.
_PACKAGE = Path(__file__).parents[1]


class HangWatch:
    """Raises EnvCrashError inside `watching`, wherever the main thread is stuck.

    It does nothing on Windows, outside the main thread, or if the program uses the signal itself.

    Args:
        progress: A count that changes with every sign of life.
        patience: The seconds of silence that are allowed at present.
    """

    def __init__(self, progress: Callable[[], int], patience: Callable[[], float]) -> None:
        self._progress, self._patience = progress, patience
        self._is_watching = False
        self._watches = 0
        self._silence = 0.0
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        is_main = threading.current_thread() is threading.main_thread()
        if _SIGNAL and is_main and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
            signal.signal(_SIGNAL, self._break_in)
            self._thread = threading.Thread(
                target=self._watch, args=(threading.get_ident(),), name="kerasrl-hangs", daemon=True
            )
            self._thread.start()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._watches += 1
        self._silence, self._is_watching = 0.0, True
        try:
            yield
        finally:
            self._is_watching = False

    def close(self) -> None:
        self._closed.set()
        if self._thread and _SIGNAL:
            self._thread.join()
            self._thread = None
            signal.signal(_SIGNAL, signal.SIG_DFL)

    def _watch(self, main_thread: int) -> None:
        seen = None
        # Ticks are counted, not timed, so a suspended process or a sleeping laptop is no silence.
        while _SIGNAL and not self._closed.wait(_TICK_SECONDS):
            before, seen = seen, (self._watches, self._progress())
            is_silent = self._is_watching and seen == before
            self._silence = self._silence + _TICK_SECONDS if is_silent else 0.0
            if self._silence > self._patience():
                signal.pthread_kill(main_thread, _SIGNAL)

    def _break_in(self, _: int, frame: FrameType | None) -> None:
        silence, self._silence = self._silence, 0.0
        if self._is_watching and silence and not _is_being_debugged():
            stack = traceback.extract_stack(frame)
            ours = [n for n, x in enumerate(stack) if Path(x.filename).is_relative_to(_PACKAGE)]
            place = "".join(traceback.format_list(stack[ours[-1] + 1 :] or stack[-1:]))
            raise EnvCrashError(f"{describe_silence(silence)} It was here:\n{place.rstrip()}")


def _is_being_debugged() -> bool:
    """A wait at a breakpoint is no hang."""
    monitoring = getattr(sys, "monitoring", None)  # Debuggers use it from Python 3.12 on.
    return bool(sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID)))


STOP_SECONDS = 5.0  # for a Python environment to finish its step, once the run is to stop


class LocalPool:
    """Nothing is copied, and nothing waits for a scheduler."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._restarts = Restarts(recipe)
        self._worker = self._launch()
        self._interrupted = False
        self._hangs = HangWatch(lambda: self._worker.exchanges, self._patience)

    def collect(self, request: RolloutRequest) -> Sequence[Rollout]:
        try:
            with self._hangs.watching():
                rollouts = [self._worker.collect(request)]
            self._interrupted = False
            return rollouts
        except EnvCrashError as error:
            if self._interrupted:
                raise
            if isinstance(error, EditorStoppedError):
                rollout = self._worker.deliver_rest()
            else:
                rollout = Rollout(worker_id=self._restarts.recipe.worker_id)
            with self._hangs.watching():
                self._worker.close()
                self._restarts.prepare(error)
                self._worker = self._launch()
            return [rollout]

    def interrupt(self) -> None:
        self._interrupted = True
        self._worker.interrupt()

    def close(self) -> None:
        with contextlib.closing(self._hangs), self._hangs.watching():
            self._worker.close()

    def _patience(self) -> float:
        recipe = self._restarts.recipe
        if recipe.kind.times_itself:
            return math.inf
        if self._interrupted:
            return STOP_SECONDS
        return allowed_silence(recipe, has_answered=self._worker.exchanges > 0)

    def _launch(self) -> "Worker":
        return open_worker(self._restarts.recipe, self._restarts.launch)
