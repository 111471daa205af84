"""Lays each behavior over `default_settings`."""

from collections.abc import Mapping
from typing import Any

import attrs

from kerasrl.settings.behaviors import BehaviorSettings, to_trainer_type
from kerasrl.settings.dumping import settings_to_dict
from kerasrl.settings.hyperparameters import HYPERPARAMETERS
from kerasrl.settings.sections import merge, only, without
from kerasrl.settings.validation import inside

_SECTIONS = ("hyperparameters", "network_settings", "reward_signals")


def inherit(behavior: Any, written_defaults: Any, defaults: BehaviorSettings) -> Any:
    """The data of `behavior`, completed from `default_settings`.

    As in ML-Agents, built-in and derived defaults are inherited too: a behavior keeps `extrinsic`,
    and its own `learning_rate_schedule` no longer sets the other schedules. A behavior of another
    trainer type takes only the hyperparameters that were written down and that it knows.
    """
    if not isinstance(behavior, Mapping):
        return behavior
    written = written_defaults if isinstance(written_defaults, Mapping) else {}
    base = settings_to_dict(defaults)
    with inside("trainer_type"):
        trainer_type = to_trainer_type(behavior.get("trainer_type", defaults.trainer_type))
    kind = HYPERPARAMETERS[trainer_type]
    if not isinstance(defaults.hyperparameters, kind):
        given = written.get("hyperparameters")
        names = only(given, attrs.fields_dict(kind)) if isinstance(given, Mapping) else ()
        base["hyperparameters"] = only(base["hyperparameters"], names)
        base = without(base, ["demo_path"])
    empty_sections = [key for key in _SECTIONS if behavior.get(key) is None]
    return merge(base, without(behavior, empty_sections))
