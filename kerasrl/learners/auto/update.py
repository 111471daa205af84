"""One gradient step of `auto`: an off-policy actor-critic, from top to bottom.

Returns arrive on a fixed scale, so the critics can classify them into fixed bins, and the
temperatures follow entropy targets that mean the same in every game.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kerasrl.learners.auto.batches import Batch
from kerasrl.learners.auto.critics import CategoricalCritics, Team
from kerasrl.learners.auto.optimizer import LayerwiseAdam
from kerasrl.learners.auto.settings import AutoSettings
from kerasrl.networks.adam import Adam
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.distributions import ActionDistribution, Branches
from kerasrl.networks.layers import Dense, constant
from kerasrl.networks.losses import (
    boltzmann,
    branch_entropy_surplus,
    cloning_loss,
    cross_entropy,
    expected_value,
    gaussian_entropy_surplus,
    gaussian_histogram,
    lambda_returns,
    masked_mean,
    n_step_rewards,
    recall_loss,
    widen_action_gaps,
)
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import State, state_variables

BINS, VALUE_LIMIT, SPREAD = 51, 6.0, 0.75
LARGEST_GAP = 0.5
MEMORY_GAIN = 4.0
"""The critics read a memory's outputs times this, or the standardized readings would drown them."""
FIRST_TEMPERATURE, TEMPERATURE_RATE, HIGHEST_TEMPERATURE = 0.01, 0.01, 1.0


class Schedule(NamedTuple):
    """What changes over a run, as float32 scalars."""

    learning_rate: Any
    actor_learns: Any  # 0 while a trained actor waits for its critics
    deviation: Any  # the continuous actions' target entropy is that of such a Gaussian
    entropy_share: Any  # each branch's target entropy, as a share of the most
    least_temperatures: Any  # [1 + D]
    pessimism: Any  # 1 takes the lowest of the critics' values, and 0 their mean
    lambd: Any  # of the λ-returns along a sequence
    gap_share: Any  # of advantage learning
    value_share: Any  # turns the target critics' values into today's units
    cloning_weight: Any
    trusts_demonstrations: Any  # 1 if their rewards are the game's

    def as_float32(self) -> "Schedule":
        return Schedule(*(np.asarray(value, np.float32) for value in self))


class Encoded(NamedTuple):
    """N rows, encoded for the critics and the head."""

    state: tf.Tensor  # the critics' input
    features: tf.Tensor  # the head's
    action_masks: tf.Tensor
    noise: tf.Tensor
    team: Team | None


