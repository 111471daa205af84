"""The pool of one worker, which plays in the trainer's own process."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kerasrl.acting.orders import Delivery, Orders
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EditorStoppedError, EnvCrashError
from kerasrl.pools.hangs import HangWatch
from kerasrl.pools.restarts import Restarts
from kerasrl.pools.workers import allowed_silence, open_worker

if TYPE_CHECKING:
    from kerasrl.acting.worker import Worker

STOP_SECONDS = 5.0  # for a Python environment to finish its step, once the run is to stop


class LocalPool:
    """Nothing is copied, and nothing waits for a scheduler."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._restarts = Restarts(recipe)
        self._worker = self._launch()
        self._interrupted = False
        self._hangs = HangWatch(lambda: self._worker.exchanges, self._patience)

    def collect(self, orders: Orders) -> Sequence[Delivery]:
        try:
            with self._hangs.watching():
                deliveries = [self._worker.collect(orders)]
            self._interrupted = False
            return deliveries
        except EnvCrashError as error:
            if self._interrupted:
                raise
            if isinstance(error, EditorStoppedError):
                delivery = self._worker.deliver_rest()
            else:
                delivery = Delivery(worker_id=self._restarts.recipe.worker_id)
            with self._hangs.watching():
                self._worker.close()
                self._restarts.prepare(error)
                self._worker = self._launch()
            return [delivery]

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
