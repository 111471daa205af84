"""Finds and loads an exported model, and runs ONNX files of ours or of ML-Agents'."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorKind, SensorSpec
from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.export import contract, onnx_file
from kerasrl.export.contract import ONNX_METADATA_KEY, Arrays, grid_caution, read_metadata
from kerasrl.export.onnx_file import read_onnx
from kerasrl.store.finding import model_in, on_disk
from kerasrl.system.backend import start_tensorflow
from kerasrl.system.plugins import require_named

logger = logging.getLogger(__name__)


class ExportedModel(Protocol):
    """A policy that acts. `metadata` is empty unless kerasrl exported it."""

    spec: BehaviorSpec
    memory_size: int
    metadata: Mapping[str, Any]

    def act(
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray, *, sample: bool
    ) -> tuple[Actions, np.ndarray]:
        """Decides for N agents, and returns their next memory too.

        Args:
            observations: Per sensor [N, *shape]. Images are uint8, or floats in 0 to 1.
            masks: [N, choices]; True is allowed. None allows everything.
            memory: [N, memory_size]; zeros when an episode begins.
            sample: Draw the actions, instead of taking the likeliest.
        """


def load_model(path: Path, behavior: str | None = None, seed: int | None = None) -> ExportedModel:
    """Loads what `find_model` finds. Only a SavedModel imports TensorFlow, and it takes no seed."""
    found = find_model(path, behavior)
    if not found.is_dir():
        return OnnxModel(read_onnx(found), found, seed)
    start_tensorflow()
    from kerasrl.export.saved_model import SavedModel

    return SavedModel(found)


def find_model(path: Path, behavior: str | None = None) -> Path:
    """Returns the ONNX file or SavedModel version that `path` stands for.

    A base path stands for its highest version, and a folder in a run for what `model_in` finds.
    """
    path = on_disk(path)
    if path.is_file():
        return path.parent if path.name == contract.GRAPH_FILE else path
    if not path.is_dir():
        raise ModelError(f"{path} does not exist. Name an .onnx file, a SavedModel or a run.")
    for folder in (path, *reversed(contract.list_versions(path).values())):
        if (folder / contract.GRAPH_FILE).is_file():
            return folder
    model = model_in(path, behavior)
    return find_model(model) if model.is_dir() else model


def read_origin(model: Path) -> tuple[str, int] | None:
    """Returns the behavior and step of a model from `find_model`, if kerasrl exported it."""
    file = model / contract.METADATA_FILE
    if model.is_dir():
        found = read_metadata(file.read_bytes(), model) if file.is_file() else None
    else:
        found = recorded_metadata(read_onnx(model), model)
    return (found[0]["behavior"], found[0]["step"]) if found else None


class OnnxModel:
    """Runs an ONNX policy. `source` names it in messages, and `seed` fixes its draws."""

    def __init__(self, model: onnx.ModelProto, source: Path, seed: int | None = None) -> None:
        require_named(onnx_file.missing_operators(model, onnx_file.ONNX_STANDARD), source)
        self._source = source
        self.metadata: Mapping[str, Any]
        if recorded := recorded_metadata(model, source):
            self.metadata, self.spec = recorded
            if caution := grid_caution(self.metadata):
                logger.warning("%s is an old model. %s", source, caution)
        else:
            self.metadata, self.spec = {}, _declared_spec(model, source)
        forms = onnx_file.scrambled_inputs(model, self.spec if recorded else None)
        self._scrambled = [name for name, is_scrambled in forms.items() if is_scrambled]
        self.memory_size = sum(_sizes(model, contract.MEMORY_SIZE))
        self._outputs = {port.name for port in onnx_file.output_ports(model)}
        self._warned_of_sampling = False
        try:
            self._session = onnx_file.open_session(_with_seeds(model, seed))
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise ModelError(f"{source} cannot be run: {error}\nExport it again.") from None

    def act(
        self, observations: Arrays, masks: np.ndarray | None, memory: np.ndarray, *, sample: bool
    ) -> tuple[Actions, np.ndarray]:
        inputs = contract.unity_inputs(self.spec, observations)
        inputs |= {name: onnx_file.scramble(inputs[name]) for name in self._scrambled}
        inputs |= contract.state_inputs(self.spec.actions, masks, memory)
        names = self._output_names(sample)
        try:
            outputs = dict(zip(names, self._session.run(list(names.values()), inputs), strict=True))
            return contract.read_outputs(outputs, self.spec.actions, len(memory))
        except Exception as error:
            raise ModelError(f"{self._source} cannot be run: {error}\nExport it again.") from None

    def _output_names(self, sample: bool) -> dict[str, str]:
        names = {}
        for kind in (contract.CONTINUOUS, contract.DISCRETE):
            present = [n for n in (contract.DETERMINISTIC + kind, kind) if n in self._outputs]
            if present:
                names[kind] = present[-1] if sample else present[0]
            if present == [kind] and not sample and not self._warned_of_sampling:
                logger.warning("%s has no deterministic outputs, so it samples.", self._source)
                self._warned_of_sampling = True
        if self.memory_size:
            names[contract.RECURRENT_OUT] = contract.RECURRENT_OUT
        return names


def recorded_metadata(
    model: onnx.ModelProto, source: Path
) -> tuple[dict[str, Any], BehaviorSpec] | None:
    """Returns the metadata and its spec, or None for a file that kerasrl did not write."""
    texts = (entry.value for entry in model.metadata_props if entry.key == ONNX_METADATA_KEY)
    return next((read_metadata(text, source) for text in texts), None)


def _declared_spec(model: onnx.ModelProto, source: Path) -> BehaviorSpec:
    """Returns the spec that a file's inputs and constants declare, as Unity reads them."""
    inputs = {port.name: port for port in onnx_file.input_ports(model)}
    sensors: list[SensorSpec] = []
    while port := inputs.pop(contract.observation_name(len(sensors)), None):
        shape = tuple(size if isinstance(size, int) else 1 for size in port.shape[1:])
        sensors.append(SensorSpec(port.name, (*shape[1:], shape[0]) if len(shape) == 3 else shape))
    actions = ActionSpec(
        continuous_size=sum(_sizes(model, contract.CONTINUOUS_SHAPE)),
        branches=_sizes(model, contract.DISCRETE_SHAPE),
    )
    if (
        _sizes(model, contract.VERSION_NUMBER) != (contract.UNITY_MODEL_VERSION,)
        or not sensors
        or not all(1 <= len(sensor.shape) <= len(SensorKind) for sensor in sensors)
        or not (actions.continuous_size or actions.branches)
        or inputs.keys() - {contract.ACTION_MASKS, contract.RECURRENT_IN}
    ):
        raise ModelError(
            f"{source} is no policy in the format of kerasrl, or of ML-Agents 2 and later. "
            "`kerasrl inspect` shows what it lacks."
        )
    return BehaviorSpec(tuple(sensors), actions)


def _sizes(model: onnx.ModelProto, name: str) -> tuple[int, ...]:
    value = onnx_file.stored_constant(model, name)
    if value is None or value.dtype.kind not in "fiu":
        return ()
    return tuple(int(size) for size in value.flat if 0 < size <= contract.MAX_INPUT_VALUES)


def _with_seeds(model: onnx.ModelProto, seed: int | None) -> onnx.ModelProto:
    """Returns a copy whose random operators have seeds, or two sessions would draw alike."""
    rng = np.random.default_rng(seed)
    seeded = onnx.ModelProto()
    seeded.CopyFrom(model)
    for node in seeded.graph.node:
        has_seed = any(attribute.name == "seed" for attribute in node.attribute)
        if node.op_type in onnx_file.RANDOM_OPERATORS and not has_seed:
            # The attribute is a float32, which holds 24 bits.
            node.attribute.append(onnx.helper.make_attribute("seed", float(rng.integers(2**24))))
    return seeded
