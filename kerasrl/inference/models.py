"""Finds and loads an exported model, whatever its format."""

import contextlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import numpy as np

from kerasrl.backend import start_tensorflow
from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.files import safe_name
from kerasrl.held_models import is_beside, newest_model
from kerasrl.inference import serving
from kerasrl.inference.metadata import read_metadata
from kerasrl.inference.onnx_file import read_onnx
from kerasrl.inference.onnx_model import OnnxModel, recorded_metadata
from kerasrl.inference.variants import original_stem
from kerasrl.spaces.specs import BehaviorSpec

# Tells apart behaviors whose names differ only in case.
_CASE_SUFFIX = re.compile(r"%~[0-9]+\Z")
_NUMBERED_MODEL = re.compile(r"(.+)-([0-9]+)\.onnx", re.DOTALL)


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

    A base path stands for its highest version. The folder of a run or of a behavior stands for
    the final ONNX file, or the last numbered one if the run never ended. `behavior` chooses
    within a run that has several.
    """
    path = on_disk(path)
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
    stem = None if behavior is None else _find_stem(behavior, models)
    if stem is None:
        lack = "" if behavior is None else f", but none of {behavior!r}"
        names = ", ".join(map(_unescaped, models))
        raise ModelError(f"{path} holds models of {names}{lack}. Name one of their .onnx files.")
    return models[stem]


def on_disk(path: Path) -> Path:
    """Where `path` lies, if it spells a name unescaped, or gives the step when a model was due."""
    if path.exists() or not path.parent.is_dir():
        return path
    suffix = ".onnx" if path.suffix == ".onnx" else ""
    stems = [child.name.removesuffix(suffix) for child in path.parent.glob(f"*%*{suffix}")]
    stem = _find_stem(path.name.removesuffix(suffix), stems)
    return _model_due(path) if stem is None else path.with_name(stem + suffix)


def run_models(run: Path) -> dict[str, Path]:
    """The model of each behavior in a run's folder, by the name that the behavior has on disk."""
    children = sorted(path for path in run.iterdir() if not is_beside(path))
    models = {path.name: _behavior_model(path) for path in children if path.is_dir()}
    files = {path.stem: path for path in children if path.suffix == ".onnx" and path.is_file()}
    for stem, path in files.items():
        if stem not in models and original_stem(stem) != stem and _owner(stem) in {*models, *files}:
            continue
        owner = stem.removesuffix("-best")
        if owner == stem or stem in models or not (owner in models or owner in files):
            models[stem] = path
        elif not models.get(owner):  # The run ended before any other model of it was exported.
            models[owner] = files.get(owner, path)
    return {name: newest_model(model) for name, model in models.items() if model}


def _owner(stem: str) -> str:
    return original_stem(stem).removesuffix("-best")


def _model_due(path: Path) -> Path:
    """The numbered model that the run's status file lists as due at the step in `path`."""
    if not (match := _NUMBERED_MODEL.fullmatch(path.name)):
        return path
    status = path.absolute().parent.parent / "run_logs" / "training_status.json"
    with contextlib.suppress(
        OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError
    ):
        for facts in json.loads(status.read_bytes()).values():
            for listed in facts.get("checkpoints", ()):
                name = f"{match[1]}-{listed['steps']}.onnx"
                is_due = int(match[2]) in listed.get("due_at", ())
                if is_due and listed["file_path"].endswith((f"/{name}", f"\\{name}")):
                    return path.with_name(name)
    return path


def _find_stem(behavior: str, stems: Collection[str]) -> str | None:
    """ML-Agents writes a name as it is. Ours may be escaped, and cut short if it is long."""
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
    candidates = numbered or serving.list_versions(folder / "saved_model")
    return candidates[max(candidates)] if candidates else None
