"""Applies flags, `--set` and Python's arguments to a configuration's raw data."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.advice import every_key, home_of, remedy_for_unknown
from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.document import MAX_DEPTH, parse_document
from kerasrl.settings.run import RunSettings
from kerasrl.settings.values import (
    DEFAULTS,
    Typed,
    Written,
    behavior_paths,
    closest,
    is_nothing,
    opened,
    place_of,
    show,
    value_at,
)

_ALL = "*"
_IMPLIED: dict[str, tuple[str, Any]] = {
    "hyperparameters": ("trainer_type", "ppo"),
    "reward_signals": ("reward_signals", {"extrinsic": {}}),
}
# The keys that can follow a name of the user's, and so tell where a name with dots ends.
_AFTER_A_NAME: dict[str, Collection[str]] = {
    "behaviors": attrs.fields_dict(BehaviorSettings),
    "environment_parameters": ("curriculum", "sampler_type", "sampler_parameters"),
}


class Edit(NamedTuple):
    """One new value for one setting.

    Attributes:
        place: The flag, as messages name it.
        is_typed: The user asked for this very value, so `--trainer` leaves it as it is.
    """

    path: tuple[str, ...]
    value: Any
    place: str = ""
    is_typed: bool = True

    @property
    def behavior(self) -> tuple[str, ...]:
        """The start of the path that leads to a behavior's settings, if it does."""
        return self.path[: {"default_settings": 1, "behaviors": 2}.get(self.path[0], 0)]


def read_overrides(overrides: Mapping[str, Any], start: tuple[str, ...] = ()) -> Iterator[Edit]:
    """Yields an edit for each value of data that is nested like the file."""
    for key, value in overrides.items():
        if isinstance(value, dict) and all(isinstance(name, str) for name in value):
            yield from read_overrides(value, (*start, key))
        else:
            yield Edit((*start, key), value, place_of(key))


def for_every_behavior(edits: Iterable[Edit], data: Mapping[str, Any]) -> list[Edit]:
    """Repeats edits whose paths start inside a behavior, for each behavior of `data`."""
    paths = behavior_paths(data) or [DEFAULTS]
    return [edit._replace(path=(*path, *edit.path)) for edit in edits for path in paths]


def read_assignments(texts: Sequence[str], data: Mapping[str, Any]) -> list[Edit]:
    """Reads what --set takes. Edits of every behavior come first, so that one's own win."""
    general: list[Edit] = []
    specific: list[Edit] = []
    for text in texts:
        key, has_value, value = (part.strip() for part in text.partition("="))
        place = f"--set {key}"
        steps = re.sub(r"\[([0-9]+)\]", r".\1", key).split(".")
        if not (has_value and key) or len(steps) > MAX_DEPTH:
            raise ConfigError(
                f"--set {show(text)}: write KEY=VALUE, without spaces around the =, as in "
                "--set learning_rate=1e-4."
            )
        path = _with_whole_names(_in_full(steps, place), data)
        edit = Edit(path, _value(value, place), place)
        if path[:2] == ("behaviors", _ALL):
            general += for_every_behavior([edit._replace(path=path[2:])], data)
        else:
            _refuse_unlisted(edit, data)
            specific.append(edit)
    return general + specific


def edited(data: Mapping[str, Any], edits: Iterable[Edit]) -> Mapping[str, Any]:
    """Returns a copy with these values. The later of two wins."""
    for edit in edits:
        data = _assigned(_with_implied(data, edit), edit.path, edit)
    return data


def _with_implied(data: Mapping[str, Any], edit: Edit) -> Mapping[str, Any]:
    """Writes out the default that a behavior would lose by getting its first such key."""
    behavior, within = edit.behavior, edit.path[len(edit.behavior) :]
    inherits = behavior != DEFAULTS and not is_nothing(data.get("default_settings"))
    if not (behavior and within and within[0] in _IMPLIED) or inherits:
        return data
    key, implied = _IMPLIED[within[0]]
    if not is_nothing(value_at(data, (*behavior, key))):
        return data
    return _assigned(data, (*behavior, key), edit._replace(value=implied, is_typed=False))


