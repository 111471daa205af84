"""The list of a run's saves.

A save exists from the moment that its manifest does. The manifest names one checkpoint for each
behavior, and holds the state of the run itself. It is never rewritten, so an old one may name
checkpoints that have been pruned since.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import cattrs

from kerasrl.checkpoints.documents import DamagedError, read_document, write_document

BEST_MARK = "best.json"
"""The file in a checkpoint that was found to be the best after its manifest was written."""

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

    def path(self, run: Path) -> Path:
        return run / self.folder / self.name


@attrs.frozen
class Manifest:
    serial: int
    entries: Mapping[str, Entry]

    def describe(self) -> str:
        steps = ", ".join(f"{name} at step {entry.step}" for name, entry in self.entries.items())
        return f"save {self.serial} ({steps})" if steps else f"save {self.serial}"


def manifest_path(saves: Path, serial: int) -> Path:
    return saves / f"save-{serial:06d}.json"


def list_manifests(saves: Path) -> dict[int, Path]:
    """By serial, oldest first."""
    matches = (_FILE_NAME.fullmatch(path.name) for path in saves.glob("save-*.json"))
    return dict(sorted((int(match[1]), saves / match[0]) for match in matches if match))


def write_manifest(saves: Path, manifest: Manifest, run_state: Mapping[str, Any]) -> None:
    entries = _CONVERTER.unstructure(manifest.entries, dict[str, Entry])
    content = {"serial": manifest.serial, "behaviors": entries, "run_state": run_state}
    write_document(manifest_path(saves, manifest.serial), content)


def read_manifest(path: Path) -> tuple[Manifest, dict[str, Any]]:
    """The manifest and the run's state."""
    content = read_document(path).content
    try:
        entries = _CONVERTER.structure(content["behaviors"], dict[str, Entry])
        if path.name != manifest_path(path.parent, content["serial"]).name:
            raise DamagedError(f"{path} is a copy of another save.")
        run = path.parent.parent.parent
        for name, entry in entries.items():
            if (entry.path(run) / BEST_MARK).exists():
                entries[name] = attrs.evolve(entry, is_best=True)
        return Manifest(content["serial"], entries), content["run_state"]
    except (KeyError, TypeError, ValueError, AttributeError, cattrs.BaseValidationError) as error:
        raise DamagedError(f"{path} does not describe a save.") from error
