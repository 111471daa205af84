"""The list of a run's saves, and the rule for which of their checkpoints to keep.

A save exists from the moment that its manifest does. The manifest names one checkpoint for each
behavior, and holds the state of the run itself. It is never rewritten, so an old one may name
checkpoints that have been pruned since. What is learned of a checkpoint later is a mark in its
own folder.
"""

import bisect
import re
from collections.abc import Iterable, Mapping, Sequence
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
# Whole moments take room by the square of the number of behaviors, so only this many have them all.
_MAX_BEHAVIORS = 8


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
        is_stop: It is numbered only because the user stopped there.
        labels: Why it is never pruned. It has a model under each.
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


@attrs.frozen
class CheckpointHistory:
    """The checkpoints that led to the present state, as far as they are on the disk.

    Attributes:
        checkpoints: Each behavior's, oldest first. It has at least one.
        held: The behavior and the save of the one that was handed to an evaluation last.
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


def _last_best(entries: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in reversed(entries) if entry.is_best), None)


def _serials(entries: Iterable[Entry | None]) -> set[int]:
    return {entry.serial for entry in entries if entry}
