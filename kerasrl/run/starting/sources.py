"""Finds the checkpoint that each behavior starts from: the run's own, or another run's.

Either may be ML-Agents'. None of this needs TensorFlow or the game, so a refusal comes before the
prompt to press Play. `weights.py` then gives a trainer that checkpoint's weights.
"""

import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kerasrl.envs.kinds import find_kind
from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.run.curriculum import Curriculum
from kerasrl.run.self_play import SelfPlay
from kerasrl.settings import (
    BehaviorSettings,
    CheckpointSettings,
    Parameter,
    RunSettings,
    behavior_from_dict,
    changed_settings,
    dump_settings,
    settings_to_dict,
)
from kerasrl.settings.loading import read_configuration
from kerasrl.store.checkpoint import SavedBehavior
from kerasrl.store.finding import find_checkpoint
from kerasrl.store.folder import RunFolder, checkpoint_folders
from kerasrl.store.mlagents_runs import choose_torch_file, open_torch_checkpoint
from kerasrl.store.open_run import OpenRun
from kerasrl.store.originals import (
    NEWEST,
    copy_originals,
    find_originals,
    find_torch_files,
    is_superseded,
)
from kerasrl.store.resuming import CannotResume, SavedRun
from kerasrl.store.saves import CheckpointStore
from kerasrl.system.files import safe_name, user_path, write_atomically

logger = logging.getLogger(__name__)

# The network settings that weights, once trained, do not depend on.
_FREE_NETWORK_SETTINGS = ("deterministic", "sequence_length", "initialization", "initial_log_std")

Change = tuple[str, object, object]
"""A key, its value then, and its value today."""


def find_saves(settings: RunSettings, folder: RunFolder, store: CheckpointStore) -> SavedRun:
    """Returns what a resume goes on from, whoever saved each behavior last. Changes nothing."""
    step = settings.checkpoint_settings.resume_step
    saved, theirs = store.resume(step, required=settings.behaviors), find_torch_files(folder.path)
    files = {name: paths for name, paths in theirs.items() if name not in saved.behaviors}
    if not files:
        return saved
    step = None if saved.run_state else step
    steps = sorted({x for paths in files.values() for x in paths if x is not None})
    if step not in (None, *steps):
        raise ConfigError(
            f"--resume-step {step}: the run in {folder.shown(folder.path)} keeps no checkpoint of "
            f"that step. The steps that it keeps: {', '.join(map(str, steps)) or 'none'}."
        )
    originals, imported = RunFolder(find_originals(folder.path) or folder.path), {}
    for name, paths in files.items():
        today = settings.behaviors.get(name) or settings.default_settings or BehaviorSettings()
        path = choose_torch_file(paths, step)
        imported[name] = open_torch_checkpoint(path, name, today, originals)
    run_state = saved.run_state
    if len(files) == len(theirs):  # Or we have trained on since ML-Agents last did.
        progress = _mlagents_progress(settings, imported.values(), originals)
        run_state = progress | {"resumes": saved.resumes}
    return SavedRun(run_state, {**saved.behaviors, **imported})


def secure_start(settings: RunSettings, folder: OpenRun) -> None:
    """Records how the run began, and copies ML-Agents' files. Call before any other write."""
    if folder.is_read_only:
        return
    try:
        if folder.is_resumed and find_torch_files(folder.path) and not find_originals(folder.path):
            logger.info(
                "ML-Agents saved this run last. Its checkpoints and curves stay where they are, "
                "and the files that training replaces have been copied to %s.",
                folder.shown(copy_originals(folder.path)),
            )
        is_retyped = settings.checkpoint_settings.initialize_from and not folder.saves.exists()
        if not folder.is_resumed or is_retyped or not folder.start.exists():
            source = _initialize_from(settings.checkpoint_settings, folder)
            given = attrs.evolve(settings.checkpoint_settings, initialize_from=source)
            began = attrs.evolve(settings, checkpoint_settings=given)
            write_atomically(folder.start, dump_settings(began))
    except OSError as error:
        raise CheckpointError(
            f"Could not write in {folder.shown(folder.path)}: {error.strerror or error}. "
            "Nothing of the run has changed. Make sure that the disk has room."
        ) from error


