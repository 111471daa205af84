"""`pettingzoo:[MODULE:]ID`, `pettingzoo:MODULE` and `pettingzoo:MODULE:NAME`."""

import difflib
import importlib.util
import pkgutil
from types import ModuleType
from typing import Any

from kerasrl.envs.kinds import PETTINGZOO_MAKERS, Address
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.envs.python.environment import PythonEnvironment
from kerasrl.envs.python.making import ENV_PATH, Maker, checked
from kerasrl.envs.python.pettingzoo_ids import is_users_id, make_registered
from kerasrl.errors import ConfigError
from kerasrl.plugins import load_module, load_object

# Where a bare name such as `tictactoe_v3` is looked for.
_FAMILIES = (
    "pettingzoo.classic",
    "pettingzoo.butterfly",
    "pettingzoo.sisl",
    "pettingzoo.atari",
    "mpe2",
)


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
