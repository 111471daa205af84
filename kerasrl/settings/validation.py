"""Faults with the path of their setting, and the checks that raise them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import cattrs

from kerasrl.errors import ConfigError
from kerasrl.settings import values

KeyPath = tuple[str | int, ...]
Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]

LARGEST_INT32 = 2**31 - 1
STAND_IN = "stand_in"
"""In a field's metadata: maps a number in a file to the one that is used."""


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
    except (SettingError, ValueError, cattrs.BaseValidationError) as error:
        raise _first_fault(error, keys) from None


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


def zero_means(value: int | None) -> dict[str, Callable[[float], float | None]]:
    """Returns the metadata of a size for which ML-Agents accepts 0, which counts as `value`."""
    return {STAND_IN: lambda number: value if number == 0 else number}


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


def _first_fault(error: Exception, path: KeyPath) -> SettingError:
    """cattrs nests errors as the data is nested, and notes the key or index on each."""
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
