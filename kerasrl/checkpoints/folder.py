"""A run's folder: who may use it, and what each file in it is called."""

import contextlib
import errno
import itertools
import logging
import os
import re
import tempfile
import threading
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import filelock

from kerasrl.checkpoints.aside import holds_a_run, is_half_replaced, replace_run, restore_run
from kerasrl.checkpoints.documents import DamagedError
from kerasrl.checkpoints.manifests import list_manifests, read_manifest
from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.files import percent_escape, safe_name, user_path
from kerasrl.windows.long_paths import require_room

if TYPE_CHECKING:
    from kerasrl.settings import CheckpointSettings

logger = logging.getLogger(__name__)

_LOCK = ".lock"
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
_NOT_WRITABLE = {errno.EROFS, errno.EACCES, errno.EPERM}
# The character which, escaped, keeps a behavior's files off the run's own and another behavior's.
_CLASHING_CHARACTER = re.compile(
    r"(?<=^run)_(?=logs$)|(?<=^configuration)\.(?=yaml$)|-(?=best$)|\.(?=onnx$)", re.IGNORECASE
)


def run_path(results_dir: str, run_id: str) -> Path:
    """Where a run lies. No id leads out of the results folder."""
    return user_path(results_dir) / safe_name(run_id)


def source_path(results_dir: str, run: str, start: Path = Path()) -> Path:
    """What --initialize-from names, seen from `start`: a run id, or else a path, only to read."""
    choices = (run_path(results_dir, run), user_path(results_dir) / user_path(run), user_path(run))
    paths = [(start / choice).absolute() for choice in choices]
    return next(filter(os.path.exists, paths), paths[0])


def disk_name(behavior: str) -> str:
    """What a behavior's folder is called, unless another's name differs from it only in case."""
    return _CLASHING_CHARACTER.sub(lambda match: percent_escape(match[0]), safe_name(behavior))


