"""Chooses the save that a run goes on from. Changes nothing on disk."""

import contextlib
import itertools
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.store.checkpoint import DESCRIPTION, SavedBehavior, open_checkpoint
from kerasrl.store.folder import ABANDONED, RunFolder, run_path
from kerasrl.store.formats import DamagedError
from kerasrl.store.manifests import Entry, Manifest, list_manifests, read_manifest
from kerasrl.store.originals import find_torch_files, is_superseded
from kerasrl.store.pruning import CheckpointHistory, find_copies, find_strays

logger = logging.getLogger(__name__)


@attrs.frozen
class SavedRun:
    """The state and the checkpoints that a run resumes with. Both are empty for a new run."""

    run_state: dict[str, Any]
    behaviors: Mapping[str, SavedBehavior]

    @property
    def resumes(self) -> int:
        """How many processes have trained this run before."""
        return self.run_state.get("resumes", -1) + 1

    def step(self, behavior: str) -> int:
        return self.behaviors[behavior].step


class ResumePoint(NamedTuple):
    """The save that a run resumes from, and what that means for the other files.

    Attributes:
        manifests: The serials of the saves that led there.
        abandoned: The files of later and of damaged saves, and those that no save accounts for.
    """

    run: SavedRun
    history: CheckpointHistory
    manifests: list[int]
    abandoned: list[Path]


class CannotResume(ConfigError):
    """The network or the scene has changed. A new run, `next_id`, can start from this one."""

    def __init__(self, problem: str, *, run_id: str, results_dir: str) -> None:
        ids = (f"{run_id}-{number}" for number in itertools.count(2))
        self.problem, self.run_id = problem, run_id
        self.next_id = next(x for x in ids if not os.path.lexists(run_path(results_dir, x)))
        super().__init__(
            f"{problem} start a new run from this one, with --run-id {self.next_id} "
            f"--initialize-from {run_id} in place of --resume."
        )


def choose_save(folder: RunFolder, step: int | None, required: Collection[str]) -> ResumePoint:
    """Chooses the newest whole save, or the newest with a checkpoint of, or due at, `step`.

    A behavior that ML-Agents has saved since the newest is left out of it.
    """
    paths = list_manifests(folder.saves)
    if not paths and (step is None or find_torch_files(folder.path)):
        _check_never_saved(folder)
        return ResumePoint(SavedRun({}, {}), CheckpointHistory(), [], [])

    manifests, damaged = [], {}
    for serial, path in paths.items():
        try:
            manifests.append(read_manifest(path)[0])
        except DamagedError as error:
            damaged[serial] = str(error)
    saves = _Saves(folder, manifests, required)

    problems: list[str] = []
    for manifest in manifests[::-1] if step is None else saves.at_step(step):
        try:
            behaviors = saves.open(manifest, is_exact=step is not None)
        except DamagedError as error:
            problems.append(str(error))
            continue
        problems += [text for n, text in damaged.items() if step is None and n > manifest.serial]
        if problems:
            logger.warning("%s Falling back to %s.", _listed(problems), manifest.describe())
        elif step is not None and len(behaviors) > 1:
            logger.info("Going back to %s.", manifest.describe())
        _warn_of_differences(folder, manifest, behaviors)
        if step is None:
            behaviors = {name: x for name, x in behaviors.items() if not is_superseded(x)}
        history = saves.history(behaviors)
        serials = [other.serial for other in manifests if other.serial <= manifest.serial]
        abandoned = sorted(set(folder.saves.glob("save-*")) - {paths[n] for n in serials})
        abandoned += saves.strays(manifest, history)
        if not folder.is_read_only:
            _report_strays(folder, history, abandoned)
        run = SavedRun(read_manifest(paths[manifest.serial])[1], behaviors)
        return ResumePoint(run, history, serials, abandoned)

    which = "" if step is None else f" at step {step}"
    raise CheckpointError(
        f"The run in {folder.shown(folder.path)} has no whole save{which}. "
        f"{_listed([*problems, *damaged.values()])} Restore the folder from a backup, start a new "
        "run with init_path set to a checkpoint that is whole, or start over with --force."
    )


