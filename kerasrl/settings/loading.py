"""Loads a file or a dict as RunSettings, and names the place of every fault.

All changes are made to raw data, in this order, and the result is structured once:

1. Old formats are upgraded.
2. A resume brings the run's own settings (`resuming.py`).
3. `--set`, and then the other flags or Python's arguments (`edits.py`).
4. Behaviors inherit from `default_settings`.
5. `--trainer` (`switching.py`).
6. The learner's defaults fill in what is still unwritten (`structuring.py`).
"""

import contextlib
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kerasrl.errors import ConfigError
from kerasrl.settings.advice import doubts
from kerasrl.settings.behaviors import BehaviorSettings, SelfPlaySettings, algorithm_of
from kerasrl.settings.document import MAX_VALUES, parse_document, read_file
from kerasrl.settings.edits import (
    Edit,
    edited,
    for_every_behavior,
    read_assignments,
    read_overrides,
)
from kerasrl.settings.fields import SettingError, fields_by_key, inside
from kerasrl.settings.old_formats import upgrade
from kerasrl.settings.resuming import TRAINER, OwnSettings, record_overrides
from kerasrl.settings.run import CheckpointSettings, Override, RunSettings
from kerasrl.settings.structuring import Structurer
from kerasrl.settings.switching import switch_trainer
from kerasrl.settings.values import (
    KeyPath,
    Places,
    behavior_paths,
    merge,
    only,
    opened,
    show,
    to_untyped,
    value_at,
    without,
)
from kerasrl.system.files import user_path
from kerasrl.system.plugins import named_code, require_trusted, trust

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[str, Any] | RunSettings | None
FindOwn = Callable[[CheckpointSettings], Path | None]

_RESUMING = ("resume", "load_model", "resume_step")

MAX_BEHAVIORS = 256

_SECTIONS = ("hyperparameters", "network_settings", "reward_signals")


def load_settings(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    every_behavior: Mapping[str, Any] | None = None,
    may_use_editor: bool = False,
    assignments: Sequence[str] = (),
    find_own: FindOwn | None = None,
) -> RunSettings:
    """Reads a configuration. Faults raise ConfigError, and doubts are logged.

    Args:
        source: A YAML or JSON file, the data that one would hold, settings, or None for defaults.
        overrides: Nested like the file, and winning over it.
        every_behavior: Nested like a behavior, and winning over each one. Its `trainer_type`
            does what --trainer does.
        may_use_editor: Whether no `env_path` means the Unity Editor, of which there is one.
        assignments: What --set takes. They change the file, and the two kinds of override win.
        find_own: Finds the file with the stored settings of a run that is resumed.
    """
    written, name = _read(source)
    written = _upgraded(without(written, ["overrides"]), name)
    paths = behavior_paths(written)
    objects = [path for path in paths if isinstance(value_at(written, path), BehaviorSettings)]
    written = edited(written, [_as_written(path, value_at(written, path)) for path in objects])
    flags = _Flags(overrides or {}, every_behavior or {}, assignments)
    written = _without_other_start(written, flags.overrides)
    edits = flags.edits(written)

    stored: Mapping[str, Any] = {}
    earlier: Sequence[Override] = ()
    if find_own and (own := _own_settings(edited(written, edits), name, find_own)):
        stored = own.stored
        trust(*named_code(edited(written, edits)))
        if source is None:
            written, name, earlier = own.whole(edits), str(own.source), own.overrides
            edits = flags.edits(written)
        else:
            edits = [*own.earlier_edits(written, edits), *edits]

    trainer = next((edit for edit in edits if edit.path == (TRAINER,)), None)
    data = edited(written, [edit for edit in edits if edit is not trainer])
    with _Reporter(data, name).faults():
        data = with_inheritance(data, complete=[path[1] for path in objects if path[1:]])
        if trainer:
            data = switch_trainer(data, trainer, written, stored)
    data = {**data, "overrides": record_overrides(edits, written, earlier)}
    run = _checked(data, name, may_use_editor=may_use_editor)
    trust(*named_code(run))
    return run


def load_task(source: Source) -> RunSettings:
    """Loads a configuration without its behaviors, for playing an exported model.

    Reading a behavior would import the module that its `trainer_type` names.
    """
    data, name = _read(source)
    current = _upgraded(data, name, with_behaviors=False)
    task = without(current, ["default_settings", "behaviors", "overrides"])
    with _Reporter(task, name).faults() as reporter:
        run: RunSettings = Structurer(reporter.warn).structure(task, RunSettings)
    return run


def behavior_from_dict(data: Mapping[str, Any]) -> BehaviorSettings:
    """Loads one behavior's settings, as a checkpoint or a model holds them."""
    needed = {key: data.get(key) for key in ("trainer_type", "network_settings")}
    require_trusted(needed, "The checkpoint or model")
    with _Reporter(data, "").faults() as reporter:
        return Structurer(reporter.warn).structure(data, BehaviorSettings)


