"""A run's folder: who may use it, and what each file in it is called."""

import contextlib
import itertools
import logging
import os
import re
import threading
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import filelock

from kerasrl.checkpoints.aside import is_half_replaced, replace_run
from kerasrl.checkpoints.documents import DamagedError
from kerasrl.checkpoints.manifests import list_manifests, read_manifest
from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.files import safe_name, user_path

if TYPE_CHECKING:
    from kerasrl.settings import CheckpointSettings

logger = logging.getLogger(__name__)

_LOCK = ".lock"
# The character which, escaped, keeps a behavior's files off the run's own and another behavior's.
_CLASHING_CHARACTER = re.compile(
    r"(?<=^run)_(?=logs$)|(?<=^configuration)\.(?=yaml$)|-(?=best$)|\.(?=onnx$)", re.IGNORECASE
)


def run_path(results_dir: str, run_id: str) -> Path:
    """Where a run lies. No id leads out of the results folder."""
    return user_path(results_dir) / safe_name(run_id)


def source_path(results_dir: str, run: str) -> Path:
    """What --initialize-from names: a run id, or else a path, which is only read."""
    by_id = run_path(results_dir, run)
    choices = (by_id, user_path(results_dir) / user_path(run), user_path(run))
    return next(filter(os.path.exists, choices), by_id)


class RunFolder:
    """Entering applies the rules of --resume and --force, and keeps other trainers out.

    Attributes:
        saves: The folder of manifests.
        is_read_only: With --inference nothing is saved, exported or moved.
    """

    def __init__(self, settings: "CheckpointSettings") -> None:
        self.path = run_path(settings.results_dir, settings.run_id)
        self.logs = self.path / "run_logs"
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
                # A folder that no kerasrl has locked is refused, if at all, without a trace.
                if not (self.path / _LOCK).exists():
                    self._check_rules()
                    self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(locked(self.path))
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

    def relocated(self, path: Path) -> Path:
        """Where `path` is now, if --force has just moved it: a run may start from its own past."""
        here, there = self.path.resolve(), path.resolve()
        if self._replaced and there.is_relative_to(here):
            inside = there.relative_to(here)
            if not inside.parts or (self._replaced / inside.parts[0]).exists():
                return self._replaced / inside
        return path

    def _check_rules(self) -> None:
        run_id = self._settings.run_id
        if not self.is_resumed:
            if self._is_used() and not self._settings.force:
                raise ConfigError(
                    f"The run '{run_id}' already exists, in {self.path}. Go on with it with "
                    "--resume, start over with --force, or choose another --run-id."
                )
        elif not self.path.is_dir():
            raise ConfigError(
                f"There is no run '{run_id}' to resume: {self.path} is not a folder. Check "
                "--run-id and --results-dir, or leave out --resume to start a new run."
            )
        elif self._is_from_mlagents() and not is_half_replaced(self.path):
            raise ConfigError(
                f"The run '{run_id}' in {self.path} was made by ML-Agents, so it cannot be "
                "resumed. Start from its weights under a new --run-id, with "
                f"--initialize-from {run_id} or with init_path in the config."
            )

    def _prepare(self) -> None:
        starts_over = not self.is_resumed and not self.is_read_only and self._is_used()
        if starts_over or is_half_replaced(self.path):
            self._replaced = replace_run(self.path)
            logger.info("The earlier run's files were moved to %s.", self._replaced)
        self.logs.mkdir(exist_ok=True)
        for path in reversed(list_manifests(self.saves).values()):
            with contextlib.suppress(DamagedError):
                entries = read_manifest(path)[0].entries
                self._stems = {name: entry.folder for name, entry in entries.items()}
                break

    def _is_used(self) -> bool:
        """A start that came to nothing leaves only players' logs, which the next one rotates."""
        names = set(os.listdir(self.path)) - {_LOCK} if self.path.is_dir() else set()
        if names == {self.logs.name} and self.logs.is_dir():
            return not all(name.startswith("Player-") for name in os.listdir(self.logs))
        return bool(names)

    def _is_from_mlagents(self) -> bool:
        marks = ("*/checkpoint.pt", "*/*-[0-9]*.pt")
        return not self.saves.is_dir() and any(any(self.path.glob(mark)) for mark in marks)

    def _stem(self, name: str) -> str:
        """What a behavior is called on disk. Manifests record it, so it outlives a resume."""
        with self._naming:
            if name not in self._stems:
                stem = _CLASHING_CHARACTER.sub(lambda c: f"%{ord(c[0]):02X}", safe_name(name))
                taken = {_folded(other) for other in self._stems.values()}
                choices = itertools.chain([stem], (f"{stem}%~{n}" for n in itertools.count(2)))
                self._stems[name] = next(c for c in choices if _folded(c) not in taken)
            return self._stems[name]


@contextlib.contextmanager
def locked(run: Path, remedy: str = "Stop it first, or choose another --run-id.") -> Iterator[None]:
    """Holds the run's lock. The system releases it when a process ends, however that happens."""
    lock = filelock.FileLock(run / _LOCK, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"Another kerasrl process is using the run in {run}. {remedy}") from None
    except NotImplementedError:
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
