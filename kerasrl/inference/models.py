"""Finds and loads an exported model, whatever its format."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from kerasrl.backend import start_tensorflow
from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.experience.specs import BehaviorSpec
from kerasrl.files import safe_name
from kerasrl.inference import serving
from kerasrl.inference.onnx_file import read_onnx
from kerasrl.inference.onnx_model import OnnxModel

if TYPE_CHECKING:
    from kerasrl.inference.saved_model import SavedModel


class ExportedModel(Protocol):
    """A policy that acts. `metadata` is empty unless kerasrl exported it."""

    spec: BehaviorSpec
    memory_size: int
    metadata: Mapping[str, Any]

    def act(
        self,
        observations: Sequence[np.ndarray],
        action_masks: np.ndarray | None,
        memory: np.ndarray,
        *,
        sample: bool,
    ) -> tuple[Actions, np.ndarray]:
        """Decides for N agents, and returns their next memory too.

        Args:
            observations: Per sensor [N, *shape]. Images are uint8, or floats in 0 to 1.
            action_masks: [N, choices]; True is allowed. None allows everything.
            memory: [N, memory_size]; zeros when an episode begins.
            sample: Draw the actions, instead of taking the likeliest.
        """


def load_model(path: Path, behavior: str | None = None, seed: int | None = None) -> ExportedModel:
    """Loads what `find_model` finds. Only a SavedModel imports TensorFlow, and it takes no seed."""
    found = find_model(path, behavior)
    return load_saved_model(found) if found.is_dir() else OnnxModel(read_onnx(found), found, seed)


def load_saved_model(folder: Path) -> "SavedModel":
    start_tensorflow()
    from kerasrl.inference.saved_model import SavedModel

    return SavedModel(folder)


def find_model(path: Path, behavior: str | None = None) -> Path:
    """The ONNX file or SavedModel version that `path` stands for.

    A base path stands for its highest version. The folder of a run or of a behavior stands for
    the final ONNX file, or the last numbered one if the run never ended. `behavior` chooses
    within a run that has several.
    """
    if path.is_file():
        return path.parent if path.name == serving.GRAPH_FILE else path
    if not path.is_dir():
        raise ModelError(f"{path} does not exist. Name an .onnx file, a SavedModel or a run.")
    for folder in (path, *reversed(serving.list_versions(path).values())):
        if (folder / serving.GRAPH_FILE).is_file():
            return folder
    if model := _behavior_model(path.resolve()):
        return model
    models = run_models(path)
    if not models:
        raise ModelError(
            f"{path} holds no exported model. If it is a run with checkpoints, `kerasrl export` "
            "makes one."
        )
    if behavior is None and len(models) == 1:
        return next(iter(models.values()))
    if behavior is None or safe_name(behavior) not in models:
        lack = "" if behavior is None else f", but none of {behavior!r}"
        raise ModelError(
            f"{path} holds models of {', '.join(models)}{lack}. Name one of their .onnx files."
        )
    return models[safe_name(behavior)]


def run_models(run: Path) -> dict[str, Path]:
    """The model of each behavior in a run's folder, by the name that the behavior has on disk."""
    children = sorted(run.iterdir())
    models = {path.name: _behavior_model(path) for path in children if path.is_dir()}
    for path in children:
        is_best_of_another = path.stem.endswith("-best") and models.get(path.stem[: -len("-best")])
        if path.suffix == ".onnx" and path.is_file() and not is_best_of_another:
            models[path.stem] = path
    return {name: model for name, model in models.items() if model}


def _behavior_model(folder: Path) -> Path | None:
    final = folder.parent / f"{folder.name}.onnx"
    if final.is_file():
        return final
    pattern = re.compile(re.escape(folder.name) + r"-([0-9]+)\.onnx")
    numbered = {
        int(match[1]): path for path in folder.iterdir() if (match := pattern.fullmatch(path.name))
    }
    candidates = numbered or serving.list_versions(folder / "saved_model")
    return candidates[max(candidates)] if candidates else None
