"""Translates between an environment's own observations, masks and actions and our arrays.

A BehaviorSpec is all that this needs, so it also serves an exported model. Gymnasium's
`flatten` needs the space itself, and would join images and vectors into one array.
"""

import functools
import itertools
import logging
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrl.data.specs import ActionSpec, NativeAction, NativeObservation, NativePath, SensorSpec
from kerasrl.errors import EnvError

logger = logging.getLogger(__name__)

MASK_KEY = "action_mask"


class ObservationConverter:
    """Copies observations into rows, one array per sensor. Every sensor must have `native`.

    Args:
        whose: Begins a warning, in a game with several agents.
    """

    def __init__(self, sensors: Sequence[SensorSpec], whose: str = "") -> None:
        self._whose = whose
        self._layouts = [(sensor.shape, np.dtype(sensor.dtype)) for sensor in sensors]
        self._sources = [sensor.native for sensor in sensors if sensor.native]
        first = self._sources[0]
        is_plain = not (first.path or first.axes or first.categories)
        self._plain_shape = first.shape if is_plain and first.shape == sensors[0].shape else None
        self._warned: set[NativePath] = set()

    def allocate(self, count: int) -> tuple[np.ndarray, ...]:
        return tuple([np.empty((count, *shape), dtype) for shape, dtype in self._layouts])

    def write(self, rows: Sequence[np.ndarray], index: int, observation: Any) -> None:
        """Fills row `index`. It is a copy, so the environment may go on to reuse its arrays."""
        if type(observation) is np.ndarray and observation.shape == self._plain_shape:
            rows[0][index] = observation
            return
        observation = without_undeclared_mask(observation, self._sources[0].path)
        for source, sensor_rows in zip(self._sources, rows, strict=True):
            value = _read(observation, source)
            if source.categories:
                self._one_hot(value, source, out=sensor_rows[index])
            else:
                value = value.transpose(source.axes) if source.axes else value
                sensor_rows[index] = value.reshape(sensor_rows.shape[1:])

    def batch(self, observations: Sequence[Any]) -> tuple[np.ndarray, ...]:
        rows = self.allocate(len(observations))
        for index, observation in enumerate(observations):
            self.write(rows, index, observation)
        return rows

    def _one_hot(self, value: np.ndarray, source: NativeObservation, *, out: np.ndarray) -> None:
        out[:] = 0
        offset = 0
        for element, size, start in zip(value.flat, source.categories, source.starts, strict=True):
            if start <= element < start + size:
                out[offset + int(element) - start] = 1
            elif source.path not in self._warned:
                self._warned.add(source.path)
                warn_of_unknown_choice(source, element, range(start, start + size), self._whose)
            offset += size


class ActionConverter:
    """Turns rows of actions into members of the action space. The spec must have `native`."""

    def __init__(self, spec: ActionSpec) -> None:
        self._starts = np.array(spec.starts, np.int64) if any(spec.starts) else None
        self._paths = [part.path for part in spec.native]
        self._parts: list[tuple[NativeAction, slice]] = []
        used = {True: 0, False: 0}
        for part in spec.native:
            start = used[part.is_continuous]
            used[part.is_continuous] += math.prod(part.shape)
            self._parts.append((part, slice(start, used[part.is_continuous])))

    def to_native(self, continuous: np.ndarray, discrete: np.ndarray) -> Sequence[Any]:
        """Returns an action for each row, as a copy that the environment may write to."""
        if self._starts is not None:
            discrete = discrete + self._starts
        arrays = []
        for part, columns in self._parts:
            if part.is_continuous or part.shape:
                values = (continuous if part.is_continuous else discrete)[:, columns]
                arrays.append(list(values.astype(part.dtype).reshape(-1, *part.shape)))
            else:
                arrays.append(discrete[:, columns.start].tolist())
        if not self._paths[0]:
            return arrays[0]
        return [
            _nest(list(zip(self._paths, row, strict=True))) for row in zip(*arrays, strict=True)
        ]


def warn_of_unknown_choice(
    source: NativeObservation, value: Any, choices: range, whose: str = ""
) -> None:
    logger.warning(
        "%sThe observation%s holds %s, outside %d to %d. To the policy all such values look "
        "alike, as none of the choices. Widen the observation space.",
        whose,
        show_path(source.path),
        value,
        choices[0],
        choices[-1],
    )


def without_undeclared_mask(observation: Any, first_path: NativePath) -> Any:
    """Returns x for {"observation": x, "action_mask": m}, if the space is that of x."""
    if isinstance(observation, dict) and observation.keys() == {"observation", MASK_KEY}:
        is_declared = bool(first_path) and first_path[0] in observation
        return observation if is_declared else observation["observation"]
    return observation


