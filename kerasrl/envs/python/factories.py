"""A function that makes an environment: given to `kerasrl.train`, or as `gym:MODULE:NAME`."""

from collections.abc import Callable
from typing import Any

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python.environment import PythonEnvironment
from kerasrl.envs.python.making import Maker, checked, own_name
from kerasrl.envs.python.vector_making import vector_arguments


def open_factory(recipe: EnvRecipe) -> PythonEnvironment:
    assert recipe.factory is not None
    return PythonEnvironment(recipe, factory_maker(recipe.factory, recipe, subject="The factory"))


def factory_maker(factory: Callable[..., object], recipe: EnvRecipe, *, subject: str) -> Maker:
    def make(kwargs: dict[str, Any]) -> Any:
        return checked(factory(**vector_arguments(recipe, factory) | kwargs), subject)

    return Maker(make=make, name=own_name, subject=subject)
