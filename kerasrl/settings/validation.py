"""Holds each settings class to its annotations and ranges, however the object was built."""

import contextlib
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings import values

KeyPath = tuple[str | int, ...]
Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]

LARGEST_INT32 = 2**31 - 1

_SCALARS: dict[Any, Callable[[Any], Any]] = {
    bool: values.to_bool,
    int: values.to_int,
    float: values.to_float,
    str: values.to_text,
    Any: values.to_untyped,
}


class SettingError(ConfigError):
    """A fault at `path`. The text of `problem` continues a sentence that starts with the path."""

    def __init__(self, path: KeyPath | str, problem: str) -> None:
        super().__init__(path, problem)
        self.path: KeyPath = (path,) if isinstance(path, str) else path
        self.problem = problem

    def __str__(self) -> str:
        return f"{dotted(self.path) or 'The configuration'} {self.problem}"


def dotted(path: KeyPath) -> str:
    """A path as messages show it: `environment_parameters.size.curriculum[0].name`."""
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return text.removeprefix(".")


@contextlib.contextmanager
def inside(*keys: str | int) -> Iterator[None]:
    """Places each fault of the block under `keys`."""
    try:
        yield
    except SettingError as error:
        raise SettingError((*keys, *error.path), error.problem) from None
    except ValueError as error:
        raise SettingError(keys, str(error)) from None


def typed(_: type, fields: list["attrs.Attribute[Any]"]) -> list["attrs.Attribute[Any]"]:
    """An attrs field transformer: converts each value to its annotation, or says why it cannot."""
    return [field.evolve(converter=_converter(field)) for field in fields]


def at_least(minimum: float) -> Validator:
    """A validator. Like the others, it lets None pass."""
    return _requires(lambda value: value >= minimum, f"a value of at least {minimum}")


def positive() -> Validator:
    """A validator for numbers above 0."""
    return _requires(lambda value: value > 0, "a value above 0")


def between(minimum: float, maximum: float) -> Validator:
    """A validator for a range that includes both ends."""
    return _requires(
        lambda value: minimum <= value <= maximum, f"a value from {minimum} to {maximum}"
    )


def alternatives(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or else the type alone."""
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def as_mapping(value: object) -> Mapping[Any, Any]:
    """`value`, which must be a section."""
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
    """`value`, which must be a list."""
    if isinstance(value, list | tuple):
        return list(value)
    raise SettingError(
        (), f"is {values.show(value)}, but must be a list. Write [a, b], or '- ' before each item."
    )


def _requires(holds: Callable[[Any], bool], wanted: str) -> Validator:
    def validate(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not None and not holds(value):
            raise SettingError(field.name, f"is {value}, which is out of range. Write {wanted}.")

    return validate


def _converter(field: "attrs.Attribute[Any]") -> Callable[[Any], Any]:
    prepare: Any = field.converter or (lambda value: value)

    def convert(value: Any) -> Any:
        with inside(field.name):
            return _conform(prepare(value), field.type)

    return convert


def _conform(value: Any, kind: Any) -> Any:
    kinds = alternatives(kind)
    if type(None) in kinds and values.is_nothing(value):
        return None
    kind = kinds[0]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in _SCALARS:
        return _SCALARS[kind](value)
    if origin is Literal:
        return values.to_choice(value, arguments)
    if origin is dict:
        items = as_mapping(value).items()
        return {str(key): _conform_item(str(key), item, arguments[1]) for key, item in items}
    if origin is tuple:
        numbered = enumerate(as_list(value))
        return tuple(_conform_item(index, item, arguments[0]) for index, item in numbered)
    if not isinstance(value, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"is {values.show(value)}. Pass {names}, or use load_settings.")
    return value


def _conform_item(key: str | int, item: Any, kind: Any) -> Any:
    if kind is str and item == "":  # A player's argument may be empty.
        return ""
    with inside(key):
        return _conform(item, kind)
