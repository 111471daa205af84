"""Reads a YAML file into dicts, lists and `Written` words, within limits, and explains bad syntax.

Words stay text here. YAML's own guesses would turn the behavior `On` into true, the run id `1.10`
into 1.1 and `010` into 8, and they would lose the line that each word came from.
"""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml.composer import Composer
from yaml.constructor import BaseConstructor
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import BaseResolver

from kerasrl.errors import ConfigError
from kerasrl.settings.values import Written, show, tidy

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_CHARACTERS = 2**24

_NULLS = ("", "~", "null", "Null", "NULL")
_TOO_DEEP = f"nesting passes the limit of {MAX_DEPTH} levels. Flatten it."
_NO_COLON = "a colon, or the space after it, is missing. Write `key: value`, or `# comment`."
_PLAIN_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|python/tuple)")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_CONFLICT_MARKER = re.compile(r"(<{7}|>{7}|\|{7})( |$)|={7}$")
_MARKDOWN_FENCE = re.compile(r"```\w*\s*")
# The indentation, dashes, key and colon that start a line, where a web page has wide spaces.
_LINE_START = re.compile(r"[\s-]*(\w+:\s*)?")
_WIDE_SPACE = re.compile("[\u00a0\u2002-\u200a\u202f\u3000]")
_QUOTED_PATH = re.compile(
    r'(\b(?:demo_path|env_path|init_path|results_dir|initialize_from): +)"([^"]*)"'
)
# The escapes that a program writes. A person's "C:\new" holds none.
_MACHINE_ESCAPE = re.compile(r"\\(\\|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})")


