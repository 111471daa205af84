"""Chooses where workers run."""

from collections.abc import Sequence

from kerasrl.acting.orders import Delivery, Orders, Pool
from kerasrl.acting.remote_pool import RemotePool
from kerasrl.acting.restarts import Restarts
from kerasrl.acting.subprocesses import Subprocesses
from kerasrl.acting.worker import Worker
from kerasrl.envs import open_environment
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EditorStoppedError, EnvCrashError


def start_pool(recipes: Sequence[EnvRecipe], *, threaded: bool) -> Pool:
    """Starts one worker for each recipe, without waiting for its game.

    Args:
        threaded: Workers go on playing, under their latest orders, between collects.
    """
    if address := recipes[0].settings.ray_address:
        from kerasrl.acting.ray_actors import RayActors

        return RemotePool(recipes, RayActors(address), threaded=threaded)
    if threaded or len(recipes) > 1:
        return RemotePool(recipes, Subprocesses(), threaded=threaded)
    return LocalPool(recipes[0])


class LocalPool:
    """One worker in this process: nothing is copied, and nothing waits for a scheduler."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._restarts = Restarts(recipe)
        self._worker = self._launch()

    def collect(self, orders: Orders) -> Sequence[Delivery]:
        try:
            return [self._worker.collect(orders)]
        except EnvCrashError as error:
            self._worker.close()
            self._restarts.prepare(error)
            self._worker = self._launch()
            stopped = isinstance(error, EditorStoppedError)
            return [Delivery(worker_id=self._restarts.recipe.worker_id, editor_stopped=stopped)]

    def interrupt(self) -> None:
        self._worker.interrupt()

    def close(self) -> None:
        self._worker.close()

    def _launch(self) -> Worker:
        recipe = self._restarts.recipe
        return Worker(
            open_environment(recipe),
            worker_id=recipe.worker_id,
            seed=recipe.seed,
            launch=self._restarts.launch,
        )
