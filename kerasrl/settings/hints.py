"""Remedies for a key that its section does not know."""

from collections.abc import Sequence

import attrs

from kerasrl.settings.behaviors import BehaviorSettings, CloningSettings, SelfPlaySettings
from kerasrl.settings.environments import EngineSettings, EnvSettings
from kerasrl.settings.evaluation import EvaluationSettings
from kerasrl.settings.networks import MemorySettings, NetworkSettings
from kerasrl.settings.parameters import SAMPLERS, CompletionCriteria, Lesson, Parameter
from kerasrl.settings.run import CheckpointSettings, RunSettings, TorchSettings
from kerasrl.settings.sb3_names import SB3_NAMES
from kerasrl.settings.signals import BUILT_IN_SIGNALS
from kerasrl.settings.trainer_types import built_in_algorithms
from kerasrl.settings.validation import KeyPath
from kerasrl.settings.values import closest

_TOP = "the top level, without indentation"
_BEHAVIOR = "behaviors.<name>"
_PARAMETER = "environment_parameters.<name>"

_RETIRED = {
    "use_recurrent": "A network_settings.memory section is what turns memory on. Remove this key.",
    "use_curiosity": "Add reward_signals.curiosity instead.",
    "encoding_size": "Its place was taken by the signal's network_settings.hidden_units.",
    "trainer": "Rename it to 'trainer_type'.",
    "lambda": "Rename it to 'lambd'.",
    "pretraining": "Rename it to 'behavioral_cloning'.",
}


def _sections() -> list[tuple[str, type]]:
    """Each class of settings with its place. The likeliest home of a key comes first."""
    return [
        (_TOP, RunSettings),
        *((f"{_BEHAVIOR}.hyperparameters", x.settings) for x in built_in_algorithms().values()),
        (_BEHAVIOR, BehaviorSettings),
        (f"{_BEHAVIOR}.network_settings", NetworkSettings),
        (f"{_BEHAVIOR}.network_settings.memory", MemorySettings),
        *((f"{_BEHAVIOR}.reward_signals.{name}", kind) for name, kind in BUILT_IN_SIGNALS.items()),
        (f"{_BEHAVIOR}.self_play", SelfPlaySettings),
        (f"{_BEHAVIOR}.behavioral_cloning", CloningSettings),
        ("env_settings", EnvSettings),
        ("engine_settings", EngineSettings),
        ("checkpoint_settings", CheckpointSettings),
        ("torch_settings", TorchSettings),
        ("evaluation", EvaluationSettings),
        (_PARAMETER, Parameter),
        (f"a lesson of {_PARAMETER}.curriculum", Lesson),
        ("a lesson's completion_criteria", CompletionCriteria),
        *((f"the sampler_parameters of a {name} sampler", kind) for name, kind in SAMPLERS.items()),
    ]


def home_of(key: str) -> str | None:
    """The section in which `key` is a setting."""
    if key in BUILT_IN_SIGNALS:
        return f"{_BEHAVIOR}.reward_signals"
    return next((home for home, kind in _sections() if key in attrs.fields_dict(kind)), None)


def every_key() -> list[str]:
    """Of all sections."""
    return list(dict.fromkeys(key for _, kind in _sections() for key in attrs.fields_dict(kind)))


def remedy_for_unknown(key: str, value: object, known: Sequence[str], section: KeyPath) -> str:
    """What to do about `key`, which is none of the `known` keys of `section`."""
    if key in _RETIRED:
        return _RETIRED[key]
    if key in SB3_NAMES and not home_of(key):
        return f"That is Stable-Baselines3's name. {_fill_in(SB3_NAMES[key], section)}"
    if ":" in key:
        return "Put a space after the colon."
    if key.isdigit() and value is None:
        return "If that is the rest of a number, write a decimal point in place of the comma."
    trainers = [
        x.name for x in built_in_algorithms().values() if key in attrs.fields_dict(x.settings)
    ]
    if trainers and section[-1:] == ("hyperparameters",):
        return f"It belongs to trainer_type {' and '.join(trainers)}. Remove it."
    if home := home_of(key):
        return f"It belongs {'at' if home == _TOP else 'under'} {_fill_in(home, section)}. Move it."
    if close := closest(key, known):
        return f"Rename it to {close!r}, or remove it."
    if isinstance(value, dict) and value.keys() & {"trainer_type", "hyperparameters"}:
        return "If it is a behavior, move it directly under behaviors, indented by one level."
    return f"Remove it, or use one of: {', '.join(known)}."


def _fill_in(home: str, section: KeyPath) -> str:
    if section[:1] == ("default_settings",):
        return home.replace(_BEHAVIOR, "default_settings")
    if len(section) > 1 and section[0] == "behaviors":
        return home.replace(_BEHAVIOR, f"behaviors.{section[1]}")
    return home
