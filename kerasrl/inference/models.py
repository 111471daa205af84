"""Finds and loads an exported model, whatever its format."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from kerasrl.backend import start_tensorflow
from kerasrl.checkpoints.finding import model_in, on_disk
from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.inference import serving
from kerasrl.inference.metadata import read_metadata
from kerasrl.inference.onnx_file import read_onnx
from kerasrl.inference.onnx_model import OnnxModel, recorded_metadata
from kerasrl.spaces.specs import BehaviorSpec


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
    if not found.is_dir():
        return OnnxModel(read_onnx(found), found, seed)
    start_tensorflow()
    from kerasrl.inference.saved_model import SavedModel

    return SavedModel(found)


def read_origin(model: Path) -> tuple[str, int] | None:
    """The behavior and the step of a model that `find_model` found, if kerasrl exported it."""
    file = model / serving.METADATA_FILE
    if model.is_dir():
        found = read_metadata(file.read_bytes(), model) if file.is_file() else None
    else:
        found = recorded_metadata(read_onnx(model), model)
    return (found[0]["behavior"], found[0]["step"]) if found else None


def find_model(path: Path, behavior: str | None = None) -> Path:
    """The ONNX file or SavedModel version that `path` stands for.

    A base path stands for its highest version, and a folder in a run for what `model_in` finds.
    """
    path = on_disk(path)
    if path.is_file():
        return path.parent if path.name == serving.GRAPH_FILE else path
    if not path.is_dir():
        raise ModelError(f"{path} does not exist. Name an .onnx file, a SavedModel or a run.")
    for folder in (path, *reversed(serving.list_versions(path).values())):
        if (folder / serving.GRAPH_FILE).is_file():
            return folder
    model = model_in(path, behavior)
    return find_model(model) if model.is_dir() else model
