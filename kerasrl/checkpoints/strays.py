"""Finds the files in a run that its history does not account for. Changes nothing on disk."""

import contextlib
import filecmp
import re
from collections.abc import Sequence
from pathlib import Path

from kerasrl.checkpoints.checkpoint import DESCRIPTION, SavedBehavior, open_checkpoint
from kerasrl.checkpoints.folder import best_model_path, model_path, numbered_model_path
from kerasrl.checkpoints.manifests import Entry
from kerasrl.checkpoints.originals import has_torch_twin, is_original
from kerasrl.errors import CheckpointError


def find_strays(home: Path, kept: Sequence[Entry], named: Sequence[Entry] = ()) -> list[Path]:
    """What a later save or export could overwrite, or a reader could take for the run's own.

    Args:
        home: A behavior's folder.
        kept: The checkpoints that the behavior goes on with, oldest first.
        named: All of its checkpoints that a manifest names, whether or not they are on the disk.
    """
    stem = re.escape(home.name)
    kinds = f"{stem}|best|evaluated|autosave"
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

    if not best or any(other.is_best and other.serial > best for other in seen):
        strays.append(best_model_path(home))
    if not kept or (any(other.serial > newest for other in seen) and not _has_twin(home)):
        strays.append(model_path(home))
    return [path for path in strays if path.exists() and not is_original(home.parent, path)]


def find_copies(home: Path, kept: Sequence[Entry]) -> list[Path]:
    """The checkpoints in a behavior's folder that are not among those `kept`."""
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
