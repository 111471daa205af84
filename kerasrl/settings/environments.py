"""`env_settings` and `engine_settings`: what is played, and how it is started."""

import re
from typing import Any, Literal

import attrs

from kerasrl.settings.conversion import typed
from kerasrl.settings.parameters import UNSEEDED, check_seed
from kerasrl.settings.plugin import Plugin
from kerasrl.settings.validation import LARGEST_INT32, at_least, between, positive

_DEFAULT_PORT = 5005

_check_int32 = between(-LARGEST_INT32 - 1, LARGEST_INT32)


def python_name(env_path: str | None) -> str:
    """Returns what follows a prefix such as `gym:`, or "" for a Unity player's path."""
    found = re.fullmatch(r"[a-z]{2,}:(.*)", env_path or "")
    return found[1] if found else ""


@attrs.frozen(kw_only=True, field_transformer=typed)
class AgentAssignment:
    """Where some PettingZoo agents belong. Group 0 is no group."""

    behavior: str | None = None
    team: int = attrs.field(default=0, validator=between(0, LARGEST_INT32))
    group: int = attrs.field(default=0, validator=between(0, LARGEST_INT32))


@attrs.frozen(kw_only=True, field_transformer=typed)
class EnvSettings:
    """The environment. `agents` is keyed by fnmatch patterns of PettingZoo's agent names."""

    env_path: str | None = None
    env_args: tuple[str, ...] = ()
    base_port: int = attrs.field(default=_DEFAULT_PORT, validator=between(1, 65535))
    num_envs: int = attrs.field(default=1, validator=at_least(1))
    num_areas: int = attrs.field(default=1, validator=between(1, LARGEST_INT32))
    vectorized: bool = False
    timeout_wait: float = attrs.field(default=60, validator=positive())
    seed: int = attrs.field(default=UNSEEDED, validator=check_seed)
    max_lifetime_restarts: int = attrs.field(default=10, validator=at_least(-1))
    restarts_rate_limit_n: int = attrs.field(default=1, validator=at_least(-1))
    restarts_rate_limit_period_s: float = attrs.field(default=60, validator=at_least(0))
    env_kwargs: dict[str, Any] = attrs.field(factory=dict)
    wrappers: tuple[Plugin, ...] = ()
    fixed_port: bool = False
    bind: str | None = None
    image_order: Literal["auto", "channels_first", "channels_last"] = "auto"
    info_keys: tuple[str, ...] = ()
    side_channels: tuple[Plugin, ...] = ()
    ray_address: str | None = None
    agents: dict[str, AgentAssignment] = attrs.field(factory=dict)

    @property
    def uses_editor(self) -> bool:
        """Whether the game is played in the Unity Editor, of which there is only one."""
        return self.env_path is None

    @property
    def port_is_chosen(self) -> bool:
        """Every saved configuration spells out the default port, so that alone is no choice."""
        return self.fixed_port or self.base_port != _DEFAULT_PORT


@attrs.frozen(kw_only=True, field_transformer=typed)
class EngineSettings:
    """The Unity engine's window and clock."""

    width: int = attrs.field(default=84, validator=between(0, LARGEST_INT32))
    height: int = attrs.field(default=84, validator=between(0, LARGEST_INT32))
    quality_level: int = attrs.field(default=5, validator=_check_int32)
    time_scale: float = 20.0
    target_frame_rate: int = attrs.field(default=-1, validator=_check_int32)
    capture_frame_rate: int = attrs.field(default=60, validator=_check_int32)
    no_graphics: bool = False
    no_graphics_monitor: bool = False
