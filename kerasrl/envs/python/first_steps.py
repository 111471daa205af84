"""Holds an environment's first observations against its space, and says what disagrees.

Gymnasium's own `PassiveEnvChecker` looks at one step, names no key or value, raises for what we
can read, and knows no PettingZoo. So its check of one array is called from here.
"""

import logging
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.passive_env_checker import check_obs

from kerasrl.envs.protocol import remarks
from kerasrl.errors import EnvError
from kerasrl.spaces.converters import MASK_KEY, follow_path, show_path, without_undeclared_mask
from kerasrl.spaces.describing import text_paths
from kerasrl.spaces.specs import NativePath, SensorSpec

_OBSERVATIONS = 500
_DECORATION = re.compile(r"\x1b\[\d+m|WARN: |The obs returned by the `step\(\)` method ")


class SpaceCheck:
    """Says each thing once. What cannot be read at all is for the converter to refuse, first.

    Args:
        whose: Begins each warning, in a game with several agents.
    """

    def __init__(self, space: spaces.Space, sensors: Sequence[SensorSpec], whose: str = "") -> None:
        self._whose = whose
        self._space = space
        self._sensors = {sensor.native.path: sensor for sensor in sensors if sensor.native}
        self._remaining = _OBSERVATIONS
        self._said: set[tuple[NativePath, str]] = set()
        for path in text_paths(space):
            remarks.warning(
                "%sThe observation%s is text, which the policy does not see. If it matters, encode "
                "it as numbers in a wrapper. If not, gymnasium.wrappers:FilterObservation in "
                "env_settings.wrappers drops it.",
                whose,
                show_path(path),
            )

    @property
    def is_active(self) -> bool:
        return self._remaining > 0

    def look_at(self, observation: Any) -> None:
        self._remaining -= 1
        observation = without_undeclared_mask(observation, next(iter(self._sensors)))
        self._check_keys(observation, self._space, ())
        for path, sensor in self._sensors.items():
            space = follow_path(self._space, path)
            value = np.asarray(follow_path(observation, path)).reshape(space.shape)
            if not space.contains(value):
                self._explain(value, space, path, is_picture=sensor.dtype == "uint8")

    def _check_keys(self, observation: Any, space: spaces.Space, path: NativePath) -> None:
        if isinstance(space, spaces.Dict) and isinstance(observation, dict):
            parts = [key for key in observation if key in space.spaces]
            extra = [key for key in observation if key not in space.spaces and key != MASK_KEY]
        elif isinstance(space, spaces.Tuple) and isinstance(observation, tuple | list):
            parts = list(range(min(len(space), len(observation))))
            extra = list(range(len(space), len(observation)))
        else:
            return
        if extra and self._is_new(path, "extra"):
            remarks.warning(
                "%sThe observation%s has %s, which its space lacks, so the policy does not see "
                "that. Add it to the observation space.",
                self._whose,
                show_path(path),
                ", ".join(show_path((key,)) for key in extra),
            )
        for key in parts:
            self._check_keys(observation[key], space[key], (*path, key))

    def _explain(self, value: np.ndarray, space: Any, path: NativePath, is_picture: bool) -> None:
        if not np.isfinite(value).all():
            return  # The worker reports these, whenever they come.
        found = (
            f"The observation{show_path(path)} holds {value.dtype} values from "
            f"{value.min():.6g} to {value.max():.6g}, but its space is {_outline(space)}."
        )
        has_fractions = bool((value % 1).any())
        if is_picture and has_fractions and np.abs(value).max() <= 1:
            raise EnvError(
                f"{found} Read as that, the picture would be black. Return uint8 values from 0 "
                "to 255, or give the space a float dtype."
            )
        level, effect = logging.WARNING, None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            # The converter reports a value that is none of the choices.
            effect = "Fractions are cut off." if has_fractions else None
        elif is_picture and (value.min() < 0 or value.max() > 255):
            effect = "Values beyond 0 to 255 wrap around, which garbles the picture."
        elif outside := _first_outside(value, space):
            effect = f"{outside} The policy gets it unclipped."
        elif has_fractions and space.dtype.kind != "f":
            effect = "Fractions are cut off." if is_picture else "The policy gets the fractions."
        if effect is None:
            level, effect = logging.DEBUG, "That does no harm."
        if self._is_new(path, effect.rpartition(". ")[2]):
            verdict = _gymnasiums_verdict(value, space)
            remarks.log(
                level, "%s%s %s Make the two agree. (%s)", self._whose, found, effect, verdict
            )

    def _is_new(self, path: NativePath, finding: str) -> bool:
        is_new = (path, finding) not in self._said
        self._said.add((path, finding))
        return is_new


def _first_outside(value: np.ndarray, space: spaces.Box | spaces.MultiBinary) -> str | None:
    """Rounding to the space's dtype is no fault."""
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
    low, high = (np.broadcast_to(bound, value.shape) for bound in bounds)
    clipped = np.clip(value.astype(float), low, high)
    outside = np.argwhere(~np.isclose(value, clipped, rtol=1e-5, atol=1e-6))
    if not len(outside):
        return None
    at = tuple(outside[0].tolist())
    return f"Element {list(at)} is {value[at]:.6g}, outside {low[at]:.6g} to {high[at]:.6g}."


def _outline(space: spaces.Space) -> str:
    """A Box's own text lists every bound."""
    if isinstance(space, spaces.Box):
        return f"a {space.dtype} Box from {space.low.min():.6g} to {space.high.max():.6g}"
    return str(space)


def _gymnasiums_verdict(value: np.ndarray, space: spaces.Space) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_obs(value, space, "step")
    first = str(caught[0].message) if caught else "is not within the observation space"
    return f"Gymnasium's checker: it {_DECORATION.sub('', first).rstrip('.')}."