def read_configuration(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns a configuration file as plain data, read within the usual limits.

    Nothing is checked or imported, so it suits a run's stored `configuration.yaml`.
    """
    return to_untyped(_read(path)[0])


def _read(source: Source) -> tuple[Mapping[str, Any], str]:
    if source is None or isinstance(source, Mapping | RunSettings):
        return opened(source) or {}, ""
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"The configuration is a {type(source).__name__}. Give a file's path, a dict or a "
            "RunSettings; one behavior's settings go into RunSettings(default_settings=...)."
        )
    name = os.fspath(source)
    data = parse_document(read_file(user_path(name)), name)
    if not isinstance(data, Mapping):
        raise ConfigError(
            f"{name}, line 1: the content is {show(data)}, but a configuration has sections such "
            "as `behaviors:`. Is it the right file, and was it saved (as UTF-8)?"
        )
    return data, name


def _upgraded(
    data: Mapping[str, Any], name: str, *, with_behaviors: bool = True
) -> Mapping[str, Any]:
    with _Reporter(data, name).faults() as reporter:
        check_size(data)
        current = upgrade(data, reporter.warn, with_behaviors=with_behaviors)
    if current is not data:
        logger.warning(
            "%s is in a format from before ML-Agents 0.18, and was converted. "
            "`kerasrl check` prints it in today's form.",
            name or "The configuration",
        )
    return current


@attrs.frozen
class _Flags:
    """What today's command or call asks for."""

    overrides: Mapping[str, Any]
    every_behavior: Mapping[str, Any]
    assignments: Sequence[str]

    def edits(self, data: Mapping[str, Any]) -> list[Edit]:
        edits = [*read_assignments(self.assignments, data), *read_overrides(self.overrides)]
        general = list(read_overrides(self.every_behavior))
        trainer = [edit for edit in general if edit.path == ("trainer_type",)]
        others = [edit for edit in general if edit not in trainer]
        edits += for_every_behavior(others, edited(data, edits))
        return edits + [edit._replace(path=(TRAINER,)) for edit in trainer]


def _as_written(path: tuple[str, ...], behavior: BehaviorSettings) -> Edit:
    """Opens a behavior's object, without the defaults that its learner has filled in."""
    data = {
        field.name: getattr(behavior, field.name)
        for field in attrs.fields(BehaviorSettings)
        if field.name == "trainer_type"
        or not _is_default(getattr(behavior, field.name), field.default, behavior)
    }
    return Edit(path, data, is_typed=False)


def _is_default(value: Any, default: Any, behavior: BehaviorSettings) -> bool:
    try:
        return bool(value == default.factory(behavior))
    except (TypeError, ValueError):  # Hyperparameters without a default, or holding arrays.
        return False


def _without_other_start(
    data: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Drops the file's way of starting a run if the flags ask for one."""
    asked, given = overrides.get("checkpoint_settings", {}), opened(data.get("checkpoint_settings"))
    if isinstance(given, Mapping) and any(map(asked.get, (*_RESUMING, "initialize_from"))):
        return {**data, "checkpoint_settings": without(given, _RESUMING)}
    return data


def _own_settings(today: Mapping[str, Any], name: str, find_own: FindOwn) -> OwnSettings | None:
    """Reads the stored settings of the run that `today` resumes, if it resumes one."""
    silent = Structurer(lambda _: None)
    with _Reporter(today, name).faults():
        given = today.get("checkpoint_settings") or {}
        start = silent.structure(given, CheckpointSettings, "checkpoint_settings")
    if not (start.resume and (path := find_own(start))):
        return None
    try:
        stored, _ = _read(path)
        with _Reporter(stored, str(path)).faults():
            check_size(stored)
            overrides = silent.structure(
                stored.get("overrides") or (), tuple[Override, ...], "overrides"
            )
    except ConfigError as error:
        logger.warning("The run's own settings are left out, so repeat its flags. %s", error)
        return None
    return OwnSettings(path, stored, overrides, is_watched=start.inference)


def _checked(data: Mapping[str, Any], name: str, *, may_use_editor: bool) -> RunSettings:
    with _Reporter(data, name).faults() as reporter:
        run: RunSettings = Structurer(reporter.warn).structure(data, RunSettings)
        env = run.env_settings
        if may_use_editor and env.uses_editor and env.num_envs > 1:
            raise SettingError(
                ("env_settings", "num_envs"),
                f"is {env.num_envs}, but the Unity Editor is a single environment. "
                "Name a built player with --env, or use 1.",
            )
        for doubt in doubts(run):
            reporter.warn(doubt)
    return run


class _Reporter:
    """Puts the file and line, or the flag, in front of each fault."""

    def __init__(self, data: Mapping[str, Any], name: str) -> None:
        self._places = Places(data)
        self._name = name
        self._of_defaults: set[tuple[str, KeyPath]] = set()

    @contextlib.contextmanager
    def faults(self) -> Iterator["_Reporter"]:
        try:
            yield self
        except SettingError as error:
            raise ConfigError(self._describe(error)) from None

    def warn(self, doubt: SettingError) -> None:
        """Logs a doubt, unless it is about an inherited value and has been logged for that."""
        path, place = doubt.path, self._places.find(doubt.path)
        if path[:1] == ("default_settings",):
            self._of_defaults.add((place, path[1:]))
        if not (path[:1] == ("behaviors",) and (place, path[2:]) in self._of_defaults):
            logger.warning("%s", self._describe(doubt))

    def _describe(self, error: SettingError) -> str:
        place = self._places.find(error.path) or self._name
        return f"{place}: {error}" if place else str(error)


def check_size(data: Mapping[str, Any]) -> None:
    """Refuses a file that would be huge once each behavior has a copy of the defaults."""
    listed = data.get("behaviors")
    behaviors = listed if isinstance(listed, Mapping) else data
    if len(behaviors) > MAX_BEHAVIORS:
        raise SettingError(
            "behaviors",
            f"has {len(behaviors)} entries, and the limit is {MAX_BEHAVIORS}. "
            "Let default_settings cover those that are alike.",
        )
    defaults = [data.get("default_settings"), behaviors.get("default")]
    if len(behaviors) * _size(defaults) > MAX_VALUES:
        raise SettingError(
            "default_settings",
            f"passes the limit of {MAX_VALUES:,} values when copied into each behavior. "
            "Make it smaller.",
        )


def with_inheritance(data: Mapping[str, Any], complete: Collection[str]) -> Mapping[str, Any]:
    """Returns `data` with each behavior completed from `default_settings`.

    Args:
        complete: The behaviors that were given as objects, and so inherit nothing.
    """
    defaults, listed = data.get("default_settings"), data.get("behaviors")
    if not (isinstance(defaults, Mapping) and isinstance(listed, Mapping)):
        return data
    behaviors = {
        name: _inherit(name, own, defaults)
        if isinstance(own, Mapping) and name not in complete
        else own
        for name, own in listed.items()
    }
    return {**data, "behaviors": behaviors}


def _inherit(name: str, own: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Lays a behavior over the completed defaults, so it keeps `extrinsic`, as in ML-Agents.

    A behavior of another trainer type takes only the hyperparameters that it knows, and none if
    either learner does not share them.
    """
    implied = {"trainer_type": "ppo", "reward_signals": {"extrinsic": {}}}
    base = merge(implied, _without_empty_sections(defaults))
    with inside("default_settings", "trainer_type"):
        parent = algorithm_of(base["trainer_type"])
    with inside("behaviors", str(name), "trainer_type"):
        child = algorithm_of(own.get("trainer_type", base["trainer_type"]))
    derived = {"self_play": SelfPlaySettings, "hyperparameters": parent.settings}
    if child.settings is not parent.settings:
        del derived["hyperparameters"]
        given = base.get("hyperparameters")
        shares = child.shares_hyperparameters and parent.shares_hyperparameters
        base = without(base, ["demo_path", "hyperparameters"])
        if shares and isinstance(given, Mapping):
            base["hyperparameters"] = only(given, fields_by_key(child.settings))
    for key, kind in derived.items():
        if isinstance(own.get(key), Mapping) and (key in _SECTIONS or base.get(key) is not None):
            base[key] = _with_derived(key, opened(base.get(key, {})), kind)
    return merge(base, _without_empty_sections(own))


def _with_derived(key: str, section: Any, kind: type) -> Any:
    """Writes out the defaults that follow another setting, such as `beta_schedule`.

    In ML-Agents they follow `default_settings`, and not the behavior. Tuned files rely on that.
    """
    if not isinstance(section, Mapping):
        return section
    fields = fields_by_key(kind)
    known = only(section, fields)
    completed = Structurer(lambda _: None).structure(known, kind, "default_settings", key)
    derived = [name for name, x in fields.items() if getattr(x.default, "takes_self", False)]
    return without(only(opened(completed), derived), section) | dict(section)


def _without_empty_sections(behavior: Mapping[str, Any]) -> dict[str, Any]:
    return without(behavior, [key for key in _SECTIONS if behavior.get(key) is None])


def _size(data: Any) -> int:
    if isinstance(data, Mapping):
        data = list(data.values())
    return 1 + (sum(map(_size, data)) if isinstance(data, list) else 0)
