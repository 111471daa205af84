"""When a run is saved and its models exported, and what happens if that fails."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from kerasrl.checkpoints.checkpoint import BehaviorState, open_checkpoint
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.publishing import Publisher
from kerasrl.checkpoints.store import CheckpointStore
from kerasrl.errors import CheckpointError, ExportError
from kerasrl.reporting.status import TrainingStatus
from kerasrl.training.remaining import is_best_exported

logger = logging.getLogger(__name__)

RETRY_SECONDS = 15.0
BEST_EXPORT_SECONDS = 60.0
"""Early on, every summary is the best so far. Converting each would slow training down."""

Capture = Callable[[], tuple[dict[str, BehaviorState], dict[str, Any]]]
"""The state of every behavior that has any to save, and of the run itself."""


class Saver:
    """A save that fails does not stop training. It is tried again soon."""

    def __init__(
        self,
        folder: RunFolder,
        store: CheckpointStore,
        status: TrainingStatus,
        capture: Capture,
        *,
        best_rewards: Mapping[str, float],
        autosave_seconds: float,
        on_saved: Callable[[], None],
    ) -> None:
        self._folder = folder
        self._store = store
        self._status = status
        self._publisher = Publisher(folder, store, status)
        self._capture = capture
        self._on_saved = on_saved
        # After a return to an earlier save, the checkpoint that held its record may be gone.
        self._best_rewards = {
            name: min(reward, best.reward)
            for name, reward in best_rewards.items()
            if (best := store.best(name)) and best.reward is not None
        }
        self._autosave_seconds = autosave_seconds
        self._next_autosave = time.monotonic() + autosave_seconds
        self._next_best_export = time.monotonic() + BEST_EXPORT_SECONDS
        self._unexported_best: dict[str, BehaviorState] = {}
        self._owed: set[str] = set()  # Numbered checkpoints that could not be saved in their turn.
        self._ever_saved: set[str] = set()  # By this process.
        self._is_failing = False

    def save_milestone(self, name: str, step: int, *, numbered: bool, reward: float | None) -> None:
        """Saves, if the step just passed has a checkpoint or the best mean reward so far."""
        self._owed |= {name} if numbered else set()
        is_best = reward is not None and reward > self._best_rewards.get(name, -math.inf)
        if numbered or is_best:
            self._try_saving({name: step}, {name: reward} if is_best else {})

    def save_numbered(self, behaviors: Collection[str]) -> None:
        """Brings every model up to date too, as a wait of any length may follow."""
        self._owed |= set(behaviors)
        self._try_saving({}, {})
        self._export_best()

    def hasten_autosave(self) -> None:
        self._next_autosave = time.monotonic()

    def save_if_due(self) -> None:
        now = time.monotonic()
        if now >= self._next_autosave:
            self._try_saving({}, {})
        if self._unexported_best and now >= self._next_best_export:
            self._export_best()

    def forget_best(self) -> None:
        """Lets the next summary be the best, as when the task has become harder."""
        self._best_rewards = {}

    def finish(self, behaviors: Collection[str], *, meanwhile: Callable[[], None]) -> None:
        """Saves these behaviors for the last time, and runs `meanwhile` while they are exported.

        Raises:
            CheckpointError, ExportError: The run's end is not safely on the disk.
        """
        try:
            if behaviors:
                self._owed |= set(behaviors)
                self._save({}, {}, final=True)
        finally:
            self._export_best()
            meanwhile()
            has_exported = self._publisher.close()
        if not has_exported:
            raise ExportError("The run is saved, but its final model is not exported: see above.")

    def _try_saving(self, steps: Mapping[str, int], best: Mapping[str, Any]) -> None:
        try:
            self._save(steps, best, final=False)
        except CheckpointError as error:
            if not self._is_failing:
                logger.error("%s Training goes on, and saves as soon as it can.", error)
            self._is_failing = True
            self._next_autosave = time.monotonic() + min(RETRY_SECONDS, self._autosave_seconds)
        else:
            if self._is_failing:
                logger.info("Saving works again.")
            self._is_failing = False

    def _save(self, steps: Mapping[str, int], best: Mapping[str, float], *, final: bool) -> None:
        states, run_state = self._capture()
        # A delivery overshoots a milestone by a few steps, which no update has to have seen.
        states |= {name: attrs.evolve(states[name], step=step) for name, step in steps.items()}
        best_rewards = {**self._best_rewards, **best}
        run_state["best_rewards"] = best_rewards
        self._store.save(states, run_state, numbered=self._owed, best=list(best))
        self._best_rewards = best_rewards
        self._next_autosave = time.monotonic() + self._autosave_seconds
        for name in best:
            self._unexported_best[name] = _policy_as_it_is(states[name])
        for name in states.keys() - self._ever_saved - best.keys():
            self._recover_best(name)
        self._ever_saved |= states.keys()
        for name in sorted(self._owed):
            self._publisher.publish(name, states[name], numbered=True, final=final)
        self._owed = set()
        self._on_saved()

    def _recover_best(self, name: str) -> None:
        """Makes up for a best model that a kill cut off, or that went with abandoned saves."""
        entry = self._store.best(name)
        if entry is None or is_best_exported(self._folder, self._store, self._status, name):
            return
        try:
            saved = open_checkpoint(entry.path(self._folder.path))
            saved.verify(replay=False)
            values = saved.read_variables()
        except CheckpointError as error:
            logger.warning("%s The best model of '%s' cannot be exported again.", error, name)
            return
        self._unexported_best[name] = BehaviorState(
            saved.step, _policy_part(values), {}, {}, saved.spec, saved.settings, saved.reward
        )

    def _export_best(self) -> None:
        for name, state in self._unexported_best.items():
            self._publisher.publish(name, state, best=True)
        self._unexported_best = {}
        self._next_best_export = time.monotonic() + BEST_EXPORT_SECONDS


def _policy_as_it_is(state: BehaviorState) -> BehaviorState:
    return attrs.evolve(state, variables=_policy_part(state.variables), arrays={})


def _policy_part(values: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """Copies, which training does not change."""
    names = [name for name in values if name.startswith("policy/")]
    return {name: tf.constant(np.asarray(values[name]).copy()) for name in names}
