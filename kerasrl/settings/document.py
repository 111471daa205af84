"""Parses YAML into dicts, lists and `Written` words, within limits, and explains bad syntax.

Words stay text here. YAML's own guesses would turn the behavior `On` into true, the run id `1.10`
into 1.1 and `010` into 8, and they would lose the line that each word came from.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from kerasrl.errors import ConfigError
from kerasrl.settings.text import to_lines
from kerasrl.settings.values import Written, show, tidy

MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_CHARACTERS = 2**24

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_TOO_DEEP = f"nesting passes the limit of {MAX_DEPTH} levels. Flatten it."
_NO_COLON = "a colon, or the space after it, is missing. Write `key: value`, or `# comment`."
_PLAIN_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|python/tuple)")


def parse_document(content: bytes, name: str) -> Any:
    """The data in the file called `name`, or None if it holds nothing."""
    lines = to_lines(content, name)
    try:
        return _Builder(yaml.parse("\n".join(lines), Loader=_LOADER), name).document()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, lines, name) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise ConfigError(f"{name} is not readable text ({error}). Save it as UTF-8.") from None


class _Extent(NamedTuple):
    """How much data there is, counting each alias as a copy."""

    values: int = 0
    characters: int = 0
    depth: int = 0


class _Builder:
    """Builds from the parser's events, so that a limit stops the parser too."""

    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events = events
        self._name = name
        self._anchors: dict[str, tuple[Any, _Extent]] = {}
        self._total = _Extent()

    def document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, depth=1)
                if data is not None and value is not None:
                    raise self._error(event, "a second document starts here. Delete the --- above.")
                data = value if data is None else data
        return data

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag and not _PLAIN_TAG.fullmatch(event.tag):
            raise self._error(
                event, f"the tag {show(event.tag)} is not read. Remove it, or put text in quotes."
            )
        before, self._total = self._total, self._total._replace(depth=0)
        self._count(event, _Extent(1, len(getattr(event, "value", "")), depth))
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._items()]
        else:
            value = self._word(event)
        after = self._total
        if event.anchor:
            extent = _Extent(
                after.values - before.values,
                after.characters - before.characters,
                after.depth - depth,
            )
            self._anchors[event.anchor] = (value, extent)
        self._total = after._replace(depth=max(before.depth, after.depth))
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(
                event,
                f"*{event.anchor} refers to nothing. Define &{event.anchor} further up, outside "
                "this section, or put the text in quotes.",
            )
        value, extent = self._anchors[event.anchor]
        self._count(event, extent._replace(depth=depth + extent.depth))
        return value

    def _word(self, event: Any) -> Written | None:
        quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
        text = event.value if quoted else tidy(event.value)
        if not quoted and text in _NULLS:
            return None
        return Written(text, self._place(event), quoted)

    def _mapping(self, depth: int) -> dict[Written, Any]:
        own: dict[Written, Any] = {}
        places: dict[str, str] = {}
        merged: dict[Written, Any] = {}
        for event in self._items():
            key = self._value(event, depth + 1)
            if not isinstance(key, Written):
                raise self._error(event, f"a key is {show(key)}. Write a name before the colon.")
            value = self._value(next(self._events), depth + 1)
            if key == "<<" and not key.quoted:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(event, "<< merges sections. Write <<: *anchor.")
                    merged |= {name: item for name, item in source.items() if name not in merged}
            elif key in own:
                first = places[key].rpartition(", ")[2]
                raise self._error(
                    event, f"{show(key)} is a duplicate of the key on {first}. Delete one of them."
                )
            else:
                own[key], places[key] = value, key.place
        return {key: value for key, value in merged.items() if key not in own} | own

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, more: _Extent) -> None:
        total = self._total = _Extent(
            self._total.values + more.values,
            self._total.characters + more.characters,
            max(self._total.depth, more.depth),
        )
        if total.depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if total.values > MAX_VALUES or total.characters > MAX_CHARACTERS:
            raise self._error(
                event,
                f"with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters. Make it smaller.",
            )

    def _place(self, event: Any) -> str:
        return f"{self._name}, line {event.start_mark.line + 1}"

    def _error(self, event: Any, problem: str) -> ConfigError:
        return ConfigError(f"{self._place(event)}: {problem}")


def _explain(error: yaml.MarkedYAMLError, lines: list[str], name: str) -> ConfigError:
    mark = error.problem_mark or error.context_mark
    # At the end of the text, the parser counts one line more than there is.
    index = min(mark.line if mark else 0, len(lines) - 1)
    start = min(error.context_mark.line, index) if error.context_mark else index
    report = f"{error.context or ''} {error.problem or ''}"
    earlier = next((at for at in reversed(range(index)) if _code(lines[at])), index)
    if re.match(r"[ -]*\t", lines[index]) or ("\t" in lines[index] and "token" in report):
        problem = "there is a tab, which YAML does not allow here. Replace each tab with spaces."
    elif "depth" in report:
        problem = _TOO_DEEP
    elif "escape" in report or "hexdecimal" in report:
        problem = "a backslash in double quotes starts an escape. Use single quotes."
    elif "quoted scalar" in report:
        index, problem = start, "a quote opens here and never closes. Add the closing quote."
    elif "flow" in report:
        index, problem = start, "a bracket here is not closed, or a comma is missing. Add it."
    elif "simple key" in report:
        index, problem = start, _NO_COLON
    elif _lacks_colon(lines[earlier]):
        index, problem = earlier, _NO_COLON
    elif "mapping values" in report and _code(lines[index]).count(": ") > 1:
        problem = "there is a second colon. Give each setting its own line, or quote the text."
    elif "mapping values" in report:
        problem = (
            f"this is indented under line {earlier + 1}, which has a value already. Line it up "
            "with the other keys of its section."
        )
    elif "block" in report:
        problem = "this does not fit here. Check that its indentation lines up with its section's."
    else:
        problem = f"this is not valid YAML ({error.problem}). Delete it, or put text in quotes."
    shown = lines[index].replace("\t", "→").strip()[:100]
    return ConfigError(f"{name}, line {index + 1}: {problem}\n    {shown}")


def _code(line: str) -> str:
    return line.partition("#")[0].strip()


def _lacks_colon(line: str) -> bool:
    code = _code(line)
    return bool(code) and not code.startswith("-") and not re.search(r":(\s|$)", code)
