"""Trains an update rule, such as SAC's or a plug-in's, on uniform draws from a replay."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Steps, Transitions, take_observations
from kerasrl.data.game_change import GameChange
from kerasrl.data.trajectories import Trajectories
from kerasrl.errors import ConfigError
from kerasrl.learners.cloning import make_cloning
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.replay_feed import BLOCK, ReplayFeed
from kerasrl.networks.adam import Adam
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.variables import State, state_variables
from kerasrl.settings import ReplaySettings

UPDATES_PER_COLLECT = 16
"""Enough to pay for a call into the graph and for new weights, and too few to make them stale."""


class ReplayBatch(NamedTuple):
    """N steps as tensors, for S reward signals. With memory, they are B sequences end to end."""

    observations: tuple[Any, ...]  # per sensor [N, *shape], as the policy takes them
    action_masks: Any  # [N, choices] float32; 1 is allowed
    continuous_actions: Any  # [N, K], in the policy's units
    discrete_actions: Any  # [N, D] int32, from 0
    memory: Any  # [B, M]; the actor's, at each sequence's start
    valid: Any  # [N] float32; 0 for padding, which must stay out of every loss
    rewards: Any  # [N, S], times each signal's strength
    discounts: Any  # [N, S]; γ, or 0 after a true end. A time limit is none
    next_observations: tuple[Any, ...]
    next_action_masks: Any
    noise: Any  # [2, N, K] standard normal, for a fresh action here and one in the next state


class UpdateRule(Protocol):
    """One gradient step from a replay, made as `Rule(setup)`.

    It may also have `exploration(step)`, the ε of ε-greedy play.
    """

    @property
    def state(self) -> State:
        """What a checkpoint must hold besides the policy and the optimizers."""

    @property
    def optimizers(self) -> Sequence[Adam]: ...

    def gradient_step(
        self, batch: ReplayBatch, learning_rate: tf.Tensor
    ) -> Mapping[str, tf.Tensor]:
        """Takes one step inside a graph, and returns scalar metrics by TensorBoard tag."""


class _StoredSteps(NamedTuple):
    steps: Steps
    next_observations: tuple[Any, ...]
    next_action_masks: Any  # [N, choices]
    rewards: Any  # [N], extrinsic
    terminated: Any  # [N]
    noise: Any  # [2, N, K]


def from_replay(
    make_rule: Callable[[LearnerSetup], UpdateRule],
) -> Callable[[LearnerSetup], "OffPolicy"]:
    """Returns an Algorithm's `make_learner`, given the class that takes its gradient step."""
    return lambda setup: OffPolicy(setup, make_rule)


class OffPolicy:
    """A learner that takes a rule's gradient steps, each followed by any behavioral cloning."""

    def __init__(
        self, setup: LearnerSetup, make_rule: Callable[[LearnerSetup], UpdateRule]
    ) -> None:
        settings = setup.settings.hyperparameters
        if not isinstance(settings, ReplaySettings):
            raise ConfigError(
                f"trainer_type {setup.settings.trainer_type} learns from a replay, so its "
                f"{type(settings).__name__} must extend kerasrl.settings.ReplaySettings."
            )
        self._setup = setup
        self._streams = streams = setup.reward_streams()
        self._cloning = cloning = make_cloning(setup)
        self.updates = 0
        self.rollout_size = None
        self.rule = make_rule(setup)
        self.optimizers = [*self.rule.optimizers, *(x.optimizer for x in streams.signals.values())]
        self.optimizers += [cloning.optimizer] if cloning else []
        self.feed = ReplayFeed(setup, streams, settings.steps_per_update)
        self.replay = self.feed.replay
        self._unscored: list[Trajectories] = []
        self._loop = setup.compile(
            self._gradient_step, max_block=BLOCK, allow_xla=streams.prefers_xla
        )

    def exploration(self, step: int) -> float:
        if self.feed.is_playing_uniformly(step):
            return 1.0
        return float(self.rule.exploration(step)) if hasattr(self.rule, "exploration") else 0.0

    def explorer(self) -> None:
        return None

    def steps_wanted(self) -> int:
        return self.feed.warm_up_left or self.feed.ratio.steps_until(UPDATES_PER_COLLECT)

    def store(self, trajectories: Trajectories) -> None:
        self.feed.add(trajectories)
        if self._streams.signals:
            self._unscored.append(trajectories)

    def adapt(self, change: GameChange) -> None:
        """Drops stale steps. Those of earlier lessons stay, as in ML-Agents' SAC."""
        self.feed.drop_stale_steps(change)

    def free_memory(self) -> None:
        """Keeps the replay, since a checkpoint may hold it."""

    def learn(self, step: int) -> int:
        feed, rate = self.feed, self.feed.learning_rate(step)
        if feed.replay.usable_steps:
            self._loop.prepare(self._draw, rate)
        if not feed.has_a_batch:
            return 0

        while self._unscored:  # This moves the signals' normalizers, and reports their sums.
            table = self._unscored.pop(0)
            self._streams.score(table, table.rows.rewards + table.rows.group_rewards)
        if feed.ratio.due:
            done, metrics = self._loop.run(feed.ratio.due, self._draw, rate)
            feed.ratio.spend(done)
            self.updates += done
            self._setup.report(metrics)
            if self._cloning:
                self._cloning.update(step, times=done)
        feed.train_reward_models()
        return 0

    def variables(self) -> dict[str, tf.Variable]:
        variables = state_variables(self.rule.state) | self._streams.variables()
        for optimizer in self.rule.optimizers:
            variables |= optimizer.variables()
        return variables | (self._cloning.optimizer.variables() if self._cloning else {})

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"updates": self.updates} | self.feed.save(), {}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.updates = counters["updates"]
        self.feed.restore(counters)

    def _draw(self, part: slice) -> _StoredSteps:
        setup, replay, count = self._setup, self.feed.replay, part.stop - part.start
        chunks = setup.chunks_in(setup.settings.hyperparameters.batch_size)
        at, rows = replay.sample(setup.rng, count, chunks), replay.rows
        noise_shape = (count, 2, at.rows.shape[1], rows.continuous_actions.shape[1])
        return _StoredSteps(
            steps=Steps.gather(rows, at),
            next_observations=take_observations(rows, at.next_rows),
            next_action_masks=rows.action_masks.take(at.next_rows, 0).astype(np.float32),
            rewards=rows.rewards[at.rows] + rows.group_rewards[at.rows],
            terminated=replay.terminates[at.rows].astype(np.float32),
            noise=setup.rng.standard_normal(noise_shape, np.float32),
        )

    def _gradient_step(self, drawn: _StoredSteps, learning_rate: tf.Tensor) -> Metrics:
        """Computes a batch's rewards with the current reward models, and takes the rule's step."""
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
        batch = ReplayBatch(
            **steps._asdict(),
            rewards=streams.rewards(transitions, drawn.rewards),
            discounts=streams.gammas * (1 - ends),
            next_observations=drawn.next_observations,
            next_action_masks=drawn.next_action_masks,
            noise=drawn.noise,
        )
        metrics = self.rule.gradient_step(batch, learning_rate)
        return {"Policy/Learning Rate": learning_rate, **metrics}
