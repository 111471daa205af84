"""What all pools share: opening a worker's environment, and restarting a worker that failed."""

import logging
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs
import numpy as np

from kerasrl.envs.protocol import Environment, EnvRecipe
from kerasrl.errors import ConfigError, EditorStoppedError, EnvCrashError, EnvError

if TYPE_CHECKING:
    from kerasrl.rollout.worker import Worker

logger = logging.getLogger(__name__)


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
    if kind.open:
        return kind.open(recipe)
    from kerasrl.unity.environment import UnityEnvironment

    return UnityEnvironment(recipe)


START_SECONDS = 60.0  # the least that a worker gets for its imports and its first exchange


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
    """The seconds without an exchange after which a worker counts as hung.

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


FORGIVING_SECONDS = 2 * 60 * 60


class Restarts:
    """The history of one worker.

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
