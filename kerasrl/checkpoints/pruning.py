"""Names a run's checkpoints, and finds the files that its history no longer needs."""

import re
from pathlib import Path

from kerasrl.checkpoints.checkpoint import REPLAY
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.manifests import History, list_manifests

DRAFT = ".saving"


def free_name(behavior: Path, step: int, serial: int, *, is_numbered: bool, is_best: bool) -> str:
    """A checkpoint is never replaced, so a second one of the same step adds its serial."""
    kind = behavior.name if is_numbered else "best" if is_best else "autosave"
    name = f"{kind}-{step}"
    return f"{name}.{serial}" if (behavior / name).exists() else name


def unneeded_files(folder: RunFolder, history: History) -> list[Path]:
    """Manifests come first, so that none outlives its checkpoints. A user's files are not named."""
    serials = {manifest.serial for manifest in history.manifests}
    paths = [path for serial, path in list_manifests(folder.saves).items() if serial not in serials]
    for behavior in history.current:
        home = folder.behavior(behavior)
        needed = {entry.name for entry in history.entries(behavior)}
        needed |= {folder.numbered_model(behavior, e.step).name for e in history.numbered(behavior)}
        paths += [path for path in checkpoint_files(home) if path.name not in needed]
    return paths


def unneeded_replays(folder: RunFolder, history: History) -> list[Path]:
    older = (entry for behavior in history.current for entry in history.entries(behavior)[:-2])
    return [entry.path(folder.path) / REPLAY for entry in older]


def checkpoint_files(behavior: Path) -> list[Path]:
    """The checkpoints and numbered models in a behavior's folder, by the names that we give."""
    stem = re.escape(behavior.name)
    ours = re.compile(rf"({stem}|best|autosave)-[0-9]+(\.[0-9]+)?|{stem}-[0-9]+\.onnx")
    return sorted(path for path in behavior.glob("*-*") if ours.fullmatch(path.name))
