"""Work that a learner leaves for later, to be done while the game plays."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

# Windows delivers Ctrl-C only between waits.
_WAIT_SECONDS = 0.1


class Backlog:
    """Does its jobs in order, on one thread. Without `threaded`, it does each at once.

    Whoever needs what a job changes calls `wait` first, so no result depends on the clock.
    """

    def __init__(self, *, threaded: bool) -> None:
        self._threaded = threaded
        self._thread: ThreadPoolExecutor | None = None
        self._jobs: list[Future[None]] = []
        self._sequels: deque[tuple[Future[None], Callable[[], Any]]] = deque()
        self._failure: BaseException | None = None

    def add(self, job: Callable[[], Any]) -> None:
        if not self._threaded:
            job()
            return
        self._thread = self._thread or ThreadPoolExecutor(1, "kerasrl-backlog")
        self._jobs.append(self._thread.submit(self._do, job))

    def then(self, sequel: Callable[[], Any]) -> None:
        """Has `poll` or `wait` call this after the jobs so far. Without any, calls it at once."""
        if self._jobs:
            self._sequels.append((self._jobs[-1], sequel))
        else:
            sequel()

    def after_sequels(self, sequel: Callable[[], Any]) -> None:
        """Like `then`, but only the sequels so far must come first."""
        if self._sequels:
            self._sequels.append((self._sequels[-1][0], sequel))
        else:
            sequel()

    def poll(self) -> None:
        """Calls the sequels that are due."""
        while self._sequels and self._sequels[0][0].done():
            self._sequels.popleft()[1]()

    def wait(self) -> None:
        """Returns when no job is left. It keeps errors for later, so that a save can follow."""
        while wait(self._jobs[-1:], _WAIT_SECONDS).not_done:
            pass
        if self._thread:
            self._thread.shutdown()
        self._thread, self._jobs = None, []
        while self._sequels:
            try:
                self.poll()
            except (Exception, SystemExit) as error:  # A user's writer may call sys.exit.
                self._failure = self._failure or error

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        self.wait()
        self.raise_if_failed()

    def _do(self, job: Callable[[], Any]) -> None:
        """A job builds on those before it, so none follows a failure."""
        try:
            if not self._failure:
                job()
        except BaseException as error:
            self._failure = error
