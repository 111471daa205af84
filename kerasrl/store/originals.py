"""Finds and protects the files that `mlagents-learn` left in a run's folder.

Its .pt and event files have names that we never write. All the others are copied before training
goes on. Nothing is moved, so a switch that fails leaves a run that ML-Agents can still resume.
"""

import contextlib
import filecmp
import re
import shutil
from pathlib import Path

from kerasrl.store.checkpoint import DESCRIPTION, SavedBehavior
from kerasrl.store.folder import CONFIGURATION, LOGS, next_folder
from kerasrl.store.formats import file_checksum
from kerasrl.system.files import remove, rename, sync_tree

NEWEST = "checkpoint.pt"
_COPIES = Path(LOGS, "mlagents")
_REPLACEABLE = (
    *(CONFIGURATION, "[!.]*.onnx", "[!.]*/[!.]*.onnx"),
    *(f"{LOGS}/[!.]*.json", f"{LOGS}/*.log"),
)


def find_torch_files(run: Path) -> dict[str, dict[int | None, Path]]:
    """Returns each behavior's .pt files by the step in their names, None for `checkpoint.pt`."""
    found: dict[str, dict[int | None, Path]] = {}
    for path in sorted(run.glob("[!.]*/*.pt")):
        numbered = re.fullmatch(rf"{re.escape(path.parent.name)}-([0-9]+)\.pt", path.name)
        if numbered or path.name == NEWEST:
            found.setdefault(path.parent.name, {})[int(numbered[1]) if numbered else None] = path
    return found


def torch_checksum(home: Path) -> int:
    """Returns the checksum of ML-Agents' newest checkpoint in a behavior's folder, or 0."""
    try:
        return file_checksum(home / NEWEST)
    except OSError:
        return 0


def is_superseded(saved: SavedBehavior) -> bool:
    """Tells whether ML-Agents has saved this behavior since we wrote this checkpoint."""
    home = saved.path.parent
    if not (home / NEWEST).is_file() or not any(home.glob("*-[0-9]*.pt")):
        return False
    if saved.mlagents_checksum is not None:
        return torch_checksum(home) != saved.mlagents_checksum
    # Copying a folder loses its times, so they count only for a file that we did not go on from.
    if _is_same(home / NEWEST, home.parent / _COPIES / "1" / home.name / NEWEST):
        return False
    return (home / NEWEST).stat().st_mtime > (saved.path / DESCRIPTION).stat().st_mtime


def find_originals(run: Path) -> Path | None:
    """Returns the copy of the run as ML-Agents left it, unless that has trained on since."""
    copies = [path for path in (run / _COPIES).glob("[0-9]*") if path.name.isdecimal()]
    last = max(copies, key=lambda path: int(path.name), default=None)
    marks = run.glob(f"[!.]*/{NEWEST}")
    return last if last and all(_is_same(x, last / x.relative_to(run)) for x in marks) else None


def as_mlagents_left(behavior: Path) -> Path:
    """Returns a behavior's folder, or its copy once training has replaced its models."""
    home = behavior.resolve()
    copy = find_originals(home.parent)
    return copy / home.name if copy else behavior


def copy_originals(run: Path) -> Path:
    """Copies what training would replace to `run_logs/mlagents/<n>` atomically, and returns it."""
    draft = run / _COPIES / ".copying"
    remove(draft)
    draft.mkdir(parents=True)
    for pattern in (*_REPLACEABLE, f"[!.]*/{NEWEST}"):
        for path in filter(Path.is_file, run.glob(pattern)):
            copy = draft / path.relative_to(run)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
    sync_tree(draft)
    rename(draft, target := next_folder(draft.parent))
    return target


def has_torch_twin(model: Path) -> bool:
    """Tells whether a model has a .pt file of its step, and so is ML-Agents' and must stay."""
    return model.suffix == ".onnx" and model.with_suffix(".pt").exists()


def is_original(run: Path, path: Path) -> bool:
    """Tells whether this file is as ML-Agents left it, and has been copied."""
    copies = (run / _COPIES).glob("[0-9]*")
    return any(_is_same(path, copy / path.relative_to(run)) for copy in copies)


def _is_same(one: Path, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return filecmp.cmp(one, other, shallow=False)
    return False
