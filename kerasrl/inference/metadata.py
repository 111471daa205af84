"""What an exported model records about its origin."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kerasrl.errors import ModelError
from kerasrl.spaces.specs import BehaviorSpec, SensorKind
from kerasrl.version import __version__

ONNX_METADATA_KEY = "kerasrl"

# From format 2 on, the spec names a target, on which the form of an entity input depends.
_FORMAT = 2
_MAX_DEPTH = 32
_PRIVATE_KEYS = ("options", "env_kwargs")
_PRIVATE_SUFFIXES = ("_path", "_dir")
_DAMAGE = (ValueError, KeyError, TypeError, OverflowError, RecursionError, ExceptionGroup)


@attrs.frozen
class Provenance:
    """What made a model. `settings` are the behavior's, as plain data."""

    behavior: str
    step: int
    settings: Mapping[str, Any]


def write_metadata(provenance: Provenance, spec: BehaviorSpec, memory_size: int) -> str:
    """JSON that is fit to ship: paths, and the names and options of users' code, are hashed."""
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
        return record, spec
    except _DAMAGE as error:
        raise ModelError(
            f"{source}: its kerasrl metadata is damaged ({error!r}). Export the model again."
        ) from None


def grid_caution(record: Mapping[str, Any]) -> str | None:
    """Says what is wrong with a model that was exported before Grid Sensors had a divisor."""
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