class WeightSources:
    """Finds the checkpoint that `init_path` or --initialize-from means for each behavior.

    Args:
        has_saves: The run is under way, so the other run serves only behaviors that come late.
    """

    def __init__(self, run: RunSettings, folder: OpenRun, *, has_saves: bool) -> None:
        self._run = run
        self._folder = folder
        self._has_saves = has_saves
        other = _initialize_from(run.checkpoint_settings, folder)
        self._other = folder.source(other) if other else None

    def find(
        self, name: str, settings: BehaviorSettings, *, expected: Collection[str]
    ) -> SavedBehavior | None:
        """Returns the checkpoint that a behavior starts from, or None if it starts afresh.

        Args:
            expected: The behaviors that the environment has shown, or is configured to have.
        """
        path, defaults = self._other, self._run.default_settings
        if settings.init_path:
            path = self._resolve(name, user_path(settings.init_path))
        if path is None:
            return None
        held = {*RunFolder(path).behaviors(), *find_torch_files(path)}
        is_its_own = settings.init_path not in (None, defaults and defaults.init_path)
        is_gone = self._has_saves and not settings.init_path and not path.exists()
        # Without behaviors, it is a behavior's folder or a checkpoint, meant for whoever asks.
        if held & {name, safe_name(name)} or not (held or is_gone):
            return _open(path, name, name, settings)
        is_unmatched = not self._has_saves and held.isdisjoint(expected) and not self._may_grow()
        is_renamed = is_unmatched and len(expected) == 1
        if len(held) == 1 and (is_renamed or (is_its_own and len(self._run.behaviors) == 1)):
            logger.info("'%s' is taken to be a new name for '%s', in %s.", name, *held, path)
            return _open(path, next(iter(held)), name, settings)
        if is_its_own or is_unmatched:
            raise ConfigError(
                f"The run in {path} has no behavior {name!r}, only "
                f"{', '.join(map(repr, sorted(held)))}. Check that it is the run that you mean. To "
                f"start {name!r} from one of those, set its init_path to that behavior's folder."
            )
        logger.warning(
            "%s has no behavior '%s', so that one starts afresh. If it was renamed, stop, and set "
            "its init_path to the old behavior's folder.",
            path,
            name,
        )
        return None

    def _may_grow(self) -> bool:
        """Tells whether a behavior that the configuration does not list may still come."""
        run = self._run
        takes_any = run.default_settings is not None or not run.behaviors
        return takes_any and find_kind(run.env_settings.env_path).has_late_behaviors

    def _resolve(self, name: str, path: Path) -> Path:
        """Locates an `init_path`. As in ML-Agents, a bare name is in the other run's behavior."""
        if self._other and len(path.parts) == 1 and not path.exists():
            home = RunFolder(self._other).behaviors().get(name, self._other / safe_name(name))
            return home / path
        return self._folder.relocated(path)


def changes_since(saved: SavedBehavior, settings: BehaviorSettings) -> list[Change]:
    """Returns the settings that differ from those of a checkpoint."""
    then = settings_to_dict(behavior_from_dict(saved.settings))
    return changed_settings(then, settings_to_dict(settings))


def changes_network(key: str) -> bool:
    return key.startswith("network_settings.") and not key.endswith(_FREE_NETWORK_SETTINGS)


def check_same_network(
    saved: SavedBehavior, settings: BehaviorSettings, run: CheckpointSettings
) -> None:
    """Raises CannotResume if the learner has changed, or a setting that the weights depend on."""
    changes = changes_since(saved, settings)
    if fatal := [c for c in changes if changes_network(c[0]) or c[0] == "trainer_type"]:
        was = saved.settings["trainer_type"]
        flag = f" (with --trainer {was}, say)" if was != settings.trainer_type else ""
        raise refusal(
            f"'{saved.behavior}' cannot be resumed, since its network is no longer the one that "
            f"was trained:\n{listed(fatal)}\nChange that back{flag}. Or, to keep all that still "
            "fits,",
            settings,
            run,
        )


