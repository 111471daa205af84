"""Loads the user's own code by import path, and decides whose code may be loaded.

A run or a model may come from anyone. So code is imported only if today's configuration, flags or
call name it: `load_settings` and --trust call `trust`, and whoever reads settings from a run's
files calls `require_trusted` before using them.
"""

import contextlib
import importlib
import operator
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import attrs

from kerasrl.errors import ConfigError, KerasRLError, UntrustedCodeError, UserCodeError

_IMPORT_PATH_KEYS = frozenset(
    {"trainer_type", "trainer", "import_path", "wrappers", "side_channels", "stats_writers"}
)
# An id in Gymnasium's registry, and those of its wrappers that write no files.
_GYMNASIUM_ID = re.compile(r"gym:[^:]+")
_GYMNASIUM_WRAPPER = re.compile(r"gymnasium\.wrappers(\.vector)?:(?!RecordVideo)[A-Z]\w*")
# What every shell takes as it is, and what every shell takes between double quotes.
_PLAIN_NAME = re.compile(r"\w[\w.:/-]*|[./][\w./-]+")
_QUOTABLE_NAME = re.compile(r"(?!-)(\\?[\w.:/ ()+,=-])+")

_trusted: set[str] = set()


def trust(*names: str) -> None:
    """Allows the runs and models that this process reads to name this code, as --trust does.

    Args:
        names: Each as the run spells it: "module:Name", an `env_path`, or a graph's operation.
    """
    _trusted.update(names)


def named_code(settings: object) -> list[str]:
    """Returns the import paths and the `env_path` in settings, given as objects or plain data."""
    return list(dict.fromkeys(name for name, _ in _named_code(settings, None, None)))


def require_trusted(stored: object, source: object) -> None:
    """Raises UntrustedCodeError if stored settings name code that nothing has named today.

    Args:
        stored: Any part of a run's settings, under its own keys. Nothing in it is imported.
        source: What holds them, for the message.
    """
    found = _named_code(stored, None, None)
    require_named(dict.fromkeys(name for name, is_harmless in found if not is_harmless), source)


def require_named(code: Iterable[str], source: object) -> None:
    """Raises UntrustedCodeError unless `trust` was given each import path or operation."""
    if names := [name for name in code if name not in _trusted]:
        raise UntrustedCodeError(
            f"{source} would run {', '.join(map(repr, names))}, which no configuration or flag "
            "names today. If you trust that code, add "
            f"{' '.join(f'--trust {_for_shell(x)}' for x in names)}, or in Python first call "
            f"kerasrl.trust({', '.join(map(repr, names))})."
        )


def _for_shell(name: str) -> str:
    """Returns a name as it can be pasted into any shell, or "NAME" if no quoting is safe in all."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return f'"{name}"' if _QUOTABLE_NAME.fullmatch(name) else "NAME"


def _named_code(value: Any, key: object, section: object) -> Iterator[tuple[str, bool]]:
    """Yields each name of code in `value`, and whether it is harmless in its place."""
    if attrs.has(type(value)):
        value = {x.name: getattr(value, x.name) for x in attrs.fields(type(value))}
    if isinstance(value, str):
        if ":" in value and (key in _IMPORT_PATH_KEYS or section == "encoders"):
            is_wrapper = "wrappers" in (key, section) and section != "encoders"
            yield value, is_wrapper and bool(_GYMNASIUM_WRAPPER.fullmatch(value))
        elif key == "env_path" and value:
            yield value, bool(_GYMNASIUM_ID.fullmatch(value))
    elif isinstance(value, Mapping) and (section, key) != ("env_settings", "env_kwargs"):
        for name, item in value.items():
            yield from _named_code(item, name, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named_code(item, key, section)


def load_module(name: str, *, setting: str) -> ModuleType:
    """Imports a module that is installed or lies in the working directory."""
    if name.startswith("."):
        raise _no_module(name, setting)
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with user_code(f"Importing {name!r} for {setting}"):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise _no_module(name, setting) from None


def _no_module(name: str, setting: str) -> ConfigError:
    remedy = "Install it, or run from the folder that holds it."
    if name.startswith(".") or name.endswith(".py") or "/" in name or "\\" in name:
        remedy = "Name a module as `import` does, not its file: 'games.maze' for games/maze.py."
    return ConfigError(f"{setting}: there is no module {name!r}. {remedy}")


def load_object(import_path: str, *, setting: str) -> Any:
    """Finds `package.module:Name`. `setting` says where the user wrote that.

    pkgutil.resolve_name cannot tell a misspelt name from a module that fails as it is imported.
    """
    module_name, _, name = import_path.partition(":")
    if not module_name or not name:
        raise ConfigError(f"{setting}: {import_path!r} is no import path. Write 'module:Name'.")
    module = load_module(module_name, setting=setting)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        raise ConfigError(
            f"{setting}: module {module_name!r} has no {name!r}. Check the spelling."
        ) from None


@contextlib.contextmanager
def user_code(activity: str, *, may_exit: bool = False) -> Iterator[None]:
    """Reports an exception from the user's code with its own traceback, across processes too.

    Args:
        may_exit: The code is part of the calling program, so its `sys.exit` is no failure.
    """
    try:
        yield
    except KerasRLError:
        raise
    except (Exception, SystemExit) as error:
        if may_exit and isinstance(error, SystemExit):
            raise
        raise user_code_error(activity, error) from error


def user_code_error(activity: str, error: BaseException) -> UserCodeError:
    """Wraps `error`, leaving out the frames that led from kerasrl to the user's code."""
    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    if isinstance(error, SystemExit):
        return UserCodeError(f"{activity} asked to exit, by calling sys.exit here:\n{trace}")
    return UserCodeError(f"{activity} failed:\n{trace}")
