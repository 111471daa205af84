"""Finds the models that the arguments of `kerasrl compare` stand for."""

import glob
import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from kerasrl.errors import ConfigError, ModelError
from kerasrl.export.runtimes import find_model, load_model
from kerasrl.store.finding import find_checkpoint, kept_models, on_disk, run_models
from kerasrl.store.folder import is_checkpoint, run_or_path
from kerasrl.store.originals import NEWEST, as_mlagents_left
from kerasrl.system.files import newest_model, user_path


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


def _matching(text: str) -> list[Path]:
    """Windows' shells leave wildcards to the program."""
    path = on_disk(user_path(text))
    if path.exists():
        return [path]
    if matches := glob.glob(str(path)):
        return sorted(map(Path, matches), key=_natural_order)
    if (by_id := run_or_path(text)).exists():
        return [by_id]
    raise ModelError(
        f"There is no model at {text}. Give .onnx files, checkpoints, or runs' folders such as "
        "results/RUN_ID."
    )


def _kept_models(path: Path, behaviors: Collection[str]) -> list[Path]:
    """Returns the models that a run or a behavior keeps, without copies."""
    distinct: dict[bytes, Path] = {}
    for model in kept_models(path, behaviors):
        distinct.setdefault(_digest(model), model)
    return list(distinct.values()) or [path]


def _digest(model: Path) -> bytes:
    try:
        return hashlib.sha256(model.read_bytes()).digest()
    except OSError as error:
        raise ModelError(f"{model} cannot be read: {error.strerror or error}.") from None


def _playable(path: Path, scratch: Path) -> Path:
    """What can be refused without the game is refused here, before anyone presses Play."""
    if is_checkpoint(path):
        numbered = newest_model(path.with_name(f"{path.name}.onnx"))
        path = numbered if numbered.is_file() else _exported(path, scratch)
    elif path.suffix == ".pt":
        twin = path.with_suffix(".onnx")
        if not twin.is_file() and path.name != NEWEST:
            raise ModelError(f"{path} has no {twin.name} beside it. Name another checkpoint.")
        path = twin if twin.is_file() else find_model(as_mlagents_left(path.parent))
    if path.is_file():
        load_model(path)
    elif not run_models(path):
        find_model(path)
    return path


def _exported(checkpoint: Path, scratch: Path) -> Path:
    from kerasrl.system.backend import start_tensorflow

    start_tensorflow("cpu")
    from kerasrl.export.exporter import PolicyCopy

    saved, model = find_checkpoint(checkpoint, None), scratch / f"{checkpoint.name}.onnx"
    scratch.mkdir()
    policy = PolicyCopy(saved.behavior, saved.spec, saved.settings)
    policy.export(saved.read_variables(), saved.step, [model], None, None)
    return model


def _natural_order(path: Path) -> list[str]:
    """Step 900 comes before step 1000."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", str(path))]
