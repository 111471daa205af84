"""Remembers the conditions under which episodes began, until their results come in."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kerasrl.experience.trajectories import Episodes
from kerasrl.training.league import Player

_REMEMBERED = 256


class Conditions(NamedTuple):
    lessons: Mapping[str, int]
    learning_team: int | None
    opponents: Mapping[str, Player]


class Contexts:
    """Numbers conditions, so that a late result passes no later lesson and rates no stranger."""

    def __init__(self) -> None:
        self._latest = 0
        self._conditions: dict[int, Conditions] = {}

    def number(self, now: Conditions) -> int:
        if self._conditions.get(self._latest) != now:
            self._latest += 1
            self._conditions[self._latest] = now
            # They keep snapshots alive, so the oldest must go.
            self._conditions.pop(self._latest - _REMEMBERED, None)
        return self._latest

    def split(self, episodes: Episodes) -> Iterator[tuple[Conditions, Episodes]]:
        """Groups results by how they began. Those whose beginning is forgotten are left out."""
        for number in np.unique(episodes.contexts).tolist():
            if number in self._conditions:
                yield self._conditions[number], episodes[episodes.contexts == number]
