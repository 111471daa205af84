"""Turns chosen values of an environment's `info` into statistics."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrl.envs.protocol import remarks
from kerasrl.experience.statistics import Statistic

Fold = Callable[[float, float], float]

# How an episode's values become one.
_FOLDS: dict[str, Fold] = {"last": lambda _, new: new, "sum": operator.add, "max": max, "min": min}
_SEPARATOR = re.compile("[./]")
_PATIENCE = 100  # episodes without a key, after which it may well be misspelt


class _Key(NamedTuple):
    name: str
    fold: Fold | None  # Without one, every step counts.
    suffix: str


class InfoStatistics:
    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = [_parse(key) for key in dict.fromkeys(keys)]
        self._gathered: list[Statistic] = []
        self._under_way: dict[Hashable, dict[str, float]] = defaultdict(dict)  # by agent, by tag
        self._unseen = {key.name for key in self._keys}
        self._episodes = 0
        self._warned: set[str] = set()

    def add(self, info: Mapping[str, Any], agent: Hashable, has_ended: bool) -> None:
        """Call it for each of an agent's steps, also when `info` is empty."""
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
        """Everything that was completed since the last call."""
        gathered, self._gathered = self._gathered, []
        return gathered

    def _numbers(self, name: str, value: Any) -> Iterator[tuple[str, float]]:
        """A dict stands for all the numbers in it."""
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
    """A dot or a slash enters a dict, unless it is part of a key, as in `TimeLimit.truncated`."""
    if not isinstance(info, Mapping):
        return None
    if name in info:
        return info[name]
    for separator in _SEPARATOR.finditer(name):
        found = _look_up(info.get(name[: separator.start()]), name[separator.end() :])
        if found is not None:
            return found
    return None
