"""The layout of a run's folder: what each file in it is called, and what it holds."""

import contextlib
import itertools
import logging
import os
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasrl.errors import CheckpointError
from kerasrl.store.checkpoint import DESCRIPTION, SavedBehavior, open_checkpoint
from kerasrl.store.formats import DamagedError
from kerasrl.store.manifests import Manifest, list_manifests, read_manifest
from kerasrl.store.status import STATUS, read_sections
from kerasrl.system.files import percent_escape, rename, safe_name, user_path

if TYPE_CHECKING:
    from kerasrl.settings import CheckpointSettings

logger = logging.getLogger(__name__)

LOGS, CONFIGURATION, SERVING = "run_logs", "configuration.yaml", "saved_model"
# How the names of a model's other forms end, before ".onnx".
BEST, DETERMINISTIC, PACKAGE_2, PACKAGE_3 = "-best", "-deterministic", "-package-2", "-package-3"
REPLACED, REPLACING, ABANDONED = ".replaced", ".replacing", ".abandoned"
# TensorBoard shows every file with "tfevents" in its name, however deep it lies.
EVENTS, HIDDEN_EVENTS = "events.out.tfevents.", "events.out.replaced."

_MARKS_OF_A_RUN = (
    *(CONFIGURATION, "*.onnx", f"{LOGS}/saves", f"{LOGS}/{STATUS}", REPLACING),
    *(f"[!.]*/*/{DESCRIPTION}", "[!.]*/*/variables.*", "[!.]*/*.onnx", "[!.]*/*.pt"),
)
# The character which, escaped, keeps a behavior's files off the run's own and another behavior's.
_CLASHING_CHARACTER = re.compile(
    r"(?<=^run)_(?=logs$)|(?<=^configuration)\.(?=yaml$)|-(?=best$)|\.(?=onnx$)", re.IGNORECASE
)
# The furthest down is <run>/<Behavior>/saved_model/<version>/saved_model.pb.
_MAX_DEPTH = 4
_MAX_LISTED = 30
_MAX_LABEL = 32


class RunFolder:
    """The folder of a run, ours or ML-Agents'. Making one reads and changes nothing.

    Only an `OpenRun`, which holds the lock, may be trained in.

    Attributes:
        output: Where players and statistics writers may write. It is `path`, or a temporary
            folder if --inference finds that unwritable.
        saves: The folder of manifests.
        start: The settings with which the run began, written before its game is started.
        is_read_only: Nothing is saved, exported or moved, as with --inference.
    """

    is_resumed = False
    is_read_only = True

    def __init__(self, path: Path) -> None:
        self.path = self.output = path
        self.configuration = path / CONFIGURATION
        self.saves = path / LOGS / "saves"
        self.start = path / LOGS / "start.yaml"
        self._stems: dict[str, str] | None = None
        self._naming = threading.Lock()

    @staticmethod
    def around(path: Path) -> "RunFolder | None":
        """Returns the run that `path` is or lies in, if that has its configuration."""
        path = path.resolve()
        folders = map(RunFolder, (path, *path.parents[:_MAX_DEPTH]) if path.exists() else ())
        return next((folder for folder in folders if os.path.isfile(folder.configuration)), None)

    @property
    def logs(self) -> Path:
        return self.output / LOGS

    def behavior(self, name: str) -> Path:
        return self.path / self._stem(name)

    def model(self, name: str) -> Path:
        return model_path(self.behavior(name))

    def best_model(self, name: str) -> Path:
        return best_model_path(self.behavior(name))

    def numbered_model(self, name: str, step: int) -> Path:
        return numbered_model_path(self.behavior(name), step)

    def kept_model(self, name: str, label: str, step: int) -> Path:
        return kept_model_path(self.behavior(name), label, step)

    def serving(self, name: str) -> Path:
        return serving_path(self.behavior(name))

    def shown(self, path: Path) -> Path:
        """Returns one of the run's paths as the user would type it."""
        return path

    def is_run(self) -> bool:
        """Tells whether a trainer has used this very folder."""
        return os.path.isdir(self.path / LOGS) or os.path.isfile(self.configuration)

    def holds_a_run(self) -> bool:
        """Tells whether any part of a run lies here. Logs of players and writers do not count."""
        # The served models are all that --force leaves of the run that it replaced.
        is_served = any(self.path.glob(f"*/{SERVING}")) and not (self.path / REPLACED).exists()
        return is_served or any(any(self.path.glob(mark)) for mark in _MARKS_OF_A_RUN)

    def own_settings(self) -> Path | None:
        """Returns the file with the settings that the run was last given, if there is one."""
        return next(filter(os.path.isfile, (self.configuration, self.start)), None)

    def behaviors(self) -> dict[str, Path]:
        """Returns the folder of each behavior that has a checkpoint of ours, by name."""
        behaviors = {}
        for home in subfolders(self.path):
            checkpoints, problems = open_all(checkpoint_folders(home))
            name = checkpoints[0].behavior if checkpoints else home.name
            # A copy of a behavior's folder, such as a sync tool makes, does not take its place.
            is_own = name not in behaviors or home.name == disk_name(name)
            if (checkpoints or problems) and is_own:
                behaviors[name] = home
        return behaviors

    def whole_saves(self, *, newest_first: bool = False) -> Iterator[tuple[Manifest, Any]]:
        """Yields each manifest that can be read, with the run's state in it."""
        paths = list_manifests(self.saves).values()
        for path in reversed(paths) if newest_first else paths:
            with contextlib.suppress(CheckpointError):
                yield read_manifest(path)

    def read_status(self) -> dict[str, dict[str, Any]]:
        """Returns the status file's section for each behavior and parameter, or else nothing."""
        return read_sections(self.path / LOGS / STATUS)

    def abandon(self, paths: Sequence[Path]) -> list[Path]:
        """Moves these to `.abandoned/<n>`, and says so. Returns those that would not move."""
        if not paths:
            return []
        target, moved, stuck = next_folder(self.path / ABANDONED), [], []
        for path in paths:
            try:
                self._move_aside([path], target)
                moved.append(path)
            except OSError as error:
                logger.warning("Could not move %s aside: %s.", path, error.strerror or error)
                stuck.append(path)
        if moved:
            logger.info("Moved to %s: %s.", target, self.listed(moved))
        return stuck

    def listed(self, paths: Sequence[Path]) -> str:
        """Lists some of the run's paths for a message, with the weights before the manifests."""
        names = [path.relative_to(self.path).as_posix() for path in paths]
        names.sort(key=lambda name: name.startswith(f"{LOGS}/"))
        rest = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
        return ", ".join(names[:_MAX_LISTED]) + rest

    def _move_aside(self, paths: Iterable[Path], target: Path) -> None:
        """Gives each path that exists the place under `target` that it had in the run."""
        for path in filter(Path.exists, paths):
            folder = target / path.parent.relative_to(self.path)
            folder.mkdir(parents=True, exist_ok=True)
            rename(path, folder / path.name.replace(EVENTS, HIDDEN_EVENTS))

    def _stem(self, name: str) -> str:
        """Returns a behavior's name on disk. Manifests record it, so it outlives a resume."""
        with self._naming:
            if self._stems is None:
                newest = next(self.whole_saves(newest_first=True), None)
                self._stems = {x: e.folder for x, e in newest[0].entries.items()} if newest else {}
            if name not in self._stems:
                stem = disk_name(name)
                self._require_room(stem)
                taken = {_folded(other) for other in self._stems.values()}
                choices = itertools.chain([stem], (f"{stem}%~{n}" for n in itertools.count(2)))
                self._stems[name] = next(c for c in choices if _folded(c) not in taken)
            return self._stems[name]

    def _require_room(self, stem: str) -> None:
        """Raises ConfigError if a behavior of this name could not be saved. Reading needs none."""


