"""Reads and checks one agent's observations, and finds its action masks and `info` values.

Gymnasium's `PassiveEnvChecker` looks at one step, names no key or value, raises for what we can
read, and knows no PettingZoo.
"""

import inspect
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from kerasrl.data.converters import (
    MASK_KEY,
    ObservationConverter,
    follow_path,
    show_path,
    without_undeclared_mask,
)
from kerasrl.data.specs import NativePath, SensorSpec
from kerasrl.envs.protocol import remarks
from kerasrl.envs.spaces import text_paths
from kerasrl.envs.wrappers import layers
from kerasrl.errors import EnvError
from kerasrl.system.statistics import Statistic

_CHECKED_OBSERVATIONS = 500

SensorArrays = Sequence[np.ndarray]  # per sensor [N, *shape]

_MASK_METHODS = ("action_masks", "action_mask")  # The first is sb3-contrib's.

Fold = Callable[[float, float], float]

# How an episode's values become one.
_FOLDS: dict[str, Fold] = {"last": lambda _, new: new, "sum": operator.add, "max": max, "min": min}
_SEPARATOR = re.compile("[./]")
_PATIENCE = 100  # episodes without a key, after which it may well be misspelt


class ObservationReader:
    """Converts observations, and checks the first ones against their space."""

    def __init__(self, space: spaces.Space, sensors: Sequence[SensorSpec], whose: str = "") -> None:
        self._converter = ObservationConverter(sensors, whose)
        self._check = SpaceCheck(space, sensors, whose)
        self._has_warned = False
        self.allocate = self._converter.allocate
        self.write: Callable[[SensorArrays, int, Any], None] = self._write_and_check

    def write_final(
        self,
        rows: SensorArrays,
        index: int,
        observation: Any,
        *,
        before: SensorArrays,
        is_truncated: bool,
    ) -> None:
        """Writes an episode's last observation, or that in `before` if it is unusable.

        Many games show nothing once they are over. Only at a time limit does that matter, since no
        value is estimated from a terminal observation.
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

    def _write_and_check(self, rows: SensorArrays, index: int, observation: Any) -> None:
        self._converter.write(rows, index, observation)
        self._check.check(observation)
        if not self._check.is_active:
            self.write = self._converter.write


class SpaceCheck:
    """Warns, once each, of ways in which observations contradict their space.

    Args:
        whose: Begins each warning, in a game with several agents.
    """

    def __init__(self, space: spaces.Space, sensors: Sequence[SensorSpec], whose: str = "") -> None:
        self._whose = whose
        self._space = space
        self._sensors = {sensor.native.path: sensor for sensor in sensors if sensor.native}
        self._remaining = _CHECKED_OBSERVATIONS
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

    def check(self, observation: Any) -> None:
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
        effect = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            # The converter reports a value that is none of the choices.
            effect = "Fractions are cut off." if has_fractions else None
        elif is_picture and (value.min() < 0 or value.max() > 255):
            effect = "Values beyond 0 to 255 wrap around, which garbles the picture."
        elif outside := _first_outside(value, space):
            effect = f"{outside} The policy gets it unclipped."
        elif has_fractions and space.dtype.kind != "f":
            effect = "Fractions are cut off." if is_picture else "The policy gets the fractions."
        if effect and self._is_new(path, effect.rpartition(". ")[2]):
            remarks.warning("%s%s %s Make the two agree.", self._whose, found, effect)

    def _is_new(self, path: NativePath, finding: str) -> bool:
        is_new = (path, finding) not in self._said
        self._said.add((path, finding))
        return is_new


def _first_outside(value: np.ndarray, space: spaces.Box | spaces.MultiBinary) -> str | None:
    """Describes the first element that is out of bounds by more than rounding, if any."""
    bounds = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
    low, high = (np.broadcast_to(bound, value.shape) for bound in bounds)
    clipped = np.clip(value.astype(float), low, high)
    outside = np.argwhere(~np.isclose(value, clipped, rtol=1e-5, atol=1e-6))
    if not len(outside):
        return None
    at = tuple(outside[0].tolist())
    return f"Element {list(at)} is {value[at]:.6g}, outside {low[at]:.6g} to {high[at]:.6g}."


def _outline(space: spaces.Space) -> str:
    """Describes a space briefly. A Box's own text lists every bound."""
    if isinstance(space, spaces.Box):
        return f"a {space.dtype} Box from {space.low.min():.6g} to {space.high.max():.6g}"
    return str(space)


