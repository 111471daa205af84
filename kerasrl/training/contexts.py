"""Remembers the conditions under which play began, until its results come in."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kerasrl.experience.trajectories import Episodes
from kerasrl.training.league import Rating

_REMEMBERED = 2**14  # An episode would have to outlast this many swaps to be forgotten.


class Conditions(NamedTuple):
    lessons: Mapping[str, int]
    learning_team: int | None
    opponents: Mapping[str, Rating]


class Contexts:
    """Numbers conditions, so that a late result passes no later lesson and rates no stranger."""

    def __init__(self) -> None:
        self._latest = 0
        self._conditions: dict[int, Conditions] = {}

    def number(self, now: Conditions) -> int:
        if self._conditions.get(self._latest) != now:
            self._latest += 1
            self._conditions[self._latest] = now
            self._conditions.pop(self._latest - _REMEMBERED, None)
        return self._latest

    def find(self, number: int) -> Conditions | None:
        return self._conditions.get(number)

    def split(self, episodes: Episodes) -> Iterator[tuple[Conditions, Episodes]]:
        """Groups results by how they began. Those whose beginning is forgotten are left out."""
        for number in np.unique(episodes.contexts).tolist():
            if began := self.find(number):
                yield began, episodes[episodes.contexts == number]
