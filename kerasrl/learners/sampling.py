"""How minibatches leave a replay, and become what an update rule takes."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.experience.batches import Steps, Transitions, take_observations
from kerasrl.experience.replay import Replay
from kerasrl.experience.trajectories import Trajectories
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.update_rules import ReplayBatch
from kerasrl.networks.variables import State
from kerasrl.rewards.streams import RewardStreams


class Sampler(Protocol):
    """Rewards are worked out afresh inside the graph, as reward models keep changing."""

    @property
    def state(self) -> State: ...

    def observe(self, trajectories: Trajectories) -> None:
        """Sees each table of new experience once, in order."""

    def outdate(self) -> None:
        """The task has changed since all that it has seen."""

    def draw(self, replay: Replay, count: int) -> Any:
        """`count` minibatches as arrays, stacked."""

    def to_batch(self, drawn: Any) -> ReplayBatch:
        """One of them, inside the graph."""


class StoredSteps(NamedTuple):
    steps: Steps
    next_observations: tuple[Any, ...]
    next_action_masks: Any  # [N, choices]
    rewards: Any  # [N], extrinsic
    terminated: Any  # [N]
    noise: Any  # [2, N, K]


class SingleSteps:
    """Uniform draws, with a column of rewards for each signal."""

    def __init__(self, setup: LearnerSetup, streams: RewardStreams) -> None:
        self.state: State = {}
        self._setup = setup
        self._streams = streams

    def observe(self, trajectories: Trajectories) -> None:
        if self._streams.signals:  # This moves their normalizers, and reports their sums.
            rows = trajectories.rows
            self._streams.score(trajectories, rows.rewards + rows.group_rewards)

    def outdate(self) -> None:
        """Changes nothing: ML-Agents' SAC, too, draws from every lesson."""

    def draw(self, replay: Replay, count: int) -> StoredSteps:
        setup, rows = self._setup, replay.rows
        chunks = setup.chunks_in(setup.settings.hyperparameters.batch_size)
        at = replay.sample(setup.rng, count, chunks)
        noise_shape = (count, 2, at.rows.shape[1], rows.continuous_actions.shape[1])
        return StoredSteps(
            steps=Steps.gather(rows, at),
            next_observations=take_observations(rows, at.next_rows),
            next_action_masks=rows.action_masks.take(at.next_rows, 0).astype(np.float32),
            rewards=rows.rewards[at.rows] + rows.group_rewards[at.rows],
            terminated=replay.terminates[at.rows].astype(np.float32),
            noise=setup.rng.standard_normal(noise_shape, np.float32),
        )

    def to_batch(self, drawn: StoredSteps) -> ReplayBatch:
        steps, streams = drawn.steps, self._streams
        transitions = Transitions(
            observations=steps.observations,
            next_observations=drawn.next_observations,
            continuous_actions=steps.continuous_actions,
            discrete_actions=steps.discrete_actions,
            terminated=drawn.terminated,
            valid=steps.valid,
        )
        ends = drawn.terminated[:, tf.newaxis] * streams.is_episodic.astype(np.float32)
        return ReplayBatch(
            **steps._asdict(),
            rewards=streams.rewards(transitions, drawn.rewards),
            discounts=streams.gammas * (1 - ends),
            next_observations=drawn.next_observations,
            next_action_masks=drawn.next_action_masks,
            noise=drawn.noise,
        )
