"""The list of a run's saves, and the rule for which of them to keep.

A save exists from the moment that its manifest does. The manifest names one checkpoint for each
behavior, and holds the state of the run itself.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kerasrl.checkpoints.documents import DamagedError, read_document, write_document

_FILE_NAME = re.compile(r"save-([0-9]+)\.json")


def _is_one_component(_: object, __: object, name: str) -> None:
    if name in ("", ".", "..") or re.search(r"[/\\:]", name):
        raise ValueError(f"{name!r} would lead out of the run's folder")


@attrs.frozen(kw_only=True)
class Entry:
    """A checkpoint, as a manifest knows it. It lies at `<run>/<folder>/<name>`.

    Attributes:
        serial: The save that wrote it, which is an earlier one if it was carried forward.
        keep: The behavior's `keep_checkpoints` at the time.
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

    def path(self, run: Path) -> Path:
        return run / self.folder / self.name


@attrs.frozen
class Manifest:
    serial: int
    entries: Mapping[str, Entry]

    def describe(self) -> str:
        steps = ", ".join(f"{name} at step {entry.step}" for name, entry in self.entries.items())
        return f"save {self.serial} ({steps})" if steps else f"save {self.serial}"


@attrs.frozen
class History:
    """The saves that led to the present state, oldest first."""

    manifests: Sequence[Manifest] = ()

    @property
    def current(self) -> Mapping[str, Entry]:
        return self.manifests[-1].entries if self.manifests else {}

    def entries(self, behavior: str) -> list[Entry]:
        """Each of the behavior's checkpoints once, oldest first."""
        named = (manifest.entries.get(behavior) for manifest in self.manifests)
        return list({entry.serial: entry for entry in named if entry}.values())

    def numbered(self, behavior: str) -> list[Entry]:
        """The last `keep_checkpoints` steps, each by its newest checkpoint, oldest first."""
        entries = self.entries(behavior)
        steps = list({entry.step: entry for entry in entries if entry.is_numbered}.values())
        return steps[-entries[-1].keep :] if entries and entries[-1].keep > 0 else steps

    def best(self, behavior: str) -> Entry | None:
        return next((entry for entry in reversed(self.entries(behavior)) if entry.is_best), None)

    def pruned(self) -> "History":
        """Only the saves that a numbered or best checkpoint, or a fall-back, needs."""
        serials = {manifest.serial for manifest in self.manifests[-2:]}
        earlier = History(self.manifests[:-1])
        for behavior in self.current:
            needed = [
                *self.numbered(behavior),
                *self.entries(behavior)[-2:],
                self.best(behavior),
                earlier.best(behavior),  # The best once more, if the newest save is damaged.
            ]
            serials.update(entry.serial for entry in needed if entry)
        return History([manifest for manifest in self.manifests if manifest.serial in serials])


def manifest_path(saves: Path, serial: int) -> Path:
    return saves / f"save-{serial:06d}.json"


def list_manifests(saves: Path) -> dict[int, Path]:
    """By serial, oldest first."""
    matches = (_FILE_NAME.fullmatch(path.name) for path in saves.glob("save-*.json"))
    return dict(sorted((int(match[1]), saves / match[0]) for match in matches if match))


def write_manifest(saves: Path, manifest: Manifest, run_state: Mapping[str, Any]) -> None:
    entries = {name: attrs.asdict(entry) for name, entry in manifest.entries.items()}
    content = {"serial": manifest.serial, "behaviors": entries, "run_state": run_state}
    write_document(manifest_path(saves, manifest.serial), content)


def read_manifest(path: Path) -> tuple[Manifest, dict[str, Any]]:
    """The manifest and the run's state."""
    content = read_document(path).content
    try:
        fields = attrs.fields_dict(Entry)
        entries = {
            name: Entry(**{key: entry[key] for key in fields})
            for name, entry in content["behaviors"].items()
        }
        return Manifest(content["serial"], entries), content["run_state"]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedError(f"{path} does not describe a save.") from error
