"""Writes a policy as a SavedModel, and publishes it for TensorFlow Serving."""

import contextlib
import json
import keyword
import logging
import re
import shutil
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from kerasrl.data.specs import BehaviorSpec, SensorKind, SensorSpec
from kerasrl.export import contract
from kerasrl.export.contract import list_versions
from kerasrl.export.decision import Tensors, tensor_specs, trace_decision
from kerasrl.networks.normalizer import from_native
from kerasrl.networks.policy import Policy
from kerasrl.system import files
from kerasrl.system.internals import parse_saved_model

logger = logging.getLogger(__name__)

_CHECKPOINT = "variables/variables"

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
EXAMPLE_FILE = "example_request.json"

# A server ignores every name that is not an integer.
_DRAFT_PREFIX = ".draft-"
_ABANDONED_AFTER_SECONDS = 3600


class SavedModelWriter:
    """Saves the graph once. Every later version is the same files with newer variables."""

    def __init__(self, policy: Policy, scratch: Path) -> None:
        """Saves a first SavedModel in `scratch`, for `load_decision`."""
        weights = [variable.value for variable in policy.variables]
        _save(policy, weights, scratch)
        _write_requests(scratch, policy.spec, policy.memory_size)
        # The fingerprint is optional, and covers the variables, so it would go stale.
        self._unchanging_files = {
            path.relative_to(scratch): path.read_bytes()
            for path in scratch.rglob("*")
            if path.is_file() and path.parent.name != "variables" and path.name != "fingerprint.pb"
        }
        self._checkpoint = tf.train.Checkpoint(weights=weights)

    def write(self, folder: Path, metadata: str) -> None:
        """Saves the policy's weights as they are now."""
        for name, content in self._unchanging_files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        (folder / contract.METADATA_FILE).write_text(metadata, encoding="utf-8")
        self._checkpoint.write(str(folder / _CHECKPOINT))

    def read_weights(self, folder: Path) -> list[np.ndarray]:
        """Returns the weights in a version's folder, as the decision takes them."""
        reader = tf.train.load_checkpoint(str(folder / _CHECKPOINT))
        return [
            np.asarray(reader.get_tensor(f"weights/{index}/.ATTRIBUTES/VARIABLE_VALUE"))
            for index in range(len(self._checkpoint.weights))
        ]


def load_decision(folder: Path) -> tf.types.experimental.ConcreteFunction:
    """Loads the function that both signatures of a SavedModel call: see `trace_decision`."""
    return tf.saved_model.load(str(folder)).decide


def publish_version(model: Path, base_path: Path) -> Path:
    """Copies the folder `model` to a version above all others, which appears whole."""
    _make_public_folder(base_path)
    draft = _draft_in(base_path)
    try:
        shutil.copytree(model, draft, copy_function=shutil.copyfile)
        for path in (draft, *draft.rglob("*")):
            _make_public(path)
        files.sync_tree(draft)
        while True:
            highest = max(list_versions(base_path), default=0)
            version = base_path / str(highest + 1)
            try:
                files.rename(draft, version)
                return version
            except OSError:
                # Unless another process has just taken that number.
                if not version.exists():
                    raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def prune_versions(base_path: Path, keep: int) -> None:
    """Leaves the `keep` highest versions, and always the highest, which holds the count."""
    try:
        for version in list(list_versions(base_path).values())[: -max(keep, 1)]:
            # Renamed first, so that a server never sees half of it.
            doomed = _draft_in(base_path)
            files.rename(version, doomed)
            files.remove(doomed)
        for draft in base_path.glob(f"{_DRAFT_PREFIX}*"):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                files.remove(draft)
    except OSError as error:
        logger.warning("An old version in %s stays until the next export: %s", base_path, error)