class RunFolder:
    """Entering applies the rules of --resume and --force, and keeps other trainers out.

    Attributes:
        path: Absolute, as all its paths are, since an environment may change the directory.
        output: Where players and statistics writers may write. It is `path`, or a temporary
            folder if --inference finds that unwritable.
        started_in: Where the settings' relative paths start, wherever a game moves the process.
        saves: The folder of manifests.
        is_read_only: With --inference nothing is saved, exported or moved.
    """

    def __init__(self, settings: "CheckpointSettings") -> None:
        self.started_in = Path.cwd()
        self._as_typed = run_path(settings.results_dir, settings.run_id)
        self.path = self.output = self._as_typed.absolute()
        self.saves = self.logs / "saves"
        self.is_resumed = settings.resume
        self.is_read_only = settings.inference
        self._settings = settings
        self._held = contextlib.ExitStack()
        self._replaced: Path | None = None
        self._stems: dict[str, str] = {}
        self._naming = threading.Lock()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held:
            try:
                self._require_room("A")  # Or even making the folder could fail.
                if not self._claim(held):
                    temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                    self.output = Path(held.enter_context(temporary))
                if self.is_resumed and not self.is_read_only and is_half_replaced(self.path):
                    restore_run(self.path)
                    logger.info("A --force was cut short. The files that it moved are back.")
                self._check_rules()
                self._prepare()
            except OSError as error:
                raise CheckpointError(
                    f"Cannot use {error.filename or self.path} for the results: "
                    f"{error.strerror or error}. Put that right, or choose another --results-dir."
                ) from error
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def logs(self) -> Path:
        return self.output / "run_logs"

    def behavior(self, name: str) -> Path:
        return self.path / self._stem(name)

    def model(self, name: str) -> Path:
        return model_path(self.behavior(name))

    def best_model(self, name: str) -> Path:
        return best_model_path(self.behavior(name))

    def numbered_model(self, name: str, step: int) -> Path:
        return numbered_model_path(self.behavior(name), step)

    def serving(self, name: str) -> Path:
        return serving_path(self.behavior(name))

    def shown(self, path: Path) -> Path:
        """One of the run's paths as the user would type it, as long as that leads there."""
        with contextlib.suppress(OSError, ValueError):
            if Path.cwd() == self.started_in:
                return self._as_typed / path.relative_to(self.path)
        return path

    def source(self, run: str) -> Path:
        """What --initialize-from names, seen from the directory in which this run started."""
        return source_path(self._settings.results_dir, run, self.started_in)

    def relocated(self, path: Path) -> Path:
        """Where `path` is now, if --force has just moved it: a run may start from its own past."""
        here, there = self.path.resolve(), path.resolve()
        if self._replaced and there.is_relative_to(here):
            inside = there.relative_to(here)
            if not inside.parts or (self._replaced / inside.parts[0]).exists():
                return self._replaced / inside
        return path

    def _claim(self, held: contextlib.ExitStack) -> bool:
        """Takes the lock. False if the folder cannot be written, and need not be."""
        try:
            # A folder that no kerasrl has locked is refused, if at all, without a trace.
            if not (self.path / _LOCK).exists():
                self._check_rules()
                self.path.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(self.path))
        except OSError as error:
            if self.is_read_only and error.errno in _NOT_WRITABLE:
                return False
            raise
        places = filter(os.path.exists, (self.path, self.logs))
        return not self.is_read_only or all(os.access(place, os.W_OK) for place in places)

    def _check_rules(self) -> None:
        run_id, path = self._settings.run_id, self._as_typed
        if not self.is_resumed:
            if holds_a_run(self.path) and not self._settings.force:
                raise ConfigError(
                    f"The run '{run_id}' already exists, in {path}. Go on with it with "
                    "--resume, start over with --force, or choose another --run-id."
                )
        elif not self.path.is_dir():
            raise ConfigError(
                f"There is no run '{run_id}' to resume: {path} is not a folder. Check "
                "--run-id and --results-dir, or leave out --resume to start a new run."
            )

    def _prepare(self) -> None:
        starts_over = self._settings.force and not self.is_resumed and self._is_used()
        if starts_over and not self.is_read_only:
            self._start_over()
        self.logs.mkdir(exist_ok=True)
        for path in reversed(list_manifests(self.saves).values()):
            with contextlib.suppress(DamagedError):
                entries = read_manifest(path)[0].entries
                self._stems = {name: entry.folder for name, entry in entries.items()}
                break

    def _start_over(self) -> None:
        try:
            self._replaced = replace_run(self.path)
        except PermissionError as error:
            raise CheckpointError(
                f"--force cannot move {error.filename or self.path}: {error.strerror or error}. "
                "The earlier run is kept, and --resume goes on with it. To start over, close the "
                "program that has it open, such as TensorBoard, or choose another --run-id."
            ) from error
        logger.info("The earlier run's files were moved to %s.", self.shown(self._replaced))

    def _require_room(self, stem: str) -> None:
        """For the longest names that a checkpoint and a SavedModel's draft have."""
        if not self.is_read_only:
            data = "variables.data-00000-of-00001"
            longest = max(f"{stem}-123456789.12", "saved_model/.draft-12345678/variables", key=len)
            remedy = "Choose a shorter --results-dir or --run-id"
            require_room(self.path / stem / longest / data, remedy=remedy)

    def _is_used(self) -> bool:
        """Whether it holds more than players' logs, which the next start rotates."""
        names = set(os.listdir(self.path)) - {_LOCK} if self.path.is_dir() else set()
        if names == {self.logs.name} and self.logs.is_dir():
            return not all(name.startswith("Player-") for name in os.listdir(self.logs))
        return bool(names)

    def _stem(self, name: str) -> str:
        """What a behavior is called on disk. Manifests record it, so it outlives a resume."""
        with self._naming:
            if name not in self._stems:
                stem = disk_name(name)
                self._require_room(stem)
                taken = {_folded(other) for other in self._stems.values()}
                choices = itertools.chain([stem], (f"{stem}%~{n}" for n in itertools.count(2)))
                self._stems[name] = next(c for c in choices if _folded(c) not in taken)
            return self._stems[name]


@contextlib.contextmanager
def locked(run: Path, remedy: str = "Stop it first, or choose another --run-id.") -> Iterator[None]:
    """Holds the run's lock. The system releases it when a process ends, however that happens."""
    # A marker file in the place of a lock would outlive a killed trainer.
    lock = filelock.FileLock(run / _LOCK, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"Another kerasrl process is using the run in {run}. {remedy}") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        logger.warning("The file system of %s has no locks. Run one trainer there at a time.", run)
    try:
        yield
    finally:
        lock.release()


def model_path(behavior: Path) -> Path:
    return behavior.with_name(f"{behavior.name}.onnx")


def best_model_path(behavior: Path) -> Path:
    return behavior.with_name(f"{behavior.name}-best.onnx")


def numbered_model_path(behavior: Path, step: int) -> Path:
    return behavior / f"{behavior.name}-{step}.onnx"


def serving_path(behavior: Path) -> Path:
    return behavior / "saved_model"


def _folded(name: str) -> str:
    """Equal for names that Windows or macOS take for the same file."""
    return unicodedata.normalize("NFD", name).upper().casefold()
