"""Decides when a run is saved and its models exported, and what happens if that fails."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from kerasrl.data.alignment import as_fed_by
from kerasrl.data.specs import BehaviorSpec
from kerasrl.errors import CheckpointError, ExportError
from kerasrl.run.publishing import Export, Publisher
from kerasrl.run.remaining import unexported
from kerasrl.run.scores.best import BestTracker
from kerasrl.store.checkpoint import BehaviorState, open_checkpoint
from kerasrl.store.folder import RunFolder
from kerasrl.store.formats import DamagedError
from kerasrl.store.manifests import Entry
from kerasrl.store.saves import CheckpointStore
from kerasrl.store.status import TrainingStatus

logger = logging.getLogger(__name__)

RETRY_SECONDS = 15.0
BEST_EXPORT_SECONDS = 60.0
"""The least time between exports of the best model. Early on, every score is a new best."""
EARLIER_BEST = "earlier-best"

Capture = Callable[[], tuple[dict[str, BehaviorState], dict[str, Any]]]
"""Returns the state of every behavior that has any to save, and that of the run itself."""


class Saver:
    """Saves the run as it is, so a checkpoint has the step that its behavior has really reached.

    A save that fails does not stop training. It is tried again soon.
    """

    def __init__(
        self,
        folder: RunFolder,
        store: CheckpointStore,
        status: TrainingStatus,
        tracker: BestTracker,
        capture: Capture,
        *,
        autosave_seconds: float,
        on_saved: Callable[[], None],
    ) -> None:
        self._folder = folder
        self._store = store
        self._status = status
        self._tracker = tracker
        self._publisher = Publisher(folder, store, status)
        self._capture = capture
        self._on_saved = on_saved
        self._autosave_seconds = autosave_seconds
        self._next_autosave = time.monotonic() + autosave_seconds
        self._next_best_export = time.monotonic() + BEST_EXPORT_SECONDS
        self._unexported_best: set[str] = set()
        self._numbered: set[str] = set()  # The behaviors whose next checkpoint is a numbered one.
        self._due_at: dict[str, list[int]] = {}  # Of those that the interval asks for.
        self._labels: dict[str, list[str]] = {}  # Of those whose next checkpoint is kept for good.
        self._unexported_kept: list[Export] = []
        self._is_asked = False
        self._ever_saved: set[str] = set()  # By this process.
        self._is_failing = False

    def ask_for_checkpoint(self, behavior: str, *due_at: int) -> None:
        self._numbered.add(behavior)
        self._due_at.setdefault(behavior, []).extend(due_at)
        self._is_asked = True

    def save_if_asked(self) -> None:
        """Saves if a numbered checkpoint is due, or a behavior has a new best policy."""
        if self._is_asked or self._tracker.winners:
            self._try_saving()

    def save_numbered(self, behaviors: Collection[str]) -> None:
        """Saves at the Editor's Stop, and updates every model, as a long wait may follow."""
        self._numbered |= set(behaviors)
        self._try_saving()
        self._export_best()

    def save_unnumbered(self, *, held: str | None = None) -> bool:
        """Saves now, and postpones pending numbered checkpoints. Tells whether it worked.

        Args:
            held: A behavior whose checkpoint is kept for `make_held_best`.
        """
        return self._try_saving(with_numbered=False, held=held)

    def make_held_best(self, behavior: str, score: Mapping[str, Any]) -> bool:
        """Makes the evaluated checkpoint the best, with this score. Tells whether it worked."""
        try:
            self._store.make_held_best(score)
        except OSError as error:
            _report_unkept(behavior, error)
            return False
        self._unexported_best.add(behavior)
        self._next_autosave = time.monotonic()  # So that a manifest lists it.
        return True

    def keep_best(self, behavior: str) -> None:
        """Keeps the present best for good, under a name of its own, before a new search."""
        best = self._store.best(behavior)
        if best is None or EARLIER_BEST in best.labels or self._folder.is_read_only:
            return
        try:
            self._store.keep(behavior, best, EARLIER_BEST)
        except OSError as error:
            return _report_unkept(behavior, error)
        model = self._folder.shown(self._folder.kept_model(behavior, EARLIER_BEST, best.step))
        logger.info("The best model of '%s' so far is kept as %s.", behavior, model)
        self._unexported_kept.append(Export(behavior, best))
        self._next_autosave = time.monotonic()  # That save has it exported.

    def keep_passed(self, behaviors: Collection[str], lesson: str) -> None:
        """Saves now, and keeps these behaviors for good, as having passed `lesson`."""
        for name in behaviors:
            self._labels.setdefault(name, []).append(f"passed-{lesson}")
        if behaviors:
            self._try_saving()

    def save_if_due(self) -> None:
        now = time.monotonic()
        if now >= self._next_autosave:
            self._try_saving()
        if now >= self._next_best_export:
            self._export_best()

    def finish(self, behaviors: Collection[str], *, meanwhile: Callable[[], None]) -> None:
        """Saves a numbered checkpoint of each behavior, and waits for every export.

        Raises:
            CheckpointError, ExportError: The run's end is not safely on the disk.
        """
        try:
            if behaviors:
                self._numbered |= set(behaviors)
                self._save()
        finally:
            self._export_best()
            meanwhile()
            has_exported = self._publisher.close()
        if not has_exported:
            raise ExportError("The run is saved, but its final model is not exported: see above.")

    def _try_saving(self, *, with_numbered: bool = True, held: str | None = None) -> bool:
        try:
            self._save(with_numbered=with_numbered, held=held)
        except CheckpointError as error:
            self._tracker.note_save(has_worked=False)
            if not self._is_failing:
                logger.error("%s Training goes on, and saves as soon as it can.", error)
            self._is_failing = True
            self._next_autosave = time.monotonic() + min(RETRY_SECONDS, self._autosave_seconds)
        else:
            if self._is_failing:
                logger.info("Saving works again.")
            self._is_failing = False
        return not self._is_failing

    def _save(self, *, with_numbered: bool = True, held: str | None = None) -> None:
        numbered, due_at = (self._numbered, self._due_at) if with_numbered else (set(), {})
        self._is_asked &= not with_numbered
        tracker, (states, run_state) = self._tracker, self._capture()
        states = {name: tracker.stamp(name, state) for name, state in states.items()}
        best = set(tracker.winners)
        stopped = {name for name in numbered - due_at.keys() if not _is_at_end(states.get(name))}
        labels = {name: self._labels[name] for name in self._labels.keys() & states.keys()}
        self._store.save(
            states,
            run_state | tracker.save(),
            numbered=numbered,
            stopped=stopped,
            best=best,
            labels=labels,
            due_at=due_at,
            held=held,
        )
        tracker.note_save(has_worked=True)
        self._next_autosave = time.monotonic() + self._autosave_seconds
        self._unexported_best |= best

        saved = ((name, self._store.newest(name)) for name in sorted({*numbered, *labels}))
        exports = [
            Export(name, entry, is_served=name in numbered) for name, entry in saved if entry
        ]
        if self._folder.is_resumed:
            for name in sorted(states.keys() - self._ever_saved):
                exports += self._missed_exports(name, states[name].spec)
        exports += self._unexported_kept
        self._labels, self._unexported_kept = {}, []
        if with_numbered:
            self._numbered, self._due_at = set(), {}
        self._ever_saved |= states.keys()
        self._on_saved()
        self._publisher.publish(exports)

    def _missed_exports(self, name: str, game: BehaviorSpec) -> Iterator[Export]:
        """Yields the exports that a resume must make up for, after a kill or a deleted file.

        The best model is among them if it was made for another Unity package or order of sensors.
        """
        newest = self._store.numbered(name)[-1:]
        entries = unexported(self._folder, self._store, self._status, name)
        for kept in self._store.kept(name):
            models = (self._folder.kept_model(name, label, kept.step) for label in kept.labels)
            if kept not in entries and not all(model.exists() for model in models):
                entries.append(kept)
        best = self._store.best(name)
        if best and best not in entries and self._is_fed_otherwise(best, game):
            entries.append(best)
        for entry in entries:
            yield Export(name, entry, is_served=entry in newest, game=game)

    def _is_fed_otherwise(self, entry: Entry, game: BehaviorSpec) -> bool:
        try:
            then = open_checkpoint(entry.path(self._folder.path)).spec
        except DamagedError:
            return False
        return game.fits(then) and as_fed_by(game, then).to_json() != then.to_json()

    def _export_best(self) -> None:
        if self._unexported_best:
            bests = ((name, self._store.best(name)) for name in sorted(self._unexported_best))
            self._publisher.publish([Export(name, entry) for name, entry in bests if entry])
            self._unexported_best = set()
            self._next_best_export = time.monotonic() + BEST_EXPORT_SECONDS


def _is_at_end(state: BehaviorState | None) -> bool:
    return state is not None and state.step >= state.settings.get("max_steps", math.inf)


def _report_unkept(behavior: str, error: OSError) -> None:
    logger.error(
        "Could not keep the best model of '%s': %s. Make sure that the disk has room.",
        behavior,
        error.strerror or error,
    )
