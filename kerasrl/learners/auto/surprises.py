"""How much the rewards have told so far, which decides how widely `auto` explores."""

import numpy as np
import tensorflow as tf

_ROUNDING = 1e-5


class Surprises:
    """Counts the steps that stood out, whatever the rewards' units.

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
        """Takes [N] steps."""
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
