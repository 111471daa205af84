"""Writes out three ranked models as a game's easy, medium and hard opponents."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from kerasrl.errors import ConfigError, ExportError
from kerasrl.evaluation.lineup import Lineup
from kerasrl.evaluation.ranking import Placing
from kerasrl.files import safe_name, write_atomically
from kerasrl.inference.onnx_file import read_onnx
from kerasrl.inference.onnx_model import recorded_metadata
from kerasrl.inference.packages import package_faults
from kerasrl.inference.unity_check import check_for_unity
from kerasrl.spaces.specs import BehaviorSpec, ExportTarget, TeamKey

logger = logging.getLogger(__name__)

LEVELS = ("easy", "medium", "hard")


def prepare_folder(folder: Path, models: Sequence[Path]) -> None:
    """Refuses before any game is played what would fail after the last."""
    if len(models) < len(LEVELS):
        raise ConfigError(
            f"--opponents needs {len(LEVELS)} models or more, but there are {len(models)}. Name "
            "more, or add --checkpoints."
        )
    for model in models:
        if model.stem.rpartition("-")[2] in LEVELS and model.resolve().parent == folder.resolve():
            raise ConfigError(f"--opponents could replace {model}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(_unwritable(folder, error)) from None


def spread(placings: Sequence[Placing]) -> dict[str, Placing]:
    """The weakest, the strongest, and the one nearest to halfway. `placings` has the best first."""
    hard, *between, easy = placings
    medium = min(between, key=lambda x: abs(x.value - (easy.value + hard.value) / 2))
    return dict(zip(LEVELS, (easy, medium, hard), strict=True))


def write_opponents(
    folder: Path,
    placings: Sequence[Placing],
    contestants: Sequence[Lineup],
    teams: Mapping[TeamKey, BehaviorSpec],
) -> dict[str, tuple[Placing, list[Path]]]:
    """Copies the very files that played. Returns each level's placing, and its files."""
    behaviors = {key.behavior: key for key in teams}.values()
    fit = [
        placing
        for placing in placings
        if all(_can_ship(contestants[placing.model].locate(x), teams[x].target) for x in behaviors)
    ]
    if len(fit) < len(LEVELS):
        raise ExportError(
            f"No opponents were written: {len(LEVELS)} models must have a result and be fit to "
            f"ship, and only {len(fit)} are. Compare more."
        )
    levels, written = spread(fit), {}
    for level, placing in levels.items():
        paths = [folder / f"{safe_name(key.behavior)}-{level}.onnx" for key in behaviors]
        try:
            for key, path in zip(behaviors, paths, strict=True):
                write_atomically(path, contestants[placing.model].locate(key).read_bytes())
        except OSError as error:
            raise ExportError(_unwritable(folder, error)) from None
        written[level] = placing, paths
    for lower, higher in itertools.pairwise(LEVELS):
        if levels[higher].model in levels[lower].ties:
            logger.warning(
                "The %s and the %s opponent cannot be told apart. Play more --episodes, or compare "
                "earlier checkpoints too.",
                lower,
                higher,
            )
    return written


def _can_ship(path: Path, target: ExportTarget) -> bool:
    """It has just played here. For Unity, it must also suit the package that the game announced."""
    if path.is_dir():
        faults = ["It is a SavedModel."]
    elif target.is_unity:
        model = read_onnx(path)
        recorded = recorded_metadata(model, path)
        faults = check_for_unity(model).problems
        faults = faults or package_faults(model, recorded[1] if recorded else None).get(target, [])
    else:
        faults = []
    if faults:
        logger.warning("%s is passed over as an opponent. %s", path, " ".join(faults))
    return not faults


def _unwritable(folder: Path, error: OSError) -> str:
    return (
        f"--opponents: cannot write in {folder}: {error.strerror or error}. Choose another folder."
    )
