"""Checks and converts the fields of settings classes, and raises faults with their path."""

import contextlib
import enum
import re
import types
import typing
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
import cattrs
from cattrs.cols import list_structure_factory, mapping_structure_factory

from kerasrl.errors import ConfigError
from kerasrl.settings import values
from kerasrl.settings.values import KeyPath

Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]

LARGEST_INT32 = 2**31 - 1
STAND_IN = "stand_in"
"""In a field's metadata: maps a number in a file to the one that is used."""

Hook = Callable[[Any, Any], Any]

_MAPPINGS = (dict, abc.Mapping)
_LISTS = (tuple, list, set, frozenset, abc.Sequence)


class SettingError(ConfigError):
    """A fault at `path`. The text of `problem` continues a sentence that starts with the path."""

    def __init__(self, path: KeyPath | str, problem: str) -> None:
        super().__init__(path, problem)
        self.path: KeyPath = (path,) if isinstance(path, str) else path
        self.problem = problem

    def __str__(self) -> str:
        return f"{dotted(self.path) or 'The configuration'} {self.problem}"


def dotted(path: KeyPath) -> str:
    """Formats a path for messages: `environment_parameters.size.curriculum[0].name`."""
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return text.removeprefix(".")


@contextlib.contextmanager
def inside(*keys: str | int) -> Iterator[None]:
    """Places each fault of the block under `keys`."""
    try:
        yield
    except (SettingError, ValueError, cattrs.BaseValidationError) as error:
        raise _first_fault(error, keys) from None


def at_least(minimum: float) -> Validator:
    """Returns a validator for a minimum. Like the others, it lets None pass."""
    return _requires(lambda value: value >= minimum, f"a value of at least {minimum}")


def positive() -> Validator:
    """Returns a validator for numbers above 0."""
    return _requires(lambda value: value > 0, "a value above 0")


def between(minimum: float, maximum: float) -> Validator:
    """Returns a validator for a range that includes both ends."""
    return _requires(
        lambda value: minimum <= value <= maximum, f"a value from {minimum} to {maximum}"
    )


def zero_means(value: int | None) -> dict[str, Callable[[float], float | None]]:
    """Returns the metadata of a size for which ML-Agents accepts 0, which counts as `value`."""
    return {STAND_IN: lambda number: value if number == 0 else number}


def as_mapping(value: object) -> Mapping[Any, Any]:
    """Returns `value`, or raises SettingError if it is no section."""
    if isinstance(value, Mapping):
        return value
    remedy = "Write its settings below it, indented, each as `key: value`"
    if value is None:
        remedy += ", or write {} for the defaults"
    elif isinstance(value, list):
        remedy += " without a dash"
    elif isinstance(value, str) and ":" in value:
        remedy += " with a space after the colon"
    raise SettingError((), f"is {values.show(value)}, but must be a section. {remedy}.")


def as_list(value: object) -> list[Any]:
    """Returns `value`, or raises SettingError if it is no list."""
    if isinstance(value, list | tuple):
        return list(value)
    raise SettingError(
        (), f"is {values.show(value)}, but must be a list. Write [a, b], or '- ' before each item."
    )


def _first_fault(error: Exception, path: KeyPath) -> SettingError:
    """Returns the first of cattrs' nested errors, with the keys that lead to it."""
    notes = getattr(error, "__notes__", ())
    path += tuple(note.index for note in notes if isinstance(note, cattrs.IterableValidationNote))
    if isinstance(error, cattrs.BaseValidationError):
        return _first_fault(error.exceptions[0], path)
    if isinstance(error, SettingError):
        return SettingError((*path, *error.path), error.problem)
    return SettingError(path, str(error))


