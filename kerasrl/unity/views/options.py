"""The arguments that open a game, checked as the settings of the same names are."""

import logging
import os
import secrets
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import attrs

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError
from kerasrl.settings import EngineSettings, EnvSettings, Sampler
from kerasrl.settings.parameters import UNSEEDED
from kerasrl.settings.structuring import Structurer
from kerasrl.settings.values import closest
from kerasrl.system.files import user_path
from kerasrl.unity.side_channels import STATISTICS_CHANNEL, SideChannel

logger = logging.getLogger(__name__)

GamePath = str | os.PathLike[str] | None
ParameterValues = Mapping[str, float | Sampler | Mapping[str, Any]]

PARAMETERS_KEY = "environment_parameters"

_ENV_SETTINGS = (
    "env_args",
    "base_port",
    "seed",
    "num_areas",
    "timeout_wait",
    "bind",
    "image_order",
)


class GameOptions(TypedDict, total=False):
    """The options of a view. One that is left out, or None, has its default."""

    env_args: Sequence[str] | None
    base_port: int | None
    worker_id: int | None
    seed: int | None
    no_graphics: bool | None
    num_areas: int | None
    timeout_wait: float | None
    bind: str | None
    image_order: Literal["auto", "channels_first", "channels_last"] | None
    log_dir: str | os.PathLike[str] | None
    engine_settings: EngineSettings | Mapping[str, Any] | None
    environment_parameters: ParameterValues | None
    side_channels: Sequence[SideChannel] | None


def read_recipe(path: GamePath, options: GameOptions) -> EnvRecipe:
    _refuse_unknown(options)
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    settings = EnvSettings(
        env_path=None if path is None else os.fspath(path),
        fixed_port="base_port" in given,
        **{key: given[key] for key in _ENV_SETTINGS if key in given},
    )
    engine = _structure(given.get("engine_settings", {}), EngineSettings, "engine_settings")
    return EnvRecipe(
        settings=settings,
        engine=attrs.evolve(engine, no_graphics=given.get("no_graphics", engine.no_graphics)),
        worker_id=_structure(given.get("worker_id", 0), int, "worker_id"),
        seed=secrets.randbelow(2**31) if settings.seed == UNSEEDED else settings.seed,
        log_dir=user_path(os.fspath(given["log_dir"])) if "log_dir" in given else None,
    )


def _refuse_unknown(options: GameOptions) -> None:
    known = list(GameOptions.__annotations__)
    for name in options:
        if name not in known:
            close = closest(name, known)
            remedy = f"Rename it to {close!r}" if close else f"Use {', '.join(known)}"
            raise ConfigError(f"A Unity environment has no option {name!r}. {remedy}.")


def read_parameters(values: ParameterValues) -> dict[str, Sampler]:
    if not isinstance(values, Mapping):
        raise ConfigError(f"{PARAMETERS_KEY} is {values!r}. Give a dict, as in {{'gravity': 5}}.")
    return {
        str(name): _structure(value, Sampler, PARAMETERS_KEY, str(name))
        for name, value in values.items()
    }


def read_channels(channels: Sequence[SideChannel]) -> Sequence[SideChannel]:
    if not isinstance(channels, Sequence):
        raise ConfigError(f"side_channels is {channels!r}. Give a list of channels.")
    taken = {STATISTICS_CHANNEL}
    for channel in channels:
        is_object = isinstance(channel, SideChannel) and not isinstance(channel, type)
        if not (is_object and isinstance(channel.channel_id, uuid.UUID)):
            raise ConfigError(
                f"side_channels: {channel!r} is no side channel. Give an object with a channel_id "
                "that is a uuid.UUID, and the methods receive(message) and outgoing()."
            )
        if channel.channel_id in taken:
            raise ConfigError(
                f"side_channels: the channel_id {channel.channel_id} of {channel!r} is in use. "
                "Give each channel its own."
            )
        taken.add(channel.channel_id)
    return channels


def _structure(value: Any, kind: Any, *keys: str) -> Any:
    return Structurer(lambda doubt: logger.warning("%s", doubt)).structure(value, kind, *keys)
