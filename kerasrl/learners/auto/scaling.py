"""Puts every game's returns on one scale, so that the critics' bins fit them."""

import numpy as np
import tensorflow as tf

from kerasrl.experience.replay import Replay
from kerasrl.experience.returns import RunningReturns
from kerasrl.experience.trajectories import Trajectories
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.variables import State

LARGEST_RETURN = 5.0
HORIZONS_PER_ESTIMATE = 4.0
"""So much play goes into an estimate of value, lest one short episode set the scale for good."""
_WINDOWS = 1024


class ReturnScale:
    """The divisor of rewards that keeps returns within ±LARGEST_RETURN, in any units.

    Lee et al. 2025 (SimbaV2), arXiv:2502.15280, section 4.3.
    """

    def __init__(self, gamma: float) -> None:
        self.moments = Normalizer(1)
        self.largest = tf.Variable(0.0, trainable=False)
        self._gamma = gamma
        self._returns, self._durations = RunningReturns(gamma), RunningReturns(gamma)
        self._earned = self._horizons = self._demonstrated = 0.0
        self.state: State = {"returns": self.moments, "largest_return": self.largest}

    def make_room_for(self, demonstrations: Trajectories, rewards: np.ndarray) -> None:
        """Leaves room for their returns, also after a checkpoint which lacked them is restored."""
        self.update(demonstrations, rewards)
        self._demonstrated = float(self.largest.numpy())

    def update(self, trajectories: Trajectories, rewards: np.ndarray) -> None:
        returns = self._returns.advance(trajectories, rewards)
        self.moments.update(returns[trajectories.is_step, np.newaxis])
        largest = max(np.abs(returns).max(), self._value_past_time_limits(trajectories, returns))
        if largest > self.largest.numpy():
            self.largest.assign(np.float32(largest))

    def start_anew(self, replay: Replay, weight: float, rng: np.random.Generator) -> None:
        """Forgets the old rewards, and goes by the replay's usable ones, times `weight`."""
        returns = np.zeros(0)
        if replay.usable_steps:
            length = round(2 / max(1 - self._gamma, 0.005))
            rows, _, valid = replay.windows(replay.draw_starts(rng, _WINDOWS), length)
            rewards = (replay.rows.rewards[rows] + replay.rows.group_rewards[rows]) * valid
            returns = weight * rewards @ self._gamma ** np.arange(length)
        for statistic in self.moments.weights:
            statistic.assign(tf.zeros_like(statistic))
        self.moments.update(returns[:, np.newaxis])
        self.largest.assign(np.abs(returns).max(initial=0))
        self._earned = self._horizons = self._demonstrated = 0.0

    def __call__(self) -> tf.Tensor:
        deviation = tf.cast(tf.sqrt(self.moments.variance[0]), tf.float32)
        largest = tf.maximum(self.largest, self._demonstrated)
        return tf.maximum(tf.maximum(deviation, largest / LARGEST_RETURN), 1e-20)

    def _value_past_time_limits(self, trajectories: Trajectories, returns: np.ndarray) -> float:
        """The critics look past a time limit, so their values may far exceed any episode's return.

        If play goes on alike, V = G + γᵀV for an episode that is cut off, and V = G for any other.
        That gives |V| from the latest ends, or 0 while they are too few.
        """
        segments, ends = trajectories.segments, trajectories.final_rows
        durations = self._durations.advance(trajectories, np.ones(len(returns)))
        cut_off = ends[segments.truncated]
        self._earned += returns[ends[segments.terminated | segments.truncated]].sum()
        self._horizons += segments.terminated.sum() + (1 - self._gamma) * durations[cut_off].sum()
        if self._horizons < HORIZONS_PER_ESTIMATE:
            return 0.0
        value = abs(self._earned) / self._horizons
        self._earned = self._horizons = 0.0
        return value
