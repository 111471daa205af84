"""Opens a run's folder for training: the lock, and the rules of --resume and --force."""

import contextlib
import errno
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import filelock

from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.store.checkpoint import DESCRIPTION
from kerasrl.store.folder import (
    EVENTS,
    HIDDEN_EVENTS,
    LOGS,
    REPLACED,
    REPLACING,
    SERVING,
    RunFolder,
    next_folder,
    run_path,
    source_path,
    subfolders,
)
from kerasrl.system.files import rename
from kerasrl.system.windows import require_room

if TYPE_CHECKING:
    from kerasrl.settings import CheckpointSettings

logger = logging.getLogger(__name__)

_LOCK = ".lock"
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
_NOT_WRITABLE = {errno.EROFS, errno.EACCES, errno.EPERM}
_MARKS_OF_A_BEHAVIOR = (f"{EVENTS}*", f"*/{DESCRIPTION}", "*.pt", SERVING)


class OpenRun(RunFolder):
    """The folder that a trainer works in. Entering keeps other trainers out.

    Its paths are absolute, since an environment may change the directory.

    Attributes:
        started_in: Where the settings' relative paths start, wherever a game moves the process.
    """

    def __init__(self, settings: "CheckpointSettings") -> None:
        self.started_in = Path.cwd()
        self._as_typed = run_path(settings.results_dir, settings.run_id)
        super().__init__(self._as_typed.absolute())
        self.is_resumed = settings.resume
        self.is_read_only = settings.inference
        self._settings = settings
        self._held = contextlib.ExitStack()
        self._replaced: Path | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held:
            try:
                self._require_room("A")  # Or even making the folder could fail.
                if not self._claim(held):
                    temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                    self.output = Path(held.enter_context(temporary))
                is_half_replaced = (self.path / REPLACING).is_dir()
                if self.is_resumed and not self.is_read_only and is_half_replaced:
                    self._take_back()
                    logger.info("A --force was cut short. The files that it moved are back.")
                self._check_rules()
                starts_over = self._settings.force and not (self.is_resumed or self.is_read_only)
                if starts_over and self._is_used():
                    self._start_over()
                self.logs.mkdir(exist_ok=True)
            except OSError as error:
                raise CheckpointError(
                    f"Cannot use {error.filename or self.path} for the results: "
                    f"{error.strerror or error}. Put that right, or choose another --results-dir."
                ) from error
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def shown(self, path: Path) -> Path:
        """Returns one of the run's paths as the user would type it, as long as that leads there."""
        with contextlib.suppress(OSError, ValueError):
            if Path.cwd() == self.started_in:
                return self._as_typed / path.relative_to(self.path)
        return path

    def source(self, run: str) -> Path:
        """Returns what --initialize-from names, seen from where this run started."""
        return source_path(self._settings.results_dir, run, self.started_in)

    def relocated(self, path: Path) -> Path:
        """Returns where `path` is, if --force has moved it: a run may start from its own past."""
        here, there = self.path.resolve(), path.resolve()
        if self._replaced and there.is_relative_to(here):
            inside = there.relative_to(here)
            if not inside.parts or (self._replaced / inside.parts[0]).exists():
                return self._replaced / inside
        return path

    def _claim(self, held: contextlib.ExitStack) -> bool:
        """Takes the lock. Returns False for a read-only run whose folder cannot be written."""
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
            if self.holds_a_run() and not self._settings.force:
                raise ConfigError(
                    f"The run '{run_id}' already exists, in {path}. Go on with it with "
                    "--resume, start over with --force, or choose another --run-id."
                )
        elif not self.path.is_dir():
            raise ConfigError(
                f"There is no run '{run_id}' to resume: {path} is not a folder. Check "
                "--run-id and --results-dir, or leave out --resume to start a new run."
            )

    def _start_over(self) -> None:
        try:
            self._replaced = self._replace()
        except PermissionError as error:
            raise CheckpointError(
                f"--force cannot move {error.filename or self.path}: {error.strerror or error}. "
                "The earlier run is kept, and --resume goes on with it. To start over, close the "
                "program that has it open, such as TensorBoard, or choose another --run-id."
            ) from error
        logger.info("The earlier run's files were moved to %s.", self.shown(self._replaced))

    def _replace(self) -> Path:
        """Moves all of an earlier run's files to `.replaced/<n>`, which it returns, or else none.

        They gather in `.replacing`. If that is found after a crash, calling this again finishes
        the move, and `_take_back` undoes it. `saved_model` stays: a server may be watching it, and
        the new run's versions must go on from its numbers.
        """
        gathering = self.path / REPLACING
        gathering.mkdir(exist_ok=True)
        homes = list(filter(_is_behavior_folder, subfolders(self.path)))
        paths = [self.logs, self.configuration, *self.path.glob("*.onnx")]
        for home in homes:
            # What marks a behavior's folder goes last, so that it is found again after a crash.
            contents = [path for path in home.iterdir() if path.name != SERVING]
            paths += sorted(contents, key=_is_moved_last)
        target = next_folder(self.path / REPLACED)
        try:
            self._move_aside(paths, gathering)
            target.parent.mkdir(exist_ok=True)
            rename(gathering, target)
        except OSError:
            with contextlib.suppress(OSError):  # What stays is put back by the next --resume.
                self._take_back()
            raise
        for home in homes:
            with contextlib.suppress(OSError):  # It is not empty, or a shell stands in it.
                home.rmdir()
        return target

    def _take_back(self) -> None:
        """Puts back what an unfinished `_replace` has moved."""
        gathering = self.path / REPLACING
        for path in list(gathering.iterdir()):
            home = self.path / path.name
            if path.is_dir() and (home.is_dir() or path.name != LOGS):
                home.mkdir(exist_ok=True)
                # In reverse: what marks a behavior's folder returns first.
                for child in sorted(path.iterdir(), key=_is_moved_last, reverse=True):
                    rename(child, home / child.name.replace(HIDDEN_EVENTS, EVENTS))
                path.rmdir()
            else:
                rename(path, home)
        gathering.rmdir()
        with contextlib.suppress(OSError):
            (self.path / REPLACED).rmdir()

    def _require_room(self, stem: str) -> None:
        """Checks the longest names that a checkpoint and a SavedModel's draft have."""
        if not self.is_read_only:
            data = "variables.data-00000-of-00001"
            longest = max(f"{stem}-123456789.12", f"{SERVING}/.draft-12345678/variables", key=len)
            remedy = "Choose a shorter --results-dir or --run-id"
            require_room(self.path / stem / longest / data, remedy=remedy)

    def _is_used(self) -> bool:
        """Tells whether the folder holds more than a failed start leaves."""
        names = set(os.listdir(self.path)) - {_LOCK} if self.path.is_dir() else set()
        if names == {self.logs.name} and self.logs.is_dir():
            return not all(
                x.startswith(("Player-", self.start.name)) for x in os.listdir(self.logs)
            )
        return bool(names)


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


def _is_moved_last(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".pt"


def _is_behavior_folder(path: Path) -> bool:
    """Tells a behavior's folder, which --force empties, from a user's, which stays."""
    return path.name != LOGS and any(any(path.glob(mark)) for mark in _MARKS_OF_A_BEHAVIOR)
