"""Saves a whole run in one atomic act, and resumes from the newest save that is whole.

A save writes each behavior's checkpoint under a new name, then the manifest that names them, and
only then deletes anything. So a crash at any moment leaves every earlier save as it was.
"""

import contextlib
import errno
import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kerasrl.errors import CheckpointError
from kerasrl.store.checkpoint import (
    BehaviorState,
    VariableWriter,
    open_checkpoint,
    write_checkpoint,
)
from kerasrl.store.folder import RunFolder
from kerasrl.store.formats import write_document
from kerasrl.store.manifests import (
    BEST_MARK,
    KEPT_MARK,
    Entry,
    Manifest,
    list_manifests,
    write_manifest,
)
from kerasrl.store.originals import torch_checksum
from kerasrl.store.pruning import CheckpointHistory, Pruner, find_strays
from kerasrl.store.resuming import SavedRun, choose_save
from kerasrl.system.files import remove, rename

logger = logging.getLogger(__name__)

_DRAFT = ".saving"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class CheckpointStore:
    """A run's checkpoints. One thread saves, and any thread may ask what is kept."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._history = CheckpointHistory()
        self._pruner = Pruner(folder, self._history, ())
        self._abandoned: list[Path] = []
        self._has_resumed = False
        self._last_serial = max(list_manifests(folder.saves), default=0)
        self._writers: defaultdict[str, VariableWriter] = defaultdict(VariableWriter)
        self._pruning = threading.Lock()

    def resume(self, step: int | None = None, *, required: Collection[str] = ()) -> SavedRun:
        """Returns the newest whole save, or the one at `step`. It is empty if there is none.

        Nothing on disk changes yet. The next save moves aside the saves that were passed over,
        and the checkpoints and models that no save accounts for.

        Args:
            required: The behaviors that the run cannot go on without, if it has saved them.
                Any other is left out once its checkpoints are gone.
        """
        choice = choose_save(self._folder, step, required)
        self._history, self._abandoned = choice.history, choice.abandoned
        self._pruner = Pruner(self._folder, choice.history, choice.manifests)
        self._has_resumed = True
        return choice.run

    def save(
        self,
        behaviors: Mapping[str, BehaviorState],
        run_state: Mapping[str, Any],
        *,
        numbered: Collection[str] = (),
        stopped: Collection[str] = (),
        best: Collection[str] = (),
        labels: Mapping[str, Sequence[str]] | None = None,
        due_at: Mapping[str, Sequence[int]] | None = None,
        held: str | None = None,
    ) -> None:
        """Saves all or nothing. A behavior of an earlier save that is not given is carried forward.

        Args:
            numbered: The behaviors whose checkpoint counts toward `keep_checkpoints`.
            stopped: Those of them that are numbered only because the user has stopped.
            best: The behaviors whose checkpoint stays until they have a better one.
            labels: Those whose checkpoint stays for good, and what its models are called.
            due_at: The multiples of `checkpoint_interval` that each has passed since the last save.
            held: The behavior whose checkpoint stays until another is held, for `make_held_best`.
        """
        if self._folder.is_read_only:
            return
        if self._last_serial and not (self._has_resumed or self._history.checkpoints):
            self.resume()  # Or the run's earlier checkpoints would be taken for strays.
        serial = self._last_serial + 1
        written: dict[str, Entry] = {}
        try:
            self._make_room(behaviors, is_full=False)
            self._folder.saves.mkdir(parents=True, exist_ok=True)
            # A name that has become free since the resume may be taken by this very save.
            strays = [path for path in self._abandoned if path.exists()]
            strays += self._strays_of_newcomers(behaviors)
            for name, state in behaviors.items():
                entry = Entry(
                    folder=self._folder.behavior(name).name,
                    name=_DRAFT,
                    checksum="",
                    serial=serial,
                    step=state.step,
                    reward=state.reward,
                    time=time.time(),
                    is_numbered=name in numbered,
                    is_best=name in best,
                    keep=state.settings.get("keep_checkpoints", 0),
                    due_at=tuple((due_at or {}).get(name, ())),
                    is_stop=name in stopped,
                    labels=tuple((labels or {}).get(name, ())),
                )
                written[name] = self._write(name, state, entry, is_held=name == held)
            manifest = Manifest(serial, {**self._history.current, **written})
            write_manifest(self._folder.saves, manifest, run_state)
        except OSError as error:
            for entry in written.values():
                with contextlib.suppress(OSError):
                    remove(entry.path(self._folder.path))
            if error.errno in _DISK_FULL and self._make_room(behaviors, is_full=True):
                kinds = {"numbered": numbered, "stopped": stopped, "best": best}
                return self.save(
                    behaviors, run_state, **kinds, labels=labels, due_at=due_at, held=held
                )
            raise CheckpointError(
                f"Could not save the run in {self._folder.shown(self._folder.path)}: "
                f"{error.strerror or error}. "
                "Earlier checkpoints are whole. Make sure that the disk has room and is writable."
            ) from error
        self._last_serial = serial
        with self._pruning:
            whole = self._history.extended(written, held)
            self._history = whole.pruned()
            stuck = self._folder.abandon(list(dict.fromkeys(strays)))
            # By the next attempt, a model's name may belong to a new export.
            self._abandoned = [path for path in stuck if path.suffix != ".onnx"]
            self._pruner.prune(whole, self._history, serial)

    def make_held_best(self, score: Mapping[str, Any]) -> None:
        """Makes the held checkpoint its behavior's best. Raises OSError if the disk refuses."""
        assert self._history.held
        behavior, serial = self._history.held
        entry = next(x for x in self._history.entries(behavior) if x.serial == serial)
        write_document(entry.path(self._folder.path) / BEST_MARK, score)
        self._history = self._history.replaced(behavior, attrs.evolve(entry, is_best=True))

    def keep(self, behavior: str, entry: Entry, label: str) -> None:
        """Keeps a checkpoint for good. Raises OSError if the disk refuses."""
        entry = attrs.evolve(entry, labels=(*entry.labels, label))
        write_document(entry.path(self._folder.path) / KEPT_MARK, {"labels": entry.labels})
        self._history = self._history.replaced(behavior, entry)

    def kept(self, behavior: str) -> list[Entry]:
        """Returns the behavior's checkpoints that are never pruned, oldest first."""
        return self._history.kept(behavior)

    def numbered(self, behavior: str) -> list[Entry]:
        """Returns the behavior's numbered checkpoints, oldest first."""
        return self._history.numbered(behavior)

    def best(self, behavior: str) -> Entry | None:
        return self._history.best(behavior)

    def newest(self, behavior: str) -> Entry | None:
        entries = self._history.entries(behavior)
        return entries[-1] if entries else None

    def is_kept(self, behavior: str, step: int) -> bool:
        """Tells whether a numbered checkpoint of this step is kept. Waits for pruning to end."""
        with self._pruning:
            return any(entry.step == step for entry in self.numbered(behavior))

    def _make_room(self, behaviors: Mapping[str, BehaviorState], *, is_full: bool) -> bool:
        """Deletes saved replays if the weights need their room. Returns whether any went."""
        has_freed = False
        for name, state in behaviors.items():
            folders = (entry.path(self._folder.path) for entry in self._history.entries(name))
            with contextlib.suppress(OSError):
                has_freed |= bool(state.replay and state.replay.make_room(folders, is_full=is_full))
        return has_freed

    def _strays_of_newcomers(self, behaviors: Collection[str]) -> list[Path]:
        """Returns the files that lie under the names of behaviors which have no save yet."""
        homes = [self._folder.behavior(x) for x in behaviors if not self._history.entries(x)]
        paths = [path for home in homes for path in find_strays(home, ())]
        if unnamed := [path for path in paths if path not in self._abandoned]:
            logger.warning("No save accounts for %s.", self._folder.listed(unnamed))
        return paths

    def _write(self, behavior: str, state: BehaviorState, entry: Entry, *, is_held: bool) -> Entry:
        """Writes the draft that `entry` describes, and returns the entry under its final name."""
        previous, opened = self.newest(behavior), None
        with contextlib.suppress(CheckpointError):  # Then the replay shares no blocks with it.
            opened = open_checkpoint(previous.path(self._folder.path)) if previous else None
        if previous and previous.step == state.step:
            # This one may take its place.
            is_stop = entry.is_stop and (previous.is_stop or not previous.is_numbered)
            entry = attrs.evolve(entry, due_at=(*previous.due_at, *entry.due_at), is_stop=is_stop)
        draft = entry.path(self._folder.path)
        home = draft.parent
        kinds = {"kept": entry.labels, "best": entry.is_best, "evaluated": is_held}
        unnumbered = next((kind for kind, applies in kinds.items() if applies), "autosave")
        kind = home.name if entry.is_numbered else unnumbered
        name = _free_name(home, f"{kind}-{state.step}", entry.serial)
        try:
            remove(draft)
            draft.mkdir(parents=True)
            checksum = write_checkpoint(
                draft,
                state,
                self._writers[behavior],
                previous=opened,
                behavior=behavior,
                serial=entry.serial,
                is_numbered=entry.is_numbered,
                is_best=entry.is_best,
                due_at=entry.due_at,
                mlagents_checksum=torch_checksum(home),
            )
            if entry.labels:
                write_document(draft / KEPT_MARK, {"labels": entry.labels})
            rename(draft, home / name)
        finally:
            with contextlib.suppress(OSError):
                remove(draft)
        return attrs.evolve(entry, name=name, checksum=checksum)


def _free_name(home: Path, name: str, serial: int) -> str:
    """Returns `name`, or adds the serial if it is taken: a checkpoint is never replaced."""
    names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(serial)))
    return next(choice for choice in names if not (home / choice).exists())
