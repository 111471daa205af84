"""Saves a whole run in one atomic act, and resumes from the newest save that is whole.

A save writes each behavior's checkpoint under a new name, then the manifest that names them, and
only then deletes anything. So a crash at any moment leaves every earlier save as it was.
"""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from kerasrl.checkpoints import pruning
from kerasrl.checkpoints.aside import move_aside, next_folder
from kerasrl.checkpoints.checkpoint import BehaviorState, SavedBehavior, write_checkpoint
from kerasrl.checkpoints.finding import find_checkpoint
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.manifests import Entry, History, Manifest, list_manifests, write_manifest
from kerasrl.checkpoints.resuming import SavedRun, choose_save
from kerasrl.checkpoints.variable_files import VariableWriter
from kerasrl.errors import CheckpointError
from kerasrl.files import remove, rename

__all__ = ["BehaviorState", "CheckpointStore", "SavedBehavior", "SavedRun", "find_checkpoint"]

logger = logging.getLogger(__name__)


class CheckpointStore:
    """One thread saves; any thread may ask what is kept."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._history = History()
        self._abandoned: list[Path] = []
        self._last_serial = max(list_manifests(folder.saves), default=0)
        self._writers: defaultdict[str, VariableWriter] = defaultdict(VariableWriter)
        self._pruning = threading.Lock()

    def resume(self, step: int | None = None) -> SavedRun:
        """The newest whole save, or the one at `step`. It is empty if the run never saved.

        Nothing on disk changes yet. The next save moves the saves that were passed over aside.
        """
        choice = choose_save(self._folder, step)
        self._history, self._abandoned = choice.history, choice.abandoned
        return choice.run

    def save(
        self,
        behaviors: Mapping[str, BehaviorState],
        run_state: Mapping[str, Any],
        *,
        numbered: Collection[str] = (),
        best: Collection[str] = (),
    ) -> None:
        """Saves all or nothing. A behavior of an earlier save that is not given is carried forward.

        Args:
            numbered: The behaviors whose checkpoint counts toward `keep_checkpoints`.
            best: The behaviors whose checkpoint stays until they have a better one.
        """
        if self._folder.is_read_only:
            return
        if self._last_serial and not self._history.manifests:
            self.resume()  # Or pruning would take the run's earlier checkpoints for leftovers.
        serial = self._last_serial + 1
        written: dict[str, Entry] = {}
        try:
            self._folder.saves.mkdir(parents=True, exist_ok=True)
            for name, state in behaviors.items():
                written[name] = self._write(name, state, serial, name in numbered, name in best)
            manifest = Manifest(serial, {**self._history.current, **written})
            write_manifest(self._folder.saves, manifest, run_state)
        except OSError as error:
            for entry in written.values():
                with contextlib.suppress(OSError):
                    remove(entry.path(self._folder.path))
            raise CheckpointError(
                f"Could not save the run in {self._folder.path}: {error.strerror or error}. "
                "Earlier checkpoints are whole. Make sure that the disk has room and is writable."
            ) from error
        self._last_serial = serial
        with self._pruning:
            self._history = History([*self._history.manifests, manifest]).pruned()
            self._prune()

    def numbered(self, behavior: str) -> list[Entry]:
        """The behavior's numbered checkpoints, oldest first."""
        return self._history.numbered(behavior)

    def best(self, behavior: str) -> Entry | None:
        return self._history.best(behavior)

    def newest(self, behavior: str) -> Entry | None:
        return self._history.current.get(behavior)

    def is_kept(self, behavior: str, step: int) -> bool:
        """Whether a numbered checkpoint of this step is kept. Waits for pruning to end."""
        with self._pruning:
            return any(entry.step == step for entry in self.numbered(behavior))

    def _write(
        self, behavior: str, state: BehaviorState, serial: int, is_numbered: bool, is_best: bool
    ) -> Entry:
        home = self._folder.behavior(behavior)
        draft = home / pruning.DRAFT
        name = pruning.free_name(home, state.step, serial, is_numbered=is_numbered, is_best=is_best)
        try:
            remove(draft)
            draft.mkdir(parents=True)
            checksum = write_checkpoint(
                draft,
                state,
                self._writers[behavior],
                behavior=behavior,
                serial=serial,
                is_numbered=is_numbered,
                is_best=is_best,
            )
            remove(home / name)  # Only a crashed attempt at this same serial can lie there.
            rename(draft, home / name)
        finally:
            with contextlib.suppress(OSError):
                remove(draft)
        return Entry(
            folder=home.name,
            name=name,
            checksum=checksum,
            serial=serial,
            step=state.step,
            reward=state.reward,
            time=time.time(),
            is_numbered=is_numbered,
            is_best=is_best,
            keep=state.settings.get("keep_checkpoints", 0),
        )

    def _prune(self) -> None:
        """The save has succeeded whatever happens here, and the next one tries again."""
        try:
            self._set_abandoned_aside()
            unneeded = pruning.unneeded_files(self._folder, self._history)
        except OSError as error:
            logger.warning("Could not tidy %s: %s.", self._folder.path, error)
            return
        for path in unneeded + pruning.unneeded_replays(self._folder, self._history):
            try:
                remove(path)
            except OSError as error:
                logger.warning("Could not delete %s: %s.", path, error.strerror or error)

    def _set_abandoned_aside(self) -> None:
        paths = self._abandoned
        # If this fails, the models' names may belong to new exports by the next attempt.
        self._abandoned = [path for path in paths if path.suffix != ".onnx"]
        if paths:
            target = next_folder(self._folder.path / ".abandoned")
            move_aside(self._folder.path, paths, target)
            logger.info("The saves that this run passed over were moved to %s.", target)
        self._abandoned = []
