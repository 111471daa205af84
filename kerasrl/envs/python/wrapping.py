"""`env_settings.wrappers`: puts an environment into the wrappers that the settings list."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrl.envs.python.layers import is_environment
from kerasrl.envs.python.normalizers import running_normalizers
from kerasrl.errors import ConfigError
from kerasrl.plugins import load_object, user_code
from kerasrl.settings import EnvSettings, Plugin
from kerasrl.spaces.specs import BehaviorSpec, PythonSource

logger = logging.getLogger(__name__)


def wrap(environment: Any, wrappers: Sequence[Plugin]) -> Any:
    """The first of `wrappers` is the innermost."""
    for index, wrapper in enumerate(wrappers):
        setting, path = f"env_settings.wrappers[{index}]", wrapper.import_path
        make = load_object(path, setting=setting)
        try:
            options = _fitted(wrapper.options, make)
        except TypeError as error:
            raise ConfigError(
                f"{setting}: {path} cannot be called with an environment and its options: "
                f"{error}. {_advice(make)}"
            ) from None
        with user_code(f"Wrapping the environment in {path} ({setting})"):
            environment = make(environment, **options)
        if not is_environment(environment):
            raise ConfigError(
                f"{setting}: {path} returned a {type(environment).__name__}. A wrapper takes an "
                "environment, and returns one."
            )
    return environment


def describe_source(environment: Any, settings: EnvSettings) -> PythonSource:
    """What a model's metadata says of the environment. Options may be private, and stay out."""
    listed = [wrapper.import_path for wrapper in settings.wrappers]
    built_in = [x for x in running_normalizers(environment) if _name(x) not in map(_name, listed)]
    return PythonSource(settings.env_path, (*dict.fromkeys(built_in), *listed))


def warn_of_missing_wrappers(model: object, trained: BehaviorSpec, played: BehaviorSpec) -> None:
    """For a `model` that is about to play without a wrapper that it was trained under."""
    if trained.source and played.source:
        present = set(map(_name, played.source.wrappers))
        if missing := [path for path in trained.source.wrappers if _name(path) not in present]:
            logger.warning(
                "%s was trained under %s, and plays without. Unless the environment applies "
                "that itself, list it in env_settings.wrappers and give that file with --config.",
                model,
                ", ".join(missing),
            )


def _name(import_path: str) -> str:
    """One class may be imported from several modules."""
    return import_path.partition(":")[2]


def _fitted(options: Mapping[str, Any], make: Callable[..., Any]) -> dict[str, Any]:
    """YAML has only lists, but Gymnasium's wrappers insist on the tuple or array they declare."""
    signature = inspect.signature(make)
    signature.bind("environment", **options)
    fitted = dict(options)
    for name, parameter in signature.parameters.items():
        declared = str(parameter.annotation).lower()
        if isinstance(options.get(name), list) and "list" not in declared:
            if "tuple" in declared:
                fitted[name] = tuple(options[name])
            elif "ndarray" in declared:
                fitted[name] = np.array(options[name])
    return fitted


def _advice(make: Any) -> str:
    if not callable(make):
        return "Name a class or a function."
    _, *names = inspect.signature(make).parameters or [""]
    return f"Its options are {', '.join(names)}." if names else "It takes no options."
