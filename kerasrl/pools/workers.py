"""What every pool does alike: it opens a worker, and gives up on one that stays silent."""

import math
from typing import TYPE_CHECKING

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.opening import open_environment

if TYPE_CHECKING:
    from kerasrl.acting.worker import Worker

START_SECONDS = 60.0  # the least that a worker gets for its imports and its first exchange


def open_worker(recipe: EnvRecipe, launch: int) -> "Worker":
    """Starts the recipe's environment in this process. The caller closes the worker."""
    environment = open_environment(recipe)
    try:
        # Only now, since onnx takes a second in which the game can load, or the user press Play.
        from kerasrl.acting.worker import Worker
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
