"""Soft actor-critic: Haarnoja et al. 2018, arXiv:1812.05905. One gradient step.

`off_policy.py` keeps the replay and says when a step is due.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from kerasrl.learners.off_policy import ReplayBatch
from kerasrl.learners.protocol import LearnerSetup, refuse_own_memory
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.critics import QNetwork
from kerasrl.networks.losses import chosen_q, entropy_surplus, masked_mean, soft_value

if TYPE_CHECKING:
    from kerasrl.learners.sac import SACSettings

_LOG_OF_ZERO = -1e6
"""Finite, so that the temperature's loss is too, and too low for Adam's steps to raise."""


class SoftActorCritic:
    """Twin Q-networks, their slowly following targets, and learned temperatures."""

    def __init__(self, setup: LearnerSetup) -> None:
        policy, settings = setup.policy, setup.settings.hyperparameters
        self._setup = setup
        self._settings: SACSettings = settings
        self._streams = list(setup.settings.reward_signals)
        # Equal seeds start each target equal to its critic.
        seeds = [setup.next_seed(), setup.next_seed()]
        self.critics, self.targets = (
            [QNetwork(policy.spec, policy.settings, self._streams, seed=seed) for seed in seeds]
            for _ in range(2)
        )
        parts = 1 + len(policy.spec.actions.branches)
        start = math.log(settings.init_entcoef) if settings.init_entcoef else _LOG_OF_ZERO
        self.log_temperatures = tf.Variable(tf.fill([parts], start))
        critics = dict(zip(("q1", "q2"), self.critics, strict=True))
        targets = dict(zip(("target_q1", "target_q2"), self.targets, strict=True))
        temperatures = {"log_temperatures": self.log_temperatures}
        self.state = critics | targets | temperatures
        self.optimizers = [
            setup.adam("q_optimizer", critics),
            setup.adam("actor_optimizer", {"policy": policy}),
            setup.adam("temperature_optimizer", temperatures),
        ]

    def gradient_step(self, batch: ReplayBatch, learning_rate: tf.Tensor) -> Metrics:
        policy, valid = self._setup.policy, batch.valid
        actions, length = policy.spec.actions, self._setup.sequence_length
        branches = policy.head.branches
        observations = policy.preprocessor(batch.observations)
        temperatures = tf.exp(self.log_temperatures)

        with tf.GradientTape(persistent=True) as tape:
            features, actor_memories = policy.body(observations, memory=batch.memory, length=length)
            with tape.stop_recording():
                targets = self._q_targets(batch, observations, actor_memories, temperatures)

            # Critics, eq. 5: move Q of the stored action toward the target.
            stored = [self._along_chunks(critic, observations, batch) for critic in self.critics]
            q_losses = [
                0.5
                * masked_mean(
                    tf.square(chosen_q(q, batch.discrete_actions, branches) - targets), valid
                )
                for q, _ in stored
            ]
            critic_loss = tf.add_n(q_losses)

            # Actor, eq. 7: raise the soft value of a fresh action, under the lower critic.
            distribution = policy.head(features, batch.action_masks)
            fresh, log_probs = distribution.sample_continuous(batch.noise[0])
            if actions.continuous_size:
                memories = [_before_each_step(after, length) for _, after in stored]
                q_values = _lower_q(self.critics, observations, fresh, memories)
            else:
                q_values = tf.stop_gradient(tf.minimum(stored[0][0], stored[1][0]))
            choice_log_probs = distribution.choice_log_probs()
            values = soft_value(q_values, log_probs, choice_log_probs, temperatures, branches)
            actor_loss = -masked_mean(values, valid)

            # Temperatures, eq. 18: fall while the entropy is above its target.
            surplus = entropy_surplus(log_probs, choice_log_probs, batch.action_masks, branches)
            weighted = tf.reduce_sum(self.log_temperatures * tf.stop_gradient(surplus), axis=1)
            temperature_loss = masked_mean(weighted, valid)

        # Every gradient is taken before any weight moves.
        losses = list(
            zip(self.optimizers, [critic_loss, actor_loss, temperature_loss], strict=True)
        )
        gradients = [optimizer.gradients(tape, loss) for optimizer, loss in losses]
        for (optimizer, loss), gradient in zip(losses, gradients, strict=True):
            optimizer.apply(gradient, loss, learning_rate)
        self._move_targets()

        metrics = {
            "Losses/Q1 Loss": q_losses[0],
            "Losses/Q2 Loss": q_losses[1],
            "Losses/Value Loss": critic_loss / 2,
            "Losses/Policy Loss": actor_loss,
        }
        for index, name in enumerate(self._streams):
            metrics[f"Policy/{name.capitalize()} Value"] = masked_mean(values[:, index], valid)
        if actions.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = temperatures[0]
        if actions.branches:
            metrics["Policy/Discrete Entropy Coeff"] = tf.reduce_mean(temperatures[1:])
        return metrics

    def _q_targets(
        self,
        batch: ReplayBatch,
        observations: Sequence[tf.Tensor],
        actor_memories: tf.Tensor,
        temperatures: tf.Tensor,
    ) -> tf.Tensor:
        """Returns [N, S] r + γ·V(s′), eq. 6."""
        policy = self._setup.policy
        next_observations = policy.preprocessor(batch.next_observations)
        features, _ = policy.body(next_observations, memory=actor_memories)
        distribution = policy.head(features, batch.next_action_masks)
        next_actions, log_probs = distribution.sample_continuous(batch.noise[1])
        memories = [self._along_chunks(target, observations, batch)[1] for target in self.targets]
        q_values = _lower_q(self.targets, next_observations, next_actions, memories)
        next_values = soft_value(
            q_values,
            log_probs,
            distribution.choice_log_probs(),
            temperatures,
            distribution.branches,
        )

        return batch.rewards + batch.discounts * next_values

    def _along_chunks(
        self, critic: QNetwork, observations: Sequence[tf.Tensor], batch: ReplayBatch
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns Q of the stored actions, and the memory after each, from blank memory."""
        blank = tf.zeros(batch.memory.shape)
        q_values, memories = critic(
            observations, batch.continuous_actions, blank, length=self._setup.sequence_length
        )
        has_memory = critic.body.memory_size > 0
        return q_values, tf.stop_gradient(memories) if has_memory else blank

    def _move_targets(self) -> None:
        for critic, target in zip(self.critics, self.targets, strict=True):
            for source, copy in zip(
                critic.trainable_weights, target.trainable_weights, strict=True
            ):
                copy.value.assign_add(self._settings.tau * (source.value - copy.value))


