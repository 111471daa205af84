"""Workers in other processes, which advance independently and are replaced when they fail."""

import contextlib
import logging
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EnvCrashError
from kerasrl.rollout.pool import Restarts, allowed_silence, describe_silence
from kerasrl.rollout.requests import Rollout, RolloutRequest
from kerasrl.rollout.service import Delta, DeltaEncoder, Launch, ServiceReply

REPORT_SECONDS = 0.25  # how often a busy worker reports
CLOSE_SECONDS = 8.0  # for a worker to close its game, before both are killed


class Link(Protocol):
    """The connection to one worker's Service. Only `close` blocks."""

    def send(self, delta: Delta) -> None:
        """Starts a collect."""

    def is_placed(self) -> bool:
        """Whether the worker has a machine to run on."""

    def close(self, *, patiently: bool) -> None:
        """Ends the worker and its game, and returns once their port is free."""


class Host(Protocol):
    """A place where workers can run."""

    def start(self, launch: Launch, tell: Callable[[ServiceReply], None]) -> Link:
        """Starts a worker. Any thread passes its replies to `tell`, its death as EnvCrashError."""

    def close(self) -> None:
        """Frees the host, after every link is closed."""


class RemotePool:
    """The Pool of workers in other processes. Each starts a collect under the newest request."""

    def __init__(self, recipes: Sequence[EnvRecipe], host: Host, *, threaded: bool) -> None:
        self._host = host
        self._threaded = threaded
        self._closer = ThreadPoolExecutor(len(recipes), "kerasrl-closer")
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()  # put() is reentrant
        self._interrupted = False
        self._watched_at = time.monotonic()
        self._slots: list[_WorkerSlot] = []
        try:
            for index, recipe in enumerate(recipes):
                restarts = Restarts(recipe, index=index, num_workers=len(recipes))
                self._slots.append(_WorkerSlot(restarts, host, self._closer, self._wakeups))
        except BaseException:
            self.close()
            raise

    def collect(self, request: RolloutRequest) -> Sequence[Rollout]:
        rollouts: list[Rollout] = []
        while True:
            for slot in self._slots:
                slot.start_collect(request)
            seconds = self._seconds_watched()
            # All that have a rollout are taken, so that none is starved by a faster one.
            for slot in self._slots:
                if rollout := slot.poll(seconds):
                    rollouts.append(rollout)
                    if self._threaded and not rollout.new_teams:
                        slot.start_collect(request)
            if rollouts or self._interrupted:
                self._interrupted = False
                return rollouts
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=REPORT_SECONDS)

    def interrupt(self) -> None:
        self._interrupted = True
        self._wakeups.put(None)

    def close(self) -> None:
        slots, self._slots = self._slots, []
        for slot in slots:
            slot.vacate(patiently=True)
        self._closer.shutdown()
        self._host.close()

    def _seconds_watched(self) -> float:
        """Returns the time since the last call, capped: a long gap was ours, not a worker's."""
        before, self._watched_at = self._watched_at, time.monotonic()
        with contextlib.suppress(queue.Empty):
            while True:
                self._wakeups.get_nowait()
        return min(self._watched_at - before, 2 * REPORT_SECONDS)


class _WorkerSlot:
    """One worker id, and whichever process fills it at present."""

    def __init__(
        self,
        restarts: Restarts,
        host: Host,
        closer: ThreadPoolExecutor,
        wakeups: queue.SimpleQueue[None],
    ) -> None:
        self._restarts, self._host, self._closer, self._wakeups = restarts, host, closer, wakeups
        self._link: Link | None = None
        self._is_busy = False
        self._exchanges = 0
        self._silence = 0.0  # seconds since the last sign of life
        self._launch()

    def start_collect(self, request: RolloutRequest) -> None:
        if self._link is None and self._closing.done():
            self._launch()
        if self._link is not None and not self._is_busy:
            self._link.send(self._encoder.encode(request))
            self._is_busy, self._silence = True, 0.0

    def poll(self, seconds: float) -> Rollout | None:
        """Returns the worker's rollout, if it is there. Raises a failure that is final."""
        if self._link is None:
            return None
        if self._link.is_placed():
            self._silence += seconds
        while not self._reports.empty():
            report = self._reports.get()
            if report.exchanges > self._exchanges:
                self._exchanges, self._silence = report.exchanges, 0.0
            if isinstance(report.outcome, Rollout):
                self._is_busy = False
                return report.outcome
            if isinstance(report.outcome, EnvCrashError):
                self._replace(report.outcome, patiently=True)
                return report.rest
            if report.outcome is not None:
                raise report.outcome
        recipe, has_answered = self._restarts.recipe, self._exchanges > 0
        patience = allowed_silence(recipe, has_answered=has_answered, delay=2 * REPORT_SECONDS)
        if self._silence > patience:
            self._replace(EnvCrashError(self._describe_hang()), patiently=False)
        return None

    def vacate(self, *, patiently: bool) -> None:
        if self._link is not None:
            self._closing = self._closer.submit(self._link.close, patiently=patiently)
            self._link = None

    def _launch(self) -> None:
        reports: queue.SimpleQueue[ServiceReply] = queue.SimpleQueue()

        def tell(report: ServiceReply) -> None:
            for record in report.logs:
                logging.getLogger(record.name).handle(record)
            reports.put(report)
            if report.outcome is not None:
                self._wakeups.put(None)

        self._reports, self._encoder = reports, DeltaEncoder()
        self._is_busy, self._exchanges, self._silence = False, 0, 0.0
        self._link = self._host.start(Launch.of(self._restarts.recipe, self._restarts.launch), tell)

    def _describe_hang(self) -> str:
        if self._exchanges:
            return describe_silence(self._silence)
        return (
            f"The environment {self._restarts.recipe.settings.env_path} has not started within "
            f"{self._silence:.0f} s. If it is only slow, raise --timeout-wait."
        )

    def _replace(self, error: EnvCrashError, *, patiently: bool) -> None:
        self.vacate(patiently=patiently)
        self._restarts.prepare(error)
