"""Minibatches for `auto`: several steps' rewards, on one scale, and half of them demonstrated."""

import logging
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.experience.batches import Selection, Steps, Transitions, take_observations
from kerasrl.experience.replay import Replay
from kerasrl.experience.returns import RunningReturns
from kerasrl.experience.trajectories import Rows, Trajectories
from kerasrl.learners.auto.surprises import Surprises
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.update_rules import ReplayBatch
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.variables import State
from kerasrl.rewards.streams import EXTRINSIC, RewardStreams
from kerasrl.settings import BehaviorSettings, CloningSettings, GAILSettings
from kerasrl.spaces.specs import SensorKind

logger = logging.getLogger(__name__)

LOOKAHEAD = 3
LARGEST_RETURN = 5.0
HORIZONS_PER_ESTIMATE = 4.0
"""So much play goes into an estimate of value, lest one short episode set the scale for good."""
LEAST_WINDOW = 10_000
"""So many of the newest rows are drawn from, even if some are stale."""


class Lookahead(NamedTuple):
    """N steps, each with the L that begin with it."""

    steps: Steps
    rewards: Any  # [N, L], extrinsic
    is_taken: Any  # [N, L]; 0 from where the segment has ended
    terminated: Any  # [N]
    last_observations: tuple[Any, ...]  # after the last step that is taken
    last_action_masks: Any
    transitions: Any  # all N · L, if a reward model needs them


class ReturnScale:
    """Whatever the task's units, rewards divided by this give returns within ±LARGEST_RETURN.

    Lee et al. 2025 (SimbaV2), arXiv:2502.15280, section 4.3.
    """

    def __init__(self, gamma: float) -> None:
        self.moments = Normalizer(1)
        self.largest = tf.Variable(0.0, trainable=False)
        self._gamma = gamma
        self._returns, self._durations = RunningReturns(gamma), RunningReturns(gamma)
        self._earned = self._horizons = self._demonstrated = 0.0

    def make_room_for(self, demonstrations: Trajectories, rewards: np.ndarray) -> None:
        """That room stays when a checkpoint which knew nothing of them is restored."""
        self.update(demonstrations, rewards)
        self._demonstrated = float(self.largest.numpy())

    def update(self, trajectories: Trajectories, rewards: np.ndarray) -> None:
        returns = self._returns.advance(trajectories, rewards)
        self.moments.update(returns[trajectories.is_step, np.newaxis])
        largest = max(np.abs(returns).max(), self._value_past_time_limits(trajectories, returns))
        if largest > self.largest.numpy():
            self.largest.assign(np.float32(largest))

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


def demonstration_settings(settings: BehaviorSettings) -> CloningSettings | GAILSettings | None:
    gail = settings.reward_signals.get("gail")
    return settings.behavioral_cloning or (gail if isinstance(gail, GAILSettings) else None)


