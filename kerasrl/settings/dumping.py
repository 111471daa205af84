"""Settings as plain data and as YAML, in the form that loads back to equal settings."""

from collections import deque
from collections.abc import Mapping, Set
from typing import Any

import attrs
import cattrs
import yaml

from kerasrl.settings.fields import fields_by_key
from kerasrl.settings.parameters import SAMPLERS, Lesson
from kerasrl.settings.run import RunSettings
from kerasrl.settings.values import guess_type, tidy

_SCALARS = (str, int, float, bool, type(None))
_SAMPLER_TYPES = {kind: name for name, kind in SAMPLERS.items()}


def settings_to_dict(settings: Any) -> dict[str, Any]:
    """Any attrs object as data that JSON and YAML can hold."""
    fields = fields_by_key(type(settings)).items()
    return {key: _plain(getattr(settings, field.name)) for key, field in fields}


def dump_settings(run: RunSettings) -> str:
    """The text of a run's `configuration.yaml`."""
    data = settings_to_dict(run)
    if not run.overrides:
        del data["overrides"]
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Each dotted key whose value differs, with both values. An absent key counts as None."""
    changes = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            changes += [(f"{key}.{inner}", a, b) for inner, a, b in changed_settings(before, after)]
        elif before != after:
            changes.append((str(key), before, after))
    return changes


def _lesson_to_dict(lesson: Lesson) -> dict[str, Any]:
    data = settings_to_dict(lesson)
    sampler_type = _SAMPLER_TYPES[type(lesson.value)]
    return data | {"value": {"sampler_type": sampler_type, "sampler_parameters": data["value"]}}


def _mapping_to_dict(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    keys = [key if isinstance(key, _SCALARS) else repr(key) for key in map(_plain, mapping)]
    return dict(zip(keys, map(_plain, mapping.values()), strict=True))


def _other_to_data(value: Any) -> Any:
    """Options passed from Python may hold any object. Those are recorded by their repr."""
    if hasattr(type(value), "tolist"):
        return _plain(value.tolist())
    return value if type(value) in _SCALARS else repr(value)


class _Dumper(yaml.SafeDumper):
    """Quotes text that our loader, though not YAML 1.1, would take for something else."""


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    is_plain = guess_type(tidy(text)) == text
    style = '"' if not text.isprintable() else None if is_plain else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


# This converter goes by each value's own class, which settles every union.
_converter = cattrs.BaseConverter(unstructure_fallback_factory=lambda _: _other_to_data)
_plain = _converter.unstructure
_converter.register_unstructure_hook(str, str.__str__)
_converter.register_unstructure_hook(bytes, repr)
_converter.register_unstructure_hook(Mapping, _mapping_to_dict)
for _kind in (list, tuple, deque):
    _converter.register_unstructure_hook(_kind, lambda items: list(map(_plain, items)))
_converter.register_unstructure_hook(Set, lambda items: sorted(map(_plain, items), key=repr))
_converter.register_unstructure_hook_func(attrs.has, settings_to_dict)
_converter.register_unstructure_hook(Lesson, _lesson_to_dict)
_Dumper.add_representer(str, _represent_text)
