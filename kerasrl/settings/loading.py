"""From a file or a dict to RunSettings, with the place of every fault."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from kerasrl.errors import ConfigError
from kerasrl.files import user_path
from kerasrl.plugins import named_code, require_trusted, trust
from kerasrl.settings.advice import doubts
from kerasrl.settings.assignments import assign, read_assignments
from kerasrl.settings.behaviors import BehaviorSettings
from kerasrl.settings.document import parse_document
from kerasrl.settings.inheritance import check_size, inherit
from kerasrl.settings.old_formats import upgrade
from kerasrl.settings.run import RunSettings
from kerasrl.settings.sections import Places, merge, without
from kerasrl.settings.stand_ins import stand_in
from kerasrl.settings.structuring import Structurer
from kerasrl.settings.switching import switch_trainer, with_hyperparameters
from kerasrl.settings.text import read_file
from kerasrl.settings.validation import SettingError, as_mapping, inside
from kerasrl.settings.values import is_nothing, show, to_untyped

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[str, Any] | RunSettings | None


def load_settings(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    every_behavior: Mapping[str, Any] | None = None,
    may_use_editor: bool = False,
    assignments: Sequence[str] = (),
) -> RunSettings:
    """Reads a configuration. Faults raise ConfigError, and doubts are logged.

    Args:
        source: A YAML or JSON file, the data that one would hold, settings, or None for defaults.
        overrides: Nested like the file, and winning over it.
        every_behavior: Nested like a behavior, and winning over each one. Its `trainer_type`
            does what --trainer does.
        may_use_editor: Whether no `env_path` means the Unity Editor, of which there is one.
        assignments: What --set takes. They change the file, and the two kinds of override win.
    """
    data, name = _read(source)
    data = _upgraded(data, name)
    changes = read_assignments(assignments, data)
    # --trainer sets the file's hyperparameters aside, and those of --set are for the new trainer.
    is_switched = "trainer_type" in (every_behavior or {})
    late = [change for change in changes if is_switched and change.sets_hyperparameters]
    early = [change.emptied() if change in late else change for change in changes]
    current = _override(assign(data, early), overrides or {})
    with _Reporter(assign(current, late), name, every_behavior).faults() as reporter:
        run = _structure(current, every_behavior or {}, Structurer(reporter.warn))
        if late:
            run = with_hyperparameters(run, current, assign({}, late), Structurer(reporter.warn))
        env = run.env_settings
        if may_use_editor and env.uses_editor and env.num_envs > 1:
            raise SettingError(
                ("env_settings", "num_envs"),
                f"is {env.num_envs}, but the Unity Editor is a single environment. "
                "Name a built player with --env, or use 1.",
            )
        for doubt in doubts(run):
            reporter.warn(doubt)
    trust(*named_code(run))
    return run


def load_task(source: Source) -> RunSettings:
    """A configuration without its behaviors, for playing a model that is already exported.

    Reading a behavior would import the module that its `trainer_type` names.
    """
    data, name = _read(source)
    current = _upgraded(data, name, with_behaviors=False)
    task = without(current, ["default_settings", "behaviors"])
    with _Reporter(task, name).faults() as reporter:
        run: RunSettings = Structurer(reporter.warn).structure(task, RunSettings)
    return run


def behavior_from_dict(data: Mapping[str, Any]) -> BehaviorSettings:
    """The inverse of `settings_to_dict` for one behavior, as a checkpoint or a model holds it."""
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
        return _as_data(source) or {}, ""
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


def _override(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """A way of starting that is asked for now replaces the one in the file."""
    asked, written = overrides.get("checkpoint_settings"), data.get("checkpoint_settings")
    if isinstance(asked, Mapping) and isinstance(written, Mapping):
        resuming = ("resume", "load_model", "resume_step")
        if any(asked.get(key) for key in (*resuming, "initialize_from")):
            data = {**data, "checkpoint_settings": without(written, resuming)}
    sections = {key: _as_data(value) if key in overrides else value for key, value in data.items()}
    return merge(sections, overrides)


def _as_data(value: Any) -> Any:
    """Opens a settings object by one level, so that objects in `env_kwargs` stay what they are."""
    return attrs.asdict(value, recurse=False) if attrs.has(type(value)) else value


def _structure(
    data: Mapping[str, Any], every_behavior: Mapping[str, Any], structurer: Structurer
) -> RunSettings:
    if "trainer_type" in every_behavior:
        as_written = _structure(data, without(every_behavior, ["trainer_type"]), structurer)
        return switch_trainer(as_written, every_behavior["trainer_type"], data)
    limit = every_behavior.get("max_steps")
    if stand_in(BehaviorSettings, "max_steps", limit) is not limit:  # ML-Agents has no such flag.
        raise SettingError(("default_settings", "max_steps"), f"is {limit}. Write 1 or more.")
    written_defaults, listed = data.get("default_settings"), data.get("behaviors")
    with inside("behaviors"):
        behaviors = {} if is_nothing(listed) else dict(as_mapping(listed))
    if is_nothing(written_defaults):
        written_defaults = {} if every_behavior and not behaviors else None
    defaults = None
    if written_defaults is not None:
        changed = _change(written_defaults, every_behavior)
        defaults = structurer.structure(changed, BehaviorSettings, "default_settings")
    for name, behavior in behaviors.items():
        with inside("behaviors", str(name)):
            complete = inherit(behavior, written_defaults, defaults) if defaults else behavior
        behaviors[name] = _change(complete, every_behavior)
    resolved = {**data, "default_settings": defaults, "behaviors": behaviors}
    return structurer.structure(resolved, RunSettings)


def _change(behavior: Any, changes: Mapping[str, Any]) -> Any:
    data = _as_data(behavior) if changes else behavior
    return merge(data, changes) if isinstance(data, Mapping) else data


class _Reporter:
    """Puts the file and line, or the flag, in front of each fault."""

    def __init__(self, data: Mapping[str, Any], name: str, every_behavior: Any = None) -> None:
        self._places = Places(data)
        self._behavior_flags = Places(every_behavior)
        self._name = name

    @contextlib.contextmanager
    def faults(self) -> Iterator["_Reporter"]:
        try:
            yield self
        except SettingError as error:
            raise ConfigError(self._describe(error)) from None

    def warn(self, doubt: SettingError) -> None:
        logger.warning("%s", self._describe(doubt))

    def _describe(self, error: SettingError) -> str:
        in_behavior = error.path[1:] if error.path[:1] == ("default_settings",) else error.path[2:]
        flag = self._behavior_flags.find(in_behavior)
        place = flag or self._places.find(error.path) or self._name
        return f"{place}: {error}" if place else str(error)
