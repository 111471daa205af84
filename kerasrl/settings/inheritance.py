"""Lays each behavior over `default_settings`."""

from collections.abc import Mapping
from typing import Any

from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.conversion import fields_by_key
from kerasrl.settings.document import MAX_VALUES
from kerasrl.settings.dumping import settings_to_dict
from kerasrl.settings.sections import merge, only, without
from kerasrl.settings.trainer_types import algorithm_of
from kerasrl.settings.validation import SettingError, inside

MAX_BEHAVIORS = 256

_SECTIONS = ("hyperparameters", "network_settings", "reward_signals")


def check_size(data: Mapping[str, Any]) -> None:
    """Each behavior gets a copy of the defaults, so a small file could stand for a huge one."""
    listed = data.get("behaviors")
    behaviors = listed if isinstance(listed, Mapping) else data
    if len(behaviors) > MAX_BEHAVIORS:
        raise SettingError(
            "behaviors",
            f"has {len(behaviors)} entries, and the limit is {MAX_BEHAVIORS}. "
            "Let default_settings cover those that are alike.",
        )
    defaults = [data.get("default_settings"), behaviors.get("default")]
    if len(behaviors) * _size(defaults) > MAX_VALUES:
        raise SettingError(
            "default_settings",
            f"passes the limit of {MAX_VALUES:,} values when copied into each behavior. "
            "Make it smaller.",
        )


def inherit(behavior: Any, written_defaults: Any, defaults: BehaviorSettings) -> Any:
    """The data of `behavior`, completed from `default_settings`.

    As in ML-Agents, built-in and derived defaults are inherited too: a behavior keeps `extrinsic`,
    and its own `learning_rate_schedule` no longer sets the other schedules. A behavior of another
    trainer type takes only the hyperparameters that were written down and that it knows. None pass
    to or from `auto`, where the same names want values of another order.
    """
    if not isinstance(behavior, Mapping):
        return behavior
    written = written_defaults if isinstance(written_defaults, Mapping) else {}
    base = settings_to_dict(defaults)
    with inside("trainer_type"):
        algorithm = algorithm_of(behavior.get("trainer_type", defaults.trainer_type))
    kind = algorithm.settings
    if type(defaults.hyperparameters) is not kind:
        shares = algorithm.shares_hyperparameters and defaults.algorithm.shares_hyperparameters
        given = written.get("hyperparameters") if shares else None
        names = only(given, fields_by_key(kind)) if isinstance(given, Mapping) else ()
        base["hyperparameters"] = only(base["hyperparameters"], names)
        base = without(base, ["demo_path"])
    if isinstance(written_defaults, Mapping):
        base = _without_algorithm_defaults(base, written)
    empty_sections = [key for key in _SECTIONS if behavior.get(key) is None]
    return merge(base, without(behavior, empty_sections))


def _without_algorithm_defaults(base: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """What the defaults' algorithm chose is no choice of the user's, and is not handed down."""
    network = written.get("network_settings")
    if network is None or (isinstance(network, Mapping) and "normalize" not in network):
        base = base | {"network_settings": without(base["network_settings"], ["normalize"])}
    return without(base, ["summary_freq"]) if written.get("summary_freq") is None else base


def _size(data: Any) -> int:
    if isinstance(data, Mapping):
        data = list(data.values())
    return 1 + (sum(map(_size, data)) if isinstance(data, list) else 0)
