"""Finds the models that the arguments of `kerasrl compare` stand for."""

import glob
import hashlib
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from kerasrl.checkpoints.checkpoint import DESCRIPTION
from kerasrl.checkpoints.finding import find_checkpoint
from kerasrl.checkpoints.folder import run_path
from kerasrl.checkpoints.originals import as_mlagents_left
from kerasrl.errors import ConfigError, ModelError
from kerasrl.files import safe_name, user_path
from kerasrl.held_models import meant_path, newest_model
from kerasrl.inference.models import find_model, load_model, on_disk, run_models

_SUFFIX = re.compile(r"-([0-9]+|best)\Z")


class Contestant(NamedTuple):
    """`source` is what the user knows it by. It differs from `model` for a checkpoint."""

    source: Path
    model: Path


def find_contestants(
    arguments: Sequence[str], *, checkpoints: bool, behaviors: Collection[str], scratch: Path
) -> list[Contestant]:
    """A run stands for its final model, or for all that it keeps if it is alone or `checkpoints`.

    Args:
        scratch: A folder for the models of checkpoints that have none.
    """
    paths = [path for text in arguments for path in _matching(text)]
    if checkpoints or len(paths) == 1:
        paths = [model for path in paths for model in _kept_models(path, behaviors)]
    paths = list({path.resolve(): path for path in paths}.values())
    if len(paths) < 2:
        raise ConfigError(
            f"There is only one model to compare, {paths[0]}. Name another, or play it with "
            "`kerasrl evaluate`."
        )
    return [Contestant(x, _playable(x, scratch / str(n)).absolute()) for n, x in enumerate(paths)]


def behavior_within(run: Path, model: Path) -> str | None:
    """The behavior of one of a run's files or folders, if the run has several."""
    names = run_models(run)
    parts = meant_path(model.resolve()).relative_to(run).parts
    if len(names) < 2 or not parts:
        return None
    stem = parts[0].removesuffix(".onnx")
    return next((unquote(name) for name in (stem, _SUFFIX.sub("", stem)) if name in names), None)


def _matching(text: str) -> list[Path]:
    """Windows' shells leave wildcards to the program."""
    path = on_disk(user_path(text))
    if path.exists():
        return [path]
    if matches := glob.glob(str(path)):
        return sorted(map(Path, matches), key=_natural_order)
    if os.path.isdir(by_id := run_path("results", text)):
        return [by_id]
    raise ModelError(
        f"There is no model at {text}. Give .onnx files, checkpoints, or runs' folders such as "
        "results/RUN_ID."
    )


def _kept_models(path: Path, behaviors: Collection[str]) -> list[Path]:
    """The numbered models, the best and the final one, without copies."""
    if not path.is_dir() or (path / DESCRIPTION).is_file():
        return [path]
    homes = [
        path / name
        for name, model in run_models(path).items()
        if (path / name).is_dir() and not (path / name / DESCRIPTION).is_file() and model.is_file()
    ]
    if len(homes) > 1 and len(behaviors) != 1:
        raise ConfigError(
            f"{path} has the behaviors {', '.join(home.name for home in homes)}. Name the one "
            "whose checkpoints to compare, with --behavior."
        )
    if len(homes) > 1:
        homes = [on_disk(path / safe_name(name)) for name in behaviors]
    home = homes[0] if homes else path
    beside = home.parent if home.name not in ("", "..") else home.resolve().parent
    models = sorted(home.glob("[!.]*.onnx"), key=_natural_order)
    models += [beside / f"{home.resolve().name}{end}.onnx" for end in ("-best", "")]
    distinct: dict[bytes, Path] = {}
    for model in filter(os.path.isfile, map(newest_model, models)):
        distinct.setdefault(_digest(model), model)
    return list(distinct.values()) or [path]


def _digest(model: Path) -> bytes:
    try:
        return hashlib.sha256(model.read_bytes()).digest()
    except OSError as error:
        raise ModelError(f"{model} cannot be read: {error.strerror or error}.") from None


def _playable(path: Path, scratch: Path) -> Path:
    """What can be refused without the game is refused here, before anyone presses Play."""
    if (path / DESCRIPTION).is_file():
        numbered = newest_model(path.with_name(f"{path.name}.onnx"))
        path = numbered if numbered.is_file() else _exported(path, scratch)
    elif path.suffix == ".pt":
        twin = path.with_suffix(".onnx")
        if not twin.is_file() and path.name != "checkpoint.pt":
            raise ModelError(f"{path} has no {twin.name} beside it. Name another checkpoint.")
        path = twin if twin.is_file() else find_model(as_mlagents_left(path.parent))
    if path.is_file():
        load_model(path)
    elif not run_models(path):
        find_model(path)
    return path


def _exported(checkpoint: Path, scratch: Path) -> Path:
    from kerasrl.backend import start_tensorflow

    start_tensorflow("cpu")
    from kerasrl.export.policy_copy import PolicyCopy

    saved, model = find_checkpoint(checkpoint, None), scratch / f"{checkpoint.name}.onnx"
    scratch.mkdir()
    policy = PolicyCopy(saved.behavior, saved.spec, saved.settings)
    policy.export(saved.read_variables(), saved.step, [model], scratch / "saved_model", None)
    return model


def _natural_order(path: Path) -> list[str]:
    """Step 900 comes before step 1000."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", str(path))]