def _requires(holds: Callable[[Any], bool], wanted: str) -> Validator:
    def validate(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not None and not holds(value):
            raise SettingError(field.name, f"is {value}, which is out of range. Write {wanted}.")

    return validate


def make_converter() -> cattrs.Converter:
    """Returns a converter that reads values as people type them, and keeps other objects."""
    converter = cattrs.Converter(structure_fallback_factory=lambda _: _instance)
    converter.register_structure_hook(bool, lambda value, _: values.to_bool(value))
    converter.register_structure_hook(int, lambda value, kind: kind(values.to_int(value)))
    converter.register_structure_hook(float, lambda value, _: values.to_float(value))
    converter.register_structure_hook(str, lambda value, kind: kind(values.to_text(value)))
    converter.register_structure_hook(Path, lambda value, kind: kind(values.to_text(value)))
    converter.register_structure_hook_func(
        lambda kind: kind is Any, lambda x, _: values.to_untyped(x)
    )
    converter.register_structure_hook_func(_is_choice, _choice)
    converter.register_structure_hook_func(attrs.has, _instance)
    converter.register_structure_hook_factory(_is_mapping, _mapping_hook)
    converter.register_structure_hook_factory(_is_list, _list_hook)
    converter.register_structure_hook_factory(lambda kind: len(alternatives(kind)) > 1, _union_hook)
    return converter


def typed(_: type, fields: list["attrs.Attribute[Any]"]) -> list["attrs.Attribute[Any]"]:
    """An attrs field transformer: converts each value to its annotation, or says why it cannot.

    A field that has a converter of its own is left to that.
    """
    return [
        field
        if field.inherited  # type: ignore[attr-defined]
        else field.evolve(converter=_field_converter(field))
        for field in fields
    ]


def fields_by_key(section: type) -> dict[str, "attrs.Attribute[Any]"]:
    """Returns the fields of an attrs class that a configuration can set."""
    fields = attrs.fields(attrs.resolve_types(section))
    return {field.alias: field for field in fields if field.init}


def alternatives(kind: Any) -> tuple[Any, ...]:
    """Returns the members of a union, or else the type alone."""
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def _is_mapping(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in _MAPPINGS


def _is_list(kind: Any) -> bool:
    return (typing.get_origin(kind) or kind) in _LISTS


def _field_converter(field: "attrs.Attribute[Any]") -> Callable[[Any], Any]:
    own: Any = field.converter
    kind: Any = field.type

    def convert(value: Any) -> Any:
        with inside(field.name):
            converted = own(value) if own else _CONVERTER.structure(value, kind)
            if kind is str and not converted:
                raise ValueError("is ''. Write some text.")
            return converted

    return convert


def _instance(value: Any, kind: Any) -> Any:
    kinds = tuple(typing.get_origin(member) or member for member in alternatives(kind))
    if not isinstance(value, kinds):
        names = " or ".join(member.__name__ for member in kinds)
        raise ValueError(f"is {values.show(value)}. Pass {names}, or use load_settings.")
    return value


def _is_choice(kind: Any) -> bool:
    return typing.get_origin(kind) is Literal or isinstance(kind, enum.EnumMeta)


def _choice(value: Any, kind: Any) -> Any:
    def word(choice: Any) -> Any:
        return choice.value if isinstance(choice, enum.Enum) else choice

    choices = {str(word(choice)).lower(): choice for choice in typing.get_args(kind) or kind}
    return choices[values.to_choice(word(value), list(choices))]


def _has_item_types(kind: Any) -> bool:
    """Whether a container states its items' types. If not, cattrs calls no hook on them."""
    return not set(typing.get_args(kind)) <= {Any, ...}


def _mapping_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    if not _has_item_types(kind):
        return lambda value, _: values.to_untyped(dict(as_mapping(value)))
    hook = mapping_structure_factory(kind, converter)
    return lambda value, _: hook({str(key): item for key, item in as_mapping(value).items()}, kind)


def _list_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    """Returns a hook for lists that, unlike cattrs', refuses text."""
    origin, item_kinds = typing.get_origin(kind) or kind, typing.get_args(kind)
    container = tuple if origin is abc.Sequence else origin
    if not _has_item_types(kind):
        return lambda value, _: container(values.to_untyped(as_list(value)))
    if origin is not tuple or ... in item_kinds:
        hook = list_structure_factory(list[item_kinds[0]], converter)  # type: ignore[valid-type]
        return lambda value, _: container(hook(as_list(value), kind))
    fixed_hook = converter.gen_structure_hetero_tuple(kind)

    def structure_fixed(value: Any, _: Any) -> Any:
        if len(items := as_list(value)) != len(item_kinds):
            raise ValueError(f"is a list of {len(items)}. Write {len(item_kinds)} values.")
        return fixed_hook(items, kind)

    return structure_fixed


def _union_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    """Returns a hook that takes the first member that fits, since words have no type yet."""
    members = [member for member in alternatives(kind) if member is not types.NoneType]
    if types.NoneType not in alternatives(kind) and all(map(attrs.has, members)):
        return _instance

    def structure(value: Any, _: Any) -> Any:
        if types.NoneType in alternatives(kind) and values.is_nothing(value):
            return None
        for member in members[:-1]:
            with contextlib.suppress(SettingError), inside():
                return converter.structure(value, member)
        return converter.structure(value, members[-1])

    return structure


_CONVERTER = make_converter()


def check_import_path(_: Any, field: "attrs.Attribute[str]", value: str) -> None:
    """Validates the form `module:Name`, without importing anything."""
    if not re.fullmatch(r"[^\s:/\\]+:[\w.]+", value):
        raise SettingError(field.name, f"is {value!r}. Write it as 'package.module:Name'.")


@attrs.frozen(field_transformer=typed)
class Plugin:
    """A class or function of the user's, and the keyword arguments that it is called with."""

    import_path: str = attrs.field(validator=check_import_path)
    options: dict[str, Any] = attrs.field(factory=dict)
