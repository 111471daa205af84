"""Proximal policy optimization: Schulman et al. 2017, arXiv:1707.06347.

MA-POCA is this same update, with a critic that sees the whole team. The game waits only for
the actor: `estimates.py` rates the buffer while it fills, and `deferred.py` trains the critic and
the reward models while the next one does.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Chunks
from kerasrl.data.returns import EpisodeCarry
from kerasrl.data.trajectories import Trajectories
from kerasrl.learners.cloning import make_cloning
from kerasrl.learners.ppo.buffer import ActorBatch, BufferSizeCheck, Minibatches
from kerasrl.learners.ppo.critic import VALUE_WEIGHT, BufferEstimates, OnPolicyCritic, StateValues
from kerasrl.learners.ppo.deferred import DeferredSteps
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.rewards.streams import RewardStreams
from kerasrl.networks.adam import FINAL_BETA, FINAL_EPSILON, FINAL_LEARNING_RATE, Adam, scheduled
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.losses import approximate_kl, clipped_policy_loss, is_clipped, masked_mean
from kerasrl.networks.variables import named_variables
from kerasrl.settings import PPOSettings

KL_TAG = "Policy/Approx KL"


class Annealed(NamedTuple):
    learning_rate: Any
    epsilon: Any
    beta: Any


def make_ppo(setup: LearnerSetup) -> "PPO":
    settings: PPOSettings = setup.settings.hyperparameters
    streams = setup.reward_streams(scale_extrinsic=settings.scale_rewards)
    critic = StateValues(setup, streams, lambd=settings.lambd, shared=settings.shared_critic)
    return PPO(setup, streams, critic)


class PPO:
    def __init__(self, setup: LearnerSetup, streams: RewardStreams, critic: OnPolicyCritic) -> None:
        settings: PPOSettings = setup.settings.hyperparameters
        cloning = make_cloning(setup)
        self.updates = 0
        self.rollout_size = settings.buffer_size
        self._setup = setup
        self._settings = settings
        self._streams = streams
        self._critic = critic
        self._cloning = cloning
        self._buffer: list[Trajectories] = []
        self._buffered = 0
        self._memory = BufferSizeCheck(setup)
        self._unpadded_share = 1.0
        normalizes = bool(setup.policy.preprocessor.normalizers)
        self._estimates = BufferEstimates(critic, setup.background, early=not normalizes)

        # One body, a user's one encoder, or one norm for both gradients, ties each of the actor's
        # steps to the critic's.
        actor = named_variables(setup.policy, "policy")
        both = actor | critic.variables()
        learned = [id(variable) for variable in both.values() if variable.trainable]
        shares_weights = critic.shares_body or len(set(learned)) < len(learned)
        self._is_coupled = shares_weights or bool(settings.max_grad_norm)
        self._optimizer = Adam(
            both if self._is_coupled else actor,
            name="optimizer",
            max_grad_norm=settings.max_grad_norm,
        )
        per_epoch = max(1, settings.buffer_size // settings.batch_size)
        block = min(256, 2 * per_epoch * max(1, settings.num_epoch))
        self._loop = setup.compile(self._gradient_step, max_block=block)
        self._deferred = DeferredSteps(
            setup, streams, None if self._is_coupled else critic, max_block=block
        )
        self.optimizers = [self._optimizer, self._deferred.optimizer]
        self.optimizers += [signal.optimizer for signal in streams.signals.values()]
        self.optimizers += [cloning.optimizer] if cloning else []

    def exploration(self, step: int) -> float:
        return 0.0

    def steps_wanted(self) -> int:
        room = self._settings.buffer_size + 1 - self._buffered
        return max(1, int(room * self._unpadded_share))

    def store(self, trajectories: Trajectories) -> None:
        self._buffer.append(trajectories)
        self._memory.note_stored(len(trajectories.rows))
        # As in ML-Agents, the padding of short sequences counts toward `buffer_size`.
        length = self._setup.sequence_length
        padded = len(Chunks.cut(trajectories, length)) * length
        self._buffered += padded
        self._unpadded_share = trajectories.num_steps / padded
        if not self._loop.is_prepared:
            self._rehearse(trajectories)
        self._estimates.add(trajectories)

    def learn(self, step: int) -> int:
        if self._buffered > self._settings.buffer_size:
            self._finish_deferred()  # Until then, the critic may hold the buffer before.
            self._memory.make_room_for_update()
            trajectories = Trajectories.concatenate(self._buffer)
            self.free_memory()
            self._update(trajectories, step)
        return 0

    def free_memory(self) -> None:
        self._buffer, self._buffered = [], 0

    def _update(self, trajectories: Trajectories, step: int) -> None:
        setup, settings = self._setup, self._settings

        estimates = self._estimates.take(trajectories)
        assessment = self._critic.assess(trajectories, estimates, self._streams.score)
        setup.report(assessment.metrics)
        minibatches = Minibatches(setup, trajectories, assessment)

        # Epochs run together in the graph, unless each may have to be the last.
        schedule, first_step, taken = self._schedule(step), int(self._optimizer.steps), 0
        epochs_at_once = 1 if settings.target_kl else max(1, settings.num_epoch)
        for _ in range(settings.num_epoch // epochs_at_once):
            count, gather = minibatches.draw(epochs_at_once, with_critic=self._is_coupled)
            steps, metrics = self._loop.run(count, gather, schedule)
            taken += steps
            setup.report(metrics)
            # A KL that is NaN is within no target.
            is_off_target = settings.target_kl and not metrics[KL_TAG] <= settings.target_kl
            if is_off_target or setup.should_stop():
                break

        if self._cloning:
            self._cloning.update(step)
        self.updates += 1
        if taken:
            self._deferred.submit(
                minibatches,
                taken,
                first_step=first_step,
                learning_rate=schedule.learning_rate,
                epsilon=schedule.epsilon,
            )
        # Steps were skipped, so the run may have diverged. It must not play on until that is known.
        if int(self._optimizer.steps) < first_step + taken:
            self._finish_deferred()

    def _finish_deferred(self) -> None:
        self._setup.background.wait()
        self._setup.background.raise_if_failed()

    def _gradient_step(self, batch: ActorBatch, schedule: Annealed) -> Metrics:
        policy, steps, valid = self._setup.policy, batch.steps, batch.steps.valid
        observations = policy.preprocessor(steps.observations)
        with tf.GradientTape() as tape:
            features, _ = policy.body(
                observations, memory=steps.memory, length=self._setup.sequence_length
            )
            distribution = policy.head(features, steps.action_masks)
            log_probs = distribution.log_probs(steps.continuous_actions, steps.discrete_actions)
            log_ratios = (log_probs - batch.old_log_probs) * valid[:, tf.newaxis]
            if self._settings.joint_ratio:
                log_ratios = tf.reduce_sum(log_ratios, axis=1, keepdims=True)

            policy_losses = clipped_policy_loss(log_ratios, batch.advantages, schedule.epsilon)
            policy_loss = masked_mean(policy_losses, valid)
            entropy = masked_mean(distribution.entropy(), valid)
            critic_loss, critic_metrics = self._coupled_loss(
                batch, observations, features, schedule.epsilon
            )
            loss = policy_loss + VALUE_WEIGHT * critic_loss - schedule.beta * entropy
        self._optimizer.minimize(tape, loss, schedule.learning_rate)

        return {
            "Losses/Policy Loss": tf.abs(policy_loss),
            KL_TAG: masked_mean(approximate_kl(log_ratios), valid),
            "Policy/Clip Fraction": masked_mean(is_clipped(log_ratios, schedule.epsilon), valid),
            "Policy/Learning Rate": schedule.learning_rate,
            "Policy/Epsilon": schedule.epsilon,
            "Policy/Beta": schedule.beta,
            **critic_metrics,
        }

    def _coupled_loss(
        self,
        batch: ActorBatch,
        observations: Sequence[tf.Tensor],
        features: tf.Tensor,
        epsilon: tf.Tensor,
    ) -> tuple[tf.Tensor, Metrics]:
        """The critic's loss, if it must step with the actor."""
        if not self._is_coupled:
            return tf.zeros(()), {}
        valid, preprocess = batch.steps.valid, self._setup.policy.preprocessor
        return self._critic.loss(
            batch.critic_targets, observations, features, valid, epsilon, preprocess
        )

    def _schedule(self, step: int) -> Annealed:
        given, progress = self._settings, step / self._setup.settings.max_steps
        return Annealed(
            scheduled(
                given.learning_rate_schedule, given.learning_rate, FINAL_LEARNING_RATE, progress
            ),
            scheduled(given.epsilon_schedule, given.epsilon, FINAL_EPSILON, progress),
            scheduled(given.beta_schedule, given.beta, FINAL_BETA, progress),
        )

    def _rehearse(self, trajectories: Trajectories) -> None:
        """Gets the update compiled while the first buffer fills. Nothing is learned or kept."""
        self._finish_deferred()
        no_rewards = np.zeros((len(trajectories.rows), len(self._streams.names)), np.float32)
        estimates = self._critic.estimate(trajectories, EpisodeCarry(self._critic.memory_size))
        assessment = self._critic.assess(trajectories, estimates, lambda *_: no_rewards)
        minibatches = Minibatches(self._setup, trajectories, assessment)
        _, gather = minibatches.draw(1, with_critic=self._is_coupled)
        self._deferred.prepare(minibatches)
        self._loop.prepare(gather, self._schedule(0))

    def variables(self) -> dict[str, tf.Variable]:
        variables = self._critic.variables() | self._streams.variables()
        variables |= self._optimizer.variables() | self._deferred.optimizer.slots()
        return variables | (self._cloning.optimizer.variables() if self._cloning else {})

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"updates": self.updates}, {}

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        self.updates = counters["updates"]
