"""The files that the settings name: where they are, and which of them the disk lacks."""

import os
from collections.abc import Iterator
from pathlib import Path

import attrs

from kerasrl.envs.kinds import find_kind
from kerasrl.files import user_path
from kerasrl.settings.environments import EnvSettings
from kerasrl.settings.run import RunSettings
from kerasrl.settings.signals import GAILSettings
from kerasrl.settings.validation import KeyPath, dotted

_PLAYER_SUFFIXES = (".x86_64", ".x86", ".exe", ".app")


def missing_paths(run: RunSettings) -> list[str]:
    """One message for each `demo_path` or `env_path` that does not exist."""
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
    """Settings that start the same player from any working directory."""
    if not (_is_local_player(env) and env.env_path):
        return env
    return attrs.evolve(env, env_path=os.path.abspath(user_path(env.env_path.strip())))


def _is_local_player(env: EnvSettings) -> bool:
    """On a Ray cluster the player lies on the workers' disks, not on this one."""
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
    """A player may be named without its suffix, or with that of another system."""
    stem, suffix = os.path.splitext(text)
    if suffix.lower() not in _PLAYER_SUFFIXES:
        stem = text
    names = [text, stem, *(stem + suffix for suffix in _PLAYER_SUFFIXES)]
    return any(os.path.exists(user_path(name)) for name in names)
