"""Turns nested dicts into settings objects, with ML-Agents' short forms, and back."""

import contextlib
import math
import typing
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import attrs
import cattrs
import yaml

from kerasrl.settings import values
from kerasrl.settings.advice import home_of, is_misspelt, remedy_for_unknown
from kerasrl.settings.behaviors import (
    BUILT_IN_DEFAULT,
    BUILT_IN_SIGNALS,
    BehaviorSettings,
    CloningSettings,
    CustomSignalSettings,
    MemorySettings,
    NetworkSettings,
    RewardSignalSettings,
    SelfPlaySettings,
    algorithm_of,
    built_in_algorithms,
)
from kerasrl.settings.fields import (
    STAND_IN,
    Hook,
    Plugin,
    SettingError,
    alternatives,
    as_list,
    as_mapping,
    fields_by_key,
    inside,
    make_converter,
)
from kerasrl.settings.parameters import (
    SAMPLERS,
    CompletionCriteria,
    ConstantSampler,
    Lesson,
    Parameter,
    Sampler,
)
from kerasrl.settings.run import RunSettings, TorchSettings
from kerasrl.settings.values import KeyPath, guess_type, is_typed, tidy, without

# ML-Agents ignores unknown keys in these sections, so files that people rely on have some.
# Only one that is nearly a real key is refused here.
_LENIENT = (
    NetworkSettings,
    MemorySettings,
    SelfPlaySettings,
    CloningSettings,
    CompletionCriteria,
    TorchSettings,
)
_SAMPLER_KEYS = ("sampler_type", "sampler_parameters")

_SCALARS = (str, int, float, bool, type(None))
_SAMPLER_TYPES = {kind: name for name, kind in SAMPLERS.items()}


