"""Deletes what a run's history has let go of. It deletes only names that a save gives."""

import logging
from collections.abc import Iterable
from pathlib import Path

from kerasrl.checkpoints.aside import abandon, list_paths
from kerasrl.checkpoints.checkpoint import DATA_FILES, DESCRIPTION
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.history import History
from kerasrl.checkpoints.manifests import BEST_MARK, Entry, manifest_path
from kerasrl.checkpoints.originals import has_torch_twin
from kerasrl.checkpoints.replay_files import is_block, replay_paths
from kerasrl.files import remove

logger = logging.getLogger(__name__)

_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


class Pruner:
    """Touches only the files that go, however many stay. What resists is tried again next time.

    Args:
        history: What the run resumed with. A crash may have kept any of it from being pruned.
        manifests: The serials of that history's saves.
    """

    def __init__(self, folder: RunFolder, history: History, manifests: Iterable[int]) -> None:
        self._folder = folder
        self._manifests = set(manifests)
        self._checkpoints: list[Entry] = []
        self._files = [
            path
            for entries in history.checkpoints.values()
            for entry in entries[:-2]
            for path in replay_paths(entry.path(folder.path))
        ]

    def prune(self, whole: History, kept: History, serial: int) -> None:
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
        ours = [*DATA_FILES, *blocks, BEST_MARK, DESCRIPTION]
        known = {*ours, *_LITTER}
        others = [file for file in files if file.name not in known]
        if others:
            logger.warning("No save accounts for %s.", list_paths(self._folder.path, others))
        if abandon(self._folder.path, others):
            return False
        return all(_delete(path / name) for name in ours) and _delete(path)


def _delete(path: Path) -> bool:
    try:
        remove(path)
    except OSError as error:
        logger.warning("Could not delete %s: %s.", path, error.strerror or error)
        return False
    return True