def read_file(path: Path) -> bytes:
    """Returns the content of a configuration file, and refuses one that is too large."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise ConfigError(
            f"{path}: there is no such file. Correct the path; a relative one starts at "
            f"{Path.cwd()}."
        ) from None
    except (OSError, ValueError) as error:
        cause = "it is a folder" if path.is_dir() else getattr(error, "strerror", error)
        raise ConfigError(f"{path} cannot be read: {cause}. Name a YAML file.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(
            f"{path} is larger than 1 MiB, the limit for a configuration. Is it the right file?"
        )
    return content


def parse_document(content: bytes, name: str) -> Any:
    """Returns the data in the file called `name`, or None if it holds nothing."""
    lines = _to_lines(content, name)
    try:
        return _Loader("\n".join(lines), name).only_document()
    except yaml.MarkedYAMLError as error:
        raise _explain(error, lines, name) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise ConfigError(f"{name} is not readable text ({error}). Save it as UTF-8.") from None


def _to_lines(content: bytes, name: str) -> list[str]:
    """Decodes a file into lines, repaired where only one thing can be meant."""
    from bs4 import UnicodeDammit  # Slow to import, and workers read no files.

    # The first that fits is taken: guesses by statistics misread short files. YAML tells Unicode's
    # forms apart as JSON does, and the last two are for files with bytes that cp1252 lacks.
    encodings = [json.detect_encoding(content), "cp1252", "cp932", "latin-1"]
    text = UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""
    lines = re.split(r"\r*\n|\r", text.removesuffix("\x1a"))  # DOS' end-of-file mark
    return [_repair(line, f"{name}, line {number}") for number, line in enumerate(lines, 1)]


def _repair(line: str, place: str) -> str:
    line = line.lstrip("\ufeff\u200b")
    if not line.strip() or _MARKDOWN_FENCE.fullmatch(line):
        return ""
    if line.lstrip().startswith("#"):
        line = line.expandtabs(1)  # YAML refuses a tab even before a comment.
    if _CONFLICT_MARKER.match(line):
        raise ConfigError(
            f"{place}: {line[:7]} is a conflict marker left by a merge. Keep one of the two "
            "versions, and delete the lines with <<<<<<<, ======= and >>>>>>>."
        )
    code, sign, comment = line.partition("#")
    line = code + sign + _CONTROL_CHARACTER.sub(" ", comment)
    if control := _CONTROL_CHARACTER.search(line):
        raise ConfigError(
            f"{place}: there is a control character (U+{ord(control.group()):04X}). Delete it, "
            "and save the file as plain text in UTF-8. Is it the right file?"
        )
    line = _LINE_START.sub(lambda start: _WIDE_SPACE.sub(" ", start.group()), line, count=1)
    return _QUOTED_PATH.sub(_keep_backslashes, line)


def _keep_backslashes(match: re.Match[str]) -> str:
    key, path = match.groups()
    if "\\" not in _MACHINE_ESCAPE.sub("", path):
        return match.group()
    return key + '"' + path.replace("\\", "\\\\") + '"'


class _Extent(NamedTuple):
    """How much data a node holds, counting each alias as a copy."""

    values: int
    characters: int
    depth: int


class _Loader(Composer, CParser, BaseConstructor, BaseResolver):
    """libyaml's parser under PyYAML's composer, which, unlike libyaml's, can be given limits."""

    def __init__(self, text: str, name: str) -> None:
        CParser.__init__(self, text)
        for base in (Composer, BaseConstructor, BaseResolver):
            base.__init__(self)
        self._name = name
        self._depth = 0
        self._extents: dict[yaml.Node, _Extent] = {}

    def only_document(self) -> Any:
        """Returns the one document. Empty ones, as after a last `---`, do not count."""
        found = None
        while self.check_node():
            node = self.get_node()
            data = self.construct_document(node)
            if found is not None and data is not None:
                raise self._error(node, "a second document starts here. Delete the --- above.")
            found = data if found is None else found
        return found

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            return super().compose_node(parent, index)
        if event.tag and not _PLAIN_TAG.fullmatch(event.tag):
            raise self._error(
                event, f"the tag {show(event.tag)} is not read. Remove it, or put text in quotes."
            )
        if self._depth == MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        # An anchor counts once its node is whole. So it can be used again, and makes no cycle.
        anchor, event.anchor = event.anchor, None
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if anchor:
            self.anchors[anchor] = node
        self._measure(node)
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """Gives every untagged node one tag, so that no type is guessed."""
        return "!"

    def construct_scalar(self, node: Any) -> Any:
        quoted = bool(node.style) or node.tag == "tag:yaml.org,2002:str"
        text = node.value if quoted else tidy(node.value)
        return Written(text, self._place(node), quoted) if quoted or text not in _NULLS else None

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Builds a dict that refuses duplicates and, unlike PyYAML's, keeps merged keys' order."""
        own: dict[Written, Any] = {}
        merged: dict[Written, Any] = {}
        for key_node, value_node in node.value:
            key, value = self.construct_object(key_node), self.construct_object(value_node)
            if not isinstance(key, Written):
                raise self._error(key_node, f"a key is {show(key)}. Write a name before the colon.")
            if key == "<<" and not key.quoted:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(key_node, "<< merges sections. Write <<: *anchor.")
                    merged |= {name: item for name, item in source.items() if name not in merged}
            elif key in own:
                first = next(other for other in own if other == key).place.rpartition(", ")[2]
                raise self._error(
                    key_node,
                    f"{show(key)} is a duplicate of the key on {first}. Delete one of them.",
                )
            else:
                own[key] = value
        return {key: value for key, value in merged.items() if key not in own} | own

    def _measure(self, node: Any) -> None:
        if isinstance(node, yaml.ScalarNode):
            self._extents[node] = _Extent(1, len(node.value), 1)
            return
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        parts = [self._extents[child] for child in children]
        extent = self._extents[node] = _Extent(
            1 + sum(part.values for part in parts),
            sum(part.characters for part in parts),
            1 + max((part.depth for part in parts), default=0),
        )
        if self._depth + extent.depth > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        if extent.values > MAX_VALUES or extent.characters > MAX_CHARACTERS:
            raise self._error(
                node,
                f"with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS:,} characters. Make it smaller.",
            )

    def _place(self, marked: Any) -> str:
        return f"{self._name}, line {marked.start_mark.line + 1}"

    def _error(self, marked: Any, problem: str) -> ConfigError:
        return ConfigError(f"{self._place(marked)}: {problem}")


def _explain(error: yaml.MarkedYAMLError, lines: list[str], name: str) -> ConfigError:
    mark = error.problem_mark or error.context_mark
    # At the end of the text, the parser counts one line more than there is.
    index = min(mark.line if mark else 0, len(lines) - 1)
    start = min(error.context_mark.line, index) if error.context_mark else index
    report = f"{error.context or ''} {error.problem or ''}"
    earlier = next((at for at in reversed(range(index)) if _code(lines[at])), index)
    if "undefined alias" in report:
        anchor = report.split("'")[1]
        problem = (
            f"*{anchor} refers to nothing. Define &{anchor} further up, outside this section, "
            "or put the text in quotes."
        )
    elif re.match(r"[ -]*\t", lines[index]) or ("\t" in lines[index] and "token" in report):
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
