"""Writes and reads manifests, the files that list a run's saves.

A save exists from the moment that its manifest does. The manifest names one checkpoint for each
behavior, and holds the state of the run itself. It is never rewritten, so an old one may name
checkpoints that have been pruned since. What is learned of a checkpoint later is a mark in its
own folder.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import cattrs

from kerasrl.store.formats import DamagedError, read_document, write_document

BEST_MARK = "best.json"
"""The file in a checkpoint that was found to be the best after its manifest was written."""
KEPT_MARK = "kept.json"
"""The file in a checkpoint that is never pruned. It holds the labels of its models."""

_FILE_NAME = re.compile(r"save-([0-9]+)\.json")
_CONVERTER = cattrs.Converter()


def _is_one_component(_: object, __: object, name: str) -> None:
    if name in ("", ".", "..") or re.search(r"[/\\:]", name):
        raise ValueError(f"{name!r} would lead out of the run's folder")


@attrs.frozen(kw_only=True)
class Entry:
    """A checkpoint, as a manifest knows it. It lies at `<run>/<folder>/<name>`.

    Attributes:
        serial: The save that wrote it, which is an earlier one if it was carried forward.
        keep: The behavior's `keep_checkpoints` at the time.
        due_at: As in `SavedBehavior`.
        is_stop: Whether it is numbered only because the user stopped there.
        labels: The reasons why it is never pruned. Each names a model.
    """

    folder: str = attrs.field(validator=_is_one_component)
    name: str = attrs.field(validator=_is_one_component)
    checksum: str
    serial: int
    step: int
    reward: float | None
    time: float
    is_numbered: bool
    is_best: bool
    keep: int
    due_at: tuple[int, ...] = ()
    is_stop: bool = False
    labels: tuple[str, ...] = ()

    def path(self, run: Path) -> Path:
        return run / self.folder / self.name


@attrs.frozen
class Manifest:
    """One save: its number, and each behavior's checkpoint."""

    serial: int
    entries: Mapping[str, Entry]

    def describe(self) -> str:
        steps = ", ".join(f"{name} at step {entry.step}" for name, entry in self.entries.items())
        return f"save {self.serial} ({steps})" if steps else f"save {self.serial}"


def manifest_path(saves: Path, serial: int) -> Path:
    return saves / f"save-{serial:06d}.json"


def list_manifests(saves: Path) -> dict[int, Path]:
    """Returns the manifests' paths by serial, oldest first."""
    matches = (_FILE_NAME.fullmatch(path.name) for path in saves.glob("save-*.json"))
    return dict(sorted((int(match[1]), saves / match[0]) for match in matches if match))


def write_manifest(saves: Path, manifest: Manifest, run_state: Mapping[str, Any]) -> None:
    entries = _CONVERTER.unstructure(manifest.entries, dict[str, Entry])
    content = {"serial": manifest.serial, "behaviors": entries, "run_state": run_state}
    write_document(manifest_path(saves, manifest.serial), content)


def read_manifest(path: Path) -> tuple[Manifest, dict[str, Any]]:
    """Returns the manifest, with its checkpoints' marks, and the run's state."""
    content = read_document(path).content
    try:
        entries = _CONVERTER.structure(content["behaviors"], dict[str, Entry])
        if path.name != manifest_path(path.parent, content["serial"]).name:
            raise DamagedError(f"{path} is a copy of another save.")
        run = path.parent.parent.parent
        marked = {name: _with_marks(entry, entry.path(run)) for name, entry in entries.items()}
        return Manifest(content["serial"], marked), content["run_state"]
    except (KeyError, TypeError, ValueError, AttributeError, cattrs.BaseValidationError) as error:
        raise DamagedError(f"{path} does not describe a save.") from error


def _with_marks(entry: Entry, folder: Path) -> Entry:
    if (folder / BEST_MARK).exists():
        entry = attrs.evolve(entry, is_best=True)
    if (folder / KEPT_MARK).exists():
        try:
            labels = tuple(map(str, read_document(folder / KEPT_MARK).content["labels"]))
        except DamagedError:
            labels = ("kept",)
        entry = attrs.evolve(entry, labels=labels)
    return entry