def _in_full(steps: list[str], place: str) -> list[str]:
    """Completes a key that leaves out the sections above it."""
    home = home_of(steps[0])
    if steps[0] in attrs.fields_dict(RunSettings):
        return steps
    if steps[0] in attrs.fields_dict(BehaviorSettings) or steps[0] == _ALL:
        return ["behaviors", *([] if steps[0] == _ALL else [_ALL]), *steps]
    if home is None:
        raise ConfigError(f"{place}: {steps[0]} is not a setting. {_remedy(steps)}")
    if " " in home or home.startswith("environment_parameters"):
        raise ConfigError(f"{place}: {steps[0]} belongs under {home}. Write its whole path.")
    return [*home.replace("<name>", _ALL).split("."), *steps]


def _remedy(steps: list[str]) -> str:
    if any(step in attrs.fields_dict(BehaviorSettings) for step in steps[1:]):
        return f"If it is a behavior, write behaviors.{'.'.join(steps)}."
    close = closest(steps[0], every_key())
    known = [close] if close else [*attrs.fields_dict(RunSettings), "or a key of theirs"]
    return remedy_for_unknown(steps[0], "", known, ()).replace("behaviors.<name>.", "")


def _with_whole_names(steps: list[str], data: Any) -> tuple[str, ...]:
    """Joins the pieces of a name that has dots in it."""
    path: list[str] = []
    while steps:
        written = data if isinstance(data, Mapping) else {}
        ends = [n for n in range(len(steps), 0, -1) if ".".join(steps[:n]) in written]
        if not ends and steps[0] != _ALL and path and path[-1] in _AFTER_A_NAME:
            ends = [n for n in range(1, len(steps)) if steps[n] in _AFTER_A_NAME[path[-1]]]
            ends += [len(steps)] if path[-1] == "environment_parameters" else []
        end = ends[0] if ends else 1
        path.append(".".join(steps[:end]))
        data, steps = written.get(path[-1]), steps[end:]
    return tuple(path)


def _value(text: str, place: str) -> Any:
    """Parses a value. Only lists, sections and quotes are YAML, so a path needs no escapes."""
    if text.startswith(("[", "{", "'", '"')):
        return parse_document(text.encode("utf-8", "replace"), place)
    return None if text in ("", "~", "null") else Written(text, place)


def _refuse_unlisted(edit: Edit, data: Mapping[str, Any]) -> None:
    """Refuses a behavior's name that the configuration lacks, since it is probably misspelt."""
    listed = [path[1] for path in behavior_paths(data) if path[1:]]
    for name in edit.behavior[1:]:
        if listed and name not in listed and is_nothing(data.get("default_settings")):
            raise ConfigError(
                f"{edit.place}: the configuration has no behavior {name!r}, only "
                f"{', '.join(map(repr, listed))}. Correct the name, or leave out "
                f"'behaviors.{name}.' to change every behavior."
            )


def _assigned(data: Any, path: Sequence[str], edit: Edit) -> Any:
    """Returns `data` with one value set. It copies, since YAML's aliases share sections."""
    if not path:
        return edit.value
    step, rest = path[0], path[1:]
    if isinstance(data, list | tuple):
        if not (step.isdecimal() and int(step) < len(data)):
            raise ConfigError(
                f"{edit.place}: {step!r} is no place in that list, which has {len(data)} "
                "items. Write a number from 0, or set the whole list, as in [a, b]."
            )
        return [_assigned(x, rest, edit) if n == int(step) else x for n, x in enumerate(data)]
    data = opened(data)
    section = data if isinstance(data, Mapping) else {}
    # A key tells messages where it was written. The sections above it stay the file's.
    key = (Typed if edit.is_typed and not rest else Written)(step, edit.place)
    renewed = {key if not rest and old == step else old: x for old, x in section.items()}
    return renewed | {key: _assigned(section.get(step), rest, edit)}
