"""Runs jobs on a second thread: updates, compilation, evaluation and export."""

from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_WAIT_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits.


def wait_for(
    jobs: Collection[Future[Any]], *, should_stop: Callable[[], bool] = lambda: False
) -> bool:
    """Waits until all `jobs` are done. Returns False if `should_stop` says so first."""
    while not all(job.done() for job in jobs):
        if should_stop():
            return False
        wait(jobs, _WAIT_SECONDS)
    return True


class Executor:
    """Runs jobs in order on one thread. A job's error stays in its future, and later jobs run.

    Whoever needs what a job changes waits for it first, so no result depends on the clock.
    Callbacks run in order on the owner's thread, so they need no lock.
    """

    def __init__(self, name: str) -> None:
        self._name = f"kerasrl-{name}"
        self._thread: ThreadPoolExecutor | None = None
        self._jobs: list[Future[Any]] = []
        self._callbacks: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._callback_error: BaseException | None = None

    @property
    def pending(self) -> list[Future[Any]]:
        """The jobs that are running or waiting, oldest first."""
        return [job for job in self._jobs if not job.done()]

    def submit(self, function: Callable[..., _Result], *args: Any) -> Future[_Result]:
        """Queues a job, and starts the thread if there is none."""
        self._thread = self._thread or ThreadPoolExecutor(1, self._name)
        job = self._thread.submit(function, *args)
        self._jobs = [*self.pending, job]
        return job

    def add_callback(
        self, callback: Callable[[], object], *, after: Future[Any] | None = None
    ) -> None:
        """Queues `callback` behind earlier ones and the job `after`. With neither, calls it now."""
        if after or self._callbacks:
            self._callbacks.append((after or self._callbacks[-1][0], callback))
        else:
            callback()

    def run_callbacks(self) -> None:
        """Calls the callbacks that are due, and keeps the first error for `raise_if_failed`."""
        while self._callbacks and self._callbacks[0][0].done():
            try:
                self._callbacks.popleft()[1]()
            except (Exception, SystemExit) as error:  # A user's writer may call sys.exit.
                self._callback_error = self._callback_error or error

    def raise_if_failed(self) -> None:
        """Raises the first error of a queued callback."""
        if self._callback_error:
            raise self._callback_error

    def wait(self) -> None:
        """Waits for all jobs and callbacks. Raises none of their errors, so a save can follow."""
        wait_for(self._jobs)
        self.run_callbacks()

    def close(self) -> None:
        """Waits, and ends the thread. If the wait is interrupted, waiting jobs are dropped."""
        try:
            self.wait()
        finally:
            thread, self._thread = self._thread, None
            if thread:
                thread.shutdown(wait=not self.pending, cancel_futures=True)
