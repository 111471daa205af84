"""Finds what makes the Gymnasium or PettingZoo environment that `env_path` or a factory names.

PettingZoo is optional, and its older versions have no registries, so each function imports it.
"""

import difflib
import functools
import importlib.util
import inspect
import pkgutil
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import TransformReward

from kerasrl.envs.kinds import GYMNASIUM, PETTINGZOO_MAKERS, Address
from kerasrl.envs.protocol import EnvRecipe, remarks
from kerasrl.envs.resets import Resets
from kerasrl.envs.wrappers import is_environment
from kerasrl.errors import ConfigError
from kerasrl.system.plugins import load_module, load_object

ENV_PATH = "env_path (--env)"  # how messages name the setting
# Where a bare name such as `tictactoe_v3` is looked for.
_FAMILIES = (
    "pettingzoo.classic",
    "pettingzoo.butterfly",
    "pettingzoo.sisl",
    "pettingzoo.atari",
    "mpe2",
)


_Interface = Literal["parallel", "aec"]
_INTERFACES: tuple[_Interface, ...] = ("parallel", "aec")  # in the order of preference


class Maker(NamedTuple):
    """How to make one copy of an environment.

    Attributes:
        make: Takes `env_kwargs`, and returns a new Gymnasium or PettingZoo environment.
        subject: Begins a sentence about a fault of `make`.
        name: The behavior's, if `env_path` gives one.
    """

    make: Callable[[dict[str, Any]], Any]
    subject: str
    name: str | None = None


def find_maker(recipe: EnvRecipe) -> Maker:
    """Returns the maker of the recipe's factory, or of what its `env_path` names.

    That is `gym:[MODULE:]ID`, `gym:MODULE:FACTORY`, `pettingzoo:[MODULE:]ID` or
    `pettingzoo:MODULE[:FACTORY]`.
    """
    if recipe.factory:
        return _factory_maker(recipe.factory, recipe, "The factory")
    env_path = recipe.settings.env_path or ""
    module, name = address = recipe.kind.address(env_path)
    make = functools.partial(_make_pettingzoo, address)
    if recipe.kind is GYMNASIUM:
        factory = module and getattr(load_module(module, setting=ENV_PATH), name, None)
        if callable(factory) and not _is_registered(name):
            return _factory_maker(factory, recipe, f"The factory {module}:{name}")
        make = functools.partial(_make_gymnasium, recipe, address)
    return Maker(make, f"What makes {env_path}", env_path.rpartition(":")[2])


def _factory_maker(factory: Callable[..., object], recipe: EnvRecipe, subject: str) -> Maker:
    def make(kwargs: dict[str, Any]) -> Any:
        made = _checked(factory(**_vector_arguments(recipe, factory) | kwargs), subject)
        _warn_of_hidden_clipping(made, kwargs)
        return made

    return Maker(make, subject)


def _warn_of_hidden_clipping(made: Any, kwargs: dict[str, Any]) -> None:
    """Warns of ALE's vector environment, which clips in native code unless it is told not to."""
    game = made.unwrapped
    is_ale = isinstance(game, VectorEnv) and type(game).__module__.startswith("ale_py.")
    if is_ale and (kwargs | getattr(game.spec, "kwargs", {})).get("reward_clipping", True):
        remarks.warning(
            "Unless it was made with reward_clipping=False, ALE's vector environment clips each "
            "reward to 1, and every score is too low. Pass that, and clip with "
            "gymnasium.wrappers.vector.ClipReward, which scores see past."
        )


def _vector_arguments(
    recipe: EnvRecipe, factory: Callable[..., object] | None = None
) -> dict[str, Any]:
    """Returns the keywords that `vectorized` adds to `env_kwargs`."""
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
    specs = gymnasium.registry.values() if isinstance(env_id, str) else [env_id]
    is_ale = any(
        env_id in (x, x.id, x.id.rpartition("-v")[0])
        and str(x.vector_entry_point).startswith("ale_py.")
        for x in specs
    )
    clips = is_ale and kwargs.get("reward_clipping", True)
    kwargs |= {"reward_clipping": False} if clips else {}
    try:
        made = gymnasium.make_vec(env_id, vectorization_mode="vector_entry_point", **kwargs)
    except gymnasium.error.Error as error:
        if "doesn't have a vector entry point" not in str(error):
            raise
        raise ConfigError(
            f"env_settings.vectorized: {getattr(env_id, 'id', env_id)} has no vector entry point. "
            "Remove the setting, and kerasrl steps the num_areas copies one by one."
        ) from None
    return TransformReward(made, lambda rewards: np.clip(rewards, -1, 1)) if clips else made


def _is_registered(name: str) -> bool:
    """Whether `name` is a user's id less its version. Gymnasium's own Taxi does not count."""
    return any(
        spec.name == name and not (spec.namespace or str(spec.entry_point).startswith("gymnasium."))
        for spec in gymnasium.registry.values()
    )


def _make_gymnasium(recipe: EnvRecipe, address: Address, kwargs: dict[str, Any]) -> Any:
    module, env_id = address
    try:
        if recipe.settings.vectorized:
            return make_vector(env_id, **_vector_arguments(recipe) | kwargs)
        return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})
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


