"""Raw values and sections, as people type them, each with its place in its file.

The text of a ValueError from here follows the setting's name. Merging keeps the newer of two equal
keys, which no library does, so that a message names the right line.
"""

import difflib
import math
import numbers
import os
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import attrs

_INVISIBLE = " \u00a0\u200b\u2060\u3000\ufeff"
_PLAIN_CHARACTERS = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
_TRUE = ("true", "yes", "on")
_FALSE = ("false", "no", "off")
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,99})(_\d{1,9}){0,99}", re.ASCII)
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([,.'’\s]\d{3})+")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_SPECIAL_FLOATS = {".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
LARGEST_INTEGER = 2**63 - 1

KeyPath = tuple[str | int, ...]

DEFAULTS = ("default_settings",)


class Written(str):
    """A key or value as the user wrote it. Its type is decided by the setting that receives it."""

    place: str
    quoted: bool

    def __new__(cls, text: str, place: str = "", quoted: bool = False) -> "Written":
        written = super().__new__(cls, text)
        written.place = place
        written.quoted = quoted
        return written


class Typed(Written):
    """A key that a flag or an argument has set. What `--trainer` does to a file spares it."""


def place_of(word: object) -> str:
    """Returns the file and line, or the flag, that `word` came from. "" if from Python."""
    return word.place if isinstance(word, Written) else ""


def tidy(word: str) -> str:
    """Strips the invisible characters and curly quotes of a web page from an unquoted word."""
    word = word.strip(_INVISIBLE)
    is_quoted = len(word) > 2 and word[0] in "“‘„" and word[-1] in "”’“"
    return word[1:-1] if is_quoted else word


def show(value: object) -> str:
    """Formats a value for a message."""
    if isinstance(value, Mapping):
        return "a section"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, str):
        return repr(value if len(value) <= 80 else f"{value[:77]}...")
    return "empty" if value is None else reprlib.repr(value)


def closest(word: str, known: Sequence[str], cutoff: float = 0.7) -> str | None:
    """Returns the known word that `word` is probably a misspelling of."""
    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:200].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def is_nothing(value: object) -> bool:
    """Whether `value` is null, also as Python spells that."""
    return value is None or (isinstance(value, str) and value.lower() in ("", "none", "null"))


def to_bool(value: object) -> bool:
    """Reads true or false, yes or no, on or off, 1 or 0, in any letter case."""
    word = _spelling(value).lower()
    if word in (*_TRUE, "1"):
        return True
    if word in (*_FALSE, "0"):
        return False
    raise ValueError(f"is {show(value)}. Write true or false.")


def to_float(value: object) -> float:
    """Reads a finite number."""
    number = float(to_decimal(value))
    if not math.isfinite(number):
        raise ValueError(f"is {show(value)}, which is too large. Write a smaller number.")
    return number


def to_int(value: object) -> int:
    """Reads a whole number of 64 bits, also when spelt `5e6`, `50_000` or `64.0`."""
    # 500.000 is half a million to some, and five hundred to others.
    if isinstance(value, str) and _GROUPED_DIGITS.fullmatch(value.strip()):
        digits = re.sub(r"[^-\d]", "", value)
        raise ValueError(f"is {show(value)}. Write it without separators, as in {digits}.")
    number = to_decimal(value)
    if number.copy_abs() > LARGEST_INTEGER:
        raise InexactError(f"is {show(value)}, which is too large. Write a number below 9e18.")
    if number != int(number):
        raise InexactError(f"is {show(value)}. Write a whole number.")
    return int(number)


class InexactError(ValueError):
    """A sound number, but not a whole one of 64 bits."""


def to_decimal(value: object) -> Decimal:
    """Reads a number exactly."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number or isinstance(value, str):
        text = _spelling(value)
        if _NUMBER.fullmatch(text):
            try:
                return Decimal(text)
            except InvalidOperation:
                raise ValueError(f"is {show(value)}. Write a smaller exponent.") from None
        if _DECIMAL_COMMA.fullmatch(text):
            raise ValueError(
                f"is {show(value)}. Write a decimal point in place of the comma, "
                f"as in {text.replace(',', '.')}, and no separator between thousands."
            )
    raise ValueError(f"is {show(value)}. Write a number, such as 64, 0.99 or 3e-4.")


def to_text(value: object) -> str:
    """Reads text. Numbers and paths count as text."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"is {show(value)}. Write some text, in quotes if it has : # [ or {{.")
    if "\0" in str(value):
        raise ValueError(f"is {show(value)}. Remove the null character.")
    return str(value)


def to_choice(value: object, choices: Sequence[str]) -> str:
    """Reads one of `choices`, in any letter case."""
    word = _spelling(value).lower()
    if word in choices:
        return word
    close = closest(word, choices)
    guess = f" Did you mean {close}?" if close else ""
    raise ValueError(f"is {show(value)}.{guess} Write one of: {', '.join(choices)}.")


def to_untyped(value: Any) -> Any:
    """Returns plain data for the user's own code, with each unquoted word typed by its looks."""
    if type(value) is dict:
        return {to_untyped(key): to_untyped(item) for key, item in value.items()}
    if type(value) is list:
        return [to_untyped(item) for item in value]
    if isinstance(value, Written):
        return str(value) if value.quoted else guess_type(str(value))
    return value


def guess_type(word: str) -> str | int | float | bool | None:
    """Returns what an unquoted word means where no setting gives it a type."""
    if word == "None":
        return None
    if word.lower() in (*_TRUE, *_FALSE):
        return word.lower() in _TRUE
    if _WHOLE_NUMBER.fullmatch(word):
        return int(word)
    if _NUMBER.fullmatch(word) and not word.isdigit():
        return float(word)
    return _SPECIAL_FLOATS.get(word.lower(), word)


def _spelling(value: object) -> str:
    """Returns a value's text, with full-width characters and a true minus made ASCII."""
    return str(value).strip().translate(_PLAIN_CHARACTERS)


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
    """Lays `changes` over `base`, key by key and at every level."""
    base = opened(base)
    if not isinstance(base, Mapping) or not isinstance(changes, Mapping):
        return changes
    newer_keys = {key: key for key in changes}
    merged = {newer_keys.get(key, key): value for key, value in base.items()}
    return merged | {key: merge(base.get(key), value) for key, value in changes.items()}


def only(section: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Returns the entries with these names."""
    wanted = set(names)
    return {key: value for key, value in section.items() if key in wanted}


def without(section: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Returns the entries with other names."""
    return only(section, section.keys() - set(names))


def renamed(section: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    """Returns the same entries, with one key changed."""
    return {
        Written(new, place_of(key)) if key == old else key: value for key, value in section.items()
    }


class Places:
    """Tells where the keys of one configuration were written."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._keys: dict[int, dict[str, Any]] = {}

    def find(self, path: KeyPath) -> str:
        """Returns the place of the last key of `path` that has one, or else ""."""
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
