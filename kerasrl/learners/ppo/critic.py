"""The critic's side of PPO: value estimates, advantages and the value loss."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks, Selection, take_observations
from kerasrl.data.returns import EpisodeCarry, lambda_returns
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.protocol import LearnerSetup, refuse_own_memory
from kerasrl.learners.rewards.streams import EXTRINSIC, RewardStreams
from kerasrl.networks.compiled import Estimates, Metrics, Unroll
from kerasrl.networks.critics import Critic, ValueHeads
from kerasrl.networks.losses import masked_mean
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.variables import State, named_variables
from kerasrl.system.background import Executor

PORTION = 1024  # steps; fewer are not worth a call of their own

VALUE_WEIGHT = 0.5  # of the critic's loss, beside the actor's

Preprocess = Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]]
"""From observations as they are stored to what networks take."""

ScoreRewards = Callable[[Trajectories, np.ndarray], np.ndarray]
"""From a table and its [R] extrinsic rewards to the [R, S] rewards of all streams."""


class Assessment(NamedTuple):
    """A buffer's advantages, and the critic's targets for it."""

    advantages: np.ndarray  # [R, S]
    gather_targets: Callable[[Selection], Any]  # what its loss needs, for some minibatches
    metrics: Mapping[str, float]


class OnPolicyCritic(Protocol):
    """What PPO's update needs of a critic.

    Attributes:
        shares_body: Its loss needs `actor_features`.
        largest_group: Among all that it has estimated. Every estimate depends on it.
    """

    memory_size: int
    shares_body: bool
    largest_group: int

    def estimate(self, trajectories: Trajectories, carry: EpisodeCarry) -> Estimates: ...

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
        """Returns the loss and metrics. Observations in `targets` still need `preprocess`."""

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
        """Returns the plain squared error. ML-Agents' configs were tuned without clipping."""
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
    """Returns mean values, and the share of the returns' variance that they explain."""
    values, returns = values[is_step], returns[is_step]
    means = zip(streams, values.mean(axis=0).tolist(), strict=True)
    metrics = {f"Policy/{name.capitalize()} Value Estimate": mean for name, mean in means}
    varies = np.ptp(returns, axis=0) > 1e-6
    if varies.any():
        unexplained = (returns - values)[:, varies].var(axis=0) / returns[:, varies].var(axis=0)
        metrics["Policy/Explained Variance"] = 1 - float(unexplained.mean())
    return metrics


class BufferEstimates:
    """Estimates values in the background as rows arrive, while the weights stand still.

    Args:
        early: False if a normalizer moves meanwhile. Only its last state counts.
    """

    def __init__(self, critic: OnPolicyCritic, background: Executor, *, early: bool) -> None:
        self._critic = critic
        self._background = background
        self._early = early
        self._carry = EpisodeCarry(critic.memory_size)
        self.clear()

    def add(self, trajectories: Trajectories) -> None:
        if self._early:
            self._waiting.append(trajectories)
            if sum(table.num_steps for table in self._waiting) >= PORTION:
                self._submit()

    def take(self, buffer: Trajectories) -> Estimates:
        """Returns the estimates of `buffer`, which joins the tables that were added."""
        if self._waiting and self._jobs:
            self._submit()
        self._background.wait()
        parts = [job.result() for job in self._jobs]
        if len(self._group_sizes) == 1:
            estimates = Estimates(*map(np.concatenate, zip(*parts, strict=True)))
            self._carry = self._carry_so_far
        else:
            estimates = self._critic.estimate(buffer, self._carry)
        self.clear()
        return estimates

    def clear(self) -> None:
        """Forgets the tables that were added. No job may be running."""
        self._waiting: list[Trajectories] = []
        self._jobs: list[Future[Estimates]] = []
        # These two belong to the background thread until `take`.
        self._group_sizes: set[int] = set()
        self._carry_so_far = copy.deepcopy(self._carry)

    def _submit(self) -> None:
        self._jobs.append(self._background.submit(self._estimate, self._waiting))
        self._waiting = []

    def _estimate(self, tables: list[Trajectories]) -> Estimates:
        estimates = self._critic.estimate(Trajectories.concatenate(tables), self._carry_so_far)
        self._group_sizes.add(self._critic.largest_group)
        return estimates


class PPOValues:
    """The ValueFunction of PPO: V(s)."""

    def __init__(self, setup: LearnerSetup) -> None:
        policy, settings = setup.policy, setup.settings.hyperparameters
        self._streams = streams = list(setup.settings.reward_signals)
        if settings.shared_critic:
            self._body, self._heads = policy.body, ValueHeads(policy.body.width, streams, seed=0)
            self.state: State = {"critic/heads": self._heads}
        else:
            refuse_own_memory(policy)
            critic = Critic(policy.spec.sensors, policy.settings, streams, seed=0)
            self._body, self._heads = critic.body, critic.heads
            self.state = {"critic": critic}
        self._returns = Normalizer(1) if settings.scale_rewards and EXTRINSIC in streams else None
        if self._returns is not None:
            self.state = {**self.state, f"rewards/{EXTRINSIC}/returns": self._returns}

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        values = self._heads(self._body(prepared, memory=memory)[0])
        deviation = 1.0 if self._returns is None else self._returns.variance.numpy().item() ** 0.5
        scales = [deviation if name == EXTRINSIC else 1.0 for name in self._streams]
        return tf.reduce_sum(values * scales, axis=1)
