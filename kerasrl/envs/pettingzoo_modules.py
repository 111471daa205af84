"""`pettingzoo:[MODULE:]ID`, `pettingzoo:MODULE` and `pettingzoo:MODULE:NAME`.

The package is optional, and older versions have no registries, so each function imports it.
"""

import difflib
import importlib.util
import pkgutil
import re
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from kerasrl.envs.kinds import PETTINGZOO_MAKERS, Address
from kerasrl.envs.making import ENV_PATH, Maker, checked
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python_environment import PythonEnvironment
from kerasrl.errors import ConfigError
from kerasrl.system.plugins import load_module, load_object

# Where a bare name such as `tictactoe_v3` is looked for.
_FAMILIES = (
    "pettingzoo.classic",
    "pettingzoo.butterfly",
    "pettingzoo.sisl",
    "pettingzoo.atari",
    "mpe2",
)

if TYPE_CHECKING:
    from pettingzoo import EnvSpec

_Interface = Literal["parallel", "aec"]
_INTERFACES: tuple[_Interface, ...] = ("parallel", "aec")  # in the order of preference


def open_pettingzoo(recipe: EnvRecipe) -> PythonEnvironment:
    return PythonEnvironment(recipe, Maker.of_env_path(recipe, _make))


def _make(address: Address, kwargs: dict[str, Any]) -> Any:
    if importlib.util.find_spec("pettingzoo") is None:
        raise ConfigError(f"{ENV_PATH}: PettingZoo is not installed. Run: pip install pettingzoo")
    module, name = address
    env_id = name or module
    if not name and _is_id(module):
        return make_registered(module, kwargs)
    try:
        found = load_object(":".join(address), setting=ENV_PATH) if name else _find_module(module)
        make = _usual_maker(found) if isinstance(found, ModuleType) else found
    except ConfigError:
        if name:
            load_module(module, setting=ENV_PATH)  # It is no id if the module is what is missing.
        if not (_is_id(env_id) or is_users_id(env_id)):
            raise
        return make_registered(env_id, kwargs)
    return checked(make(**kwargs), f"{ENV_PATH}: {':'.join(filter(None, address))!r}")


def _is_id(text: str) -> bool:
    """Whether it can be nothing else. A path to a file is a mistake of its own."""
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
    """The full name of each game's module, by its last part."""
    games = {}
    for family in _FAMILIES:
        spec = importlib.util.find_spec(family)
        for module in pkgutil.iter_modules(spec.submodule_search_locations or [] if spec else []):
            if module.name.rpartition("_v")[2].isdigit():
                games[module.name] = f"{family}.{module.name}"
    return games


def is_users_id(name: str) -> bool:
    """A bare `rps` is never PettingZoo's own game: it is likelier a module that was not found."""
    entry = _find(name) if _has_registries() else None
    return entry is not None and not str(entry[1].entry_point).startswith("pettingzoo.")


def make_registered(env_id: str, kwargs: dict[str, Any]) -> Any:
    if not _has_registries():
        raise ConfigError(
            f"{ENV_PATH}: this PettingZoo is too old to know ids such as {env_id!r}. Name the "
            "game's module, as in pettingzoo:tictactoe_v3, or run: pip install -U pettingzoo"
        )
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    entry = _find(env_id)
    if entry is None:
        raise ConfigError(f"{ENV_PATH}: PettingZoo has no game {env_id!r}. {_advice(env_id)}")
    try:
        return pettingzoo.make(*entry, **kwargs)
    except FailedToImport as error:
        raise ConfigError(f"{ENV_PATH}: {error.__cause__}. {error}") from None


def _has_registries() -> bool:
    return importlib.util.find_spec("pettingzoo.env_registry") is not None


def _find(env_id: str) -> tuple[_Interface, "EnvSpec"] | None:
    """The id may lack its version, and its namespace if only one has such a game."""
    namespaces = {known.rpartition("/")[0] for known in _known_ids()} - {""}
    for candidates in ([env_id], [f"{namespace}/{env_id}" for namespace in namespaces]):
        found = [entry for entry in map(_entry, candidates) if entry]
        if len(found) == 1:
            return found[0]
    return None


def _entry(env_id: str) -> tuple[_Interface, "EnvSpec"] | None:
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
