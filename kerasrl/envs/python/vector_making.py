"""`vectorized`: asks an id or a factory for one vector environment that holds all the copies."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import TransformReward

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python.seeding import Resets
from kerasrl.errors import ConfigError


def vector_arguments(
    recipe: EnvRecipe, factory: Callable[..., object] | None = None
) -> dict[str, Any]:
    """The keywords that `vectorized` adds to `env_kwargs`."""
    if not recipe.settings.vectorized:
        return {}
    arguments = {"num_envs": recipe.settings.num_areas}
    if factory is None:
        return arguments
    parameters = inspect.signature(factory).parameters
    if "num_envs" not in parameters and all(x.kind != x.VAR_KEYWORD for x in parameters.values()):
        arguments.clear()
    # EnvPool's functions take it among their `**kwargs`, and its `reset` ignores any other.
    if "seed" in parameters or str(getattr(factory, "__module__", "")).startswith("envpool."):
        arguments["seed"] = Resets(recipe.seed, recipe.worker_id).arguments(0)["seed"]
    return arguments


def make_vector(env_id: str | EnvSpec, /, **kwargs: Any) -> VectorEnv:
    """Calls the id's vector entry point.

    ALE would clip rewards out of our sight. A wrapper does it instead, so that scores are whole.
    """
    spec = gymnasium.registry.get(env_id) if isinstance(env_id, str) else env_id
    is_ale = spec is not None and str(spec.vector_entry_point).startswith("ale_py.")
    clips = is_ale and kwargs.get("reward_clipping", True)
    try:
        made = gymnasium.make_vec(
            env_id,
            vectorization_mode="vector_entry_point",
            **kwargs | ({"reward_clipping": False} if clips else {}),
        )
    except gymnasium.error.Error as error:
        if "doesn't have a vector entry point" not in str(error):
            raise
        raise ConfigError(
            f"env_settings.vectorized: {getattr(env_id, 'id', env_id)} has no vector entry point. "
            "Remove the setting, and kerasrl steps the num_areas copies one by one."
        ) from None
    return TransformReward(made, lambda rewards: np.clip(rewards, -1, 1)) if clips else made