def refusal(problem: str, settings: BehaviorSettings, run: CheckpointSettings) -> CannotResume:
    # They describe how this run began, and would outweigh --initialize-from.
    stale = [key for key in ("init_path", "init_mapping") if getattr(settings, key)]
    problem += f" remove its {' and '.join(stale)}, and" if stale else ""
    return CannotResume(problem, run_id=run.run_id, results_dir=run.results_dir)


def listed(changes: Sequence[Change]) -> str:
    def shown(value: object) -> str:
        return (
            "absent" if value is None else "present" if isinstance(value, Mapping) else str(value)
        )

    return "\n".join(f"  {key} was {shown(old)}, now {shown(new)}" for key, old, new in changes)


def _initialize_from(given: CheckpointSettings, folder: OpenRun) -> str | None:
    """Returns --initialize-from as it was typed now, or else when the run began."""
    if given.initialize_from:
        source = folder.source(given.initialize_from)
        if (moved := folder.relocated(source)) != source:
            return str(moved)
        # On a resume, the run's own name means the past that --force moved aside.
        if not folder.is_resumed or not source.resolve().is_relative_to(folder.path.resolve()):
            return given.initialize_from
    if not folder.is_resumed:
        return None
    # Runs of earlier releases have it in their saves, or before the first in their configuration.
    if not folder.start.exists():
        for _, run_state in folder.whole_saves(newest_first=True):
            return run_state.get("initialize_from")
    with contextlib.suppress(ConfigError, LookupError, TypeError):
        began = read_configuration(folder.start if folder.start.exists() else folder.configuration)
        source = began["checkpoint_settings"]["initialize_from"]
        return None if source is None or find_torch_files(folder.path) else str(source)
    return None


def _open(path: Path, was: str, name: str, settings: BehaviorSettings) -> SavedBehavior:
    """Opens the checkpoint of the behavior `was`. A folder stands for whoever saved it last."""
    if path.suffix == ".pt" and path.is_file():
        return open_torch_checkpoint(path, name, settings)
    homes = (path / (was if was in find_torch_files(path) else safe_name(was)), path)
    home = next((x for x in homes if (x / NEWEST).is_file()), None)
    if home is None or checkpoint_folders(home):
        ours = find_checkpoint(path, was)
        if home is None or not is_superseded(ours):
            return ours
    return open_torch_checkpoint(home / NEWEST, name, settings)


def _mlagents_progress(
    settings: RunSettings, behaviors: Collection[SavedBehavior], originals: RunFolder
) -> dict[str, Any]:
    """Returns the run's own state, as far as ML-Agents has recorded it."""
    lessons = {}
    for name, parameter in settings.environment_parameters.items():
        charted = [x.counters["lessons"][name] for x in behaviors if name in x.counters["lessons"]]
        if charted:
            lessons[name] = _lesson(name, parameter, max(int(max(charted)), 0), originals)
        elif len(parameter.curriculum) > 1:
            logger.warning("ML-Agents left no lesson of '%s', so it starts at its first.", name)
    return {
        "curriculum": Curriculum(settings.environment_parameters).save() | {"lessons": lessons},
        "self_play": SelfPlay(settings.env_settings.seed).save(),
    }


def _lesson(name: str, parameter: Parameter, number: int, run: RunFolder) -> Mapping[str, Any]:
    """Returns a lesson's number and the name that it had then: lessons may have been added."""
    title = parameter.curriculum[min(number, len(parameter.curriculum) - 1)].name
    with contextlib.suppress(ConfigError, LookupError, TypeError):
        then = read_configuration(run.configuration)
        title = str(then["environment_parameters"][name]["curriculum"][number]["name"])
    return {"number": number, "name": title}
