"""Makes a run's models from its checkpoints, while training goes on.

A model is made from what is on the disk, so it holds what its checkpoint holds. And a file is only
ever replaced by the model of a later save, so the order in which exports end does not matter.
"""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from kerasrl.data.alignment import as_fed_by
from kerasrl.data.specs import BehaviorSpec
from kerasrl.errors import KerasRLError
from kerasrl.export.exporter import POLICY_PREFIX, PolicyCopy
from kerasrl.export.onnx_file import entity_inputs
from kerasrl.export.unity_check import write_package_files
from kerasrl.store.checkpoint import SavedBehavior, open_checkpoint
from kerasrl.store.folder import RunFolder
from kerasrl.store.manifests import Entry
from kerasrl.store.saves import CheckpointStore
from kerasrl.store.status import TrainingStatus
from kerasrl.system.background import Executor, wait_for
from kerasrl.system.files import newest_model, remove, write_model

logger = logging.getLogger(__name__)

MAX_PENDING = 8  # Beyond so many jobs, training waits for the oldest.


class Export(NamedTuple):
    """A checkpoint to export: as its numbered model, its kept ones, and the best if it is that.

    Attributes:
        is_served: It also becomes `<Behavior>.onnx` and a SavedModel version, which go together.
        game: The behavior as the game has it now, if the checkpoint is from before a resume.
    """

    behavior: str
    entry: Entry
    is_served: bool = False
    game: BehaviorSpec | None = None


class _Model(NamedTuple):
    saved: SavedBehavior
    weights: Mapping[str, np.ndarray]

    def is_same(self, other: "_Model") -> bool:
        return (
            self.saved.step == other.saved.step
            and _is_built_alike(self.saved, other.saved)
            and all(np.array_equal(x, other.weights[name]) for name, x in self.weights.items())
        )