class MultipleSteps:
    """All signals add up to one reward, under the longest-sighted one's γ.

    With demonstrations, they are the second half of each minibatch: Ball et al. 2023 (RLPD),
    arXiv:2302.02948, section 4.1.

    It draws from the present lesson, and in self-play from as far back as the league reaches.
    """

    def __init__(self, setup: LearnerSetup, streams: RewardStreams, surprises: Surprises) -> None:
        self._setup = setup
        self._streams = streams
        self._gamma = float(streams.gammas.max())
        # A signal that is paid at every step must be worth what it is under its own γ.
        horizons = 1 / np.maximum(1 - streams.gammas, 1e-3)
        self._weights = horizons / horizons.max()
        # A memory is at hand only one step past those that are trained on. And given pictures,
        # the critics learn the luck of the next steps by heart.
        sees = any(sensor.kind is SensorKind.IMAGE for sensor in setup.policy.spec.sensors)
        self._length = 1 if setup.policy.memory_size or sees else LOOKAHEAD
        self._chunks = setup.chunks_in(setup.settings.hyperparameters.batch_size)
        self._scale = ReturnScale(self._gamma)
        self._surprises = surprises
        self._fresh_rows = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state: State = {
            "returns": self._scale.moments,
            "largest_return": self._scale.largest,
            "surprise_sums": surprises.sums,
            "surprise_count": surprises.count,
            "fresh_rows": self._fresh_rows,
        }
        self._has_seen_groups = False
        self._demonstrated: Replay | None = None
        if given := demonstration_settings(setup.settings):
            expert = setup.load_expert(given.demo_path, given.demo_pairing)
            self._demonstrated = setup.replay(capacity=expert.num_steps + 1)
            self._demonstrated.add(expert)
            self._scale.make_room_for(expert, self._extrinsic_strength() * _extrinsic(expert.rows))

    def observe(self, trajectories: Trajectories) -> None:
        if not self._has_seen_groups and trajectories.segments.groups.any():
            self._has_seen_groups = True
            logger.warning(
                "These agents play in groups. auto learns from the group's reward, but not from "
                "what a group earns after an agent has left it. If agents die or leave before "
                "their group is paid, trainer_type: poca does better."
            )
        rewards = self._streams.score(trajectories, _extrinsic(trajectories.rows)) @ self._weights
        self._scale.update(trajectories, rewards)
        is_step = trajectories.is_step
        self._surprises.update(rewards[is_step], trajectories.terminates[is_step])
        self._fresh_rows.assign_add(len(is_step))

    def outdate(self) -> None:
        self._fresh_rows.assign(0)

    def draw(self, replay: Replay, count: int) -> tuple[Lookahead, np.ndarray]:
        rng, shown = self._setup.rng, self._demonstrated
        chunks = max(1, self._chunks // (2 if shown else 1))
        parts = [self._look_ahead(replay, replay.sample(rng, count, chunks, self._window()))]
        if shown:
            parts.append(self._look_ahead(shown, shown.sample(rng, count, chunks)))
        drawn = tf.nest.map_structure(lambda *each: np.concatenate(each, axis=1), *parts)
        actions = self._setup.policy.spec.actions
        width = actions.continuous_size + len(actions.branches)
        noise_shape = (count, 2, drawn.terminated.shape[1], width)
        return drawn, rng.standard_normal(noise_shape, np.float32)

    def to_batch(self, drawn: tuple[Lookahead, Any]) -> ReplayBatch:
        ahead, noise = drawn
        streams, extrinsic = self._streams, tf.reshape(ahead.rewards, [-1])
        rewards = tf.reduce_sum(streams.rewards(ahead.transitions, extrinsic) * self._weights, 1)
        weights = ahead.is_taken * self._gamma ** np.arange(self._length, dtype=np.float32)
        total = tf.reduce_sum(tf.reshape(rewards, weights.shape) * weights, axis=1)
        discounts = self._gamma ** tf.reduce_sum(ahead.is_taken, axis=1) * (1 - ahead.terminated)
        return ReplayBatch(
            **ahead.steps._asdict(),
            rewards=(total / self._scale())[:, tf.newaxis],
            discounts=discounts[:, tf.newaxis],
            next_observations=ahead.last_observations,
            next_action_masks=ahead.last_action_masks,
            noise=noise,
        )

    def _window(self) -> int:
        rows = int(self._fresh_rows.numpy())
        if self_play := self._setup.settings.self_play:
            rows = min(rows, self_play.save_steps * self_play.window)
        return max(rows, LEAST_WINDOW)

    def _look_ahead(self, replay: Replay, at: Selection) -> Lookahead:
        rows, count = replay.rows, len(at.rows)
        ahead, is_taken = replay.steps_from(at.rows, self._length)
        last_rows = replay.next_rows(ahead[..., -1])
        transitions: Transitions | tuple[()] = ()
        if self._streams.signals:
            flat, valid = ahead.reshape(count, -1), is_taken.reshape(count, -1).astype(np.float32)
            selection = Selection(flat, flat, replay.next_rows(flat), valid)
            transitions = Transitions.gather(rows, replay.terminates, selection)
        return Lookahead(
            steps=Steps.gather(rows, at),
            rewards=rows.rewards[ahead] + rows.group_rewards[ahead],
            is_taken=is_taken.astype(np.float32),
            terminated=replay.terminates[ahead[..., -1]].astype(np.float32),
            last_observations=take_observations(rows, last_rows),
            last_action_masks=rows.action_masks.take(last_rows, 0).astype(np.float32),
            transitions=transitions,
        )

    def _extrinsic_strength(self) -> float:
        signals = self._setup.settings.reward_signals
        if EXTRINSIC not in signals:
            return 0.0
        return signals[EXTRINSIC].strength * float(self._weights[list(signals).index(EXTRINSIC)])


def _extrinsic(rows: Rows) -> np.ndarray:
    return np.asarray(rows.rewards + rows.group_rewards)
