"""Deletes what a run's history has let go of, and finds the files that it does not account for.

Only names that a save gave are ever deleted. Anything else in the way is moved aside.
"""

import contextlib
import filecmp
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerasrl.errors import CheckpointError
from kerasrl.store.checkpoint import DATA_FILES, DESCRIPTION, SavedBehavior, open_checkpoint
from kerasrl.store.folder import (
    RunFolder,
    best_model_path,
    kept_model_path,
    model_path,
    numbered_model_path,
)
from kerasrl.store.manifests import BEST_MARK, KEPT_MARK, CheckpointHistory, Entry, manifest_path
from kerasrl.store.originals import has_torch_twin, is_original
from kerasrl.store.replay_files import is_block, replay_paths
from kerasrl.system.files import remove

logger = logging.getLogger(__name__)

_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


class Pruner:
    """Touches only the files that go, however many stay. What resists is tried again next time.

    Args:
        history: What the run resumed with. A crash may have kept any of it from being pruned.
        manifests: The serials of that history's saves.
    """

    def __init__(
        self, folder: RunFolder, history: CheckpointHistory, manifests: Iterable[int]
    ) -> None:
        self._folder = folder
        self._manifests = set(manifests)
        self._checkpoints: list[Entry] = []
        self._files = [
            path
            for entries in history.checkpoints.values()
            for entry in entries[:-2]
            for path in replay_paths(entry.path(folder.path))
        ]

    def prune(self, whole: CheckpointHistory, kept: CheckpointHistory, serial: int) -> None:
        """Deletes what is in `whole` but not in `kept`, after the save `serial`.

        Models go first and manifests last, so that a resume recognises whatever a crash leaves.
        """
        for behavior, entries in whole.checkpoints.items():
            steps = {entry.step for entry in entries if entry.is_numbered}
            steps -= {entry.step for entry in kept.numbered(behavior)}
            models = [self._folder.numbered_model(behavior, step) for step in steps]
            self._files += [model for model in models if not has_torch_twin(model)]
            for entry in entries[-3:-2]:
                self._files += replay_paths(entry.path(self._folder.path))
            staying = {entry.serial for entry in kept.entries(behavior)}
            self._checkpoints += [entry for entry in entries if entry.serial not in staying]
        self._files = [path for path in dict.fromkeys(self._files) if not _delete(path)]
        self._checkpoints = [e for e in self._checkpoints if not self._delete_checkpoint(e)]

        needed = {entry.serial for entries in kept.checkpoints.values() for entry in entries}
        needed |= {entry.serial for entry in self._checkpoints}
        needed.add(max(self._manifests, default=serial))
        for unneeded in sorted(self._manifests - needed):
            if _delete(manifest_path(self._folder.saves, unneeded)):
                self._manifests.remove(unneeded)
        self._manifests.add(serial)

    def _delete_checkpoint(self, entry: Entry) -> bool:
        """Whatever else lies in its folder, a sync tool's conflict copy perhaps, is moved aside."""
        path = entry.path(self._folder.path)
        if path.is_symlink():
            return _delete(path)
        files = list(path.glob("*"))
        blocks = [file.name for file in files if is_block(file.name)]
        ours = [*DATA_FILES, *blocks, BEST_MARK, KEPT_MARK, DESCRIPTION]
        known = {*ours, *_LITTER}
        others = [file for file in files if file.name not in known]
        if others:
            logger.warning("No save accounts for %s.", self._folder.listed(others))
        if self._folder.abandon(others):
            return False
        return all(_delete(path / name) for name in ours) and _delete(path)


def find_strays(home: Path, kept: Sequence[Entry], named: Sequence[Entry] = ()) -> list[Path]:
    """Finds what a later save could overwrite, or a reader could take for the run's own.

    Args:
        home: A behavior's folder.
        kept: The checkpoints that the behavior goes on with, oldest first.
        named: All of its checkpoints that a manifest names, whether or not they are on the disk.
    """
    stem = re.escape(home.name)
    kinds = f"{stem}|best|kept|evaluated|autosave"
    our_name = re.compile(rf"({kinds})-[0-9]+(\.[0-9]+)?|{stem}-[0-9]+\.onnx")
    known = {entry.name for entry in kept}
    known |= {numbered_model_path(home, entry.step).name for entry in kept if entry.is_numbered}
    newest = kept[-1].serial if kept else 0
    best = max((entry.serial for entry in kept if entry.is_best), default=0)

    strays: list[Path] = []
    seen: list[Entry | SavedBehavior] = [*named]
    for path in sorted(home.glob("[!.]*")):
        if path.name not in known and not has_torch_twin(path):
            saved = _described(path)
            # A user's copy of a checkpoint stays, unless it would pass for the newest.
            if our_name.fullmatch(path.name) or (saved and kept and saved.serial > newest):
                strays.append(path)
                seen += [saved] if saved else []

    abandoned = [entry for entry in named if entry.serial > newest]
    strays += [kept_model_path(home, label, x.step) for x in abandoned for label in x.labels]
    if not best or any(other.is_best and other.serial > best for other in seen):
        strays.append(best_model_path(home))
    if not kept or (any(other.serial > newest for other in seen) and not _has_twin(home)):
        strays.append(model_path(home))
    return [path for path in strays if path.exists() and not is_original(home.parent, path)]


def find_copies(home: Path, kept: Sequence[Entry]) -> list[Path]:
    """Finds the checkpoints in a behavior's folder that are not among those `kept`."""
    known = {entry.name for entry in kept}
    paths = (path.parent for path in home.glob(f"[!.]*/{DESCRIPTION}"))
    return sorted(path for path in paths if path.name not in known)


def _described(path: Path) -> SavedBehavior | None:
    try:
        return open_checkpoint(path)
    except CheckpointError:
        return None


def _has_twin(home: Path) -> bool:
    """Whether the newest model is a numbered one too, so that overwriting it loses nothing."""
    with contextlib.suppress(OSError):
        return any(filecmp.cmp(model_path(home), x, shallow=False) for x in home.glob("*.onnx"))
    return False


def _delete(path: Path) -> bool:
    try:
        remove(path)
    except OSError as error:
        logger.warning("Could not delete %s: %s.", path, error.strerror or error)
        return False
    return True