class Structurer:
    """Builds settings objects. A fault raises SettingError, and a lesser one goes to `warn`.

    Sections are entered here, as warnings need a path too, and cattrs gives one to errors only.
    """

    def __init__(self, warn: Callable[[SettingError], None]) -> None:
        self._report = warn
        self._path: KeyPath = ()
        self._converter = make_converter()
        self._converter.register_structure_hook(int, self._integer)
        # Later hooks take precedence.
        hooks: list[tuple[Any, Hook]] = [
            (attrs.has, self._section),
            (_names_sections, self._named_sections),
            (_lists_sections, self._listed_sections),
            (lambda kind: kind is BehaviorSettings, self._behavior),
            (lambda kind: kind is Parameter, self._parameter),
            (lambda kind: kind is Plugin, self._plugin),
            (lambda kind: kind == RewardSignalSettings, self._signal),
            (lambda kind: kind == Sampler, self._sampler),
        ]
        for applies, hook in hooks:
            self._converter.register_structure_hook_func(applies, hook)

    def structure(self, data: Any, kind: Any, *keys: str | int) -> Any:
        """Builds a `kind` from `data`, which lies under `keys` in the current section."""
        if attrs.has(type(data)) and _is_section(kind):
            return data
        with self._under(*keys):
            return self._converter.structure(data, kind)

    @contextlib.contextmanager
    def _under(self, *keys: str | int) -> Iterator[None]:
        outer, self._path = self._path, (*self._path, *keys)
        try:
            with inside(*keys):
                yield
        finally:
            self._path = outer

    def _warn(self, problem: str, *keys: str | int) -> None:
        self._report(SettingError((*self._path, *keys), problem))

    def _section(self, data: Any, kind: Any, **field_kinds: Any) -> Any:
        """Builds any attrs class. `field_kinds` win over its annotations."""
        data, fields = as_mapping(data), fields_by_key(kind)
        self._refuse_unknown(data, list(fields), only_warn=kind in _LENIENT)
        arguments = {}
        for key, field in fields.items():
            if field.default is attrs.NOTHING and data.get(key) is None:
                raise SettingError(key, "is missing. Add it; it has no default.")
            if key in data and not _asks_for_default(data[key], field, kind):
                value = data[key] if is_typed(data, [key]) else _stand_in(field, data[key])
                if value is not data[key]:
                    used = "null" if value is None else value
                    self._warn(f"is {data[key]}, which counts as {used}. Correct it.", key)
                arguments[key] = self.structure(value, field_kinds.get(key, field.type or Any), key)
        try:
            return kind(**arguments)
        except (TypeError, ValueError) as error:  # attrs' own validators quote the field's name.
            reason = str(error.args[0] if error.args else type(error).__name__).rstrip(".")
            named = tuple(key for key in fields if repr(key) in reason)
            raise SettingError(named[:1], f"is refused: {reason}. Correct it.") from None

    def _refuse_unknown(
        self, data: Mapping[Any, Any], known: Sequence[str], *, only_warn: bool = False
    ) -> None:
        for key in data:
            if key not in known:
                remedy = remedy_for_unknown(str(key), data[key], known, self._path)
                if not only_warn or is_misspelt(str(key), known):
                    raise SettingError((str(key),), f"is not a setting here. {remedy}")
                self._warn(f"is not a setting here, and is ignored. {remedy}", str(key))

    def _named_sections(self, data: Any, kind: Any) -> dict[str, Any]:
        items, item_kind = as_mapping(data).items(), typing.get_args(kind)[1]
        return {str(key): self.structure(item, item_kind, str(key)) for key, item in items}

    def _listed_sections(self, data: Any, kind: Any) -> Sequence[Any]:
        items, item_kind = enumerate(as_list(data)), typing.get_args(kind)[0]
        sections = [self.structure(item, item_kind, index) for index, item in items]
        return sections if typing.get_origin(kind) is list else tuple(sections)

    def _integer(self, data: Any, kind: type[int]) -> int:
        try:
            return kind(values.to_int(data))
        except values.InexactError:
            values.to_float(data)  # Refuses what is too large even for that.
            limit = values.LARGEST_INTEGER
            whole = max(-limit, min(math.trunc(values.to_decimal(data)), limit))
            self._warn(f"is {data}, and is cut to {whole}. Write a whole number below 9e18.")
            return whole

    def _plugin(self, data: Any, _: Any) -> Plugin:
        return Plugin(data) if isinstance(data, str) else self._section(data, Plugin)

    def _behavior(self, data: Any, _: Any) -> BehaviorSettings:
        if self._path[:1] == ("behaviors",) and not isinstance(data, Mapping):
            self._refuse_misplaced("a behavior's name")
        data = as_mapping(data)
        if "framework" in data:
            self._warn("is obsolete, and is ignored. Remove it.", "framework")
            data = without(data, ["framework"])
        self._refuse_unknown(data, list(attrs.fields_dict(BehaviorSettings)))
        if isinstance(data.get("hyperparameters"), Mapping) and "trainer_type" not in data:
            raise SettingError(
                "hyperparameters",
                "depend on trainer_type, which is missing. Add trainer_type, as one of "
                f"{', '.join(built_in_algorithms())}.",
            )
        with self._under("trainer_type"):
            algorithm = algorithm_of(data.get("trainer_type", "ppo"))
        data = _with_defaults(data, algorithm.defaults)
        return self._section(data, BehaviorSettings, hyperparameters=algorithm.settings)

    def _signal(self, data: Any, _: Any) -> RewardSignalSettings:
        name = str(self._path[-1])
        if name not in BUILT_IN_SIGNALS and "import_path" not in _keys(data):
            self._refuse_misplaced("a reward signal")
            close = values.closest(name, list(BUILT_IN_SIGNALS))
            remedy = f"Rename it to {close!r}" if close else f"Use {', '.join(BUILT_IN_SIGNALS)}"
            raise ValueError(f"is not a reward signal. {remedy}, or add the import_path of yours.")
        data = as_mapping(data)
        size = self.structure(data.get("encoding_size"), int | None, "encoding_size")
        if size is not None:
            effect = "is ignored beside" if "network_settings" in data else "stands in for"
            self._warn(
                f"is deprecated, and {effect} network_settings.hidden_units. Write that instead.",
                "encoding_size",
            )
            data = {"network_settings": {"hidden_units": size}, **data}
        kind = BUILT_IN_SIGNALS.get(name, CustomSignalSettings)
        return self._section(without(data, ["encoding_size"]), kind)

    def _refuse_misplaced(self, expected: str) -> None:
        """Refuses a setting's name where a free name stands, as a slip in the indentation."""
        name = str(self._path[-1])
        if home_of(name):
            remedy = remedy_for_unknown(name, None, [], self._path[:-1])
            raise ValueError(f"stands where {expected} should. {remedy}")

    def _parameter(self, data: Any, _: Any) -> Parameter:
        if not isinstance(data, Mapping) or _keys(data) & set(_SAMPLER_KEYS):
            lesson = Lesson(name=str(self._path[-1]), value=self._sampler(data, Sampler))
            return Parameter(curriculum=(lesson,))
        parameter: Parameter = self._section(data, Parameter)
        last = data["curriculum"][-1]
        if isinstance(last, Mapping) and not values.is_nothing(last.get("completion_criteria")):
            self._warn(
                "is ignored, because the last lesson never ends. Remove it, or add a lesson.",
                *("curriculum", len(parameter.curriculum) - 1, "completion_criteria"),
            )
        return parameter

    def _sampler(self, data: Any, _: Any) -> Sampler:
        if not isinstance(data, Mapping):
            switch = values.guess_type(str(data))
            number = float(switch) if isinstance(switch, bool) else values.to_float(data)
            return ConstantSampler(value=number)
        self._refuse_unknown(data, _SAMPLER_KEYS)
        for key in _SAMPLER_KEYS:
            if key not in data:
                raise SettingError(key, "is missing. Add it, or write a plain number.")
        with self._under("sampler_type"):
            kind = SAMPLERS[values.to_choice(data["sampler_type"], list(SAMPLERS))]
        return self.structure(data["sampler_parameters"], kind, "sampler_parameters")


