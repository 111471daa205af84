"""`gym:[MODULE:]ID`, and factories: `gym:MODULE:NAME`, or a function given to `kerasrl.train`."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium

from kerasrl.envs.kinds import Address
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python.environment import PythonEnvironment
from kerasrl.envs.python.making import ENV_PATH, Maker, checked, own_name
from kerasrl.envs.python.vector_making import make_vector, vector_arguments
from kerasrl.errors import ConfigError
from kerasrl.plugins import load_module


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
