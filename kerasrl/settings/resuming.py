"""Lets a resume go on with the run's own settings, without the earlier flags.

With no configuration, those are all the stored settings. With one, they are what flags had set,
unless the configuration has since been edited in that place. So a run records, as `overrides`,
each key that a flag set, and a digest of what the configuration had there.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kerasrl.settings.edits import Edit, edited
from kerasrl.settings.run import EnvSettings, Override, python_name
from kerasrl.settings.values import DEFAULTS, behavior_paths, value_at, without
from kerasrl.system.plugins import require_trusted

logger = logging.getLogger(__name__)

TRAINER = "trainer"
"""The whole path of the edit that --trainer makes."""

_Path = tuple[str, ...]

# These describe one command, or the machine that it ran on.
_OF_ONE_COMMAND: list[_Path] = [
    ("checkpoint_settings",),
    ("torch_settings",),
    ("debug",),
    ("overrides",),
    *(("env_settings", key) for key in ("bind", "ray_address", "base_port", "fixed_port")),
]
_ENV_PATH = ("env_settings", "env_path")
_OF_TRAINING: list[_Path] = [("engine_settings",), ("env_settings", "num_envs")]


def record_overrides(
    edits: Iterable[Edit], written: Mapping[str, Any], earlier: Iterable[Override] = ()
) -> list[Override]:
    """Returns what a later resume needs to know of these edits of `written`, after `earlier`."""
    keys = [
        (TRAINER, str(edit.value)) if edit.path == (TRAINER,) else _stored_form(edit.path)
        for edit in edits
        if not _is_within(edit.path, _OF_ONE_COMMAND)
    ]
    digests = {key: _digest(written, key) for key in keys} | {x.key: x.replaced for x in earlier}
    return [Override(key=key, replaced=digest) for key, digest in digests.items()]


@attrs.frozen
class OwnSettings:
    """The stored settings of a run that is resumed. What is taken may name only trusted code.

    Attributes:
        is_watched: The resume has --inference, so it wants one game with a window.
    """

    source: Path
    stored: Mapping[str, Any]
    overrides: Sequence[Override]
    is_watched: bool

    def whole(self, edits: Sequence[Edit]) -> Mapping[str, Any]:
        """Returns the data that stands in for a configuration, beside today's `edits`."""
        data = self.stored
        for path in self._left_out(edited({}, edits), is_env_kept=not _sets_env(edits)):
            data = _without_path(data, path)
        require_trusted(edited(data, edits), self.source)
        logger.info("Going on with the run's own settings, from %s.", self.source)
        return data

    def earlier_edits(self, written: Mapping[str, Any], edits: Sequence[Edit]) -> list[Edit]:
        """Returns the earlier flags' edits that neither `written` nor today's `edits` undo."""
        earlier = [
            edit
            for override in self.overrides
            if override.replaced == _digest(written, override.key)
            and not _is_within(override.key, [edit.path for edit in edits])
            for edit in self._edit(override.key)
            if _has_behavior(written, edit.behavior)
        ]
        left_out = self._left_out(edited(written, edits), is_env_kept=_sets_env(earlier))
        kept = [
            edit
            for edit in earlier
            if not any(_is_within(edit.path, [x]) or _is_within(x, [edit.path]) for x in left_out)
        ]
        require_trusted(edited(written, [*kept, *edits]), self.source)
        if kept:
            keys = dict.fromkeys(".".join(edit.path[len(edit.behavior) :]) for edit in kept)
            logger.info("Going on with what earlier flags had set: %s.", ", ".join(keys))
        return kept

    def _edit(self, key: _Path) -> Iterator[Edit]:
        if key[0] == TRAINER:
            yield Edit((TRAINER,), key[-1], str(self.source))
        elif value_at(self.stored, key[:-1]) is not None:
            yield Edit(key, value_at(self.stored, key), str(self.source))

    def _left_out(self, today: Mapping[str, Any], *, is_env_kept: bool) -> list[_Path]:
        """Returns the stored settings that do not apply today.

        Only today's flags or configuration start a player: without --env, Unity's users mean the
        Editor. Another environment does not get the stored one's arguments.

        Args:
            is_env_kept: Nothing today overrules the stored `env_path`.
        """
        then, now = (Path(str(value_at(data, _ENV_PATH))) for data in (self.stored, today))
        is_same = then == now or (is_env_kept and bool(python_name(str(then))))
        paths = [*_OF_ONE_COMMAND, *(_OF_TRAINING if self.is_watched else ())]
        if is_same:
            return paths
        if is_env_kept and value_at(today, _ENV_PATH) is None:
            logger.warning(
                "This run played %r. Without --env, it goes on in the Editor.", str(then)
            )
        keys = attrs.fields_dict(EnvSettings).keys() - {"seed", "num_areas"}
        return [*paths, *(("env_settings", key) for key in keys)]


def _sets_env(edits: Iterable[Edit]) -> bool:
    return any(edit.path == _ENV_PATH for edit in edits)


def _has_behavior(written: Mapping[str, Any], behavior: _Path) -> bool:
    """Whether the configuration still has this behavior. Flags bring back no removed one."""
    paths = behavior_paths(written)
    return not (behavior and paths) or behavior in paths or DEFAULTS in paths


def _stored_form(path: _Path) -> _Path:
    """Cuts a path short at a parameter, which is stored as a curriculum however it was written."""
    end = path.index("environment_parameters") + 2 if "environment_parameters" in path else None
    return tuple(map(str, path[:end]))


def _digest(written: Mapping[str, Any], key: _Path) -> str:
    paths = [(*x, "trainer_type") for x in behavior_paths(written)] if key[0] == TRAINER else [key]
    text = repr([value_at(written, path) for path in paths])
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _is_within(path: _Path, sections: Iterable[_Path]) -> bool:
    return any(path[: len(section)] == section for section in sections)


def _without_path(data: Any, path: _Path) -> Any:
    if not isinstance(data, Mapping) or path[0] not in data:
        return data
    return (
        {**data, path[0]: _without_path(data[path[0]], path[1:])}
        if path[1:]
        else without(data, path)
    )