def _checked(made: Any, subject: str) -> Any:
    """Returns `made`, if it is an environment."""
    if is_environment(made):
        return made
    if any(kind.__module__ == "gym.core" for kind in type(made).__mro__):
        raise ConfigError(
            f"{subject} returned an environment of the old package gym. Derive it from "
            "gymnasium.Env, or return it inside one of Shimmy's compatibility wrappers."
        )
    raise ConfigError(
        f"{subject} returned a {type(made).__name__}. Return one gymnasium.Env or VectorEnv, or "
        "one PettingZoo ParallelEnv or AECEnv; kerasrl makes the copies itself, as num_areas says."
    )


def _make_pettingzoo(address: Address, kwargs: dict[str, Any]) -> Any:
    if importlib.util.find_spec("pettingzoo") is None:
        raise ConfigError(f"{ENV_PATH}: PettingZoo is not installed. Run: pip install pettingzoo")
    module, name = address
    env_id = name or module
    if not name and _is_id(module):
        return _make_registered(module, kwargs)
    try:
        found = load_object(":".join(address), setting=ENV_PATH) if name else _find_module(module)
        make = _usual_maker(found) if isinstance(found, ModuleType) else found
    except ConfigError:
        if name:
            load_module(module, setting=ENV_PATH)  # It is no id if the module is what is missing.
        if not (_is_id(env_id) or _is_users_id(env_id)):
            raise
        return _make_registered(env_id, kwargs)
    return _checked(make(**kwargs), f"{ENV_PATH}: {':'.join(filter(None, address))!r}")


def _is_id(text: str) -> bool:
    """Whether `text` can only be an id, and neither a module nor a file."""
    return ("/" in text or "-" in text) and not text.endswith(".py")


def _usual_maker(module: ModuleType) -> Any:
    for name in PETTINGZOO_MAKERS:
        if callable(make := getattr(module, name, None)):
            return make
    raise ConfigError(
        f"{ENV_PATH}: module {module.__name__!r} has no parallel_env(), env() or raw_env(). Add "
        f"one, or name what makes the environment, as pettingzoo:{module.__name__}:NAME."
    )


def _find_module(name: str) -> Any:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ConfigError(
            f"{ENV_PATH}: {name!r} is no module name. Write a module as `import` does, or an id "
            "like pettingzoo:classic/tictactoe-v3."
        )
    try:
        return load_module(name, setting=ENV_PATH)
    except ConfigError as error:
        known = _installed_games()
        last = name.rpartition(".")[2]
        if name in known:
            return load_module(known[name], setting=ENV_PATH)
        if close := difflib.get_close_matches(last, known, n=1):
            raise ConfigError(f"{error} Did you mean pettingzoo:{known[close[0]]}?") from None
        raise


def _installed_games() -> dict[str, str]:
    """Returns the full name of each game's module, by its last part."""
    games = {}
    for family in _FAMILIES:
        spec = importlib.util.find_spec(family)
        for module in pkgutil.iter_modules(spec.submodule_search_locations or [] if spec else []):
            if module.name.rpartition("_v")[2].isdigit():
                games[module.name] = f"{family}.{module.name}"
    return games


def _is_users_id(name: str) -> bool:
    """Whether a user registered `name`. A bare `rps` is likelier a module that is missing."""
    entry = _find_entry(name) if _has_registries() else None
    return entry is not None and not str(entry[1].entry_point).startswith("pettingzoo.")


def _make_registered(env_id: str, kwargs: dict[str, Any]) -> Any:
    if not _has_registries():
        raise ConfigError(
            f"{ENV_PATH}: this PettingZoo is too old to know ids such as {env_id!r}. Name the "
            "game's module, as in pettingzoo:tictactoe_v3, or run: pip install -U pettingzoo"
        )
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    entry = _find_entry(env_id)
    if entry is None:
        raise ConfigError(f"{ENV_PATH}: PettingZoo has no game {env_id!r}. {_advice(env_id)}")
    try:
        return pettingzoo.make(*entry, **kwargs)
    except FailedToImport as error:
        raise ConfigError(f"{ENV_PATH}: {error.__cause__}. {error}") from None


def _has_registries() -> bool:
    return importlib.util.find_spec("pettingzoo.env_registry") is not None


def _find_entry(env_id: str) -> tuple[_Interface, Any] | None:
    """Looks up an id, which may lack its version, and its namespace if that is unambiguous."""
    namespaces = {known.rpartition("/")[0] for known in _known_ids()} - {""}
    for candidates in ([env_id], [f"{namespace}/{env_id}" for namespace in namespaces]):
        found = [entry for entry in map(_entry, candidates) if entry]
        if len(found) == 1:
            return found[0]
    return None


def _entry(env_id: str) -> tuple[_Interface, Any] | None:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    for interface in _INTERFACES:
        try:
            return interface, pettingzoo.spec(interface, env_id)
        except PettingZooRegistryError:
            continue
    return None


def _known_ids() -> set[str]:
    import pettingzoo

    return {*pettingzoo.parallel_registry, *pettingzoo.aec_registry}


def _advice(env_id: str) -> str:
    by_name = {_bare(known): known for known in sorted(_known_ids())}
    if close := difflib.get_close_matches(_bare(env_id), by_name, n=1, cutoff=0.75):
        return f"Did you mean pettingzoo:{by_name[close[0]]}?"
    return (
        "For one that a module of your own or of another package registers, write "
        f"pettingzoo:MODULE:{env_id}."
    )


def _bare(env_id: str) -> str:
    return re.sub(r"^.*/|[-_]v\d+$", "", env_id)