class Publisher:
    """Exports models in the background. Call `publish` after each save, and `close` at the end."""

    def __init__(
        self,
        folder: RunFolder,
        store: CheckpointStore,
        status: TrainingStatus,
        background: Executor | None = None,
    ) -> None:
        self._folder = folder
        self._store = store
        self._status = status
        self._background = background or Executor("export")
        self._to_serve: dict[Path, int] = {}  # The save that each `<Behavior>.onnx` should hold.
        # The rest belongs to the background.
        self._written: dict[Path, int] = {}  # The save that each file holds.
        self._served: dict[str, _Model] = {}
        self._policies: dict[str, tuple[SavedBehavior, PolicyCopy]] = {}
        self._listed: dict[str, dict[int, dict[str, Any]]] = {}  # By behavior, then by save.

    def publish(self, exports: Sequence[Export]) -> None:
        """Queues these exports, and then the writing of the status file."""
        pending = self._background.pending
        # A job that has yet to start will write the status.
        if self._folder.is_read_only or (len(pending) > 1 and not exports):
            return
        for behavior, entry, is_served, _ in exports:
            if is_served:
                self._to_serve[self._folder.model(behavior)] = entry.serial
        wait_for(pending[:-MAX_PENDING])
        self._background.submit(self._export_all, exports)

    def close(self) -> bool:
        """Waits for every export. Returns False if a `<Behavior>.onnx` is not the newest."""
        self._background.close()
        return all(self._written.get(path) == serial for path, serial in self._to_serve.items())

    def _export_all(self, exports: Sequence[Export]) -> None:
        for export in exports:
            try:
                self._export(export)
            except (Exception, SystemExit) as error:  # A user's encoder may call sys.exit.
                if self._paths(export):  # Or its checkpoint was pruned while it was being read.
                    _report_failure(export, error)
        try:
            for behavior in {export.behavior for export in exports}:
                self._list_numbered(behavior)
            self._status.write()
        except Exception as error:
            logger.warning("The list of exported models was not updated: %s", error)

    def _paths(self, export: Export) -> list[Path]:
        """Returns the files that should hold this model, and do not."""
        (behavior, entry, is_served, _), folder, paths = export, self._folder, []
        if any(kept.serial == entry.serial for kept in self._store.numbered(behavior)):
            paths.append(folder.numbered_model(behavior, entry.step))
            paths += [folder.model(behavior)] if is_served else []
        if (best := self._store.best(behavior)) and best.serial == entry.serial:
            paths.append(folder.best_model(behavior))
        for kept in self._store.kept(behavior):
            if kept.serial == entry.serial:
                paths += [folder.kept_model(behavior, label, kept.step) for label in kept.labels]
        return [path for path in paths if self._written.get(path, 0) < entry.serial]

    def _export(self, export: Export) -> None:
        (behavior, entry, _, game), folder = export, self._folder
        if not (paths := self._paths(export)):
            return
        numbered = folder.numbered_model(behavior, entry.step)
        model = _read_model(entry.path(folder.path), game)
        try:
            self._write(behavior, model, paths)
        finally:
            # The checkpoint may have been pruned while its model was being made.
            if numbered in paths and not self._store.is_kept(behavior, entry.step):
                with contextlib.suppress(OSError):
                    remove(numbered)
        self._written |= dict.fromkeys(paths, entry.serial)
        for path in {folder.model(behavior), folder.best_model(behavior)}.intersection(paths):
            if model.saved.spec.target.is_unity and entity_inputs(model.saved.spec):
                write_package_files(path)
        # A file that was held open stays listed as it is, so that a resume writes it.
        replaced = [path for path in paths if newest_model(path) == path]
        if (path := folder.model(behavior)) in replaced:
            self._status.set(behavior, "final_checkpoint", self._describe(entry, path))
        if (path := folder.best_model(behavior)) in replaced:
            reward = {"reward": model.saved.score.get("reward")}
            self._status.set(behavior, "best_checkpoint", self._describe(entry, path) | reward)
            self._status.write()  # At once: the next export may take long.
        level = logging.INFO if numbered in paths else logging.DEBUG
        logger.log(level, "Exported %s", folder.shown(newest_model(paths[0])))

    def _write(self, behavior: str, model: _Model, paths: Sequence[Path]) -> None:
        served, served_path = self._served.get(behavior), self._folder.model(behavior)
        if served and served.is_same(model) and served_path.exists():
            content = newest_model(served_path).read_bytes()
            for path in paths:
                write_model(path, content)
            return
        policy = self._policy(behavior, model.saved)
        convert = functools.partial(policy.export, model.weights, model.saved.step, paths)
        if served_path in paths:
            self._served.pop(behavior, None)
            convert(self._folder.serving(behavior), policy.kept_versions)
            self._served[behavior] = model
        else:
            convert(None, None)

    def _policy(self, behavior: str, saved: SavedBehavior) -> PolicyCopy:
        """Returns a policy that fits the checkpoint. It is reused, as its first export is slow."""
        kept = self._policies.get(behavior)
        if kept is None or not _is_built_alike(kept[0], saved):
            self._policies[behavior] = saved, PolicyCopy(behavior, saved.spec, saved.settings)
        return self._policies[behavior][1]

    def _list_numbered(self, behavior: str) -> None:
        """Lists in the status the numbered models that exist, so a script can open any of them."""
        known, listed = self._listed.get(behavior, {}), {}
        for entry in self._store.numbered(behavior):
            if entry.serial in known:
                listed[entry.serial] = known[entry.serial]
            elif (path := self._folder.numbered_model(behavior, entry.step)).exists():
                listed[entry.serial] = self._describe(entry, path) | {"due_at": list(entry.due_at)}
        self._listed[behavior] = listed
        self._status.set(behavior, "checkpoints", list(listed.values()))
        if not self._store.best(behavior) or not self._folder.best_model(behavior).exists():
            self._status.set(behavior, "best_checkpoint", None)

    def _describe(self, entry: Entry, model: Path) -> dict[str, Any]:
        return {
            "steps": entry.step,
            "file_path": str(self._folder.shown(model)),
            "reward": entry.reward,
            "creation_time": entry.time,
            # Spelt as in ML-Agents, whose file users' scripts read.
            "auxillary_file_paths": [str(self._folder.shown(entry.path(self._folder.path)))],
        }


def _read_model(checkpoint: Path, game: BehaviorSpec | None) -> _Model:
    saved = open_checkpoint(checkpoint)
    saved.verify()
    if game and game.fits(saved.spec):
        saved = attrs.evolve(saved, spec=as_fed_by(game, saved.spec))
    values = saved.read_variables().items()
    return _Model(saved, {name: x for name, x in values if name.startswith(f"{POLICY_PREFIX}/")})


def _is_built_alike(one: SavedBehavior, other: SavedBehavior) -> bool:
    """Whether both have one network. Specs are compared as stored: `==` leaves out the target."""
    first, second = ((x.spec.to_json(), x.settings, x.learner_version) for x in (one, other))
    return first == second


def _report_failure(export: Export, error: BaseException) -> None:
    logger.error(
        "The model of '%s' at step %d was NOT exported: %s\nSaved checkpoints are not "
        "affected. Once the cause is gone, `kerasrl export` exports any of them.",
        export.behavior,
        export.entry.step,
        error,
        exc_info=None if isinstance(error, KerasRLError | OSError) else error,
    )