def _is_finite(rows: SensorArrays, index: int) -> bool:
    """Whether row `index` is finite, by a dot product, which is the cheapest test."""
    return all(math.isfinite(np.vdot(sensor[index], sensor[index])) for sensor in rows)


def mask_method(environment: Any) -> Callable[[], Any] | None:
    """Returns a Gymnasium environment's mask method, unless it needs an argument as Taxi's."""
    method = _find_mask_method(environment)
    return method if method and _can_take(method) else None


def agent_mask_method(environment: Any) -> Callable[[Hashable], Any] | None:
    """Returns a PettingZoo game's mask method, as a function of the agent."""
    method = _find_mask_method(environment)
    if method is None or _can_take(method, "agent"):
        return method
    if not _can_take(method):
        return None

    def mask_of(agent: Hashable) -> Any:
        masks = method()
        return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks

    return mask_of


def _find_mask_method(environment: Any) -> Callable[..., Any] | None:
    """Returns the outermost one: a wrapper that changes the actions changes the mask."""
    for layer in layers(environment):
        for name in _MASK_METHODS:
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


class _Key(NamedTuple):
    name: str
    fold: Fold | None  # Without one, every step counts.
    suffix: str


class InfoStatistics:
    """Turns the values under `env_settings.info_keys` into statistics."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = [_parse(key) for key in dict.fromkeys(keys)]
        self._gathered: list[Statistic] = []
        self._under_way: dict[Hashable, dict[str, float]] = defaultdict(dict)  # by agent, by tag
        self._unseen = {key.name for key in self._keys}
        self._episodes = 0
        self._warned: set[str] = set()

    def add(self, info: Mapping[str, Any], agent: Hashable, has_ended: bool) -> None:
        """Takes the `info` of a step. Call it for every step, also with an empty one."""
        for key in self._keys:
            for name, value in self._numbers(key.name, _look_up(info, key.name)):
                self._unseen.discard(key.name)
                tag = f"Info/{name}{key.suffix}"
                if key.fold:
                    so_far = self._under_way[agent]
                    so_far[tag] = key.fold(so_far[tag], value) if tag in so_far else value
                else:
                    self._gathered.append(Statistic(tag, value))
                    if not has_ended and name.endswith("success"):
                        self._warn(name, f"is averaged over steps. For a rate, write {name}:last.")
        if has_ended:
            totals = self._under_way.pop(agent, {})
            self._gathered += [Statistic(tag, value) for tag, value in totals.items()]
            self._episodes += 1
            if self._episodes == _PATIENCE:
                self._warn_of_unseen(info)

    def clear(self) -> None:
        """Forgets the episodes under way."""
        self._under_way.clear()

    def take(self) -> Sequence[Statistic]:
        """Returns the statistics that were completed since the last call."""
        gathered, self._gathered = self._gathered, []
        return gathered

    def _numbers(self, name: str, value: Any) -> Iterator[tuple[str, float]]:
        """Yields the number under `name`, or all the numbers of a dict there."""
        if isinstance(value, Mapping):
            for key, part in value.items():
                yield from self._numbers(f"{name}/{key}", part)
        elif value is not None:
            try:
                yield name, float(np.asarray(value).item())
            except (TypeError, ValueError):
                self._warn(
                    name,
                    f"is a {type(value).__name__}, not one number, so it is left out of the "
                    "summaries. Report a number under that key, or remove it from the list.",
                )

    def _warn_of_unseen(self, info: Mapping[str, Any]) -> None:
        known = ", ".join(map(str, info)) or "nothing"
        for name in sorted(self._unseen):
            self._warn(
                name,
                f"has not appeared in {_PATIENCE} episodes, the last of which ended with {known} "
                f"in its info. Check the spelling. After a colon may come {', '.join(_FOLDS)}.",
            )

    def _warn(self, name: str, problem: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            remarks.warning("env_settings.info_keys: info[%r] %s", name, problem)


def _parse(written: str) -> _Key:
    name, _, fold = written.rpartition(":")
    if name and fold in _FOLDS:
        return _Key(name, _FOLDS[fold], f" ({fold})")
    return _Key(written, None, "")


def _look_up(info: Any, name: str) -> Any:
    """Returns the value of a key, in which a dot or a slash may lead into a nested dict."""
    if not isinstance(info, Mapping):
        return None
    if name in info:
        return info[name]
    for separator in _SEPARATOR.finditer(name):
        found = _look_up(info.get(name[: separator.start()]), name[separator.end() :])
        if found is not None:
            return found
    return None
