"""Operations on the nested dicts of a configuration that keep each key's place in its file.

A library's merge keeps the older of two equal keys, and a message would then name the wrong line.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from kerasrl.settings.fields import KeyPath
from kerasrl.settings.values import Typed, Written, is_nothing, place_of

DEFAULTS = ("default_settings",)


def opened(value: Any) -> Any:
    """Returns a settings object as a section, one level deep, and any other value as it is."""
    if not attrs.has(type(value)):
        return value
    return {x.alias: getattr(value, x.name) for x in attrs.fields(type(value)) if x.init}


def value_at(data: Any, path: Iterable[str | int]) -> Any:
    """Returns the value at `path`, or None if there is none."""
    for step in map(str, path):
        data = _as_section(data).get(step)
    return data


def is_typed(data: Any, path: Sequence[str | int]) -> bool:
    """Whether a flag or an argument has set the value at `path`, or a section that holds it."""
    for step in map(str, path):
        if isinstance(data, Mapping) and any(isinstance(x, Typed) and x == step for x in data):
            return True
        data = _as_section(data).get(step)
    return False


def behavior_paths(data: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Returns the paths of `default_settings`, if it is there, and of each listed behavior."""
    listed = data.get("behaviors")
    paths = [("behaviors", str(name)) for name in listed] if isinstance(listed, Mapping) else []
    return [*([] if is_nothing(data.get("default_settings")) else [DEFAULTS]), *paths]


def _as_section(data: Any) -> Mapping[str, Any]:
    data = dict(enumerate(data)) if isinstance(data, list | tuple) else opened(data)
    return {str(key): item for key, item in data.items()} if isinstance(data, Mapping) else {}


def merge(base: Any, changes: Any) -> Any:
    """`changes` laid over `base`, key by key and at every level."""
    base = opened(base)
    if not isinstance(base, Mapping) or not isinstance(changes, Mapping):
        return changes
    newer_keys = {key: key for key in changes}
    merged = {newer_keys.get(key, key): value for key, value in base.items()}
    return merged | {key: merge(base.get(key), value) for key, value in changes.items()}


def only(section: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The entries with these names."""
    wanted = set(names)
    return {key: value for key, value in section.items() if key in wanted}


def without(section: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The entries with other names."""
    return only(section, section.keys() - set(names))


def renamed(section: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    """The same entries, with one key changed."""
    return {
        Written(new, place_of(key)) if key == old else key: value for key, value in section.items()
    }


class Places:
    """Tells where the keys of one configuration were written."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._keys: dict[int, dict[str, Any]] = {}

    def find(self, path: KeyPath) -> str:
        """The place of the last key of `path` that has one, or else ""."""
        data, place = self._data, ""
        for step in path:
            if isinstance(data, Mapping) and step in data:
                if id(data) not in self._keys:
                    self._keys[id(data)] = {key: key for key in data}
                marked, data = self._keys[id(data)].get(str(step)), data[step]
            elif isinstance(data, list) and isinstance(step, int) and step < len(data):
                data = data[step]
                marked = next(iter(data), None) if isinstance(data, Mapping | list) else data
            else:
                break
            place = place_of(marked) or place
        return place
