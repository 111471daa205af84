"""Opens, watches and restarts workers, and runs one in the trainer's own process."""

import contextlib
import logging
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

import attrs
import numpy as np

from kerasrl.envs.protocol import Environment, EnvRecipe
from kerasrl.errors import ConfigError, EditorStoppedError, EnvCrashError, EnvError
from kerasrl.rollout.requests import Rollout, RolloutRequest

if TYPE_CHECKING:
    from kerasrl.rollout.worker import Worker

logger = logging.getLogger(__name__)

START_SECONDS = 60.0  # the least that a worker gets for its imports and its first exchange

FORGIVING_SECONDS = 2 * 60 * 60

_TICK_SECONDS = 0.25
_SIGNAL = getattr(signal, "SIGVTALRM", None)  # Little else uses it. Windows has none.
_PACKAGE = Path(__file__).parents[1]

STOP_SECONDS = 5.0  # for a Python environment to finish its step, once the run is to stop


def open_environment(recipe: EnvRecipe) -> Environment:
    """Starts the environment that `recipe` describes. The caller closes it."""
    kind = recipe.kind
    if recipe.settings.wrappers and kind.exports_for_unity:
        raise ConfigError(
            "env_settings.wrappers are for Gymnasium and PettingZoo: a model in Unity could not "
            "apply them. Remove them, or name a Python environment with --env."
        )
    if recipe.settings.vectorized and (kind.exports_for_unity or kind.has_named_agents):
        raise ConfigError("env_settings.vectorized is for Gymnasium. Remove it.")
    if not kind.exports_for_unity:
        from kerasrl.envs.python_environment import PythonEnvironment

        return PythonEnvironment(recipe)
    from kerasrl.unity.environment import UnityEnvironment

    return UnityEnvironment(recipe)


def open_worker(recipe: EnvRecipe, launch: int) -> "Worker":
    """Starts the recipe's environment in this process. The caller closes the worker."""
    environment = open_environment(recipe)
    try:
        # Only now, since onnx takes a second in which the game can load, or the user press Play.
        from kerasrl.rollout.worker import Worker
    except BaseException:
        environment.close()
        raise
    return Worker(environment, worker_id=recipe.worker_id, seed=recipe.seed, launch=launch)


def allowed_silence(recipe: EnvRecipe, *, has_answered: bool, delay: float = 0.0) -> float:
    """Returns the seconds without an exchange after which a worker counts as hung.

    Args:
        delay: How late the news of an exchange may reach the pool.
    """
    if recipe.kind.is_started_by_user:
        return math.inf
    seconds = recipe.settings.timeout_wait + delay
    if recipe.kind.times_itself:
        # The environment's own error says more, so it comes first. This is for a frozen worker.
        return 2 * seconds + START_SECONDS
    return seconds if has_answered else max(seconds, START_SECONDS)


def describe_silence(seconds: float) -> str:
    return (
        f"The environment has not answered for {seconds:.0f} s. If it is only slow, raise "
        "--timeout-wait."
    )


class Restarts:
    """Counts one worker's restarts against their limits, and reseeds each launch.

    Attributes:
        recipe: For the present launch.
        launch: Differs between all workers, and after each restart.
    """

    def __init__(
        self,
        recipe: EnvRecipe,
        *,
        index: int = 0,
        num_workers: int = 1,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.recipe = recipe
        self.launch = index
        self._num_workers = num_workers
        self._clock = clock
        self._times: list[float] = []

    def prepare(self, error: EnvCrashError) -> None:
        """Moves on to the next launch.

        Raises:
            EnvError: The worker has failed too often.
        """
        if isinstance(error, EditorStoppedError):
            logger.info("%s", error)
        else:
            self._count(error)
            logger.warning("Restarting worker %d. %s", self.recipe.worker_id, error)
        self.launch += self._num_workers
        # The same seed would play the same episodes, and perhaps crash in the same place.
        rng = np.random.default_rng([self.recipe.seed % 2**64, self.launch])
        self.recipe = attrs.evolve(
            self.recipe, seed=int(rng.integers(2**30)), restarts=self.recipe.restarts + 1
        )

    def _count(self, error: EnvCrashError) -> None:
        settings, now = self.recipe.settings, self._clock()
        period = settings.restarts_rate_limit_period_s
        if self._times and now - self._times[-1] >= max(FORGIVING_SECONDS, period):
            self._times.clear()
        recent = sum(now - then < period for then in self._times)

        if 0 <= settings.max_lifetime_restarts <= len(self._times):
            limit = f"--max-lifetime-restarts is {settings.max_lifetime_restarts}"
        elif 0 <= settings.restarts_rate_limit_n <= recent:
            limit = f"--restarts-rate-limit-n is {settings.restarts_rate_limit_n} in {period:g} s"
        else:
            self._times.append(now)
            return
        raise EnvError(
            f"Worker {self.recipe.worker_id} failed, and may not restart: {limit}. Fix the cause "
            f"below, or raise that limit (-1 lifts it).\n{error}"
        ) from error


class LocalPool:
    """The Pool of one worker in this process, so nothing is copied."""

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


class HangWatch:
    """Raises EnvCrashError inside `watching`, wherever the main thread is stuck.

    A thread signals the main thread only when there is no progress, so no step pays for the watch.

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
    """Whether a debugger is attached, since a wait at a breakpoint is no hang."""
    monitoring = getattr(sys, "monitoring", None)  # Debuggers use it from Python 3.12 on.
    return bool(sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID)))
