"""Decides how widely `auto` explores, and how much randomness its exported model keeps."""

import math
from collections import deque

import numpy as np
import tensorflow as tf

from kerasrl.experience.returns import RunningReturns
from kerasrl.experience.trajectories import Trajectories

_ROUNDING = 1e-5
_COOLING_STEPS = 2500  # halve the temperature
_EPISODES, _FEWEST_EPISODES, _CLEAR_MARGIN = 40, 6, 2.5  # the margin is in standard errors


class Surprises:
    """Counts the steps whose rewards stood out, in any units.

    A step's surprise δ is the TD error of a critic that expects the mean reward forever. Their
    effective number is (Σδ²)² / Σδ⁴: k equal ones among any number of zeros give k. A steady
    penalty for time thus counts for nothing, and an end does when it stops a steady reward.

    Attributes:
        count: The highest number so far, lest one great prize undo all that was learned before.
    """

    def __init__(self, gamma: float) -> None:
        self._horizon = gamma / max(1 - gamma, 1e-3)
        self.sums = tf.Variable(np.zeros(4), trainable=False)  # of 1, r, δ² and δ⁴
        self.count = tf.Variable(0.0, trainable=False)

    def update(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Counts in [N] steps."""
        if not len(rewards):
            return
        rewards = rewards.astype(np.float64)
        steps, total, squares, fourths = self.sums.numpy()
        steps, total = steps + len(rewards), total + rewards.sum()
        mean = total / steps
        errors = rewards - mean * (1 + self._horizon * terminated)
        errors = errors[np.abs(errors) > _ROUNDING * abs(mean)]
        squares, fourths = squares + (errors**2).sum(), fourths + (errors**4).sum()
        self.sums.assign([steps, total, squares, fourths])
        if fourths and squares**2 / fourths > self.count.numpy():
            self.count.assign(np.float32(squares**2 / fourths))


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
        """Welch's t. It is 1, which changes nothing, while a warmer model has yet to be tried."""
        if min(len(self._shipped), len(self._explored)) < _FEWEST_EPISODES:
            return float(len(self._explored) == _EPISODES)
        ours, theirs = np.array(self._shipped), np.array(self._explored)
        error = math.sqrt(ours.var(ddof=1) / len(ours) + theirs.var(ddof=1) / len(theirs))
        return float(theirs.mean() - ours.mean()) / (error + _ROUNDING * abs(ours.mean()) + 1e-20)
