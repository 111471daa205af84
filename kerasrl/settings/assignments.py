"""`--set KEY=VALUE`: edits a configuration's data, which is then checked as the file's own is."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.document import MAX_DEPTH, parse_document
from kerasrl.settings.hints import every_key, home_of, remedy_for_unknown
from kerasrl.settings.run import RunSettings
from kerasrl.settings.values import Written, closest, is_nothing, show

_ALL = "*"
_DEFAULTS = ("default_settings",)
_KEEP = object()  # In place of a value: the section stays as it is, or begins empty.
_IMPLIED: dict[str, tuple[str, Any]] = {
    "hyperparameters": ("trainer_type", "ppo"),
    "reward_signals": ("reward_signals", {"extrinsic": {}}),
}
# The keys that can follow a name of the user's, and so tell where a name with dots ends.
_AFTER_A_NAME: dict[str, Collection[str]] = {
    "behaviors": attrs.fields_dict(BehaviorSettings),
    "environment_parameters": ("curriculum", "sampler_type", "sampler_parameters"),
}


class Assignment(NamedTuple):
    """`place` is the flag, as messages name it."""

    path: tuple[str, ...]
    value: Any
    place: str

    @property
    def behavior(self) -> tuple[str, ...]:
        """The start of the path that leads to a behavior's settings, if it does."""
        return self.path[: {"default_settings": 1, "behaviors": 2}.get(self.path[0], 0)]

    @property
    def sets_hyperparameters(self) -> bool:
        return bool(self.behavior) and self.path[len(self.behavior) :][:1] == ("hyperparameters",)

    def emptied(self) -> "Assignment":
        """One that only sees to it that the behavior is listed."""
        return self._replace(path=self.behavior, value=_KEEP)


def read_assignments(texts: Sequence[str], data: Mapping[str, Any]) -> list[Assignment]:
    """With full paths into `data`. Those for every behavior come first, so that one's own win."""
    general: list[Assignment] = []
    specific: list[Assignment] = []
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
        assignment = Assignment(path, _value(value, place), place)
        if path[:2] == ("behaviors", _ALL):
            general += [assignment._replace(path=(*x, *path[2:])) for x in _each_behavior(data)]
        else:
            _refuse_unlisted(assignment, data)
            specific.append(assignment)
    return general + specific


def assign(data: Mapping[str, Any], assignments: Sequence[Assignment]) -> Mapping[str, Any]:
    """A copy with these values. The later of two wins."""
    for assignment in assignments:
        data = _assigned(_with_implied(data, assignment), assignment.path, assignment)
    return data


def _with_implied(data: Mapping[str, Any], assignment: Assignment) -> Mapping[str, Any]:
    """Writes out the default that a behavior would lose by getting its first such key."""
    behavior, within = assignment.behavior, assignment.path[len(assignment.behavior) :]
    inherits = behavior != _DEFAULTS and not is_nothing(data.get("default_settings"))
    if not (behavior and within and within[0] in _IMPLIED) or inherits:
        return data
    key, implied = _IMPLIED[within[0]]
    if not is_nothing(_at(data, (*behavior, key))):
        return data
    return _assigned(data, (*behavior, key), assignment._replace(value=implied))


def _in_full(steps: list[str], place: str) -> list[str]:
    """A key may leave out the sections above it."""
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
    """Only lists, sections and quotes are YAML, so that a path or a name needs no escapes."""
    if text.startswith(("[", "{", "'", '"')):
        return parse_document(text.encode("utf-8", "replace"), place)
    return None if text in ("", "~", "null") else Written(text, place)


def _each_behavior(data: Mapping[str, Any]) -> list[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = [("behaviors", name) for name in _listed(data)]
    has_defaults = not is_nothing(data.get("default_settings"))
    return [_DEFAULTS, *paths] if has_defaults or not paths else paths


def _refuse_unlisted(assignment: Assignment, data: Mapping[str, Any]) -> None:
    """A misspelt name would add a behavior, and leave the one that was meant as it is."""
    listed = _listed(data)
    for name in assignment.behavior[1:]:
        if listed and name not in listed and is_nothing(data.get("default_settings")):
            raise ConfigError(
                f"{assignment.place}: the configuration has no behavior {name!r}, only "
                f"{', '.join(map(repr, listed))}. Correct the name, or leave out "
                f"'behaviors.{name}.' to change every behavior."
            )


def _listed(data: Mapping[str, Any]) -> list[str]:
    behaviors = data.get("behaviors")
    return list(map(str, behaviors)) if isinstance(behaviors, Mapping) else []


def _at(data: Any, path: Sequence[str]) -> Any:
    for step in path:
        data = data.get(step) if isinstance(data, Mapping) else None
    return data


def _assigned(data: Any, path: Sequence[str], assignment: Assignment) -> Any:
    """Copies along the path, since YAML's aliases share their sections."""
    if not path and assignment.value is _KEEP:
        return {} if is_nothing(data) else data
    if not path:
        return assignment.value
    step, rest = path[0], path[1:]
    if isinstance(data, list):
        if not (step.isdecimal() and int(step) < len(data)):
            raise ConfigError(
                f"{assignment.place}: {step!r} is no place in that list, which has {len(data)} "
                "items. Write a number from 0, or set the whole list, as in [a, b]."
            )
        return [_assigned(x, rest, assignment) if n == int(step) else x for n, x in enumerate(data)]
    if attrs.has(type(data)):
        data = attrs.asdict(data, recurse=False)
    section = data if isinstance(data, Mapping) else {}
    # A key tells messages where it was written. The sections above it stay the file's.
    key, is_own = Written(step, assignment.place), not rest and assignment.value is not _KEEP
    renewed = {key if is_own and old == step else old: x for old, x in section.items()}
    return renewed | {key: _assigned(section.get(step), rest, assignment)}
