"""MA-POCA, posthumous credit assignment: Cohen et al. 2022, arXiv:2111.05992.

The actor learns as in `learner.py`. This is the critic that gives it its advantages.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.data import teams
from kerasrl.data.batches import Chunks, take_observations
from kerasrl.data.returns import EpisodeCarry, lambda_returns
from kerasrl.data.teams import TeamLedger
from kerasrl.data.trajectories import Rows, Trajectories
from kerasrl.learners.ppo.critic import Assessment, Preprocess, ScoreRewards, describe_values
from kerasrl.learners.ppo.learner import PPO
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.compiled import Estimates, Metrics, Unroll, Varying
from kerasrl.networks.critics import TeamCritic
from kerasrl.networks.distributions import flat_actions
from kerasrl.networks.losses import clipped_value_loss, masked_mean
from kerasrl.networks.variables import named_variables

if TYPE_CHECKING:
    from kerasrl.learners.ppo import PPOSettings

BASELINE_WEIGHT = 0.5


class Teammates(NamedTuple):
    """The teammates of N rows, in T slots each. T is the most that any row has had."""

    observations: tuple[Any, ...]  # per sensor [N, T, *shape], as stored
    continuous_actions: Any  # [N, T, K]
    discrete_actions: Any  # [N, T, D]
    present: Any  # [N, T] float32

    @staticmethod
    def gather(rows: Rows, teammates: np.ndarray) -> Varying:
        """Gathers the teammates' rows. Padding reads the last row, which attention ignores."""
        return Varying(
            Teammates(
                take_observations(rows, teammates),
                rows.continuous_actions.take(teammates, 0),
                rows.discrete_actions.take(teammates, 0),
                (teammates != teams.NOBODY).astype(np.float32),
            )
        )


class TeamTargets(NamedTuple):
    teammates: Varying
    returns: Any  # [N, S]
    old_baselines: Any  # [N, S]
    memory: Any  # [B, M], the critic's


def make_poca(setup: LearnerSetup) -> PPO:
    """Returns PPO's learner, with a critic that sees the whole group."""
    settings: PPOSettings = setup.settings.hyperparameters
    streams = setup.reward_streams(scale_extrinsic=settings.scale_rewards)
    return PPO(setup, streams, TeamValues(setup, streams, lambd=settings.lambd))


class TeamValues:
    """MA-POCA's OnPolicyCritic: a group's value, and each member's counterfactual baseline."""

    def __init__(self, setup: LearnerSetup, streams: RewardStreams, *, lambd: float) -> None:
        policy = setup.policy
        self.shares_body = False
        self._setup = setup
        self._streams = streams
        self._lambd = lambd
        self.largest_group = 1
        self._ledger = TeamLedger()
        self.network = TeamCritic(
            policy.spec, policy.settings, streams.names, seed=setup.next_seed()
        )
        self.memory_size = self.network.memory_size
        self._unroll = Unroll(
            self._estimate_side_by_side,
            width=2 * len(streams.names),
            memory_size=self.memory_size,
            length=setup.sequence_length,
        )

    def estimate(self, trajectories: Trajectories, carry: EpisodeCarry) -> Estimates:
        rows, teammates = trajectories.rows, self._find_teammates(trajectories)

        def gather(at: np.ndarray) -> tuple[Any, Varying]:
            return take_observations(rows, at), Teammates.gather(rows, teammates[at])

        chunks = Chunks.cut(trajectories, self._setup.sequence_length)
        return self._unroll(trajectories, chunks, gather, carry)

    def assess(
        self, trajectories: Trajectories, estimates: Estimates, score: ScoreRewards
    ) -> Assessment:
        rows, streams, is_step = trajectories.rows, self._streams, trajectories.is_step
        teammates = self._find_teammates(trajectories)
        extrinsic, survivor_rows, goes_on = self._ledger.settle(trajectories)
        rewards = score(trajectories, extrinsic)
        values, baselines = np.split(estimates.outputs, 2, axis=1)
        memory = estimates.memory

        # The return of an agent that is gone runs on through its survivors. A stream that ignores
        # episode ends stays with the agent's own last observation.
        own_rows = trajectories.next_rows
        returns = lambda_returns(
            rewards,
            values,
            discounts=streams.gammas * (goes_on[:, np.newaxis] | ~streams.is_episodic),
            next_rows=np.where(streams.is_episodic, survivor_rows[:, None], own_rows[:, None]),
            is_step=is_step,
            lambd=self._lambd,
        )
        metrics = describe_values(streams.names, values, returns, is_step)
        for name, mean in zip(streams.names, baselines[is_step].mean(axis=0), strict=True):
            metrics[f"Policy/{name.capitalize()} Baseline Estimate"] = float(mean)
        return Assessment(
            advantages=returns - baselines,
            gather_targets=lambda at: TeamTargets(
                teammates=Teammates.gather(rows, teammates[at.rows]),
                returns=returns[at.rows],
                old_baselines=baselines[at.rows],
                memory=memory[at.first_rows],
            ),
            metrics=metrics,
        )

    def loss(
        self,
        targets: TeamTargets,
        observations: Sequence[tf.Tensor],
        actor_features: tf.Tensor | None,
        valid: tf.Tensor,
        epsilon: tf.Tensor,
        preprocess: Preprocess,
    ) -> tuple[tf.Tensor, Metrics]:
        """Returns both heads' errors. As in ML-Agents, only the baseline's is clipped."""
        values, baselines, _ = self._estimate(
            observations, targets.teammates, targets.memory, self._setup.sequence_length, preprocess
        )
        value_loss = masked_mean(tf.square(targets.returns - values), valid)
        errors = clipped_value_loss(baselines, targets.old_baselines, targets.returns, epsilon)
        baseline_loss = masked_mean(errors, valid)
        metrics = {"Losses/Value Loss": value_loss, "Losses/Baseline Loss": baseline_loss}
        return value_loss + BASELINE_WEIGHT * baseline_loss, metrics

    def variables(self) -> dict[str, tf.Variable]:
        return named_variables(self.network, "team_critic")

    def _find_teammates(self, trajectories: Trajectories) -> np.ndarray:
        """Returns [R, T] teammates' rows. T never shrinks, since XLA compiles for each T."""
        teammates = teams.find_teammates(trajectories)
        self.largest_group = max(self.largest_group, teammates.shape[1] + 1)
        largest = self.network.largest_group
        largest.assign(max(float(largest.numpy()), float(self.largest_group)))
        padding = [(0, 0), (0, self.largest_group - 1 - teammates.shape[1])]
        return np.pad(teammates, padding, constant_values=teams.NOBODY)

    def _estimate(
        self,
        own: Sequence[tf.Tensor],
        others: Varying,
        memory: tf.Tensor,
        length: int,
        preprocess: Preprocess,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        policy, teammates = self._setup.policy, others.arrays
        count = tf.size(teammates.present)
        flat = [tf.reshape(x, [count, *x.shape[2:]]) for x in teammates.observations]
        actions = flat_actions(
            teammates.continuous_actions, teammates.discrete_actions, policy.spec.actions
        )
        present = teammates.present
        return self.network(own, preprocess(flat), actions, present, memory, length=length)

    def _estimate_side_by_side(
        self, inputs: tuple[Any, Varying], memory: tf.Tensor, length: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        preprocess = self._setup.policy.preprocessor
        own, others = preprocess(inputs[0]), inputs[1]
        values, baselines, memories = self._estimate(own, others, memory, length, preprocess)
        return tf.concat([values, baselines], axis=1), memories
