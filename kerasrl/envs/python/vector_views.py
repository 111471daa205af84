"""Reads what the copies of a vector environment show: observations, and action masks."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from kerasrl.envs.python.first_steps import SpaceCheck
from kerasrl.envs.python.observations import mask_method
from kerasrl.envs.python.vector_batches import BatchConverter, given_rows, read_masks, row_of
from kerasrl.errors import EnvError
from kerasrl.spaces.converters import MASK_KEY
from kerasrl.spaces.specs import BehaviorSpec

FINAL_KEYS = ("final_obs", "final_observation")  # The second is from before Gymnasium 1.0.
_MASK_METHOD = "action_masks"


class View(NamedTuple):
    """What all the copies show at one moment."""

    observations: tuple[np.ndarray, ...]  # per sensor [N, *shape]
    masks: np.ndarray | None  # [N, choices]


class ViewReader:
    def __init__(self, environment: VectorEnv, spec: BehaviorSpec) -> None:
        self._count = int(environment.num_envs)
        self._space = environment.single_observation_space
        self._actions = spec.actions
        self._converter = BatchConverter(spec.sensors)
        self._check = SpaceCheck(self._space, spec.sensors)
        self._checked = 0
        self._ask_masks = _mask_method(environment) if spec.actions.branches else None
        self._everyone = np.ones(self._count, bool)

    def read(self, observations: Any, info: Mapping[str, Any]) -> View:
        rows = self._converter.read(observations, self._count)
        if self._check.is_active:  # One copy at a time, so that it sees many steps.
            self._check.look_at(row_of(observations, self._checked % self._count, self._count))
            self._checked += 1
        return View(rows, self._masks(observations, info) if self._actions.branches else None)

    def read_finals(
        self, info: Mapping[str, Any], ended: np.ndarray, stand_in: View | None
    ) -> tuple[np.ndarray, ...]:
        """Those of same-step autoreset. Gymnasium gives an object for each copy, ALE a batch.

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


def _mask_method(environment: VectorEnv) -> Callable[[], Any] | None:
    """Its own, or that of the copies in a SyncVectorEnv or AsyncVectorEnv."""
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
