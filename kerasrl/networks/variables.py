"""Names a network's variables, and restores them from a checkpoint's values."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.specs import SensorKind, SensorSpec
from kerasrl.networks.encoders import custom_encoder_for
from kerasrl.networks.images import find_grid
from kerasrl.networks.policy import NEUTRAL_AT_FIRST
from kerasrl.settings import NetworkSettings
from kerasrl.system.internals import child_layers, sync_trainable

State = Mapping[str, keras.layers.Layer | tf.Variable]
"""Models and single variables, by the names under which a checkpoint holds them."""

POLICY = "policy/"
_MAX_LISTED = 6

Values = Mapping[str, np.ndarray]
Variables = Mapping[str, tf.Variable]


def named_variables(layer: keras.layers.Layer, prefix: str) -> dict[str, tf.Variable]:
    """Returns every variable once, under a name such as "policy/body/dense_0/kernel".

    Names follow the tree of layers, and are the same in every process.
    """
    named: dict[str, tf.Variable] = {}
    seen = set()
    for path, variable in _walk(layer, prefix):
        if id(variable) not in seen:
            seen.add(id(variable))
            sync_trainable(variable)  # Optimizers go by the tf.Variable.
            named[path] = variable.value
    return named


def state_variables(state: State) -> dict[str, tf.Variable]:
    variables: dict[str, tf.Variable] = {}
    for name, part in state.items():
        variables |= {name: part} if isinstance(part, tf.Variable) else named_variables(part, name)
    return variables


def prefers_xla(sensors: Sequence[SensorSpec], settings: NetworkSettings) -> bool:
    """Whether to compile a loop of updates with XLA, on the device that TensorFlow was given."""
    if any(custom_encoder_for(sensor, settings) for sensor in sensors):
        return False  # It may hold operations that XLA lacks.
    if tf.config.get_visible_devices("GPU"):
        return True  # There XLA's convolutions are cuDNN's. On a CPU they are very slow.
    return not any(_is_convolved(sensor, settings) for sensor in sensors)


def _is_convolved(sensor: SensorSpec, settings: NetworkSettings) -> bool:
    if sensor.kind is SensorKind.IMAGE:
        return settings.vis_encode_type != "fully_connected"
    return find_grid(sensor, settings) is not None


def _walk(layer: keras.layers.Layer, path: str) -> Iterator[tuple[str, keras.Variable]]:
    children = child_layers(layer)
    inherited = {id(variable) for child in children for variable in child.variables}
    own = [variable for variable in layer.variables if id(variable) not in inherited]
    for name, part in zip(_stable_names([*own, *children]), [*own, *children], strict=True):
        if isinstance(part, keras.Variable):
            yield f"{path}/{name}", part
        else:
            yield from _walk(part, f"{path}/{name}")


def _stable_names(siblings: Sequence[keras.layers.Layer | keras.Variable]) -> Iterator[str]:
    """Yields the siblings' names, numbered among themselves and not across the process."""
    uses: Counter[str] = Counter()
    for part in siblings:
        stem = re.sub(r"_\d+$", "", part.name)
        is_ours = type(part).__module__.startswith("kerasrl.")
        is_automatic = stem.replace("_", "") == type(part).__name__.replace("_", "").lower()
        if is_automatic and not is_ours:
            name = f"{stem}_{uses[stem]}"
            uses[stem] += 1
        else:
            name = part.name
        yield f"{name}.{uses[name]}" if uses[name] else name
        uses[name] += 1


def assign(values: Values, variables: Variables) -> list[str]:
    """Assigns every variable that has a value of its shape, and names those left untrained."""
    fresh = []
    for name, variable in variables.items():
        if name in values and values[name].shape == tuple(variable.shape):
            variable.assign(values[name].astype(variable.dtype.as_numpy_dtype, copy=False))
        elif not name.endswith(NEUTRAL_AT_FIRST):
            fresh.append(name)
    return fresh


def policy_differences(values: Values, variables: Variables) -> str:
    """Lists how the saved policy differs from the live one, on indented lines. Empty if alike."""
    lines = []
    for name in dict.fromkeys([*variables, *values]):
        was, now = (list(x[name].shape) if name in x else "absent" for x in (values, variables))
        is_optional = name.endswith(NEUTRAL_AT_FIRST) and "absent" in (was, now)
        if name.startswith(POLICY) and was != now and not is_optional:
            lines.append(f"{name} was {was} and is now {now}")
    return "\n".join(f"  {line}" for line in _shortened(lines))


def name_parts(names: list[str], among: Iterable[str]) -> str:
    """Names the parts that hold these variables, as exactly as a short list allows.

    Where a part also holds others of `among`, it says "some of" that part.
    """
    for depth in (3, 2, 1):
        parts = list(dict.fromkeys("/".join(name.split("/")[:depth]) for name in names))
        if len(parts) <= _MAX_LISTED:
            break
    others = {"/".join(name.split("/")[:depth]) for name in set(among) - set(names)}
    return ", ".join(_shortened([f"some of {part}" if part in others else part for part in parts]))


def _shortened(items: list[str]) -> list[str]:
    rest = [f"and {len(items) - _MAX_LISTED} more"] if len(items) > _MAX_LISTED else []
    return items[:_MAX_LISTED] + rest
