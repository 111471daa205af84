"""Decides how much of the policy's randomness the exported model keeps."""

import math
from collections import deque

import numpy as np

from kerasrl.data.returns import RunningReturns
from kerasrl.data.trajectories import Trajectories

_COOLING_STEPS = 2500  # halve the temperature
_EPISODES, _FEWEST_EPISODES, _CLEAR_MARGIN = 40, 6, 2.5  # the margin is in standard errors
_ROUNDING = 1e-5


class Cooling:
    """Lowers the exported model's temperature, unless play shows that randomness pays.

    An agent with a blind spot gets stuck without it, and the exploring episodes then do better.

    Attributes:
        temperature: Relative to the policy that is trained.
    """

    def __init__(self, lowest: float) -> None:
        self.temperature = 1.0
        self._lowest = lowest
        self._totals = RunningReturns(1.0)
        self._shipped: deque[float] = deque(maxlen=_EPISODES)
        self._explored: deque[float] = deque(maxlen=_EPISODES)

    def update(self, table: Trajectories, rewards: np.ndarray) -> None:
        segments = table.segments
        totals = self._totals.advance(table, rewards)[table.final_rows]
        is_over = segments.terminated | segments.truncated
        self._shipped.extend(totals[is_over & ~segments.explored])
        self._explored.extend(totals[is_over & segments.explored])
        margin = self._lead_of_exploring()
        if margin > _CLEAR_MARGIN:
            self.temperature = min(1.0, 2 * self.temperature)
            self._shipped.clear()
        elif margin < 1:
            cooled = self.temperature * 0.5 ** (table.num_steps / _COOLING_STEPS)
            self.temperature = max(self._lowest, cooled)

    def _lead_of_exploring(self) -> float:
        """Returns Welch's t, or 1, which changes nothing, while a warmer model is yet untried."""
        if min(len(self._shipped), len(self._explored)) < _FEWEST_EPISODES:
            return float(len(self._explored) == _EPISODES)
        ours, theirs = np.array(self._shipped), np.array(self._explored)
        error = math.sqrt(ours.var(ddof=1) / len(ours) + theirs.var(ddof=1) / len(theirs))
        return float(theirs.mean() - ours.mean()) / (error + _ROUNDING * abs(ours.mean()) + 1e-20)