def _with_defaults(data: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Fills the sections that are written. BehaviorSettings itself fills in those that are not."""

    def filled(section: Any, given: Any) -> Any:
        if not (isinstance(section, Mapping) and isinstance(given, Mapping)):
            return section
        plain = {key: x for key, x in given.items() if not isinstance(x, Mapping)}
        own = {key: filled(item, given.get(key)) for key, item in section.items()}
        return without(plain, own) | own

    return {key: filled(item, defaults.get(key)) for key, item in data.items()}


def _stand_in(field: "attrs.Attribute[Any]", value: Any) -> Any:
    """Returns what is used for a number that ML-Agents trains with, and else `value` itself."""
    try:
        rule, number = field.metadata[STAND_IN], values.to_float(value)
    except (KeyError, ValueError):
        return value
    return value if rule(number) == number else rule(number)


def _is_section(kind: Any) -> bool:
    return attrs.has(alternatives(kind)[0])


def _names_sections(kind: Any) -> bool:
    return typing.get_origin(kind) is dict and _is_section(typing.get_args(kind)[1])


def _lists_sections(kind: Any) -> bool:
    origin, items = typing.get_origin(kind), typing.get_args(kind)
    return (origin is list or (origin is tuple and ... in items)) and _is_section(items[0])


def _keys(data: Any) -> set[str]:
    return set(data) if isinstance(data, Mapping) else set()


def _asks_for_default(value: Any, field: "attrs.Attribute[Any]", owner: type) -> bool:
    """Whether a null stands for the field's default, as in the files that ML-Agents writes."""
    has_factory = hasattr(field.metadata.get(BUILT_IN_DEFAULT, field.default), "factory")
    is_cloning_epochs = owner is CloningSettings and field.name == "num_epoch"
    return values.is_nothing(value) and (has_factory or field.default == () or is_cloning_epochs)


def settings_to_dict(settings: Any) -> dict[str, Any]:
    """Returns any attrs object as data that JSON and YAML can hold."""
    fields = fields_by_key(type(settings)).items()
    return {key: _plain(getattr(settings, field.name)) for key, field in fields}


def dump_settings(run: RunSettings) -> str:
    """Returns the text of a run's `configuration.yaml`, which loads back to equal settings."""
    data = settings_to_dict(run)
    if not run.overrides:
        del data["overrides"]
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Returns each dotted key that differs, with both values. An absent key counts as None."""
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
    """Records any other object, such as an option passed from Python, by its repr."""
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