def _save(policy: Policy, weights: list[tf.Variable], folder: Path) -> None:
    # A module that holds a Keras model cannot be saved, but one that holds its variables can.
    module = tf.Module()
    module.weights = weights
    module.decide = decide = trace_decision(policy)
    sensors = policy.spec.sensors
    ports = contract.serving_ports(policy.spec, policy.memory_size)
    names = _by_python_name([port.name for port in ports])
    specs = tensor_specs([port._replace(name=n) for port, n in zip(ports, names, strict=True)])

    def signature(prefix: str) -> tf.types.experimental.ConcreteFunction:
        def serve(*inputs: tf.Tensor) -> Tensors:
            observations = map(_as_unity_observation, sensors, inputs)
            values = map(tf.convert_to_tensor, weights)
            outputs = decide(*observations, *inputs[len(sensors) :], *values)
            sources = {name: prefix + name for name in (contract.CONTINUOUS, contract.DISCRETE)}
            sources[contract.RECURRENT_OUT] = contract.RECURRENT_OUT
            return {name: outputs[source] for name, source in sources.items() if source in outputs}

        return tf.function(serve, autograph=False).get_concrete_function(*specs)

    signatures = {
        contract.DEFAULT_SIGNATURE: signature(contract.DETERMINISTIC),
        contract.SAMPLE_SIGNATURE: signature(""),
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
    _rename_inputs(folder / contract.GRAPH_FILE, names)


def _as_unity_observation(sensor: SensorSpec, values: tf.Tensor) -> tf.Tensor:
    """Converts the environment's own array. A server drops transposes that cancel out."""
    values = from_native(sensor, values)
    is_turned = sensor.native and sensor.kind is SensorKind.IMAGE
    return tf.transpose(values, (0, 3, 1, 2)) if is_turned else values


def _by_python_name(names: Sequence[str]) -> dict[str, str]:
    """Returns the names by a unique identifier each, as a function's arguments need."""
    found: dict[str, str] = {}
    for name in names:
        python_name = re.sub(r"\W", "_", name, flags=re.ASCII)
        if not python_name[:1].isalpha() or keyword.iskeyword(python_name) or name == "self":
            python_name = f"input_{python_name}"
        while python_name in found:
            python_name += "_"
        found[python_name] = name
    return found


def _rename_inputs(graph_file: Path, names: Mapping[str, str]) -> None:
    """Gives the signatures' inputs their true names. Callers in Python keep the identifiers."""
    saved = parse_saved_model(graph_file.read_bytes())
    for key in (contract.DEFAULT_SIGNATURE, contract.SAMPLE_SIGNATURE):
        inputs = saved.meta_graphs[0].signature_def[key].inputs
        tensors = {names[name]: tensor.SerializeToString() for name, tensor in inputs.items()}
        inputs.clear()
        for name, tensor in tensors.items():
            inputs[name].ParseFromString(tensor)
    graph_file.write_bytes(saved.SerializeToString())


def _write_requests(folder: Path, spec: BehaviorSpec, memory_size: int) -> None:
    """Writes the warm-up and the example request, for one agent that observes zeros."""
    observations = [np.zeros((1, *sensor.shape), sensor.dtype) for sensor in spec.sensors]
    inputs = contract.serving_inputs(spec, observations)
    inputs |= contract.state_inputs(spec.actions, None, np.zeros((1, memory_size)))

    (folder / WARMUP_FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / WARMUP_FILE)) as writer:
        for signature in (contract.DEFAULT_SIGNATURE, contract.SAMPLE_SIGNATURE):
            writer.write(_prediction_log(signature, inputs))

    instance = {name: batch[0].tolist() for name, batch in inputs.items()}
    request = {"signature_name": contract.DEFAULT_SIGNATURE, "instances": [instance]}
    (folder / EXAMPLE_FILE).write_text(json.dumps(request) + "\n", encoding="utf-8")


def _prediction_log(signature: str, inputs: Mapping[str, np.ndarray]) -> bytes:
    """Returns a serialized `tensorflow.serving.PredictionLog`.

    The package that has this class ties TensorFlow to one release, which is too much to ask for
    a few nested fields.
    """
    request = _field(1, _field(3, signature.encode()))  # model_spec.signature_name
    for name, values in inputs.items():
        tensor = tf.make_tensor_proto(values).SerializeToString()
        request += _field(2, _field(1, name.encode()) + _field(2, tensor))  # inputs[name]
    return _field(6, _field(1, request))  # predict_log.request


def _field(number: int, data: bytes) -> bytes:
    """Encodes a length-delimited field, which protobuf cannot do without the message's class."""
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _draft_in(base_path: Path) -> Path:
    return base_path / f"{_DRAFT_PREFIX}{uuid.uuid4().hex[:8]}"


def _make_public_folder(folder: Path) -> None:
    """Makes missing folders readable by all. Those that exist keep their permissions."""
    if not folder.exists():
        _make_public_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _make_public(folder)


def _make_public(path: Path) -> None:
    # Some mounted file systems have no permissions to change.
    with contextlib.suppress(PermissionError):
        path.chmod(0o755 if path.is_dir() else 0o644)
