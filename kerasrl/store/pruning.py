"""Decides which checkpoints stay, deletes the others, and finds files that no save accounts for.

Only names that a save gave are ever deleted. Anything else in the way is moved aside.
"""

import bisect
import contextlib
import filecmp
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import attrs

from kerasrl.errors import CheckpointError
from kerasrl.store.checkpoint import DATA_FILES, DESCRIPTION, SavedBehavior, open_checkpoint
from kerasrl.store.folder import (
    RunFolder,
    best_model_path,
    kept_model_path,
    model_path,
    numbered_model_path,
)
from kerasrl.store.manifests import BEST_MARK, KEPT_MARK, Entry, manifest_path
from kerasrl.store.originals import has_torch_twin, is_original
from kerasrl.store.replay_files import is_block, replay_paths
from kerasrl.system.files import remove

logger = logging.getLogger(__name__)

_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
# Whole moments take room by the square of the number of behaviors, so only this many have them all.
_MAX_BEHAVIORS = 8


@attrs.frozen
class CheckpointHistory:
    """The checkpoints that led to the present state, as far as they are on the disk.

    Attributes:
        checkpoints: Each behavior's, oldest first. It has at least one.
        held: The behavior and the serial of the checkpoint that was last sent to an evaluation.
    """

    checkpoints: Mapping[str, Sequence[Entry]] = attrs.field(factory=dict)
    held: tuple[str, int] | None = None

    @property
    def current(self) -> dict[str, Entry]:
        return {behavior: entries[-1] for behavior, entries in self.checkpoints.items()}

    def entries(self, behavior: str) -> Sequence[Entry]:
        return self.checkpoints.get(behavior, ())

    def numbered(self, behavior: str) -> list[Entry]:
        """Returns the numbered checkpoints that stay, one for each step, oldest first.

        Those made at a stop have a count of their own, so that they push out none of the others.
        """
        entries = self.entries(behavior)
        steps = {entry.step: entry for entry in entries if entry.is_numbered}.values()
        numbered = sorted(steps, key=lambda entry: entry.serial)
        if not entries or (keep := entries[-1].keep) <= 0:
            return numbered
        regular = [entry for entry in numbered if not entry.is_stop][-keep:]
        since = regular[0].serial if len(regular) == keep else 0
        stops = [entry for entry in numbered if entry.is_stop and entry.serial > since][-keep:]
        return sorted([*regular, *stops], key=lambda entry: entry.serial)

    def best(self, behavior: str) -> Entry | None:
        return _last_best(self.entries(behavior))

    def kept(self, behavior: str) -> list[Entry]:
        """Returns the checkpoints that are never pruned, oldest first."""
        return [entry for entry in self.entries(behavior) if entry.labels]

    def extended(
        self, written: Mapping[str, Entry], held: str | None = None
    ) -> "CheckpointHistory":
        """Adds a save. `held` names the behavior whose new checkpoint goes to an evaluation."""
        longer = {name: [*self.entries(name), entry] for name, entry in written.items()}
        holding = self.held if held is None else (held, written[held].serial)
        return CheckpointHistory({**self.checkpoints, **longer}, holding)

    def replaced(self, behavior: str, entry: Entry) -> "CheckpointHistory":
        """Puts `entry` in the place of the behavior's checkpoint of the same save."""
        entries = [entry if x.serial == entry.serial else x for x in self.entries(behavior)]
        return CheckpointHistory({**self.checkpoints, behavior: entries}, self.held)

    def pruned(self) -> "CheckpointHistory":
        """Drops all but the numbered, best, kept and held checkpoints, and the fall-backs.

        So that --resume-step restores one moment, each behavior also keeps the checkpoint that it
        had when another's numbered, best or kept one was saved.
        """
        own = {name: _serials([*self.numbered(name), self.best(name)]) for name in self.checkpoints}
        limit = _MAX_BEHAVIORS * max(map(len, own.values()), default=0)
        moments = set(sorted(set[int]().union(*own.values()))[-limit:])
        moments |= _serials(entry for name in self.checkpoints for entry in self.kept(name))
        staying = {}
        for behavior, entries in self.checkpoints.items():
            serials = [entry.serial for entry in entries]
            needed = {serials[n - 1] for x in moments if (n := bisect.bisect_right(serials, x))}
            # If the newest save is damaged, the one before it is needed, with its best.
            needed |= own[behavior] | _serials([*entries[-2:], _last_best(entries[:-1])])
            staying[behavior] = [
                x for x in entries if x.serial in needed or (behavior, x.serial) == self.held
            ]
        return CheckpointHistory(staying, self.held)


class Pruner:
    """Deletes the files that a history has dropped. What resists is tried again next time.

    It touches only those files, so a save takes no longer when many checkpoints are kept.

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
        """Deletes a checkpoint, and moves aside any other file in it. Returns whether it went."""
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
    """Tells whether the newest model is a numbered one too, so that it may be overwritten."""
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


def _last_best(entries: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in reversed(entries) if entry.is_best), None)


def _serials(entries: Iterable[Entry | None]) -> set[int]:
    return {entry.serial for entry in entries if entry}