class ActorCritic:
    """A policy with critics, which share its encoders and its memory.

    Args:
        settings: With the sizes filled in.
        rewards: Gives a batch's [B, L, n] rewards in the critics' units.
    """

    def __init__(
        self,
        policy: Policy,
        settings: AutoSettings,
        rewards: Callable[[Batch], tf.Tensor],
        *,
        gamma: float,
        clones: bool,
        seed: int,
    ) -> None:
        self.policy = policy
        self._settings, self._rewards, self._gamma, self._clones = settings, rewards, gamma, clones
        actions, encoded = policy.spec.actions, policy.body.encoder.width
        # With memory, long λ-returns tell the choices apart.
        self._widens_gaps = bool(actions.branches and settings.gap_share and not policy.memory_size)
        assert settings.critics
        self.critics, self.targets = (
            CategoricalCritics(
                encoded + policy.memory_size // 2 + actions.continuous_size,
                actions.num_choices,
                members=settings.critics,
                units=settings.critic_units,
                bins=BINS,
                seed=seed,  # The same for both, so that the target starts as a copy.
                teammate_inputs=encoded,
                goal_columns=_goal_columns(policy),
            )
            for _ in range(2)
        )
        parts = 1 + len(actions.branches)
        self.log_temperatures = tf.Variable(tf.fill([parts], math.log(FIRST_TEMPERATURE)))
        temperatures: State = {"log_temperatures": self.log_temperatures}
        heads: dict[str, keras.Layer] = {"critics": self.critics}
        self._recall: Dense | None = None
        self._gain = tf.Variable(MEMORY_GAIN, trainable=False)  # It is saved with the critics.
        self.gains: State = {"memory_gain": self._gain} if policy.memory_size else {}
        if policy.memory_size:
            self._recall = heads["recall"] = Dense(
                policy.memory_size // 2, encoded, initializer=constant(0), name="recall"
            )
        self.state: State = {**heads, "target_critics": self.targets, **temperatures, **self.gains}
        trained = state_variables({"policy": policy, **heads})
        self.optimizers = [
            LayerwiseAdam(trained, name="auto_optimizer", uses_muon=bool(settings.muon)),
            Adam(state_variables(temperatures), name="temperature_optimizer"),
        ]

    def gradient_step(self, batch: Batch, now: Schedule) -> Metrics:
        policy, actions = self.policy, self.policy.spec.actions
        branches, temperatures = policy.head.branches, tf.exp(self.log_temperatures)
        valid, taken = _flat(batch.valid[:, :, 0]), _flat(batch.discrete_actions)
        is_shown = tf.repeat(batch.is_demonstrated, batch.valid.shape[1])
        with tf.GradientTape(persistent=True) as tape:
            here, after = self._read_window(batch)
            distribution, continuous, log_probs, choices = self._sample(here)

            # Critics: classify the return of the action that was taken.
            stored = self.critics(_inputs(here, _flat(batch.continuous_actions)), here.team)
            acted = _joint(stored, branches.one_hot(taken))
            with tape.stop_recording():
                targets = returns = self._returns(batch, after, now)
                if self._widens_gaps:
                    likeliest = _joint(stored, _likeliest(distribution))
                    gaps = _value(acted, 0.0) - _value(likeliest, 0.0)
                    targets = widen_action_gaps(returns, gaps, now.gap_share, limit=LARGEST_GAP)
                histogram = gaussian_histogram(targets, bins=BINS, limit=VALUE_LIMIT, spread=SPREAD)
            errors = cross_entropy(acted, histogram)
            is_trusted = valid * (1 - is_shown * (1 - now.trusts_demonstrations))
            critic_loss = masked_mean(tf.transpose(errors), is_trusted)

            # Actor: rate a fresh action, by critics that this loss cannot move.
            fresh = self._rate_actions(here, continuous) if actions.continuous_size else stored
            joint = _joint(fresh, branches.one_hot(choices))
            losses, surpluses = tf.zeros_like(valid), [tf.zeros_like(valid)[:, tf.newaxis]]
            if actions.continuous_size:  # As in SAC, eq. 7: raise Q − α log π.
                entropy_cost = temperatures[0] * tf.reduce_sum(log_probs, axis=1)
                losses += entropy_cost - _value(joint, now.pessimism)
                surpluses[0] = gaussian_entropy_surplus(log_probs, now.deviation)[:, tf.newaxis]
            if branches:  # Each moves toward the softmax of its choices' values, the others held.
                logits, allowed = distribution.choice_logits, here.action_masks
                with tape.stop_recording():
                    each = _with_each_choice(joint, fresh[1], choices, branches)
                    aim = boltzmann(
                        _value(each, now.pessimism), allowed, temperatures[1:], branches
                    )
                    share = now.entropy_share
                    surpluses.append(branch_entropy_surplus(logits, allowed, share, branches))
                losses -= tf.reduce_sum(aim * branches.log_softmax(logits), axis=1)
            if self._clones:
                shown = _flat(batch.continuous_actions), taken
                cloning = cloning_loss(
                    continuous, distribution.choice_log_probs(), *shown, branches
                )
                losses += now.cloning_weight * is_shown * cloning
            actor_loss = masked_mean(losses, valid)
            loss = critic_loss + actor_loss

            # Memory: hold what the episode has shown, long before a reward says what matters.
            if self._recall:
                by_time = tf.reshape(here.state, [*batch.valid.shape[:2], -1])
                seen, held = tf.split(by_time, [self._recall.units, -1], axis=2)
                misses = recall_loss(self._recall(held), tf.stop_gradient(seen))
                begins_episode = tf.cast(tf.reduce_all(batch.memory == 0, axis=1), tf.float32)
                misses *= begins_episode[:, tf.newaxis]
                loss += self._settings.recall * masked_mean(_flat(misses), valid)

            # Temperatures: fall while the entropy is above its target.
            surplus = tf.stop_gradient(tf.concat(surpluses, axis=1))
            temperature_loss = masked_mean(tf.reduce_sum(self.log_temperatures * surplus, 1), valid)

        # A waiting actor's moments must follow its gradient, or its first steps are far too large.
        gradients, rate = self.optimizers[0].gradients(tape, loss), now.learning_rate
        own_rates = {"policy": now.actor_learns * rate}
        self.optimizers[0].apply(gradients, loss, rate, own_rates=own_rates)
        self.optimizers[1].minimize(tape, temperature_loss, now.actor_learns * TEMPERATURE_RATE)
        bounds = tf.math.log(now.least_temperatures), math.log(HIGHEST_TEMPERATURE)
        self.log_temperatures.assign(tf.clip_by_value(self.log_temperatures, *bounds))
        for source, copy in zip(self.critics.weights, self.targets.weights, strict=True):
            copy.value.assign_add(self._settings.tau * (source.value - copy.value))

        metrics = {
            "Losses/Value Loss": critic_loss,
            "Losses/Policy Loss": actor_loss,
            "Policy/Learning Rate": rate,
            "Policy/Scaled Value": masked_mean(returns, valid),
        }
        if actions.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = temperatures[0]
        if actions.branches:
            metrics["Policy/Discrete Entropy Coeff"] = tf.reduce_mean(temperatures[1:])
        return metrics

    def copy_from(self, other: "ActorCritic") -> None:
        """Takes another's weights and temperatures, but not its optimizers' slots."""
        ours, theirs = (state_variables({"": x.policy, **x.state}) for x in (self, other))
        for name, variable in ours.items():
            variable.assign(theirs[name])

    def likeliest_values(
        self, prepared: Sequence[tf.Tensor], action_masks: tf.Tensor, memory: tf.Tensor
    ) -> tf.Tensor:
        """Returns [N] the lowest critic's value of the likeliest action, without teammates."""
        state, features = self._encode(prepared, memory, 1)
        distribution = self.policy.head(features, action_masks)
        zeros = tf.zeros([len(state), self.policy.spec.actions.continuous_size])
        continuous = tf.clip_by_value(distribution.sample_continuous(zeros)[0], -1.0, 1.0)
        logits = self.critics(tf.concat([state, continuous], axis=1))
        return _value(_joint(logits, _likeliest(distribution)), 1.0)

    def _returns(self, batch: Batch, after: Encoded, now: Schedule) -> tf.Tensor:
        """Returns [N] targets: the rewards, then the target critics' value of the policy.

        While gaps are widened, that takes the likeliest choices: a drawn one would pay its gap.
        """
        distribution, continuous, _, choices = self._sample(after)
        chosen = distribution.branches.one_hot(choices)
        if self._widens_gaps:
            chosen = tf.where(now.gap_share > 0, _likeliest(distribution), chosen)
        logits = self.targets(_inputs(after, continuous), after.team)
        values = _value(_joint(logits, chosen), now.pessimism)
        rewards, discounts = n_step_rewards(
            self._rewards(batch), batch.valid, batch.terminated, gamma=self._gamma
        )
        values, valid = now.value_share * tf.reshape(values, rewards.shape), batch.valid[:, :, 0]
        return _flat(lambda_returns(rewards, discounts, values, valid, lambd=now.lambd))

    def _read_window(self, batch: Batch) -> tuple[Encoded, Encoded]:
        """Encodes the rows that are learned from, and those that each of them leads to."""
        policy, length = self.policy, batch.valid.shape[1]

        def encode(part: slice, steps: int) -> tuple[tf.Tensor, tf.Tensor]:
            observations = [_flat(x[:, part]) for x in batch.observations]
            return self._encode(policy.preprocessor(observations), batch.memory, steps)

        def read(part: slice, encoded: Sequence[tf.Tensor]) -> Encoded:
            team = None
            if batch.teammates:
                observations, is_there = batch.teammates
                prepared = policy.preprocessor([_flat(_flat(x[:, part])) for x in observations])
                others = tf.stop_gradient(policy.body.encoder(prepared))
                team = Team(others, _flat(is_there[:, part]))
            masks, noise = _flat(batch.action_masks[:, part]), _flat(batch.noise[:, part])
            return Encoded(encoded[0], encoded[1], masks, noise, team)

        first, second = slice(length), slice(1, None)
        if policy.memory_size:  # One pass through time serves both.
            whole = encode(slice(None), length + 1)
            by_time = [tf.reshape(x, [-1, length + 1, x.shape[1]]) for x in whole]
            here, after = ([_flat(x[:, part]) for x in by_time] for part in (first, second))
            return read(first, here), read(second, after)
        return read(first, encode(first, 1)), read(second, encode(second, 1))

    def _encode(
        self, prepared: Sequence[tf.Tensor], memory: tf.Tensor, length: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the critics' state and the head's features."""
        body = self.policy.body
        encoded, goals = body.encoder.encode_with_goals(prepared)
        # Only the critics train the encoders: Yarats et al. 2019, arXiv:1910.01741.
        goals = None if goals is None else tf.stop_gradient(goals)
        features, _ = body.after_encoder(tf.stop_gradient(encoded), goals, memory, length)
        if not body.memory_size:
            return encoded, features
        return tf.concat([encoded, self._gain * features], axis=1), features

    def _sample(self, rows: Encoded) -> tuple[ActionDistribution, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the distribution, continuous actions, their log-densities, and choices."""
        distribution = self.policy.head(rows.features, rows.action_masks, tempered=False)
        size = self.policy.spec.actions.continuous_size
        continuous, log_probs = distribution.sample_continuous(rows.noise[:, :size])
        quantiles = tf.math.erfc(rows.noise[:, size:] / math.sqrt(2)) / 2
        quantiles = tf.clip_by_value(quantiles, 1e-6, 0.9999)
        choices = distribution.branches.quantile(distribution.choice_logits, quantiles)
        return distribution, continuous, log_probs, choices

    def _rate_actions(self, rows: Encoded, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frozen = [(weight, tf.stop_gradient(weight.value)) for weight in self.critics.weights]
        rows = rows._replace(state=tf.stop_gradient(rows.state))
        with keras.StatelessScope(frozen):
            return self.critics(_inputs(rows, actions), rows.team)


def _flat(x: tf.Tensor) -> tf.Tensor:
    """Joins the first two axes."""
    return tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]])