def run_path(results_dir: str, run_id: str) -> Path:
    """Returns where a run lies. No id leads out of the results folder."""
    return user_path(results_dir) / safe_name(run_id)


def find_own_settings(start: "CheckpointSettings") -> Path | None:
    """Returns the file with the settings of the run that is about to be resumed, if it has one."""
    return RunFolder(run_path(start.results_dir, start.run_id)).own_settings()


def run_or_path(text: str, results_dir: str = "results") -> Path:
    """Returns what a command's argument names: a path that exists, or else a run by its id."""
    path, by_id = user_path(text), run_path(results_dir, text)
    return by_id if not os.path.exists(path) and os.path.isdir(by_id) else path


def source_path(results_dir: str, run: str, start: Path = Path()) -> Path:
    """Returns what --initialize-from names, seen from `start`: a run by its id, or else a path."""
    choices = (run_path(results_dir, run), user_path(results_dir) / user_path(run), user_path(run))
    paths = [(start / choice).absolute() for choice in choices]
    return next(filter(os.path.exists, paths), paths[0])


def disk_name(behavior: str) -> str:
    """Returns the name of a behavior's folder, unless another's differs from it only in case."""
    return _CLASHING_CHARACTER.sub(lambda match: percent_escape(match[0]), safe_name(behavior))


def model_path(home: Path) -> Path:
    return home.with_name(f"{home.name}.onnx")


def best_model_path(home: Path) -> Path:
    return home.with_name(f"{home.name}{BEST}.onnx")


def numbered_model_path(home: Path, step: int) -> Path:
    return home / f"{home.name}-{step}.onnx"


def kept_model_path(home: Path, label: str, step: int) -> Path:
    words = "-".join(re.findall(r"\w+", label))[:_MAX_LABEL]
    return home / f"{home.name}-{words}-{step}.onnx"


def original_stem(stem: str) -> str:
    """Returns the stem of the file that a package's or a deterministic one was made from."""
    return re.sub(rf"({DETERMINISTIC})?({PACKAGE_2}|{PACKAGE_3})?\Z", "", stem)


def serving_path(home: Path) -> Path:
    return home / SERVING


def is_checkpoint(folder: Path) -> bool:
    return os.path.isfile(folder / DESCRIPTION)


def checkpoint_folders(home: Path) -> list[Path]:
    return list(filter(is_checkpoint, subfolders(home)))


def subfolders(folder: Path) -> list[Path]:
    """Lists the subfolders, without drafts and what was moved aside, which begin with a dot."""
    return sorted(filter(os.path.isdir, folder.glob("[!.]*"))) if os.path.isdir(folder) else []


def open_all(folders: Iterable[Path]) -> tuple[list[SavedBehavior], list[str]]:
    """Returns the checkpoints that open, and what is wrong with the others."""
    checkpoints, problems = [], []
    for folder in folders:
        try:
            checkpoints.append(open_checkpoint(folder))
        except DamagedError as error:
            problems.append(str(error))
    return checkpoints, problems


def next_folder(parent: Path) -> Path:
    """Returns the first of `<parent>/1`, `<parent>/2` and so on that does not exist."""
    numbered = (parent / str(number) for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def _folded(name: str) -> str:
    """Returns one key for all names that Windows or macOS take for the same file."""
    return unicodedata.normalize("NFD", name).upper().casefold()
