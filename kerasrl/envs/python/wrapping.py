"""`env_settings.wrappers`: puts an environment into the wrappers that the settings list."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrl.envs.python.layers import is_environment
from kerasrl.errors import ConfigError
from kerasrl.plugins import load_object, user_code
from kerasrl.settings import EnvSettings, Plugin
from kerasrl.spaces.specs import PythonSource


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
    return PythonSource(settings.env_path, tuple(each.import_path for each in settings.wrappers))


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