def _lower_q(
    twins: Sequence[QNetwork],
    observations: Sequence[tf.Tensor],
    actions: tf.Tensor,
    memories: Sequence[tf.Tensor],
) -> tf.Tensor:
    """Returns the twins' minimum for other actions than the stored ones, one step each."""
    first, second = (
        twin(observations, actions, memory)[0] for twin, memory in zip(twins, memories, strict=True)
    )
    return tf.minimum(first, second)


def _before_each_step(memories: tf.Tensor, length: int) -> tf.Tensor:
    """Shifts [B · length, M] memories one step later within each chunk."""
    rows, size = memories.shape
    by_chunk = tf.reshape(memories, [rows // length, length, size])
    return tf.reshape(tf.pad(by_chunk[:, :-1], [[0, 0], [1, 0], [0, 0]]), [rows, size])


class SACValues:
    """The ValueFunction of SAC: the lower Q of the likeliest action, entropy bonuses included."""

    def __init__(self, setup: LearnerSetup) -> None:
        refuse_own_memory(setup.policy)
        self._policy = setup.policy
        self.state = dict(zip(("q1", "q2"), SoftActorCritic(setup).critics, strict=True))

    def __call__(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        features, _ = self._policy.body(prepared, memory=memory)
        distribution = self._policy.head(features, action_masks)
        no_noise = tf.zeros([len(features), self._policy.spec.actions.continuous_size])
        continuous, _ = distribution.sample_continuous(no_noise)
        discrete = distribution.branches.argmax(distribution.choice_logits)
        lower = tf.minimum(*(twin(prepared, continuous, memory)[0] for twin in self.state.values()))
        return tf.reduce_sum(chosen_q(lower, discrete, self._policy.head.branches), axis=1)