def _inputs(rows: Encoded, actions: tf.Tensor) -> tf.Tensor:
    """Joins state and action. The action is clipped as in the game, but keeps its gradient."""
    clipped = actions + tf.stop_gradient(tf.clip_by_value(actions, -1.0, 1.0) - actions)
    return tf.concat([rows.state, clipped], axis=1)


def _goal_columns(policy: Policy) -> list[int]:
    """Returns where the goal lies in the critics' input, if the actor is conditioned on it."""
    body, sensors = policy.body, policy.spec.sensors
    parts = [part for index, part in body.encoder.columns.items() if sensors[index].is_goal]
    columns = [column for part in parts for column in range(part.start, part.stop)]
    return [] if body.conditioned is None else columns


def _likeliest(distribution: ActionDistribution) -> tf.Tensor:
    """Returns [N, C], which is 1 at each branch's likeliest choice."""
    return distribution.branches.one_hot(distribution.branches.argmax(distribution.choice_logits))


def _joint(logits: tuple[tf.Tensor, tf.Tensor], chosen: tf.Tensor) -> tf.Tensor:
    """Returns [E, N, bins] logits of the joint action whose choices are marked in [N, C]."""
    state_logits, choice_logits = logits
    return state_logits + tf.reduce_sum(choice_logits * chosen[:, :, tf.newaxis], axis=2)


def _with_each_choice(
    joint: tf.Tensor, choice_logits: tf.Tensor, choices: tf.Tensor, branches: Branches
) -> tf.Tensor:
    """Returns [E, N, C, bins] logits of the action [N, D], with each choice swapped in."""
    columns = tf.broadcast_to(branches.spread(branches.columns(choices)), choice_logits.shape[:3])
    replaced = tf.gather(choice_logits, columns, batch_dims=2)
    return joint[:, :, tf.newaxis] - replaced + choice_logits


def _value(logits: tf.Tensor, pessimism: tf.Tensor | float) -> tf.Tensor:
    """Blends the critics' mean with their lowest (Fujimoto et al. 2018, arXiv:1802.09477)."""
    values = expected_value(logits, limit=VALUE_LIMIT)
    mean = tf.reduce_mean(values, axis=0)
    return mean + pessimism * (tf.reduce_min(values, axis=0) - mean)
