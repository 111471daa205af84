"""`trainer_type: auto`: an off-policy actor-critic that has nothing to tune. One gradient step.

Returns arrive on a fixed scale (`multi_step.py`), so the critics can classify them into fixed bins,
and the temperatures follow entropy targets that mean the same in every game.
"""

import math
from collections.abc import Sequence
from functools import partial

import keras
import tensorflow as tf

from kerasrl.learners.auto.multi_step import MultipleSteps, demonstration_settings
from kerasrl.learners.auto.settings import AutoSettings
from kerasrl.learners.auto.surprises import Surprises
from kerasrl.learners.off_policy import OffPolicy
from kerasrl.learners.protocol import LearnerSetup
from kerasrl.learners.update_rules import ReplayBatch
from kerasrl.losses.categorical import cross_entropy, expected_value, gaussian_histogram
from kerasrl.losses.imitation import cloning_loss
from kerasrl.losses.masking import masked_mean
from kerasrl.losses.soft_improvement import (
    boltzmann,
    branch_entropy_surplus,
    gaussian_entropy_surplus,
)
from kerasrl.networks.branches import Branches
from kerasrl.networks.categorical_critics import CategoricalCritics
from kerasrl.networks.distributions import ActionDistribution
from kerasrl.networks.policy import Policy
from kerasrl.optimization.compiled import Metrics

BINS, VALUE_LIMIT, SPREAD = 51, 6.0, 0.75
TAU = 0.02
FIRST_TEMPERATURE, TEMPERATURE_RATE, TEMPERATURE_RANGE = 0.01, 0.01, (1e-4, 1.0)
TARGET_DEVIATION = 0.2
FIRST_ENTROPY_SHARE, LAST_ENTROPY_SHARE = 0.4, 0.04
SEARCH_DEVIATION, SEARCH_ENTROPY_SHARE, SEARCH_SURPRISES = 0.5, 0.95, 20.0
"""Until the rewards have told something, a sure policy would only be sure of the critics' noise."""
# In steps played, since `max_steps` is mostly far too long to go by.
ENTROPY_STEPS = CLONING_STEPS = 10_000
SETTLING_STEPS, LEAST_RATE_SHARE = 20_000, 0.2
MEMORY_SHARE = 0.25
HEAD_START, PRETRAINED_STEPS = 1000, 30_000
"""A trained actor waits for this many of the critics' updates, and counts as this far along."""
OF_ONE_RUN = (
    *("auto_optimizer/", "temperature_optimizer/", "is_pretrained", "cloning_updates"),
    *("returns/", "largest_return", "surprise_", "fresh_rows"),
)
"""The variables, by the start of their names, that a new run does not take from an old one."""


def make_auto(setup: LearnerSetup) -> OffPolicy:
    surprises = Surprises(max(signal.gamma for signal in setup.settings.reward_signals.values()))
    rule = partial(AutoUpdate, surprises=surprises)
    sampler = partial(MultipleSteps, surprises=surprises)
    # Demonstrations reach it through its minibatches, so it needs no cloning between updates.
    return OffPolicy(setup, rule, sampler, clones=False, memory_share=MEMORY_SHARE)


