"""Finds the checkpoint or the model that a user means by a path in a run. Reads only."""

import contextlib
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from kerasrl.errors import CheckpointError, ConfigError, ModelError
from kerasrl.store.checkpoint import DATA_FILES, DESCRIPTION, SavedBehavior
from kerasrl.store.folder import (
    BEST,
    RunFolder,
    best_model_path,
    checkpoint_folders,
    disk_name,
    is_checkpoint,
    model_path,
    numbered_model_path,
    open_all,
    original_stem,
    serving_path,
)
from kerasrl.store.formats import DamagedError
from kerasrl.store.originals import NEWEST, is_superseded
from kerasrl.system.files import is_beside, meant_path, newest_model, safe_name

logger = logging.getLogger(__name__)

# Configs written for ML-Agents name a checkpoint by its .pt file.
_NUMBERED_NAME = re.compile(r".+-([0-9]+)(\.onnx|\.pt)?", re.DOTALL)
_NEWEST_NAMES = ("checkpoint", NEWEST)
# Tells apart behaviors whose names differ only in case.
_CASE_SUFFIX = re.compile(r"%~[0-9]+\Z")
_NUMBERED_MODEL = re.compile(r"(.+)-([0-9]+)\.onnx", re.DOTALL)
_MODEL_SUFFIX = re.compile(rf"(-[0-9]+|{BEST})\Z")
_PARTS = (DESCRIPTION, "variables", *DATA_FILES)


def find_checkpoint(
    path: Path, behavior: str | None, *, step: int | None = None, best: bool = False
) -> SavedBehavior:
    """Returns the newest whole checkpoint under `path`, or that of `step`, or the best.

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


def newest_beside(saved: SavedBehavior) -> SavedBehavior:
    """Returns the newest checkpoint of the same behavior and run, or `saved` outside a run."""
    home = saved.path.parent
    return find_checkpoint(home, None) if RunFolder(home.parent).is_run() else saved


def is_newest(saved: SavedBehavior) -> bool:
    return newest_beside(saved).serial == saved.serial and not is_superseded(saved)


def model_paths(saved: SavedBehavior, *, best: bool) -> list[Path]:
    """Returns where a checkpoint's model belongs. An older one never replaces the run's own."""
    home = saved.path.parent
    if not RunFolder(home.parent).is_run():
        return [home / f"{safe_name(saved.behavior)}-{saved.step}.onnx"]
    paths = [best_model_path(home)] if best else []
    paths += [model_path(home)] if is_newest(saved) else []
    if saved.is_numbered or not paths:
        paths.append(numbered_model_path(home, saved.step))
    return paths


def model_in(folder: Path, behavior: str | None) -> Path:
    """Returns the model that a run's or a behavior's folder stands for.

    That is the final ONNX file, or the last numbered one if the run never ended, or else the base
    path of its SavedModels. `behavior` chooses within a run that has several.
    """
    if model := _behavior_model(folder.resolve()):
        return model
    models = run_models(folder)
    if not models:
        raise ModelError(
            f"{folder} holds no exported model. If it is a run with checkpoints, `kerasrl export` "
            "makes one."
        )
    if behavior is None and len(models) == 1:
        return next(iter(models.values()))
    stem = None if behavior is None else _find_stem(behavior, models)
    if stem is None:
        lack = "" if behavior is None else f", but none of {behavior!r}"
        names = ", ".join(map(_unescaped, models))
        raise ModelError(f"{folder} holds models of {names}{lack}. Name one of their .onnx files.")
    return models[stem]


def on_disk(path: Path) -> Path:
    """Returns where `path` lies, if it spells a name unescaped or by the step when it was due."""
    if path.exists() or not path.parent.is_dir():
        return path
    suffix = ".onnx" if path.suffix == ".onnx" else ""
    stems = [child.name.removesuffix(suffix) for child in path.parent.glob(f"*%*{suffix}")]
    stem = _find_stem(path.name.removesuffix(suffix), stems)
    return _model_due(path) if stem is None else path.with_name(stem + suffix)


def run_models(run: Path) -> dict[str, Path]:
    """Returns the model of each behavior in a run's folder, by its name on disk."""
    children = sorted(path for path in run.iterdir() if not is_beside(path))
    models = {path.name: _behavior_model(path) for path in children if path.is_dir()}
    files = {path.stem: path for path in children if path.suffix == ".onnx" and path.is_file()}
    for stem, path in files.items():
        if stem not in models and original_stem(stem) != stem and _owner(stem) in {*models, *files}:
            continue
        owner = stem.removesuffix(BEST)
        if owner == stem or stem in models or not (owner in models or owner in files):
            models[stem] = path
        elif not models.get(owner):  # The run ended before any other model of it was exported.
            models[owner] = files.get(owner, path)
    return {name: newest_model(model) for name, model in models.items() if model}


