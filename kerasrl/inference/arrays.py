"""Between what a program has, for one agent or for a batch, and the rows that a model takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from kerasrl.envs.protocol import Actions
from kerasrl.envs.python.vector_batches import BatchConverter, given_rows, read_masks
from kerasrl.errors import ModelError
from kerasrl.spaces.converters import (
    MASK_KEY,
    ActionConverter,
    ObservationConverter,
    convert_action_mask,
    find_action_mask,
    follow_path,
    without_undeclared_mask,
)
from kerasrl.spaces.specs import BehaviorSpec

Rows = tuple[Sequence[np.ndarray], np.ndarray | None]
"""Each sensor's [N, *shape], and any masks [N, choices]."""
Info = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
"""One agent's, a vector environment's, or a list with each row's, as Stable-Baselines3 has it."""


class Arrays:
    """A batch has the form that a Gymnasium vector environment gives and takes.

    Attributes:
        spec: The model's, with the sensors in the game's order.
    """

    def __init__(self, spec: BehaviorSpec) -> None:
        sensors = spec.sensors
        self._positions = [i if x.position is None else x.position for i, x in enumerate(sensors)]
        in_game_order = tuple(sensors[index] for index in np.argsort(self._positions))
        self.spec = attrs.evolve(spec, sensors=in_game_order)
        self._natives = [sensor.native for sensor in sensors if sensor.native]
        is_native = len(self._natives) == len(sensors)
        self._singles = ObservationConverter(sensors) if is_native else None
        self._batches = BatchConverter(sensors)
        self._actions = ActionConverter(spec.actions) if spec.actions.native else None

    def batch_size(self, observation: Any) -> int | None:
        """The length of one more axis that each of its arrays has in front, if they do."""
        try:
            if self._singles:
                first = self._natives[0].path
                declared = without_undeclared_mask(observation, first)
                found = [np.shape(follow_path(declared, x.path)) for x in self._natives]
                shapes = [native.shape for native in self._natives]
            else:
                found = [np.shape(values) for values in _per_sensor(observation)]
                shapes = [sensor.shape for sensor in self.spec.sensors]
            count = found[0][0]
        except (LookupError, TypeError, ValueError):
            return None
        return count if found == [(count, *shape) for shape in shapes] else None

    def read_each(self, observations: Sequence[Any], infos: Sequence[Any]) -> Rows:
        if self._singles:
            rows: Sequence[np.ndarray] = self._singles.batch(observations)
        else:
            each = [self._read_unity(observation, ()) for observation in observations]
            rows = [np.stack(values) for values in zip(*each, strict=True)]
        own = [_each_row(info, 1)[0] if isinstance(info, Sequence) else info for info in infos]
        return rows, self._stack_masks(list(map(find_action_mask, observations, own)))

    def read_batch(self, batch: Any, info: Info, count: int) -> Rows:
        if not count:
            raise ModelError("The batch is empty. Give at least one observation.")
        if self._singles:
            declared = without_undeclared_mask(batch, self._natives[0].path)
            rows: Sequence[np.ndarray] = self._batches.read(declared, count)
        else:
            rows = self._read_unity(batch, (count,))
        if isinstance(info, Sequence):
            each, info = _each_row(info, count), None
            if find_action_mask(batch, None) is None:
                return rows, self._stack_masks([find_action_mask(None, own) for own in each])
        masks = find_action_mask(batch, info)
        if not self.spec.actions.branches or masks is None:
            return rows, None
        given = np.ones(count, bool)
        if info and info.get(MASK_KEY) is masks:
            given = given_rows(info, MASK_KEY, count)
        return rows, read_masks(masks, given, self.spec.actions)

    def write_each(self, actions: Actions) -> Sequence[Any]:
        return self._actions.to_native(*actions) if self._actions else list(map(Actions, *actions))

    def write_batch(self, actions: Actions) -> Any:
        return _stack(self._actions.to_native(*actions)) if self._actions else actions

    def _stack_masks(self, masks: Sequence[Any]) -> np.ndarray | None:
        spec = self.spec.actions
        if not spec.branches or all(mask is None for mask in masks):
            return None
        everything = np.ones(spec.num_choices, bool)
        return np.array([everything if m is None else convert_action_mask(m, spec) for m in masks])

    def _read_unity(self, observation: Any, batch: tuple[int, ...]) -> list[np.ndarray]:
        """As floats, with pixels in 0 to 1, in the model's order."""
        values = [np.asarray(value) for value in _per_sensor(observation)]
        found = [value.shape for value in values]
        expected = [(*batch, *sensor.shape) for sensor in self.spec.sensors]
        if found != expected:
            raise ModelError(
                f"The observation has the shapes {found}, but the model takes {expected}. Give a "
                "list with one array for each sensor, and a batch axis in all of them or in none."
            )
        values = [
            x / 255 if x.ndim == len(batch) + 3 and x.dtype == np.uint8 else x for x in values
        ]
        return [np.asarray(values[position], np.float32) for position in self._positions]


def _each_row(infos: Sequence[Any], count: int) -> Sequence[Any]:
    if infos and len(infos) != count:
        raise ModelError(f"There are {len(infos)} infos for {count} rows. Give one for each.")
    return infos or [None] * count


def _per_sensor(observation: Any) -> Sequence[Any]:
    """A Unity behavior's only sensor needs no list around it."""
    is_bare = not isinstance(observation, list | tuple) or all(map(np.isscalar, observation))
    return [observation] if is_bare else observation


def _stack(actions: Sequence[Any]) -> Any:
    """Gymnasium's `concatenate` needs the space, which a model does not have."""
    if isinstance(actions[0], dict):
        return {key: _stack([action[key] for action in actions]) for key in actions[0]}
    if isinstance(actions[0], tuple):
        return tuple(map(_stack, zip(*actions, strict=True)))
    return np.array(actions)
