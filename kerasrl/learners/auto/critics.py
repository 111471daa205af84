"""The critics of `auto`, as distributions over bins, and the scale that fits returns to them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.replay import Replay
from kerasrl.data.returns import RunningReturns
from kerasrl.data.trajectories import Trajectories
from kerasrl.networks.layers import Seeds, constant, he
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.variables import State

LARGEST_RETURN = 5.0
HORIZONS_PER_ESTIMATE = 4.0
"""So much play goes into an estimate of value, lest one short episode set the scale for good."""
_WINDOWS = 1024
_TEAM_UNITS = 32
_SHIFT = 3.0  # The first biases act as one more input of this size: SimbaV2, section 4.1.


class Team(NamedTuple):
    """Up to W teammates for each of N rows."""

    encoded: tf.Tensor  # [N · W, teammate_inputs]
    is_there: tf.Tensor  # [N, W] float32


class CategoricalCritics(keras.Model):
    """An ensemble of action values, each a distribution over bins.

    Every layer is normalized, which keeps values in check for actions that were never taken.
    The members' weights are stacked, so that one product serves them all. The logits of a joint
    action are the state's plus those of each branch's choice, so the cost grows with the sum of
    the branches and not with their product.
    """

    def __init__(
        self,
        inputs: int,
        choices: int,
        *,
        members: int,
        units: int,
        bins: int,
        seed: int,
        teammate_inputs: int,
        goal_columns: Sequence[int] = (),
    ) -> None:
        """The inputs at `goal_columns` also scale a second set of the first layer's weights.

        A goal changes what the other inputs mean, which a sum alone is slow to learn.
        """
        super().__init__(name="critics")
        seeds = Seeds(seed)

        def kernel(rows: int, columns: int, gain: float, name: str) -> keras.Variable:
            drawn = np.stack([he(gain, next(seeds))((rows, columns)) for _ in range(members)])
            return self.add_weight(drawn.shape, lambda *_, **__: drawn, name=name)

        def vector(size: int, value: float, name: str) -> keras.Variable:
            return self.add_weight((members, 1, size), constant(value), name=name)

        self._shape = (members, -1, 1 + choices, bins)
        self._hidden = [
            (
                kernel(size, units, 1.0, f"kernel_{index}"),
                vector(units, 0.0, f"bias_{index}"),
                vector(units, 1.0, f"gain_{index}"),
            )
            for index, size in enumerate([inputs, units])
        ]
        # Normalized, a layer without biases would see only its input's direction, and not its size.
        drawn = np.random.default_rng(seed).standard_normal((members, 1, units))
        self._hidden[0][1].assign(_SHIFT * drawn / np.sqrt(max(inputs, 1)))
        self._kernel = kernel(units, (1 + choices) * bins, 0.01, "kernel")
        self._bias = vector((1 + choices) * bins, 0.0, "bias")
        self._goal_columns = tuple(goal_columns)
        if goal_columns:
            self._gated_kernel = kernel(inputs, units, 1.0, "gated_kernel")
            self._gate_kernel = kernel(len(goal_columns), units, 1.4, "gate_kernel")
        self._teammate_kernel = kernel(teammate_inputs, _TEAM_UNITS, 1.4, "teammate_kernel")
        self._teammate_bias = vector(_TEAM_UNITS, 0.1, "teammate_bias")
        self._team_kernel = kernel(_TEAM_UNITS, units, 0.0, "team_kernel")
        self.built = True

    def call(self, inputs: tf.Tensor, team: Team | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the state's logits [E, N, bins], and each choice's [E, N, C, bins]."""
        x = tf.broadcast_to(inputs, [self._shape[0], *inputs.shape])
        for index, (kernel, bias, gain) in enumerate(self._hidden):
            if index == 0 and self._goal_columns:
                gates = tf.matmul(tf.gather(x, self._goal_columns, axis=2), self._gate_kernel)
                bias = bias + gates * tf.matmul(x, self._gated_kernel)
            if index == 0 and team:
                bias = bias + tf.matmul(self._pool(team), self._team_kernel)
            x = tf.matmul(x, kernel) + bias
            mean, variance = tf.nn.moments(x, axes=[2], keepdims=True)
            x = tf.nn.relu((x - mean) * tf.math.rsqrt(variance + 1e-5) * gain)
        logits = tf.reshape(tf.matmul(x, self._kernel) + self._bias, self._shape)
        return logits[:, :, 0], logits[:, :, 1:]

    def _pool(self, team: Team) -> tf.Tensor:
        """Returns [E, N, units], a sum over teammates: Zaheer et al. 2017, arXiv:1703.06114."""
        rows, width = team.is_there.shape
        each = tf.nn.relu(tf.matmul(team.encoded, self._teammate_kernel) + self._teammate_bias)
        each = tf.reshape(each, [-1, rows, width, _TEAM_UNITS])
        return tf.reduce_sum(each * team.is_there[:, :, tf.newaxis], axis=2)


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
            # Summed as `update` sums them. On another scale, the critics' values would not hold.
            sums = itertools.accumulate(rewards.T, lambda total, now: self._gamma * total + now)
            returns = weight * np.stack(list(sums), axis=1)[valid]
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
