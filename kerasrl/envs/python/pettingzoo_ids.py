"""Games in PettingZoo's two registries, the parallel and the turn-based.

The package is optional, and older versions have no registries, so each function imports it.
"""

import difflib
import importlib.util
import re
from typing import TYPE_CHECKING, Any, Literal

from kerasrl.envs.python.making import ENV_PATH
from kerasrl.errors import ConfigError

if TYPE_CHECKING:
    from pettingzoo import EnvSpec

_Interface = Literal["parallel", "aec"]
_INTERFACES: tuple[_Interface, ...] = ("parallel", "aec")  # in the order of preference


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