def find_action_mask(observation: Any, info: Mapping[str, Any] | None) -> Any:
    """Returns the mask as the environment gives it, in its observation or info, or None."""
    if isinstance(observation, dict) and MASK_KEY in observation:
        return observation[MASK_KEY]
    return info.get(MASK_KEY, info.get("action_masks")) if isinstance(info, Mapping) else None


def convert_action_mask(mask: Any, spec: ActionSpec) -> np.ndarray:
    """Returns [choices] bool, from a flat mask or one that the space's `sample` takes.

    A branch with nothing allowed, as is usual when a game is over, allows everything.
    """
    try:
        allowed = np.empty(0, bool) if isinstance(mask, Mapping) else _flags(mask) != 0
        if len(allowed) != spec.num_choices:
            allowed = np.concatenate(list(_masks_by_part(mask, spec)))
    except (LookupError, TypeError, ValueError):
        raise EnvError(
            f"The {MASK_KEY} {mask!r} does not fit the discrete branches {list(spec.branches)}. "
            f"Give one flag for each choice of each branch, {spec.num_choices} in all, or what "
            "action_space.sample(mask=...) takes."
        ) from None
    start = 0
    for size in spec.branches:
        if not allowed[start : start + size].any():
            allowed[start : start + size] = True
        start += size
    return allowed


def _masks_by_part(mask: Any, spec: ActionSpec) -> Iterator[np.ndarray]:
    branches = iter(spec.branches)
    for part in (part for part in spec.native if not part.is_continuous):
        sizes = list(itertools.islice(branches, math.prod(part.shape)))
        given = follow_path(mask, part.path)
        flags = np.ones(sum(sizes)) if given is None else _flags(given)
        is_binary = part.dtype == "int8" and set(sizes) == {2}
        if len(flags) == sum(sizes):
            yield flags != 0
        elif is_binary and len(flags) == len(sizes) and _are_switch_codes(flags):
            yield np.stack([flags != 1, flags != 0], axis=1).ravel()
        else:
            raise ValueError(part)


def _are_switch_codes(flags: np.ndarray) -> bool:
    """Whether these are MultiBinary's integers: 0 forces off, 1 forces on, 2 is free."""
    return flags.dtype.kind in "iu" and bool(((flags >= 0) & (flags <= 2)).all())


def _flags(nested: Any) -> np.ndarray:
    """Returns nested arrays end to end. With a dict among them, the result is empty."""
    if isinstance(nested, list | tuple):
        parts = [_flags(part) for part in nested if part is not None]
        return np.concatenate(parts) if parts and all(map(len, parts)) else np.empty(0)
    return np.empty(0) if isinstance(nested, Mapping) else np.ravel(nested)


def show_path(path: NativePath) -> str:
    return "".join(f"[{key!r}]" for key in path)


def follow_path(nested: Any, path: NativePath) -> Any:
    return functools.reduce(operator.getitem, path, nested)


def _read(observation: Any, source: NativeObservation) -> np.ndarray:
    try:
        value = np.asarray(follow_path(observation, source.path))
    except (LookupError, TypeError, ValueError):
        raise _misfit(source, "is missing, or is no array") from None
    if value.dtype == object and value.shape == ():
        raise _misfit(source, f"is a {type(value.item()).__name__}, not numbers")
    if value.dtype.kind not in "biuf":
        raise _misfit(source, f"holds {value.dtype.name} values, not numbers")
    if value.shape == source.shape:
        return value
    sides = tuple(size for size in source.shape if size != 1)
    # A grid for a flat space is read row by row, as Gymnasium flattens it.
    if value.squeeze().shape == sides or sides == (value.size,):
        return value.reshape(source.shape)
    raise _misfit(source, f"has shape {value.shape}, not {source.shape}")


def _misfit(source: NativeObservation, problem: str) -> EnvError:
    place = show_path(source.path)
    return EnvError(f"The observation{place} {problem}. Make it match the observation space.")


def _nest(leaves: list[tuple[NativePath, Any]]) -> Any:
    """Builds the dicts and tuples that the paths lead through."""
    first_path, first_value = leaves[0]
    if not first_path:
        return first_value
    children: dict[str | int, list[tuple[NativePath, Any]]] = {}
    for path, value in leaves:
        children.setdefault(path[0], []).append((path[1:], value))
    nested = {key: _nest(child) for key, child in children.items()}
    return nested if isinstance(first_path[0], str) else tuple(nested.values())