def kept_models(path: Path, behaviors: Collection[str]) -> list[Path]:
    """Returns all of one behavior's ONNX files, oldest first, given its folder or its run."""
    if not path.is_dir() or is_checkpoint(path):
        return []
    homes = [
        path / name
        for name, model in run_models(path).items()
        if (path / name).is_dir() and not is_checkpoint(path / name) and model.is_file()
    ]
    if len(homes) > 1 and len(behaviors) != 1:
        raise ConfigError(
            f"{path} has the behaviors {', '.join(home.name for home in homes)}. Name the one "
            "whose checkpoints to compare, with --behavior."
        )
    if len(homes) > 1:
        homes = [on_disk(path / safe_name(name)) for name in behaviors]
    home = homes[0] if homes else path
    named = home if home.name not in ("", "..") else home.resolve()
    models = sorted(home.glob("[!.]*.onnx"), key=_step_in_name)
    models += [best_model_path(named), model_path(named)]
    originals = (x for x in models if original_stem(x.stem) == x.stem or x in models[-2:])
    return list(filter(os.path.isfile, map(newest_model, originals)))


def behavior_within(run: Path, model: Path) -> str | None:
    """Returns the behavior of one of a run's files or folders, if the run has several."""
    names = run_models(run)
    parts = meant_path(model.resolve()).relative_to(run).parts
    if len(names) < 2 or not parts:
        return None
    stem = parts[0].removesuffix(".onnx")
    return next(
        (unquote(name) for name in (stem, _MODEL_SUFFIX.sub("", stem)) if name in names), None
    )


class Reached(NamedTuple):
    """The lessons and the task that a save had reached.

    Attributes:
        lessons: Each parameter's, as its number and, if that is known, its name.
        is_certain: False if the model's own save is gone, and a later one had to stand in.
    """

    lessons: Mapping[str, tuple[int, str | None]]
    task: Mapping[str, Any] | None = None
    is_certain: bool = False


def find_reached(run: RunFolder, origin: tuple[str, int] | None) -> Reached:
    """Looks up the first save with this behavior at this step, or else the newest save."""
    saves = list(run.whole_saves())
    if not saves:
        return Reached(_lessons_in_status(run))
    state, is_certain = saves[-1][1], origin is None
    if origin:
        behavior, step = origin
        for manifest, run_state in saves:
            if (entry := manifest.entries.get(behavior)) and entry.step >= step:
                state, is_certain = run_state, entry.step == step
                break
    lessons = state.get("curriculum", {}).get("lessons", {})
    return Reached(
        {name: (lesson["number"], lesson["name"]) for name, lesson in lessons.items()},
        state.get("task") if is_certain else None,
        is_certain,
    )


def _lessons_in_status(run: RunFolder) -> dict[str, tuple[int, None]]:
    """Returns the lessons in the status file, which ML-Agents' runs have too."""
    numbers = {name: facts.get("lesson_num") for name, facts in run.read_status().items()}
    return {name: (max(x, 0), None) for name, x in numbers.items() if isinstance(x, int)}


def _step_in_name(model: Path) -> tuple[int, str]:
    numbered = _NUMBERED_MODEL.fullmatch(meant_path(model).name)
    return int(numbered[2]) if numbered else 0, model.name


def _owner(stem: str) -> str:
    return original_stem(stem).removesuffix(BEST)


def _model_due(path: Path) -> Path:
    """Returns the numbered model that the status file lists as due at the step in `path`."""
    if not (match := _NUMBERED_MODEL.fullmatch(path.name)):
        return path
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        for facts in RunFolder(path.absolute().parent.parent).read_status().values():
            for listed in facts.get("checkpoints", ()):
                name = f"{match[1]}-{listed['steps']}.onnx"
                is_due = int(match[2]) in listed.get("due_at", ())
                if is_due and listed["file_path"].endswith((f"/{name}", f"\\{name}")):
                    return path.with_name(name)
    return path


def _find_stem(behavior: str, stems: Collection[str]) -> str | None:
    """Finds a behavior among names on disk, which may be escaped, and cut short if long."""
    wanted = _unescaped(safe_name(behavior))
    escaped = (stem for stem in stems if _unescaped(stem) == wanted)
    return max(escaped, key=len, default=behavior if behavior in stems else None)


def _unescaped(stem: str) -> str:
    return unquote(_CASE_SUFFIX.sub("", stem))


def _behavior_model(folder: Path) -> Path | None:
    final = folder.parent / f"{folder.name}.onnx"
    if final.is_file():
        return newest_model(final)
    pattern = re.compile(re.escape(folder.name) + r"-([0-9]+)\.onnx")
    numbered = {
        int(match[1]): path for path in folder.iterdir() if (match := pattern.fullmatch(path.name))
    }
    if numbered:
        return numbered[max(numbered)]
    return serving_path(folder) if any(serving_path(folder).glob("[0-9]*")) else None


def _step_held(checkpoints: list[SavedBehavior], step: int | None) -> int | None:
    """Returns the step of the checkpoint that was due at `step`, unless one holds that step."""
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
    """Returns a behavior's checkpoints, given its name or its name on disk."""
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
