"""Moves files out of a run's way. They stay under its folder, where nothing of ours looks."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from kerasrl.files import rename

logger = logging.getLogger(__name__)

_MAX_LISTED = 30
_REPLACING = ".replacing"
# TensorBoard shows every file with "tfevents" in its name, however deep it lies.
_EVENTS, _HIDDEN_EVENTS = "events.out.tfevents.", "events.out.replaced."
_MARKS_OF_A_BEHAVIOR = ("events.out.tfevents.*", "*/checkpoint.json", "*.pt", "saved_model")
_MARKS_OF_A_RUN = (
    *("configuration.yaml", "*.onnx", "run_logs/saves", "run_logs/training_status.json"),
    *("[!.]*/*/checkpoint.json", "[!.]*/*/variables.*", "[!.]*/*.onnx", "[!.]*/*.pt"),
)


def holds_a_run(run: Path) -> bool:
    """Whether training has begun here. Players and statistics writers leave files before that."""
    # The served models are all that --force leaves of the run that it replaced.
    is_served = any(run.glob("*/saved_model")) and not (run / ".replaced").exists()
    is_marked = any(any(run.glob(mark)) for mark in _MARKS_OF_A_RUN)
    return is_marked or is_served or is_half_replaced(run)


def replace_run(run: Path) -> Path:
    """Moves all of an earlier run's files to `.replaced/<n>`, which it returns, or else none.

    They gather in `.replacing`. If that is found after a crash, calling this again finishes the
    move, and `restore_run` takes it back. `saved_model` stays: a server may be watching it, and
    the new run's versions must go on from its numbers.
    """
    gathering = run / _REPLACING
    gathering.mkdir(exist_ok=True)
    folders = [path for path in run.iterdir() if _is_behavior_folder(path)]
    paths = [run / "run_logs", run / "configuration.yaml", *run.glob("*.onnx")]
    for folder in folders:
        # What marks it as a behavior's folder goes last, so that it is found again after a crash.
        contents = [path for path in folder.iterdir() if path.name != "saved_model"]
        paths += sorted(contents, key=_is_moved_last)
    target = next_folder(run / ".replaced")
    try:
        move_aside(run, paths, gathering)
        target.parent.mkdir(exist_ok=True)
        rename(gathering, target)
    except OSError:
        with contextlib.suppress(OSError):  # What stays is put back by the next --resume.
            restore_run(run)
        raise
    for folder in folders:
        with contextlib.suppress(OSError):  # It is not empty, or a shell stands in it.
            folder.rmdir()
    return target


def restore_run(run: Path) -> None:
    """Puts back what an unfinished `replace_run` has moved."""
    gathering = run / _REPLACING
    for path in list(gathering.iterdir()):
        home = run / path.name
        if path.is_dir() and (home.is_dir() or path.name != "run_logs"):
            home.mkdir(exist_ok=True)
            # In reverse: what marks a behavior's folder returns first.
            for child in sorted(path.iterdir(), key=_is_moved_last, reverse=True):
                rename(child, home / child.name.replace(_HIDDEN_EVENTS, _EVENTS))
            path.rmdir()
        else:
            rename(path, home)
    gathering.rmdir()
    with contextlib.suppress(OSError):
        (run / ".replaced").rmdir()


def is_half_replaced(run: Path) -> bool:
    return (run / _REPLACING).is_dir()


def abandon(run: Path, paths: Sequence[Path]) -> list[Path]:
    """Moves these to `.abandoned/<n>`, and says so. Returns those that would not move."""
    if not paths:
        return []
    target, moved, stuck = next_folder(run / ".abandoned"), [], []
    for path in paths:
        try:
            move_aside(run, [path], target)
            moved.append(path)
        except OSError as error:
            logger.warning("Could not move %s aside: %s.", path, error.strerror or error)
            stuck.append(path)
    if moved:
        logger.info("Moved to %s: %s.", target, list_paths(run, moved))
    return stuck


def list_paths(run: Path, paths: Sequence[Path]) -> str:
    """For a message, with the weights before the manifests."""
    names = [path.relative_to(run).as_posix() for path in paths]
    names.sort(key=lambda name: name.startswith("run_logs/"))
    rest = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + rest


def next_folder(parent: Path) -> Path:
    numbered = (parent / str(number) for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def move_aside(run: Path, paths: Iterable[Path], target: Path) -> None:
    """Each path that exists gets the place under `target` that it had under `run`."""
    for path in paths:
        if path.exists():
            folder = target / path.parent.relative_to(run)
            folder.mkdir(parents=True, exist_ok=True)
            rename(path, folder / path.name.replace(_EVENTS, _HIDDEN_EVENTS))


def _is_moved_last(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".pt"


def _is_behavior_folder(path: Path) -> bool:
    """Other folders are the user's, and stay."""
    is_candidate = path.is_dir() and not path.name.startswith(".") and path.name != "run_logs"
    return is_candidate and any(any(path.glob(mark)) for mark in _MARKS_OF_A_BEHAVIOR)
