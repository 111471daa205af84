"""Keeps an exact ratio between steps and updates."""

import math
from fractions import Fraction


class Pace:
    """An update is due each time the steps exceed another `steps_per_update`.

    Attributes:
        unspent: Steps that no update has answered yet. A fraction, so that no rounding adds up.
    """

    def __init__(self, steps_per_update: float) -> None:
        self._price = Fraction(str(steps_per_update))
        self.unspent = Fraction(0)

    @property
    def due(self) -> int:
        return max(0, math.ceil(self.unspent / self._price) - 1)

    def steps_until(self, updates: int) -> int:
        """How many more steps it takes for that many updates to be due."""
        return max(1, math.floor(updates * self._price - self.unspent) + 1)

    def spend(self, updates: int) -> None:
        self.unspent -= updates * self._price
