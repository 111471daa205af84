"""Finds the checkpoint that a user means by a path. Reads only, and needs no manifest."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from kerasrl.checkpoints.checkpoint import DATA_FILES, DESCRIPTION, SavedBehavior
from kerasrl.checkpoints.documents import DamagedError
from kerasrl.checkpoints.folder import (
    BEST,
    RunFolder,
    checkpoint_folders,
    disk_name,
    is_checkpoint,
    open_all,
)
from kerasrl.errors import CheckpointError, ConfigError

logger = logging.getLogger(__name__)

# Configs written for ML-Agents name a checkpoint by its .pt file.
_NUMBERED_NAME = re.compile(r".+-([0-9]+)(\.onnx|\.pt)?", re.DOTALL)
_NEWEST_NAMES = ("checkpoint", "checkpoint.pt")
_PARTS = (DESCRIPTION, "variables", *DATA_FILES)


def find_checkpoint(
    path: Path, behavior: str | None, *, step: int | None = None, best: bool = False
) -> SavedBehavior:
    """The newest whole checkpoint under `path`, or that of `step`, or the best.

    Args:
        path: A run, a behavior's folder, a checkpoint, or one of the run's ONNX files.
        behavior: Chooses among a run's behaviors. Any other path has made that choice already,
            so weights can go to a behavior of another name.
    """
    meaning = _interpret(path, behavior)
    checkpoints, problems = open_all(meaning.folders)
    step, best = meaning.step if step is None else step, best or meaning.best
    step = _step_held(checkpoints, step)
    candidates = [
        saved for saved in checkpoints if step in (None, saved.step) and (saved.is_best or not best)
    ]
    for saved in sorted(candidates, key=lambda saved: saved.serial, reverse=True):
        try:
            saved.verify()
        except DamagedError as error:
            problems.append(str(error))
            continue
        if problems:
            logger.warning("%s Using %s.", " ".join(problems), saved.path)
        return saved
    if problems and (candidates or not checkpoints):
        raise CheckpointError(f"{' '.join(problems)} Choose another checkpoint.")
    if not checkpoints:
        raise _not_found(path)
    wanted = "best checkpoint" if best else f"checkpoint of step {step}"
    steps = ", ".join(map(str, sorted({saved.step for saved in checkpoints})))
    raise ConfigError(
        f"{path}: '{checkpoints[0].behavior}' has no {wanted}. The steps that are kept: {steps}."
    )


def find_behaviors(run: Path) -> dict[str, Path]:  # TRANSITIONAL
    return RunFolder(run).behaviors()


def _step_held(checkpoints: list[SavedBehavior], step: int | None) -> int | None:
    """The step of the checkpoint that was due at `step`, unless one holds that very step."""
    due = [saved for saved in checkpoints if step in saved.due_at]
    if not due or any(saved.step == step for saved in checkpoints):
        return step
    logger.info("The checkpoint that was due at step %d holds step %d.", step, due[0].step)
    return due[0].step


class _Meaning(NamedTuple):
    """The checkpoints that a path may stand for, and which of them its name asks for."""

    folders: list[Path]
    step: int | None = None
    best: bool = False


def _interpret(path: Path, behavior: str | None) -> _Meaning:
    if is_checkpoint(path):
        return _Meaning([path])
    if is_checkpoint(path.parent):  # One of its files, or TensorFlow's prefix for them.
        return _Meaning([path.parent])
    if os.path.isdir(path):
        return _Meaning(checkpoint_folders(path) or checkpoint_folders(_choose(path, behavior)))
    if not os.path.exists(path.parent) and path.name in _PARTS:  # Of one named by when it was due.
        return _interpret(path.parent, behavior)
    beside = checkpoint_folders(path.parent)
    if beside and (numbered := _NUMBERED_NAME.fullmatch(path.name)):
        return _Meaning(beside, step=int(numbered[1]))
    if beside and path.name in _NEWEST_NAMES:
        return _Meaning(beside)
    is_model = path.suffix == ".onnx"
    name = path.stem if is_model else path.name
    own = _behavior_checkpoints(path.parent, name)
    # With the behaviors A and A-best, the file A-best.onnx is the best model of A.
    if is_model and name.endswith(BEST) and (os.path.exists(path) or not own):
        return _Meaning(_behavior_checkpoints(path.parent, name.removesuffix(BEST)), best=True)
    if own or is_model:
        return _Meaning(own)
    raise _not_found(path)


def _behavior_checkpoints(run: Path, name: str) -> list[Path]:
    """By the name that the behavior has on disk, or by its own."""
    return checkpoint_folders(run / name) or checkpoint_folders(run / disk_name(name))


def _choose(run: Path, behavior: str | None) -> Path:
    behaviors = RunFolder(run).behaviors()
    if not behaviors:
        raise _not_found(run)
    if behavior is None and len(behaviors) == 1:
        return next(iter(behaviors.values()))
    if behavior in behaviors:
        return behaviors[behavior]
    names = ", ".join(f"'{name}'" for name in behaviors)
    if behavior is None:
        raise ConfigError(f"The run in {run} has several behaviors: {names}. Name one of them.")
    raise ConfigError(
        f"The run in {run} has no behavior '{behavior}', only {names}. To use one of those, "
        "give the path of its folder."
    )


def _not_found(path: Path) -> ConfigError:
    problem = "holds no kerasrl checkpoint" if os.path.exists(path) else "does not exist"
    return ConfigError(
        f"{path} {problem}. Give a run's folder, a behavior's folder in it, or one checkpoint."
    )
