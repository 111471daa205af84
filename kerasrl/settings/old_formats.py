"""Rewrites the files of ML-Agents before 0.18 into today's form."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from kerasrl.settings.behaviors import (
    BehaviorSettings,
    MemorySettings,
    NetworkSettings,
    algorithm_of,
    built_in_algorithms,
)
from kerasrl.settings.fields import SettingError, as_list, as_mapping, inside
from kerasrl.settings.run import RunSettings
from kerasrl.settings.values import (
    KeyPath,
    Written,
    closest,
    only,
    place_of,
    renamed,
    to_bool,
    without,
)

Warn = Callable[[SettingError], None]

_TOP_KEYS = list(attrs.fields_dict(RunSettings))
_BEHAVIOR_KEYS = list(attrs.fields_dict(BehaviorSettings))
_NETWORK_KEYS = list(attrs.fields_dict(NetworkSettings))
_MEMORY_KEYS = list(attrs.fields_dict(MemorySettings))
_FLAT_KEYS = [
    *("trainer", "use_recurrent", "gamma"),
    *_BEHAVIOR_KEYS,
    *_NETWORK_KEYS,
    *_MEMORY_KEYS,
]
_CRITERIA_KEYS = ("measure", "min_lesson_length", "signal_smoothing")


def upgrade(
    data: Mapping[str, Any], warn: Warn, *, with_behaviors: bool = True
) -> Mapping[str, Any]:
    """Returns `data` in today's form: the same object, if it has that form already.

    Args:
        with_behaviors: False leaves old behaviors unread, for a caller that drops them all.
    """
    loose = without(data, _TOP_KEYS)
    curricula = _having(loose, "thresholds")
    samplers = _having(loose, "sampler-type")
    sections = only(loose, ["curriculum", "parameter_randomization", "resampling-interval"])
    others = without(loose, [*curricula, *samplers, *sections])
    is_flat = "behaviors" not in data and bool(_having(others, "trainer"))
    behaviors = others if is_flat else data.get("behaviors")
    has_flat_behaviors = any(
        "hyperparameters" not in behavior for behavior in _having(behaviors, "trainer").values()
    )
    if not (has_flat_behaviors or curricula or samplers or sections):
        return data

    upgraded = only(data, _TOP_KEYS) | ({} if is_flat else others)
    if has_flat_behaviors and with_behaviors:
        path = () if is_flat else ("behaviors",)
        with inside(*path):
            upgraded |= _behaviors(as_mapping(behaviors), warn, path)
    parameters = _curricula(curricula) | _samplers(samplers)
    for key, convert in (("curriculum", _curricula), ("parameter_randomization", _samplers)):
        with inside(key):
            parameters |= convert(as_mapping(sections.get(key) or {}))
    with inside("environment_parameters"):
        parameters |= as_mapping(data.get("environment_parameters") or {})
    return upgraded | {"environment_parameters": parameters}


def _having(sections: Any, key: str) -> dict[str, Any]:
    items = sections.items() if isinstance(sections, Mapping) else ()
    return {name: item for name, item in items if isinstance(item, Mapping) and key in item}


def _behaviors(flat: Mapping[str, Any], warn: Warn, path: tuple[str, ...]) -> dict[str, Any]:
    with inside("default"):
        default = as_mapping(flat.get("default") or {})
    kinds = [algorithm.settings for algorithm in built_in_algorithms().values()]
    known = [*_FLAT_KEYS, *(key for kind in kinds for key in attrs.fields_dict(kind))]
    behaviors = {}
    for name, written in flat.items():
        with inside(name):
            own = as_mapping(written or {})
            if name != "default" or len(flat) == 1:
                behaviors[name] = _behavior(without(default, own) | dict(own))
        for key in without(own, known):
            _refuse_typo(key, known, (name,))
            warn(SettingError((*path, name, key), "is not a setting, and is ignored. Remove it."))
    if "default" in behaviors:
        return {"default_settings": behaviors["default"]}
    return {"behaviors": behaviors}


def _refuse_typo(key: str, known: list[str], path: KeyPath = ()) -> None:
    """Refuses a key that is nearly a known one. ML-Agents ignored all unknown ones."""
    if close := closest(str(key), known, cutoff=0.8):
        raise SettingError((*path, key), f"is not a setting. Rename it to {close!r}, or remove it.")


def _behavior(flat: dict[str, Any]) -> dict[str, Any]:
    flat = renamed(flat, "trainer", "trainer_type")
    if "trainer_type" not in flat:
        raise SettingError("trainer", "is missing. Add trainer: ppo or sac, here or under default.")
    with inside("trainer"):
        algorithm = algorithm_of(flat["trainer_type"])
    names = attrs.fields_dict(algorithm.settings)
    # These two did not follow the learning rate's schedule then.
    schedules = only({"beta_schedule": "linear", "epsilon_schedule": "linear"}, names)
    network = only(flat, _NETWORK_KEYS)
    with inside("use_recurrent"):
        if to_bool(flat.get("use_recurrent", False)):
            network["memory"] = only(flat, _MEMORY_KEYS)
    behavior = {
        "hyperparameters": schedules | only(flat, names),
        "network_settings": network,
        "reward_signals": {"extrinsic": only(flat, ["gamma"])},
    }
    own = only(flat, _BEHAVIOR_KEYS)
    return without(behavior, own) | (own if algorithm.is_offline else without(own, ["demo_path"]))


def _samplers(old: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {}
    for name, written in without(old, ["resampling-interval"]).items():
        with inside(name):
            sampler = renamed(as_mapping(written), "sampler-type", "sampler_type")
        if sampler.get("sampler_type") == "multirange_uniform":
            sampler["sampler_type"] = "multirangeuniform"
        arguments = without(sampler, ["sampler_type"])
        parameters[name] = only(sampler, ["sampler_type"]) | {"sampler_parameters": arguments}
    return parameters


def _curricula(old: Mapping[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for behavior, written in old.items():
        with inside(behavior):
            parameters |= _curriculum(behavior, as_mapping(written))
    return parameters


def _curriculum(behavior: str, old: Mapping[str, Any]) -> dict[str, Any]:
    known = [*_CRITERIA_KEYS, "thresholds", "parameters"]
    for key in without(old, known):
        _refuse_typo(key, known)
    with inside("thresholds"):
        thresholds = as_list(old.get("thresholds"))
    defaults = {"behavior": behavior, "min_lesson_length": 1, "signal_smoothing": False}
    criteria = without(defaults, old) | only(old, _CRITERIA_KEYS)
    ends = [criteria | {Written("threshold", place_of(value)): value} for value in thresholds]
    parameters = {}
    with inside("parameters"):
        for name, written in as_mapping(old.get("parameters")).items():
            with inside(name):
                lesson_values = as_list(written)
                if len(lesson_values) != len(thresholds) + 1:
                    raise ValueError(
                        f"has {len(lesson_values)} values for {len(thresholds)} thresholds. "
                        "Write one more value than there are thresholds."
                    )
            lessons = enumerate(zip(lesson_values, [*ends, None], strict=True))
            parameters[name] = {
                "curriculum": [
                    {"name": f"Lesson{index}", "value": value, "completion_criteria": end}
                    for index, (value, end) in lessons
                ]
            }
    return parameters
