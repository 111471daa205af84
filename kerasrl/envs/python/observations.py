"""Reads what one agent of a Python environment shows: its observations and its action mask."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.envs.protocol import remarks
from kerasrl.envs.python.first_steps import SpaceCheck
from kerasrl.envs.python.wrapping import layers
from kerasrl.errors import EnvError
from kerasrl.spaces.converters import ObservationConverter
from kerasrl.spaces.specs import SensorSpec

Rows = Sequence[np.ndarray]  # per sensor [N, *shape]

_METHODS = ("action_masks", "action_mask")  # The first is sb3-contrib's.


class ObservationReader:
    """`write` is the converter's own once the check is over, so that it costs nothing then."""

    def __init__(self, space: spaces.Space, sensors: Sequence[SensorSpec], whose: str = "") -> None:
        self._converter = ObservationConverter(sensors, whose)
        self._check = SpaceCheck(space, sensors, whose)
        self._has_warned = False
        self.allocate = self._converter.allocate
        self.write: Callable[[Rows, int, Any], None] = self._write_and_check

    def write_final(
        self, rows: Rows, index: int, observation: Any, *, before: Rows, is_truncated: bool
    ) -> None:
        """Many a game has nothing to show once it is over. Row `index` of `before` stands in.

        No value is estimated from a terminal observation, so only a truncated one is missed.
        """
        try:
            self._converter.write(rows, index, observation)
            if is_truncated or _is_finite(rows, index):
                return
        except EnvError as error:
            if is_truncated and not self._has_warned:
                self._has_warned = True
                remarks.warning(
                    "At a time limit: %s Until then, the observation before it stands in, to "
                    "estimate what the rest of the episode was worth.",
                    error,
                )
        for sensor, earlier in zip(rows, before, strict=True):
            sensor[index] = earlier[index]

    def _write_and_check(self, rows: Rows, index: int, observation: Any) -> None:
        self._converter.write(rows, index, observation)
        self._check.look_at(observation)
        if not self._check.is_active:
            self.write = self._converter.write


def _is_finite(rows: Rows, index: int) -> bool:
    """A dot product is the cheapest test. A row so large that it overflows is as good as lost."""
    return all(math.isfinite(np.vdot(sensor[index], sensor[index])) for sensor in rows)


def mask_method(environment: Any) -> Callable[[], Any] | None:
    """A Gymnasium environment's. One that needs an argument, as Taxi's does, is its own affair."""
    method = _find(environment)
    return method if method and _can_take(method) else None


def agent_mask_method(environment: Any) -> Callable[[Hashable], Any] | None:
    """A PettingZoo game's. It may take the agent, or return a dict by agent."""
    method = _find(environment)
    if method is None or _can_take(method, "agent"):
        return method
    if not _can_take(method):
        return None

    def mask_of(agent: Hashable) -> Any:
        masks = method()
        return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks

    return mask_of


def _find(environment: Any) -> Callable[..., Any] | None:
    """The outermost, since a wrapper that changes the actions must change the mask too."""
    for layer in layers(environment):
        for name in _METHODS:
            # A property may not work before the first reset.
            if not isinstance(getattr(type(layer), name, None), property):
                method: object = getattr(layer, name, None)
                if callable(method):
                    return method
    return None


def _can_take(method: Callable[..., Any], *arguments: object) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True
