"""Opens `gym:[MODULE:]ID` or a factory, as copies or as one vector environment."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import TransformReward

from kerasrl.envs.kinds import Address
from kerasrl.envs.making import ENV_PATH, Maker, Resets, checked, own_name
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python_environment import PythonEnvironment
from kerasrl.errors import ConfigError
from kerasrl.system.plugins import load_module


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


def open_gymnasium(recipe: EnvRecipe) -> PythonEnvironment:
    # Late, so that what the module draws or seeds as it is imported is the game's own.
    found = functools.cache(functools.partial(_find_maker, recipe))
    maker = Maker(
        make=lambda kwargs: found().make(kwargs),
        name=lambda environment: found().name(environment),
        subject=f"What makes {recipe.settings.env_path}",
    )
    return PythonEnvironment(recipe, maker)


def _find_maker(recipe: EnvRecipe) -> Maker:
    module, name = recipe.kind.address(recipe.settings.env_path)
    if module:
        factory = getattr(load_module(module, setting=ENV_PATH), name, None)
        if callable(factory) and not _is_registered(name):
            return factory_maker(factory, recipe, subject=f"The factory {module}:{name}")
    make: Callable[..., Any]
    if recipe.settings.vectorized:
        make = functools.partial(make_vector, **vector_arguments(recipe))
    else:
        make = functools.partial(gymnasium.make, disable_env_checker=True)
    return Maker.of_env_path(recipe, functools.partial(_make, make))


def _is_registered(name: str) -> bool:
    """An id may lack its version, but the user's class `Taxi` is not Gymnasium's Taxi."""
    return any(
        spec.name == name and not (spec.namespace or str(spec.entry_point).startswith("gymnasium."))
        for spec in gymnasium.registry.values()
    )


def _make(make: Callable[..., Any], address: Address, kwargs: dict[str, Any]) -> Any:
    module, env_id = address
    try:
        return make(env_id, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise ConfigError(f"{ENV_PATH}: {env_id} needs another package. {error}") from None
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        advice = (
            f"Nor has the module {module!r} a function or class {env_id!r}. Check the spelling."
            if module
            else "For an environment that a module of your own or of another package registers, "
            f"write gym:MODULE:{env_id}."
        )
        raise ConfigError(f"{ENV_PATH}: {error}\n{advice}") from None
    except gymnasium.error.Error as error:
        if not gymnasium.envs.registration.ENV_ID_RE.fullmatch(env_id):
            raise ConfigError(f"{ENV_PATH}: {error}\nWrite an id like gym:CartPole-v1.") from None
        raise


def open_factory(recipe: EnvRecipe) -> PythonEnvironment:
    assert recipe.factory is not None
    return PythonEnvironment(recipe, factory_maker(recipe.factory, recipe, subject="The factory"))


def factory_maker(factory: Callable[..., object], recipe: EnvRecipe, *, subject: str) -> Maker:
    def make(kwargs: dict[str, Any]) -> Any:
        return checked(factory(**vector_arguments(recipe, factory) | kwargs), subject)

    return Maker(make=make, name=own_name, subject=subject)
