"""The kinds of environment that `env_path` can name, and the files that settings name."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import attrs

from kerasrl.settings.behaviors import GAILSettings
from kerasrl.settings.fields import dotted
from kerasrl.settings.run import EnvSettings, RunSettings
from kerasrl.settings.values import KeyPath
from kerasrl.system.files import user_path

PETTINGZOO_MAKERS = ("parallel_env", "env", "raw_env")  # in the order of preference

_PLAYER_SUFFIXES = (".x86_64", ".x86", ".exe", ".app")


class Address(NamedTuple):
    """Where Python finds an environment. Either part may be empty."""

    module: str
    name: str


def _module_and_name(text: str) -> Address:
    module, _, name = text.partition(":")
    return Address(module, name)


def _module_and_id(text: str) -> Address:
    module, _, env_id = text.rpartition(":")
    return Address(module, env_id)


def _have_one_name(one: Address, other: Address) -> bool:
    """Whether the names agree, and the modules too if both have one.

    A run from Python records no module: only an id, or the name of its factory.
    """
    modules_agree = one.module == other.module or not (one.module and other.module)
    return one.name == other.name and modules_agree


def _as_module(address: Address) -> Address:
    """Spells an id such as classic/rps-v2 as the module classic.rps_v2."""
    last = address.name or address.module
    is_id = "/" in last or "-" in last
    return Address(last.replace("/", ".").replace("-", "_"), "") if is_id else address


def _are_one_game(one: Address, other: Address) -> bool:
    """Whether both name one PettingZoo game, with or without its package and usual maker."""
    one, other = _as_module(one), _as_module(other)
    shorter, longer = sorted((one.module, other.module), key=len)
    names = {one.name, other.name}
    makers_agree = len(names) == 1 or ("" in names and names <= {"", *PETTINGZOO_MAKERS})
    return f".{longer}".endswith(f".{shorter}") and makers_agree


@attrs.frozen(kw_only=True)
class EnvKind:
    """All that the rest of kerasrl knows about a kind of environment.

    Attributes:
        name: Tells the records apart.
        prefix: What its `env_path` begins with.
        parse: Reads what follows the prefix.
        is_same: Whether two addresses of this kind are spellings of one environment.
        exports_for_unity: Its models run in Unity, and not in any ONNX runtime. The environment
            puts the exact `ExportTarget` into its specs, since only a game can tell its package.
        is_program: `env_path` is a file to run.
        is_started_by_user: There is one at most, and it may be waited for without end.
        times_itself: It applies `timeout_wait` to its game, so a pool need not.
        has_late_behaviors: Another behavior may appear at any time, so one that is alone so far
            cannot be taken for the configuration's only one.
        has_one_behavior: It never has more, so the configuration may call that one anything.
        has_named_agents: `env_settings.agents` puts them into behaviors, teams and groups.
        registries: The package and name of each dict of ids. What follows the prefix may be an id
            that only this process knows.
    """

    name: str
    prefix: str = ""
    parse: Callable[[str], Address] = _module_and_name
    is_same: Callable[[Address, Address], bool] = _have_one_name
    exports_for_unity: bool = False
    is_program: bool = False
    is_started_by_user: bool = False
    times_itself: bool = False
    has_late_behaviors: bool = False
    has_one_behavior: bool = False
    has_named_agents: bool = False
    registries: tuple[tuple[str, str], ...] = ()

    def address(self, env_path: str | None) -> Address:
        return self.parse((env_path or "").removeprefix(self.prefix))


GYMNASIUM = EnvKind(
    name="gym",
    prefix="gym:",
    parse=_module_and_id,
    has_one_behavior=True,
    registries=(("gymnasium", "registry"),),
)
PETTINGZOO = EnvKind(
    name="pettingzoo",
    prefix="pettingzoo:",
    is_same=_are_one_game,
    has_named_agents=True,
    registries=(("pettingzoo", "parallel_registry"), ("pettingzoo", "aec_registry")),
)
_PLAYER = EnvKind(
    name="player",
    exports_for_unity=True,
    is_program=True,
    times_itself=True,
    has_late_behaviors=True,
)
_EDITOR = attrs.evolve(_PLAYER, name="editor", is_program=False, is_started_by_user=True)
# Settings cannot hold a function, so only a recipe is of this kind. They hold a `gym:` label.
FACTORY = EnvKind(name="factory")


def find_kind(env_path: str | None) -> EnvKind:
    """Returns the kind of `env_path`: the Editor for None, and a player for an unknown prefix."""
    if env_path is None:
        return _EDITOR
    return next((x for x in (GYMNASIUM, PETTINGZOO) if env_path.startswith(x.prefix)), _PLAYER)


def gymnasium_id(env_path: str | None) -> str | None:
    """Returns what to look up in Gymnasium's registry, if anything."""
    is_id = env_path and find_kind(env_path) is GYMNASIUM
    return str(env_path).removeprefix(GYMNASIUM.prefix) if is_id else None


