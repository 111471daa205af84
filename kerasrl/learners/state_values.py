"""The critic's side of PPO: advantages before an update, and the value loss within it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.experience.batches import Chunks, Selection, take_observations
from kerasrl.experience.returns import EpisodeCarry, lambda_returns
from kerasrl.experience.trajectories import Trajectories
from kerasrl.learners.estimates import Estimator
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.unroll import Estimates, Unroll
from kerasrl.losses.masking import masked_mean
from kerasrl.networks.critic import Critic, ValueHeads
from kerasrl.networks.variables import named_variables
from kerasrl.optimization.compiled import Metrics
from kerasrl.rewards.streams import RewardStreams

VALUE_WEIGHT = 0.5  # of the critic's loss, beside the actor's

Preprocess = Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]]
"""From observations as they are stored to what networks take."""

ScoreRewards = Callable[[Trajectories, np.ndarray], np.ndarray]
"""From a table and its [R] extrinsic rewards to the [R, S] rewards of all streams."""


class Assessment(NamedTuple):
    """A critic's view of a whole buffer."""

    advantages: np.ndarray  # [R, S]
    gather_targets: Callable[[Selection], Any]  # what its loss needs, for some minibatches
    metrics: Mapping[str, float]


class OnPolicyCritic(Estimator, Protocol):
    @property
    def shares_body(self) -> bool:
        """Whether its loss needs `actor_features`."""

    def assess(
        self, trajectories: Trajectories, estimates: Estimates, score: ScoreRewards
    ) -> Assessment: ...

    def loss(
        self,
        targets: Any,
        observations: Sequence[tf.Tensor],
        actor_features: tf.Tensor | None,
        valid: tf.Tensor,
        epsilon: tf.Tensor,
        preprocess: Preprocess,
    ) -> tuple[tf.Tensor, Metrics]:
        """`observations` have been through `preprocess`, and any in `targets` have not."""

    def variables(self) -> dict[str, tf.Variable]: ...


class ValueTargets(NamedTuple):
    returns: Any  # [N, S]
    memory: Any  # [B, M], the critic's


class StateValues:
    """V(s) for each stream, on a body of its own or, with `shared`, on the actor's."""

    def __init__(
        self, setup: LearnerSetup, streams: RewardStreams, *, lambd: float, shared: bool
    ) -> None:
        policy, seed = setup.policy, setup.next_seed()
        self.memory_size = policy.memory_size
        self.largest_group = 1
        self.shares_body = shared
        self._setup = setup
        self._streams = streams
        self._lambd = lambd
        if shared:
            orthogonal = policy.settings.initialization == "orthogonal"
            self._body = policy.body
            self._heads = ValueHeads(
                policy.body.width, streams.names, seed=seed, orthogonal=orthogonal
            )
            self._variables = named_variables(self._heads, "critic/heads")
        else:
            critic = Critic(policy.spec.sensors, policy.settings, streams.names, seed=seed)
            self._body, self._heads = critic.body, critic.heads
            self._variables = named_variables(critic, "critic")
        self._unroll = Unroll(
            lambda raw, memory, length: self._values(policy.preprocessor(raw), memory, length),
            width=len(streams.names),
            memory_size=self.memory_size,
            length=setup.sequence_length,
        )

    def estimate(self, trajectories: Trajectories, carry: EpisodeCarry) -> Estimates:
        chunks = Chunks.cut(trajectories, self._setup.sequence_length)
        gather = functools.partial(take_observations, trajectories.rows)
        return self._unroll(trajectories, chunks, gather, carry)

    def assess(
        self, trajectories: Trajectories, estimates: Estimates, score: ScoreRewards
    ) -> Assessment:
        rows, streams, (values, memory) = trajectories.rows, self._streams, estimates
        rewards = score(trajectories, rows.rewards + rows.group_rewards)

        # Only a true end is worth 0. A time limit or the horizon bootstraps from the next row.
        ends = trajectories.terminates[:, np.newaxis] & streams.is_episodic
        returns = lambda_returns(
            rewards,
            values,
            discounts=streams.gammas * ~ends,
            next_rows=trajectories.next_rows[:, np.newaxis],
            is_step=trajectories.is_step,
            lambd=self._lambd,
        )
        return Assessment(
            advantages=returns - values,
            gather_targets=lambda at: ValueTargets(returns[at.rows], memory[at.first_rows]),
            metrics=describe_values(streams.names, values, returns, trajectories.is_step),
        )

    def loss(
        self,
        targets: ValueTargets,
        observations: Sequence[tf.Tensor],
        actor_features: tf.Tensor | None,
        valid: tf.Tensor,
        epsilon: tf.Tensor,
        preprocess: Preprocess,
    ) -> tuple[tf.Tensor, Metrics]:
        """The plain squared error. ML-Agents' configs were tuned without value clipping."""
        if self.shares_body:
            values = self._heads(actor_features)
        else:
            values, _ = self._values(observations, targets.memory, self._setup.sequence_length)
        loss = masked_mean(tf.square(targets.returns - values), valid)
        return loss, {"Losses/Value Loss": loss}

    def variables(self) -> dict[str, tf.Variable]:
        return self._variables

    def _values(
        self, observations: Sequence[tf.Tensor], memory: tf.Tensor, length: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        features, memories = self._body(observations, memory=memory, length=length)
        return self._heads(features), memories


def describe_values(
    streams: Sequence[str], values: np.ndarray, returns: np.ndarray, is_step: np.ndarray
) -> dict[str, float]:
    """Mean values, and the share of the returns' variance that they explain (1 is perfect)."""
    values, returns = values[is_step], returns[is_step]
    means = zip(streams, values.mean(axis=0).tolist(), strict=True)
    metrics = {f"Policy/{name.capitalize()} Value Estimate": mean for name, mean in means}
    varies = np.ptp(returns, axis=0) > 1e-6
    if varies.any():
        unexplained = (returns - values)[:, varies].var(axis=0) / returns[:, varies].var(axis=0)
        metrics["Policy/Explained Variance"] = 1 - float(unexplained.mean())
    return metrics
