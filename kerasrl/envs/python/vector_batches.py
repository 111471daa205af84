"""Translates a vector environment's batches, as `spaces/converters.py` does single values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_empty_array

from kerasrl.envs.protocol import Actions
from kerasrl.errors import EnvError
from kerasrl.spaces.converters import MASK_KEY, convert_action_mask, follow_path
from kerasrl.spaces.specs import ActionSpec, NativeObservation, SensorSpec


def read_observations(
    batch: Any, sensors: tuple[SensorSpec, ...], count: int
) -> tuple[np.ndarray, ...]:
    """Per sensor [count, *shape]. They are copies, so the environment may reuse its arrays."""
    return tuple([_read_sensor(batch, sensor, count) for sensor in sensors])


def read_numbers(values: Any, dtype: type, count: int, what: str) -> np.ndarray:
    """[count], a copy."""
    try:
        return np.array(values, dtype).reshape(count)
    except (TypeError, ValueError):
        raise EnvError(
            f"The vector environment's step returned the {what} {values!r}. Return an array "
            f"with one value for each of its {count} copies."
        ) from None


def read_masks(batch: Any, given: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """[N, choices] bool. A copy that has `given` no mask may do anything."""
    count = len(given)
    try:
        allowed = np.concatenate([x.reshape(count, -1) for x in _mask_parts(batch, spec)], axis=1)
    except (LookupError, TypeError, ValueError):
        allowed = np.empty((count, 0))
    if allowed.shape[1] != spec.num_choices or allowed.dtype == object:
        # Gymnasium cannot batch a list or a tuple in `info`, and leaves one object for each copy.
        allowed = np.ones((count, spec.num_choices), bool)
        for row in np.flatnonzero(given):
            allowed[row] = convert_action_mask(row_of(batch, row, count, MASK_KEY), spec)
    allowed = (allowed != 0) | ~given[:, np.newaxis]
    for branch in spec.branch_slices:
        allowed[:, branch] |= ~allowed[:, branch].any(axis=1, keepdims=True)
    return allowed


def write_actions(actions: Actions, spec: ActionSpec, single_space: Space) -> Any:
    """A new member of the batched action space."""
    discrete = actions.discrete + spec.starts if any(spec.starts) else actions.discrete
    batch = create_empty_array(single_space, len(discrete))
    used = {True: 0, False: 0}
    for part in spec.native:
        start = used[part.is_continuous]
        used[part.is_continuous] = end = start + math.prod(part.shape)
        values = (actions.continuous if part.is_continuous else discrete)[:, start:end]
        follow_path(batch, part.path)[...] = values.reshape(-1, *part.shape)
    return batch


def row_of(batch: Any, row: int, count: int, what: str) -> Any:
    """One copy's part of a batch, nested as that is."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, row, count, what) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, row, count, what) for part in batch)
    if not hasattr(batch, "__len__") or len(batch) != count:
        raise EnvError(
            f"The vector environment's {what} is {batch!r}. Give one for each of its {count} "
            "copies."
        )
    return batch[row]


def _mask_parts(batch: Any, spec: ActionSpec) -> Iterator[np.ndarray]:
    if isinstance(batch, Mapping):
        batch = tuple(follow_path(batch, x.path) for x in spec.native if not x.is_continuous)
    if isinstance(batch, tuple):
        for part in batch:
            yield from _mask_parts(part, spec)
    elif batch is not None:
        yield np.asarray(batch)


def _read_sensor(batch: Any, sensor: SensorSpec, count: int) -> np.ndarray:
    source = sensor.native
    assert source is not None
    try:
        values = np.asarray(follow_path(batch, source.path))
    except (LookupError, TypeError, ValueError):
        raise _misfit(source, "is missing, or is no array") from None
    if values.dtype.kind not in "biuf":
        raise _misfit(source, f"holds {values.dtype.name} values, not numbers")
    shape = (count, *source.shape)
    if values.shape != shape:
        if values.squeeze().shape != tuple(size for size in shape if size != 1):
            raise _misfit(source, f"has shape {values.shape}, not {shape}")
        values = values.reshape(shape)
    if source.categories:
        return _one_hot(values.reshape(count, -1), source)
    if not source.axes:
        return values.astype(sensor.dtype, order="C").reshape(count, *sensor.shape)
    values = values.transpose(0, *(axis + 1 for axis in source.axes))
    images = np.empty(values.shape, sensor.dtype)
    for channel in range(values.shape[-1]):  # NumPy copies whole planes several times faster.
        images[..., channel] = values[..., channel]
    return images.reshape(count, *sensor.shape)


def _one_hot(values: np.ndarray, source: NativeObservation) -> np.ndarray:
    sizes = np.array(source.categories)
    choices = values.astype(np.int64) - source.starts
    is_outside = (choices < 0) | (choices >= sizes)
    if is_outside.any():
        raise _misfit(source, f"holds {values[is_outside][0]}, which is none of its choices")
    rows = np.zeros((len(values), sizes.sum()), np.float32)
    np.put_along_axis(rows, choices + sizes.cumsum() - sizes, 1, axis=1)
    return rows


def _misfit(source: NativeObservation, problem: str) -> EnvError:
    place = "".join(f"[{key!r}]" for key in source.path)
    return EnvError(
        f"The vector environment's observation{place} {problem}. Make it a batch of "
        "single_observation_space, with a row for each of the num_envs copies."
    )
