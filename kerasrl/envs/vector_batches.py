"""Translates a vector environment's batches of observations, masks and actions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from kerasrl.data.converters import (
    MASK_KEY,
    convert_action_mask,
    follow_path,
    show_path,
    warn_of_unknown_choice,
)
from kerasrl.data.specs import ActionSpec, BehaviorSpec, NativeObservation, NativePath, SensorSpec
from kerasrl.envs.observations import SpaceCheck, mask_method
from kerasrl.envs.protocol import Actions
from kerasrl.errors import EnvError

FINAL_KEYS = ("final_obs", "final_observation")  # The second is from before Gymnasium 1.0.
_MASK_METHOD = "action_masks"


class Observed(NamedTuple):
    """What all the copies show at one moment."""

    observations: tuple[np.ndarray, ...]  # per sensor [N, *shape]
    masks: np.ndarray | None  # [N, choices]


class BatchReader:
    """Reads and checks a vector environment's observations and masks."""

    def __init__(self, environment: VectorEnv, spec: BehaviorSpec) -> None:
        self._count = int(environment.num_envs)
        self._space = environment.single_observation_space
        self._actions = spec.actions
        self._converter = BatchConverter(spec.sensors)
        self._check = SpaceCheck(self._space, spec.sensors)
        self._checked = 0
        self._ask_masks = _mask_method(environment) if spec.actions.branches else None
        self._everyone = np.ones(self._count, bool)

    def read(self, observations: Any, info: Mapping[str, Any]) -> Observed:
        rows = self._converter.read(observations, self._count)
        if self._check.is_active:  # One copy at a time, so that it sees many steps.
            self._check.check(row_of(observations, self._checked % self._count, self._count))
            self._checked += 1
        return Observed(rows, self._masks(observations, info) if self._actions.branches else None)

    def read_finals(
        self, info: Mapping[str, Any], ended: np.ndarray, stand_in: Observed | None
    ) -> tuple[np.ndarray, ...]:
        """Returns same-step mode's final observations, given by copy or as a batch.

        Args:
            stand_in: Serves if there are none. No value is estimated from a true end.
        """
        finals = next((info[key] for key in FINAL_KEYS if key in info), None)
        is_unbatched = isinstance(finals, np.ndarray) and finals.dtype == object
        if finals is None or (is_unbatched and any(final is None for final in finals[ended])):
            if stand_in:
                return tuple([rows[ended] for rows in stand_in.observations])
            raise EnvError(
                "The vector environment's autoreset mode is same-step, but an episode was cut off "
                "without its final observation in info['final_obs']. Put it there, or correct "
                "metadata['autoreset_mode']."
            )
        if not is_unbatched:
            return tuple([rows[ended] for rows in self._converter.read(finals, self._count)])
        empty: Any = create_empty_array(self._space, len(ended))
        batch = concatenate(self._space, list(finals[ended]), empty)
        return self._converter.read(batch, len(ended))

    def _masks(self, observations: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        if isinstance(observations, dict) and MASK_KEY in observations:
            return read_masks(observations[MASK_KEY], self._everyone, self._actions)
        for key in (MASK_KEY, _MASK_METHOD):
            if info.get(key) is not None:
                return read_masks(info[key], given_rows(info, key, self._count), self._actions)
        masks = self._ask_masks() if self._ask_masks else None
        return None if masks is None else read_masks(masks, self._everyone, self._actions)


class BatchConverter:
    """Copies a batch of observations, so that the environment may go on to reuse its arrays."""

    def __init__(self, sensors: Sequence[SensorSpec]) -> None:
        self._sensors = sensors
        self._warned: set[NativePath] = set()

    def read(self, batch: Any, count: int) -> tuple[np.ndarray, ...]:
        """Returns [count, *shape] for each sensor."""
        return tuple([self._read_sensor(batch, sensor, count) for sensor in self._sensors])

    def _read_sensor(self, batch: Any, sensor: SensorSpec, count: int) -> np.ndarray:
        source = sensor.native
        assert source is not None
        values = _find_values(batch, source, count)
        if source.categories:
            return self._one_hot(values.reshape(count, -1), source)
        if not source.axes:
            return values.astype(sensor.dtype, order="C").reshape(count, *sensor.shape)
        values = values.transpose(0, *(axis + 1 for axis in source.axes))
        images = np.empty(values.shape, sensor.dtype)
        for channel in range(values.shape[-1]):  # NumPy copies whole planes several times faster.
            images[..., channel] = values[..., channel]
        return images.reshape(count, *sensor.shape)

    def _one_hot(self, values: np.ndarray, source: NativeObservation) -> np.ndarray:
        sizes, starts = np.array(source.categories), np.array(source.starts)
        is_known = (starts <= values) & (values < starts + sizes)
        if not is_known.all() and source.path not in self._warned:
            self._warned.add(source.path)
            row, element = np.argwhere(~is_known)[0]
            choices = range(starts[element], starts[element] + sizes[element])
            warn_of_unknown_choice(source, values[row, element], choices)
        columns = np.where(is_known, values, starts).astype(np.int64) - starts
        rows = np.zeros((len(values), sizes.sum()), np.float32)
        np.put_along_axis(rows, columns + sizes.cumsum() - sizes, is_known, axis=1)
        return rows


def read_numbers(values: Any, dtype: type, count: int, what: str) -> np.ndarray:
    """Returns a copy of `values` as [count]."""
    try:
        return np.array(values, dtype).reshape(count)
    except (TypeError, ValueError):
        raise EnvError(
            f"The vector environment's step returned the {what} {values!r}. Return an array "
            f"with one value for each of its {count} copies."
        ) from None


def read_masks(batch: Any, given: np.ndarray, spec: ActionSpec) -> np.ndarray:
    """Returns [N, choices] bool. A copy that has `given` no mask may do anything."""
    count = len(given)
    try:
        allowed = np.concatenate([x.reshape(count, -1) for x in _mask_parts(batch, spec)], axis=1)
    except (LookupError, TypeError, ValueError):
        allowed = np.empty((count, 0))
    if allowed.shape[1] != spec.num_choices or allowed.dtype == object:
        # Rare forms, such as a list or a tuple in `info`, which Gymnasium leaves unbatched.
        allowed = np.ones((count, spec.num_choices), bool)
        for row in np.flatnonzero(given).tolist():
            allowed[row] = convert_action_mask(row_of(batch, row, count), spec)
    allowed = (allowed != 0) | ~given[:, np.newaxis]
    for branch in spec.branch_slices:
        allowed[:, branch] |= ~allowed[:, branch].any(axis=1, keepdims=True)
    return allowed


def write_actions(actions: Actions, spec: ActionSpec, single_space: Space) -> Any:
    """Returns the actions as a new member of the batched action space."""
    discrete = actions.discrete + spec.starts if any(spec.starts) else actions.discrete
    if not (whole := spec.native[0]).path:  # Most spaces are one array, and this is much quicker.
        values = actions.continuous if whole.is_continuous else discrete
        return values.astype(whole.dtype).reshape(-1, *whole.shape)
    batch = create_empty_array(single_space, len(discrete))
    used = {True: 0, False: 0}
    for part in spec.native:
        start = used[part.is_continuous]
        used[part.is_continuous] = end = start + math.prod(part.shape)
        values = (actions.continuous if part.is_continuous else discrete)[:, start:end]
        follow_path(batch, part.path)[...] = values.reshape(-1, *part.shape)
    return batch


def is_batch(values: Any, count: int) -> bool:
    is_sequence = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return is_sequence and len(values) == count


def row_of(batch: Any, row: int, count: int) -> Any:
    """Returns one copy's part of a nested batch. What is no batch is the same for all."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, row, count) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(row_of(part, row, count) for part in batch)
    return batch[row] if is_batch(batch, count) else batch


def _mask_parts(batch: Any, spec: ActionSpec) -> Iterator[np.ndarray]:
    if isinstance(batch, Mapping):
        batch = tuple(follow_path(batch, x.path) for x in spec.native if not x.is_continuous)
    if isinstance(batch, tuple):
        for part in batch:
            yield from _mask_parts(part, spec)
    elif batch is not None:
        yield np.asarray(batch)


def _find_values(batch: Any, source: NativeObservation, count: int) -> np.ndarray:
    try:
        values = np.asarray(follow_path(batch, source.path))
    except (LookupError, TypeError, ValueError):
        raise _misfit(source, "is missing, or is no array") from None
    if values.dtype.kind not in "biuf":
        raise _misfit(source, f"holds {values.dtype.name} values, not numbers")
    shape = (count, *source.shape)
    if values.shape == shape:
        return values
    if values.ndim and values.shape[1:] == source.shape and len(values) < count:
        raise EnvError(
            f"The vector environment answered for {len(values)} of its {count} copies, but each "
            "step must answer for all. If env_kwargs has a batch_size, remove it."
        )
    if values.squeeze().shape != tuple(size for size in shape if size != 1):
        raise _misfit(source, f"has shape {values.shape}, not {shape}")
    return values.reshape(shape)


def _misfit(source: NativeObservation, problem: str) -> EnvError:
    place = show_path(source.path)
    return EnvError(
        f"The vector environment's observation{place} {problem}. Make it a batch of "
        "single_observation_space, with a row for each of the num_envs copies."
    )


def given_rows(info: Mapping[str, Any], key: str, count: int) -> np.ndarray:
    """Returns [count] bool: which copies have a value under `key`."""
    if f"_{key}" in info:
        return np.asarray(info[f"_{key}"], bool)
    return np.full(count, info.get(key) is not None)


def split_info(info: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Returns the `info` that each copy would have returned on its own."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, values in info.items():
        if str(key).startswith("_") and key[1:] in info:
            continue
        if isinstance(values, Mapping):
            values = split_info(values, count)
        elif not is_batch(values, count):
            values = [values] * count
        for row in np.flatnonzero(given_rows(info, key, count)).tolist():
            infos[row][key] = values[row]
    return infos


def _mask_method(environment: VectorEnv) -> Callable[[], Any] | None:
    """Returns the environment's mask method, or one that asks each of its copies."""
    if method := mask_method(environment):
        return method
    if isinstance(environment.unwrapped, SyncVectorEnv):
        methods = [method for copy in environment.unwrapped.envs if (method := mask_method(copy))]
        if len(methods) == environment.num_envs:
            return lambda: [method() for method in methods]
    call = getattr(environment.unwrapped, "call", None)
    if call and all(call("has_wrapper_attr", _MASK_METHOD)):
        return lambda: list(call(_MASK_METHOD))
    return None
