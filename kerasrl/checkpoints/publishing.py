"""Exports models in the background, so that training never waits for the converter."""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from kerasrl.checkpoints.checkpoint import BehaviorState
from kerasrl.checkpoints.exporting import POLICY_PREFIX, PolicyCopy
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.manifests import Entry
from kerasrl.checkpoints.store import CheckpointStore
from kerasrl.errors import KerasRLError
from kerasrl.experience.specs import BehaviorSpec
from kerasrl.files import remove, write_atomically
from kerasrl.reporting.status import TrainingStatus

logger = logging.getLogger(__name__)

MAX_WAITING = 8
# Windows delivers Ctrl-C only between waits.
_WAIT_SECONDS = 0.1


@attrs.define(eq=False)
class _Export:
    behavior: str
    step: int
    weights: Mapping[str, np.ndarray]
    spec: BehaviorSpec
    settings: dict[str, Any]
    numbered: bool
    best: bool
    final: bool

    @property
    def is_served(self) -> bool:
        """Whether it becomes `<Behavior>.onnx` and a SavedModel version, which go together."""
        return self.numbered or self.final

    def is_same_model(self, other: "_Export") -> bool:
        return (self.behavior, self.step) == (other.behavior, other.step) and all(
            np.array_equal(value, other.weights[name]) for name, value in self.weights.items()
        )


class Publisher:
    """Turns saved states into models. Call `publish` after the save, and `close` at the end."""

    def __init__(
        self, folder: RunFolder, store: CheckpointStore, status: TrainingStatus | None = None
    ) -> None:
        self._folder = folder
        self._store = store
        self._status = status or TrainingStatus(folder.logs)
        self._changed = threading.Condition()
        self._waiting: list[_Export] = []
        self._is_closing = False
        self._final_failed = False
        self._policies: dict[str, PolicyCopy] = {}
        self._served: dict[str, _Export] = {}
        # A daemon, so that a second Ctrl-C need not wait for the converter.
        self._thread = threading.Thread(target=self._work, name="kerasrl-export", daemon=True)

    def publish(
        self,
        behavior: str,
        state: BehaviorState,
        *,
        numbered: bool = False,
        best: bool = False,
        final: bool = False,
    ) -> None:
        """Copies the policy's weights now. Waits only if many exports are waiting already."""
        if self._folder.is_read_only or not (numbered or best or final):
            return
        weights = {
            name: np.array(variable.numpy())
            for name, variable in state.variables.items()
            if name.startswith(f"{POLICY_PREFIX}/")
        }
        export = _Export(
            behavior, state.step, weights, state.spec, state.settings, numbered, best, final
        )
        if self._thread.ident is None:
            self._thread.start()
        with self._changed:
            self._absorb_waiting(export)
            while len(self._waiting) >= MAX_WAITING:
                self._changed.wait(_WAIT_SECONDS)
            self._waiting.append(export)
            self._changed.notify_all()

    def close(self) -> bool:
        """Waits for every export. False if a final one failed."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        while self._thread.is_alive():
            self._thread.join(_WAIT_SECONDS)
        return not self._final_failed

    def _absorb_waiting(self, new: _Export) -> None:
        """Lets `new` stand for waiting exports of its step, and for a best that it beats."""
        for old in self._waiting:
            if old.behavior != new.behavior:
                continue
            if old.step == new.step:
                new.numbered |= old.numbered
                new.best |= old.best
                new.final |= old.final
                old.numbered = old.best = old.final = False
            elif new.best:
                old.best = False
        self._waiting = [old for old in self._waiting if old.is_served or old.best]

    def _work(self) -> None:
        while export := self._next():
            try:
                self._export(export)
            except Exception as error:
                self._final_failed |= export.final
                logger.error(
                    "The model of '%s' at step %d was NOT exported: %s\nSaved checkpoints are not "
                    "affected. Once the cause is gone, `kerasrl export` exports any of them.",
                    export.behavior,
                    export.step,
                    error,
                    exc_info=not isinstance(error, KerasRLError | OSError),
                )
                export.best = False  # The best model on disk is still an earlier one.
            self._update_status(export)

    def _next(self) -> _Export | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closing)
            self._changed.notify_all()
            return self._waiting.pop(0) if self._waiting else None

    def _export(self, export: _Export) -> None:
        folder, behavior = self._folder, export.behavior
        numbered = folder.numbered_model(behavior, export.step)
        paths = [numbered] if export.numbered and self._store.is_kept(behavior, export.step) else []
        paths += [folder.best_model(behavior)] if export.best else []
        paths += [folder.model(behavior)] if export.is_served else []
        served = self._served.get(behavior)
        try:
            if served and served.is_same_model(export) and folder.model(behavior).exists():
                model = folder.model(behavior).read_bytes()
                for path in paths:
                    write_atomically(path, model)
            else:
                self._convert(export, paths)
        finally:
            # The checkpoint may have been pruned while its model was being made.
            if export.numbered and not self._store.is_kept(behavior, export.step):
                with contextlib.suppress(OSError):
                    remove(numbered)
        logger.log(logging.INFO if export.is_served else logging.DEBUG, "Exported %s", paths[0])

    def _convert(self, export: _Export, paths: list[Path]) -> None:
        behavior = export.behavior
        if behavior not in self._policies:
            self._policies[behavior] = PolicyCopy(behavior, export.spec, export.settings)
        policy = self._policies[behavior]
        keep = policy.kept_versions
        if export.is_served:
            self._served.pop(behavior, None)
            policy.export(export.weights, export.step, paths, self._folder.serving(behavior), keep)
            self._served[behavior] = export
        else:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as unserved:
                policy.export(export.weights, export.step, paths, Path(unserved), keep)

    def _update_status(self, export: _Export) -> None:
        """Lists only models that exist, so that a script can open whatever it finds there."""
        folder, behavior = self._folder, export.behavior
        models = [
            (entry, folder.numbered_model(behavior, entry.step))
            for entry in self._store.numbered(behavior)
        ]
        listed = [self._describe(entry, model) for entry, model in models if model.exists()]
        self._status.set(behavior, "checkpoints", listed)

        served = self._served.get(behavior)
        if served:
            entries = [*self._store.numbered(behavior), self._store.newest(behavior)]
            final = next((e for e in reversed(entries) if e and e.step == served.step), None)
            description = final and self._describe(final, folder.model(behavior))
            self._status.set(behavior, "final_checkpoint", description)

        best, model = self._store.best(behavior), folder.best_model(behavior)
        if not best or not model.exists():
            self._status.set(behavior, "best_checkpoint", None)
        elif export.best and best.step == export.step:
            self._status.set(behavior, "best_checkpoint", self._describe(best, model))
        self._status.write()

    def _describe(self, entry: Entry, model: Path) -> dict[str, Any]:
        return {
            "steps": entry.step,
            "file_path": str(model),
            "reward": entry.reward,
            "creation_time": entry.time,
            # Spelt as in ML-Agents, whose file users' scripts read.
            "auxillary_file_paths": [str(entry.path(self._folder.path))],
        }
