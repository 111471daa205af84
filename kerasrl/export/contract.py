"""What a model offers Unity and TensorFlow Serving: its tensors' names, layouts and metadata."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec, NativeObservation, SensorKind, SensorSpec
from kerasrl.envs.protocol import Actions
from kerasrl.errors import ModelError
from kerasrl.version import __version__

UNITY_MODEL_VERSION = 3
BATCH = "batch"
MAX_INPUT_VALUES = 2**26  # for one agent

ACTION_MASKS = "action_masks"
RECURRENT_IN = "recurrent_in"
RECURRENT_OUT = "recurrent_out"
CONTINUOUS = "continuous_actions"
DISCRETE = "discrete_actions"
DETERMINISTIC = "deterministic_"  # A prefix for the two above.

VERSION_NUMBER = "version_number"
MEMORY_SIZE = "memory_size"
CONTINUOUS_SHAPE = "continuous_action_output_shape"
DISCRETE_SHAPE = "discrete_action_output_shape"

Arrays = Sequence[np.ndarray]
"""Observations: [N, *shape] for each sensor."""

DEFAULT_SIGNATURE = "serving_default"
SAMPLE_SIGNATURE = "sample"
GRAPH_FILE = "saved_model.pb"
METADATA_FILE = "assets.extra/kerasrl.json"

# TensorFlow Serving's REST API has no encoding for these types.
_WIDER_TYPES = {"float16": "float32", "uint16": "int32"}

ONNX_METADATA_KEY = "kerasrl"

# From format 2 on, the spec names a target, on which the form of an entity input depends.
_FORMAT = 2
_MAX_DEPTH = 32
_PRIVATE_KEYS = ("options", "env_kwargs")
_PRIVATE_SUFFIXES = ("_path", "_dir")
_DAMAGE = (ValueError, KeyError, TypeError, OverflowError, RecursionError, ExceptionGroup)


class Port(NamedTuple):
    """An input or output of a model. An axis without a fixed size has a name instead."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


def observation_name(index: int) -> str:
    return f"obs_{index}"


def observation_names(spec: BehaviorSpec) -> list[str]:
    """Returns the name of each sensor's input, numbered as Unity orders them."""
    return list(map(observation_name, spec.positions))


def unity_ports(spec: BehaviorSpec, memory_size: int) -> list[Port]:
    """Returns the inputs that Unity feeds: one per sensor, then the masks and the memory."""
    ports = [
        Port(name, "float32", (BATCH, *_unity_shape(sensor)))
        for name, sensor in zip(observation_names(spec), spec.sensors, strict=True)
    ]
    if spec.actions.branches:
        ports.append(Port(ACTION_MASKS, "float32", (BATCH, spec.actions.num_choices)))
    if memory_size:
        ports.append(Port(RECURRENT_IN, "float32", (BATCH, 1, memory_size)))
    return ports


def unity_constants(actions: ActionSpec, memory_size: int) -> dict[str, np.ndarray]:
    """Returns the outputs by which a model describes itself to Unity."""
    constants: dict[str, list] = {VERSION_NUMBER: [UNITY_MODEL_VERSION], MEMORY_SIZE: [memory_size]}
    if actions.continuous_size:
        constants[CONTINUOUS_SHAPE] = [actions.continuous_size]
    if actions.branches:
        constants[DISCRETE_SHAPE] = [actions.branches]
    return {name: np.array(value, np.float32) for name, value in constants.items()}


def unity_observation(values: np.ndarray) -> np.ndarray:
    """Returns one sensor's batch as float32, with images in 0 to 1 and channels first."""
    floats = values.astype(np.float32, copy=False)
    if values.ndim - 1 != SensorKind.IMAGE.value:
        return floats
    return (floats / 255 if values.dtype == np.uint8 else floats).transpose(0, 3, 1, 2)