class AutoUpdate:
    """The critics share the actor's encoders, and its memory."""

    def __init__(self, setup: LearnerSetup, surprises: Surprises) -> None:
        self._policy = policy = setup.policy
        self._surprises = surprises
        self._settings: AutoSettings = setup.settings.hyperparameters
        self._length = setup.sequence_length
        self._has_demonstrations = demonstration_settings(setup.settings) is not None
        actions = policy.spec.actions
        inputs = policy.body.encoder.width + policy.memory_size // 2 + actions.continuous_size
        seed = setup.next_seed()  # The same for both, so that the target starts as a copy.
        self.critics, self.targets = (
            CategoricalCritics(
                inputs,
                actions.num_choices,
                members=self._settings.critics,
                units=self._settings.critic_units,
                bins=BINS,
                seed=seed,
                goal_columns=_goal_columns(policy),
            )
            for _ in range(2)
        )
        parts = 1 + len(actions.branches)
        self.log_temperatures = tf.Variable(tf.fill([parts], math.log(FIRST_TEMPERATURE)))
        temperatures = {"log_temperatures": self.log_temperatures}
        self.state = {"critics": self.critics, "target_critics": self.targets} | temperatures
        self.state["is_pretrained"] = self._is_pretrained = tf.Variable(
            float(setup.is_pretrained), trainable=False
        )
        # A count of its own, since a resume may be the first to bring demonstrations.
        self.state["cloning_updates"] = self._cloning_updates = tf.Variable(0.0, trainable=False)
        self.optimizers = [
            setup.adam("auto_optimizer", {"policy": policy, "critics": self.critics}),
            setup.adam("temperature_optimizer", temperatures),
        ]

    def gradient_step(self, batch: ReplayBatch, learning_rate: tf.Tensor) -> Metrics:
        policy, actions, valid = self._policy, self._policy.spec.actions, batch.valid
        branches = policy.head.branches
        temperatures = tf.exp(self.log_temperatures)
        updates = tf.cast(self.optimizers[0].steps, tf.float32)
        steps = self._steps_after(updates)
        actor_learns = 1 - self._is_pretrained * tf.cast(updates < HEAD_START, tf.float32)
        deviation, share = self._entropy_targets(steps)
        with tf.GradientTape(persistent=True) as tape:
            state, features, memories = self._read(batch.observations, batch.memory, self._length)
            with tape.stop_recording():
                returns = self._returns(batch, memories)
                histogram = gaussian_histogram(returns, bins=BINS, limit=VALUE_LIMIT, spread=SPREAD)

            # Critics: classify the return of the action that was taken.
            stored = self.critics(tf.concat([state, batch.continuous_actions], axis=1))
            taken = _joint(stored, branches.one_hot(batch.discrete_actions))
            critic_loss = masked_mean(tf.transpose(cross_entropy(taken, histogram)), valid)

            # Actor: rate a fresh action, by critics that this loss cannot move.
            distribution = policy.head(features, batch.action_masks)
            continuous, log_probs, choices = self._sample(distribution, batch.noise[0])
            fresh = stored
            if actions.continuous_size:
                fresh = self._rate_actions(tf.stop_gradient(state), continuous)
            joint = _joint(fresh, branches.one_hot(choices))
            losses, surpluses = tf.zeros_like(valid), [tf.zeros_like(valid)[:, tf.newaxis]]
            if actions.continuous_size:  # As in SAC, eq. 7: raise Q − α log π.
                losses += temperatures[0] * tf.reduce_sum(log_probs, axis=1) - _value(joint)
                surpluses[0] = gaussian_entropy_surplus(log_probs, deviation)[:, tf.newaxis]
            if branches:  # Each moves toward the softmax of its choices' values, the others held.
                logits, allowed = distribution.choice_logits, batch.action_masks
                with tape.stop_recording():
                    values = _value(_with_each_choice(joint, fresh[1], choices, branches))
                    aim = boltzmann(values, allowed, temperatures[1:], branches)
                    surpluses.append(branch_entropy_surplus(logits, allowed, share, branches))
                losses -= tf.reduce_sum(aim * branches.log_softmax(logits), axis=1)
            if self._has_demonstrations:
                cloned = self._steps_after(self._cloning_updates.assign_add(1.0) - 1)
                weight = _decayed(1.0, 0.0, cloned / CLONING_STEPS)
                losses += weight * _cloning_losses(distribution, continuous, batch)
            actor_loss = masked_mean(losses, valid)
            loss = critic_loss + actor_loss

            # Temperatures: fall while the entropy is above its target.
            surplus = tf.stop_gradient(tf.concat(surpluses, axis=1))
            temperature_loss = masked_mean(tf.reduce_sum(self.log_temperatures * surplus, 1), valid)

        learning_rate *= tf.maximum(tf.math.rsqrt(1 + steps / SETTLING_STEPS), LEAST_RATE_SHARE)
        # A waiting actor's moments must follow its gradient, or its first steps are far too large.
        gradients, own = self.optimizers[0].gradients(tape, loss), actor_learns * learning_rate
        self.optimizers[0].apply(gradients, loss, learning_rate, own_rates={"policy": own})
        self.optimizers[1].minimize(tape, temperature_loss, actor_learns * TEMPERATURE_RATE)
        bounds = map(math.log, TEMPERATURE_RANGE)
        self.log_temperatures.assign(tf.clip_by_value(self.log_temperatures, *bounds))
        for source, copy in zip(self.critics.weights, self.targets.weights, strict=True):
            copy.value.assign_add(TAU * (source.value - copy.value))

        metrics = {
            "Losses/Value Loss": critic_loss,
            "Losses/Policy Loss": actor_loss,
            "Policy/Learning Rate": learning_rate,
            "Policy/Scaled Value": masked_mean(returns, valid),
        }
        if actions.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = temperatures[0]
        if actions.branches:
            metrics["Policy/Discrete Entropy Coeff"] = tf.reduce_mean(temperatures[1:])
        return metrics

    def _steps_after(self, updates: tf.Tensor) -> tf.Tensor:
        return updates * self._settings.steps_per_update + self._is_pretrained * PRETRAINED_STEPS

    def _entropy_targets(self, steps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A deviation for continuous actions, and a share of the most entropy for each branch."""
        share = _decayed(FIRST_ENTROPY_SHARE, LAST_ENTROPY_SHARE, steps / ENTROPY_STEPS)
        search = (1 - self._is_pretrained) * tf.exp(-self._surprises.count / SEARCH_SURPRISES)
        deviation = TARGET_DEVIATION + search * (SEARCH_DEVIATION - TARGET_DEVIATION)
        return deviation, share + search * (SEARCH_ENTROPY_SHARE - share)

    def _returns(self, batch: ReplayBatch, memories: tf.Tensor) -> tf.Tensor:
        """[N] the rewards, and then the target critics' value of what the policy would do."""
        state, features, _ = self._read(batch.next_observations, memories, 1)
        distribution = self._policy.head(features, batch.next_action_masks)
        continuous, _, choices = self._sample(distribution, batch.noise[1])
        logits = self.targets(tf.concat([state, continuous], axis=1))
        values = _value(_joint(logits, distribution.branches.one_hot(choices)))
        return batch.rewards[:, 0] + batch.discounts[:, 0] * values

    def _rate_actions(self, state: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frozen = [(weight, tf.stop_gradient(weight.value)) for weight in self.critics.weights]
        with keras.StatelessScope(frozen):
            return self.critics(tf.concat([state, actions], axis=1))

    def _read(
        self, observations: Sequence[tf.Tensor], memory: tf.Tensor, length: int
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The critics' state, the actor's features, and the memory after each row."""
        body = self._policy.body
        encoded, goals = body.encoder.encode_with_goals(self._policy.preprocessor(observations))
        # Only the critics train the encoders: Yarats et al. 2019, arXiv:1910.01741.
        goals = None if goals is None else tf.stop_gradient(goals)
        features, memories = body.after_encoder(tf.stop_gradient(encoded), goals, memory, length)
        state = tf.concat([encoded, features], axis=1) if body.memory_size else encoded
        return state, features, memories

    def _sample(
        self, distribution: ActionDistribution, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Continuous actions, their log-densities, and [N, D] choices, from normal noise."""
        size = self._policy.spec.actions.continuous_size
        continuous, log_probs = distribution.sample_continuous(noise[:, :size])
        quantiles = tf.clip_by_value(tf.math.erfc(noise[:, size:] / math.sqrt(2)) / 2, 1e-6, 0.9999)
        choices = distribution.branches.quantile(distribution.choice_logits, quantiles)
        return continuous, log_probs, choices


def _goal_columns(policy: Policy) -> list[int]:
    """The critics depend on the goal whenever the actor does."""
    body, sensors = policy.body, policy.spec.sensors
    parts = [part for index, part in body.encoder.columns.items() if sensors[index].is_goal]
    columns = [column for part in parts for column in range(part.start, part.stop)]
    return [] if body.conditioned is None else columns


def _joint(logits: tuple[tf.Tensor, tf.Tensor], chosen: tf.Tensor) -> tf.Tensor:
    """[E, N, bins] logits of the joint action whose choices are marked in [N, C]."""
    state_logits, choice_logits = logits
    return state_logits + tf.reduce_sum(choice_logits * chosen[:, :, tf.newaxis], axis=2)


def _with_each_choice(
    joint: tf.Tensor, choice_logits: tf.Tensor, choices: tf.Tensor, branches: Branches
) -> tf.Tensor:
    """[E, N, C, bins] logits of the action [N, D], with each choice in turn for its branch's."""
    columns = tf.broadcast_to(branches.spread(branches.columns(choices)), choice_logits.shape[:3])
    replaced = tf.gather(choice_logits, columns, batch_dims=2)
    return joint[:, :, tf.newaxis] - replaced + choice_logits


def _value(logits: tf.Tensor) -> tf.Tensor:
    """The lowest of the critics' values: Fujimoto et al. 2018, arXiv:1802.09477, eq. 10."""
    return tf.reduce_min(expected_value(logits, limit=VALUE_LIMIT), axis=0)


def _decayed(first: float, last: float, time: tf.Tensor) -> tf.Tensor:
    return last + (first - last) * tf.exp(-time)


def _cloning_losses(
    distribution: ActionDistribution, continuous: tf.Tensor, batch: ReplayBatch
) -> tf.Tensor:
    """[N], and 0 for the first half, which the agent played."""
    losses = cloning_loss(
        continuous,
        distribution.choice_log_probs(),
        batch.continuous_actions,
        batch.discrete_actions,
        distribution.branches,
    )
    count = losses.shape[0]
    return losses * tf.cast(tf.range(count) >= count // 2, tf.float32)