class _Saves:
    """The checkpoints that a run's manifests name, and which of them are on the disk."""

    def __init__(
        self, folder: RunFolder, manifests: Sequence[Manifest], required: Collection[str]
    ) -> None:
        self._folder = folder
        self._manifests = manifests
        self._required = required
        named: dict[str, dict[tuple[int, str], Entry]] = {}
        for manifest in manifests:
            for behavior, entry in manifest.entries.items():
                named.setdefault(behavior, {})[entry.serial, entry.checksum] = entry
        self._named = {name: [known[key] for key in sorted(known)] for name, known in named.items()}
        self._present = {
            behavior: list(filter(self._is_present, entries))
            for behavior, entries in self._named.items()
        }

    def at_step(self, step: int) -> list[Manifest]:
        """Returns the saves that still hold every behavior, and one of them at `step`, best first.

        A behavior that has finished stays at its step through later saves.
        """
        made = [
            (entry, manifest)
            for manifest in self._manifests
            for entry in manifest.entries.values()
            if entry.serial == manifest.serial and self._exists(entry)
        ]
        whole = [(entry, manifest) for entry, manifest in made if not self._pruned(manifest)]
        matches = [(x, manifest) for x, manifest in whole if step in (x.step, *x.due_at)]
        if not matches:
            partial = [manifest for x, manifest in made if step in (x.step, *x.due_at)]
            problem = "no checkpoint of that step. The steps that it keeps"
            if partial:
                gone = ", ".join(f"'{name}'" for name in self._pruned(partial[-1]))
                problem = f"that step, but not {gone} as of then. The steps that are whole"
            steps = ", ".join(map(str, sorted({entry.step for entry, _ in whole}))) or "none"
            run = self._folder.shown(self._folder.path)
            raise ConfigError(f"--resume-step {step}: the run in {run} keeps {problem}: {steps}.")
        matches.sort(key=lambda match: (match[0].is_numbered, match[0].serial), reverse=True)
        return [manifest for _, manifest in matches]

    def open(self, manifest: Manifest, *, is_exact: bool) -> dict[str, SavedBehavior]:
        """Opens a save's checkpoints. Raises DamagedError if the run cannot go on from it.

        Args:
            is_exact: No earlier checkpoint may stand in for that of a behavior which was resting.
        """
        behaviors, lacking = {}, {}
        for name, entry in manifest.entries.items():
            try:
                behaviors[name] = self._open_whole(entry)
            except DamagedError as error:
                lacking[name] = error
        for name, problem in lacking.items():
            is_carried = manifest.entries[name].serial < manifest.serial
            is_removed = self._is_removed(name)
            is_retired = is_carried and is_removed  # It had left the game before its folder went.
            if not behaviors or not (is_removed or (is_carried and not is_exact)):
                raise problem
            if earlier := self._last_whole(name, manifest.serial):
                behaviors[name] = earlier
            elif name in self._required and not is_retired:
                raise CheckpointError(
                    f"'{name}' has no whole checkpoint left. {problem} Restore "
                    f"{self._folder.shown(self._folder.behavior(name))}, or take '{name}' out of "
                    "the configuration to go on without it."
                )
        return {name: behaviors[name] for name in manifest.entries if name in behaviors}

    def history(self, behaviors: Mapping[str, SavedBehavior]) -> CheckpointHistory:
        return CheckpointHistory(
            {
                name: [entry for entry in self._present[name] if entry.serial <= saved.serial]
                for name, saved in behaviors.items()
            }
        )

    def strays(self, chosen: Manifest, history: CheckpointHistory) -> list[Path]:
        """Returns the files to move aside. A behavior that the run has dropped keeps its own."""
        paths = []
        for behavior, entries in self._named.items():
            kept = history.entries(behavior)
            if kept or entries[-1].serial > chosen.serial:
                paths += find_strays(self._folder.behavior(behavior), kept, entries)
        return paths

    def _exists(self, entry: Entry) -> bool:
        return entry.path(self._folder.path).exists()

    def _is_removed(self, behavior: str) -> bool:
        return not any(map(self._exists, self._named[behavior]))

    def _pruned(self, manifest: Manifest) -> list[str]:
        """Returns the behaviors that have checkpoints, but not that of this save."""
        gone = (name for name, entry in manifest.entries.items() if not self._exists(entry))
        return [name for name in gone if not self._is_removed(name)]

    def _last_whole(self, behavior: str, serial: int) -> SavedBehavior | None:
        for entry in reversed(self._present[behavior]):
            with contextlib.suppress(DamagedError):
                if entry.serial <= serial:
                    return self._open_whole(entry)
        return None

    def _is_present(self, entry: Entry) -> bool:
        try:
            return open_checkpoint(entry.path(self._folder.path)).checksum == entry.checksum
        except CheckpointError:
            return False

    def _open_whole(self, entry: Entry) -> SavedBehavior:
        saved = open_checkpoint(entry.path(self._folder.path))
        if saved.checksum != entry.checksum:
            raise DamagedError(f"{saved.path} is not the checkpoint that was saved there.")
        saved.verify()
        return saved


def _check_never_saved(folder: RunFolder) -> None:
    """Refuses checkpoints without any manifest, unless an interrupted first save left them."""
    for path in folder.path.glob(f"[!.]*/[!.]*/{DESCRIPTION}"):
        with contextlib.suppress(DamagedError):
            if folder.saves.is_dir() and open_checkpoint(path.parent).serial == 1:
                continue
        raise CheckpointError(
            f"The run in {folder.shown(folder.path)} has checkpoints, but "
            f"{folder.shown(folder.saves)}, which lists its saves, is missing or empty. Restore "
            "that folder, or start from the weights under a new --run-id, with --initialize-from."
        )
    if not find_torch_files(folder.path):
        logger.warning(
            "The run in %s ended before its first save, so it starts from step 0.",
            folder.shown(folder.path),
        )


def _warn_of_differences(
    folder: RunFolder, manifest: Manifest, behaviors: Mapping[str, SavedBehavior]
) -> None:
    for name, entry in manifest.entries.items():
        if name not in behaviors:
            logger.warning(
                "%s is gone or has no whole checkpoint, so the run goes on without '%s', which was "
                "at step %d. Should it appear again, it starts from step 0.",
                folder.shown(folder.behavior(name)),
                name,
                entry.step,
            )
        elif behaviors[name].serial != entry.serial:
            logger.warning(
                "The last checkpoint of '%s', at step %d, is damaged. It goes on from step %d.",
                name,
                entry.step,
                behaviors[name].step,
            )


def _report_strays(
    folder: RunFolder, history: CheckpointHistory, abandoned: Sequence[Path]
) -> None:
    if abandoned:
        logger.warning(
            "These do not belong to the saves that the run goes on from, so its next save moves "
            "them to %s: %s.",
            folder.shown(folder.path / ABANDONED),
            folder.listed(abandoned),
        )
    copies = [
        path
        for behavior, entries in history.checkpoints.items()
        for path in find_copies(folder.behavior(behavior), entries)
        if path not in abandoned
    ]
    if copies:
        logger.info("These copies are left as they are: %s.", folder.listed(copies))


def _listed(problems: list[str]) -> str:
    return " ".join(list(dict.fromkeys(problems))[:3])