def state_inputs(
    actions: ActionSpec, action_masks: np.ndarray | None, memory: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the inputs besides observations. `memory` is [N, M], and M may be 0."""
    inputs = {}
    if actions.branches:
        if action_masks is None:
            action_masks = np.ones((len(memory), actions.num_choices))
        inputs[ACTION_MASKS] = action_masks.astype(np.float32)
    if memory.shape[1]:
        inputs[RECURRENT_IN] = memory[:, np.newaxis].astype(np.float32)
    return inputs


def unity_inputs(spec: BehaviorSpec, observations: Arrays) -> dict[str, np.ndarray]:
    return dict(zip(observation_names(spec), map(unity_observation, observations), strict=True))


def read_outputs(
    outputs: Mapping[str, np.ndarray], actions: ActionSpec, count: int
) -> tuple[Actions, np.ndarray]:
    """Returns the actions, with choices counted from 0, and the next memory [N, M]."""
    nothing = np.zeros((count, 0), np.float32)
    discrete = outputs.get(DISCRETE, nothing).astype(np.int64) - np.array(actions.starts, np.int64)
    memory = outputs.get(RECURRENT_OUT, nothing)
    return (
        Actions(outputs.get(CONTINUOUS, nothing), discrete),
        memory.reshape(count, memory.shape[-1]),
    )


def _unity_shape(sensor: SensorSpec) -> tuple[int, ...]:
    if sensor.kind is SensorKind.IMAGE:
        height, width, channels = sensor.shape
        return channels, height, width
    return sensor.shape


def list_versions(base_path: Path) -> dict[int, Path]:
    """Returns whatever a server would take for a version, lowest first."""
    children = base_path.iterdir() if base_path.is_dir() else ()
    numbered = (path for path in children if path.name.isascii() and path.name.isdigit())
    return dict(sorted((int(path.name), path) for path in numbered))


def serving_ports(spec: BehaviorSpec, memory_size: int) -> list[Port]:
    """Returns a SavedModel's inputs: Unity's, or for a Gymnasium sensor its own array."""
    ports = unity_ports(spec, memory_size)
    for index, (name, sensor) in enumerate(zip(_input_names(spec), spec.sensors, strict=True)):
        if native := sensor.native:
            ports[index] = Port(name, _serving_type(native), (BATCH, *native.shape))
    return ports


def serving_inputs(spec: BehaviorSpec, observations: Arrays) -> dict[str, np.ndarray]:
    """Returns a batch of observations as a SavedModel's inputs."""
    return {
        name: _to_native(values, sensor, sensor.native)
        if sensor.native
        else unity_observation(values)
        for name, sensor, values in zip(_input_names(spec), spec.sensors, observations, strict=True)
    }


def _input_names(spec: BehaviorSpec) -> list[str]:
    names = [
        _native_name(sensor.native) if sensor.native else name
        for name, sensor in zip(observation_names(spec), spec.sensors, strict=True)
    ]
    taken = [*names, ACTION_MASKS, RECURRENT_IN]
    return [name if taken.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _native_name(native: NativeObservation) -> str:
    has_own_key = bool(native.path) and isinstance(native.path[0], str)
    path = native.path if has_own_key else ("observation", *native.path)
    return "/".join(str(key) for key in path)


def _serving_type(native: NativeObservation) -> str:
    return _WIDER_TYPES.get(native.dtype, native.dtype)


def _to_native(values: np.ndarray, sensor: SensorSpec, native: NativeObservation) -> np.ndarray:
    """Converts a sensor's values back to the environment's own array."""
    if native.categories:
        one_hots = np.split(values, np.cumsum(native.categories)[:-1], axis=1)
        choices = np.stack([one_hot.argmax(axis=1) for one_hot in one_hots], axis=1)
        values = choices + np.array(native.starts or 0)
    elif sensor.dtype == "uint8" and values.dtype != np.uint8:
        values = np.rint(values * 255)
    if native.axes:
        values = values.reshape(len(values), *(native.shape[axis] for axis in native.axes))
        values = values.transpose(0, *(np.argsort(native.axes) + 1))
    return values.reshape(len(values), *native.shape).astype(_serving_type(native))


@attrs.frozen
class Provenance:
    """What made a model. `settings` are the behavior's, as plain data."""

    behavior: str
    step: int
    settings: Mapping[str, Any]


def write_metadata(provenance: Provenance, spec: BehaviorSpec, memory_size: int) -> str:
    """Returns a model's metadata as JSON, with paths and users' options hashed."""
    record = {
        "format": _FORMAT,
        "kerasrl_version": __version__,
        "behavior": provenance.behavior,
        "step": int(provenance.step),
        "memory_size": memory_size,
        "spec": spec.undivided().to_json(),
        "settings": _hide_private(provenance.settings),
    }
    return json.dumps(record, indent=2)


def read_metadata(text: str | bytes, source: Path) -> tuple[dict[str, Any], BehaviorSpec]:
    """Returns a model's metadata, checked, and the spec in it."""
    try:
        record = json.loads(text)
        if record["format"] > _FORMAT:
            raise ModelError(
                f"{source} was exported by kerasrl {record['kerasrl_version']}, in a format that "
                f"{__version__} does not know. Upgrade kerasrl."
            )
        _check_depth(record, _MAX_DEPTH)
        for key, kind in (("behavior", str), ("step", int), ("memory_size", int)):
            record[key] = kind(record[key])
        spec = BehaviorSpec.from_json(record["spec"]).undivided()
        if not all(1 <= len(sensor.shape) <= len(SensorKind) for sensor in spec.sensors):
            raise ValueError("a sensor has too few or too many axes")
        sizes = [record["memory_size"], spec.actions.continuous_size, *spec.actions.branches]
        sizes += [size for x in spec.sensors for size in (*x.shape, math.prod(x.shape))]
        if not all(0 <= size <= MAX_INPUT_VALUES for size in sizes):
            raise ValueError("a size is negative or too large")
        if sorted(spec.positions) != list(range(len(spec.sensors))):
            raise ValueError("its sensors are not numbered in turn")
        return record, spec
    except _DAMAGE as error:
        raise ModelError(
            f"{source}: its kerasrl metadata is damaged ({error!r}). Export the model again."
        ) from None


def grid_caution(record: Mapping[str, Any]) -> str | None:
    """Returns what is wrong with a model that was exported before Grid Sensors had a divisor."""
    sensors = BehaviorSpec.from_json(record["spec"]).sensors
    if not any(sensor.divisor_is_assumed for sensor in sensors):
        return None
    return (
        "Unless its Grid Sensor is uncompressed, it was trained on a third of the values that "
        "Unity feeds it, and plays badly. `kerasrl export RUN` makes a file that allows for that."
    )


def _check_depth(value: Any, levels: int) -> None:
    if not levels:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)


def _hide_private(value: Any, key: str = "") -> Any:
    if value and (key in _PRIVATE_KEYS or key.endswith(_PRIVATE_SUFFIXES)):
        return _digest(value)
    if isinstance(value, Mapping):
        # An encoder may be written as its import path alone.
        return {
            name: _digest(item)
            if key == "encoders" and isinstance(item, str)
            else _hide_private(item, str(name))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_hide_private(item) for item in value]
    return value


def _digest(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str, skipkeys=True)
    return "sha256:" + hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()