def is_same_environment(one: str | None, other: str | None) -> bool:
    """Whether two `env_path`s are spellings of one environment. The Editor may hold any game."""
    kind, other_kind = find_kind(one), find_kind(other)
    if not one or not other:
        return kind.exports_for_unity and other_kind.exports_for_unity
    if kind.is_program or other_kind.is_program:
        return len({os.path.splitext(user_path(path).resolve())[0] for path in (one, other)}) == 1
    is_same = kind.is_same if kind is other_kind else _have_one_name
    return is_same(kind.address(one), other_kind.address(other))


def missing_paths(run: RunSettings) -> list[str]:
    """Returns a message for each `demo_path` or `env_path` that does not exist."""
    missing = [(key, text) for key, text in _demo_paths(run) if not os.path.exists(user_path(text))]
    env = run.env_settings
    if _is_local_player(env) and env.env_path and not _player_exists(env.env_path):
        missing.append((("env_settings", "env_path"), env.env_path))
    if run.evaluation:
        own = run.evaluation.environment(env)
        is_reported = own.env_path == env.env_path and _is_local_player(env)
        is_player = _is_local_player(own) and not is_reported
        if is_player and own.env_path and not _player_exists(own.env_path):
            missing.append((("evaluation", "env_path"), own.env_path))
    return [
        f"{dotted(key)} is '{text}', which does not exist. Correct the path; a relative one "
        f"starts at {Path.cwd()}."
        + (" For a Gymnasium environment, write gym:ID." if key[-1] == "env_path" else "")
        for key, text in missing
    ]


def with_absolute_player(env: EnvSettings) -> EnvSettings:
    """Returns settings that start the same player from any working directory."""
    if not (_is_local_player(env) and env.env_path):
        return env
    return attrs.evolve(env, env_path=os.path.abspath(user_path(env.env_path.strip())))


def _is_local_player(env: EnvSettings) -> bool:
    """Whether a player on this machine is meant. With Ray, it lies on the workers' disks."""
    return find_kind(env.env_path).is_program and not env.ray_address


def _demo_paths(run: RunSettings) -> Iterator[tuple[KeyPath, str]]:
    for path, behavior in run.each_behavior():
        if behavior.demo_path:
            yield (*path, "demo_path"), behavior.demo_path
        if behavior.behavioral_cloning:
            yield (*path, "behavioral_cloning", "demo_path"), behavior.behavioral_cloning.demo_path
        for name, signal in behavior.reward_signals.items():
            if isinstance(signal, GAILSettings):
                yield (*path, "reward_signals", name, "demo_path"), signal.demo_path


def _player_exists(text: str) -> bool:
    """Whether the player exists, with any system's suffix or with none."""
    stem, suffix = os.path.splitext(text)
    if suffix.lower() not in _PLAYER_SUFFIXES:
        stem = text
    names = [text, stem, *(stem + suffix for suffix in _PLAYER_SUFFIXES)]
    return any(os.path.exists(user_path(name)) for name in names)
