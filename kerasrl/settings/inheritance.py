"""Lays each behavior's data over that of `default_settings`."""

from collections.abc import Collection, Mapping
from typing import Any

from kerasrl.settings.behaviors import SelfPlaySettings
from kerasrl.settings.document import MAX_VALUES
from kerasrl.settings.fields import SettingError, fields_by_key, inside
from kerasrl.settings.sections import merge, only, opened, without
from kerasrl.settings.structuring import Structurer
from kerasrl.settings.trainer_types import algorithm_of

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


def with_inheritance(data: Mapping[str, Any], complete: Collection[str]) -> Mapping[str, Any]:
    """Returns `data` with each behavior completed from `default_settings`.

    Args:
        complete: The behaviors that were given as objects, and so inherit nothing.
    """
    defaults, listed = data.get("default_settings"), data.get("behaviors")
    if not (isinstance(defaults, Mapping) and isinstance(listed, Mapping)):
        return data
    behaviors = {
        name: _inherit(name, own, defaults)
        if isinstance(own, Mapping) and name not in complete
        else own
        for name, own in listed.items()
    }
    return {**data, "behaviors": behaviors}


def _inherit(name: str, own: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Follows ML-Agents, which completes the defaults first: a behavior keeps `extrinsic`.

    A behavior of another trainer type takes only the hyperparameters that it knows, and none if
    either learner does not share them.
    """
    implied = {"trainer_type": "ppo", "reward_signals": {"extrinsic": {}}}
    base = merge(implied, _without_empty_sections(defaults))
    with inside("default_settings", "trainer_type"):
        parent = algorithm_of(base["trainer_type"])
    with inside("behaviors", str(name), "trainer_type"):
        child = algorithm_of(own.get("trainer_type", base["trainer_type"]))
    derived = {"self_play": SelfPlaySettings, "hyperparameters": parent.settings}
    if child.settings is not parent.settings:
        del derived["hyperparameters"]
        given = base.get("hyperparameters")
        shares = child.shares_hyperparameters and parent.shares_hyperparameters
        base = without(base, ["demo_path", "hyperparameters"])
        if shares and isinstance(given, Mapping):
            base["hyperparameters"] = only(given, fields_by_key(child.settings))
    for key, kind in derived.items():
        if isinstance(own.get(key), Mapping) and (key in _SECTIONS or base.get(key) is not None):
            base[key] = _with_derived(key, opened(base.get(key, {})), kind)
    return merge(base, _without_empty_sections(own))


def _with_derived(key: str, section: Any, kind: type) -> Any:
    """Writes out the defaults that follow another setting, such as `beta_schedule`.

    In ML-Agents they follow `default_settings`, and not the behavior. Tuned files rely on that.
    """
    if not isinstance(section, Mapping):
        return section
    fields = fields_by_key(kind)
    known = only(section, fields)
    completed = Structurer(lambda _: None).structure(known, kind, "default_settings", key)
    derived = [name for name, x in fields.items() if getattr(x.default, "takes_self", False)]
    return without(only(opened(completed), derived), section) | dict(section)


def _without_empty_sections(behavior: Mapping[str, Any]) -> dict[str, Any]:
    return without(behavior, [key for key in _SECTIONS if behavior.get(key) is None])


def _size(data: Any) -> int:
    if isinstance(data, Mapping):
        data = list(data.values())
    return 1 + (sum(map(_size, data)) if isinstance(data, list) else 0)
