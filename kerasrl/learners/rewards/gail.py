"""GAIL (Ho and Ermon 2016, arXiv:1606.03476) and VAIL (Peng et al. 2019, arXiv:1810.00821)."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from kerasrl.data.batches import Transitions
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Trajectories
from kerasrl.networks import losses
from kerasrl.networks.body import Body
from kerasrl.networks.compiled import Metrics
from kerasrl.networks.distributions import flat_actions, flat_size
from kerasrl.networks.layers import Dense, Seeds, constant, glorot, he
from kerasrl.networks.losses import masked_mean
from kerasrl.networks.normalizer import Preprocessor
from kerasrl.settings import GAILSettings

PENALTY_WEIGHT = 10.0
CODE_SIZE = 128
INFORMATION_LIMIT = 0.5  # VAIL's I_c
BETA_STEP = 0.0005


class DeviceColumn:
    """An array as a tensor to take rows from. A GPU cannot gather uint8, so that is packed."""

    def __init__(self, array: np.ndarray) -> None:
        self._shape, self._is_packed = array.shape[1:], array.dtype == np.uint8
        if self._is_packed:
            flat = array.reshape(len(array), -1)
            array = np.pad(flat, [(0, 0), (0, -flat.shape[1] % 8)])
            array = np.ascontiguousarray(array).view(np.int64)
        self._values = tf.constant(array)

    def take(self, rows: tf.Tensor) -> tf.Tensor:
        taken = tf.gather(self._values, rows)
        if not self._is_packed:
            return taken
        padded = tf.reshape(tf.bitcast(taken, tf.uint8), [-1, 8 * taken.shape[1]])
        return tf.reshape(padded[:, : math.prod(self._shape)], [-1, *self._shape])


class ExpertSteps:
    """The demonstrations as tensors, so that the compiled update can draw from them."""

    def __init__(self, demonstrations: Trajectories, preprocessor: Preprocessor) -> None:
        rows = demonstrations.rows
        self._preprocessor = preprocessor
        self._steps = tf.constant(np.flatnonzero(demonstrations.is_step))
        terminated = demonstrations.terminates.astype(np.float32)
        columns = (rows.observations, rows.continuous_actions, rows.discrete_actions, terminated)
        self._columns = tf.nest.map_structure(DeviceColumn, columns)

    def draw(self, count: int, seed: tf.Tensor) -> Transitions:
        """Draws steps uniformly, with replacement and without next observations."""
        draws = tf.random.stateless_uniform([count], seed, 0, len(self._steps), tf.int32)
        rows = tf.gather(self._steps, draws)
        observations, *rest = tf.nest.map_structure(lambda x: x.take(rows), self._columns)
        continuous, discrete, terminated = rest
        prepared = tuple(self._preprocessor(observations))
        return Transitions(prepared, (), continuous, discrete, terminated, tf.ones(count))


class GAIL(keras.Model):
    """A discriminator between the expert's steps and the policy's. Fooling it is the reward.

    Args:
        action_bounds: The lowest and highest continuous actions that the environment tells apart.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: GAILSettings,
        expert: ExpertSteps,
        *,
        action_bounds: tuple[np.ndarray, np.ndarray],
        seed: int,
    ) -> None:
        super().__init__(name="gail")
        seeds = Seeds(seed)
        self.actions = spec.actions
        self.action_bounds = action_bounds
        self.settings = settings
        self.expert = expert
        extra_size = flat_size(spec.actions) + 1 if settings.use_actions else 0
        network = settings.network_settings
        self.body = Body(spec.sensors, network, seed=next(seeds), extra_size=extra_size)
        width = self.body.width
        if settings.use_vail:
            self.code = Dense(width, CODE_SIZE, initializer=he(0.1, next(seeds)), name="code")
            self.code_std = self.add_weight((CODE_SIZE,), constant(1), name="code_std")
            self.beta = self.add_weight((), constant(0), trainable=False, name="beta")
            width = CODE_SIZE
        self.verdict = Dense(width, 1, initializer=glorot(next(seeds), 0.2), name="verdict")
        self.built = True

    def rewards(self, batch: Transitions) -> tf.Tensor:
        logits, _ = self._discriminate(self._inputs(batch), seed=None)
        return losses.gail_reward(tf.sigmoid(logits))

    def training_loss(self, batch: Transitions, seed: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        # Stateless generators give unrelated streams for seeds that differ at all.
        seeds = [seed + offset for offset in range(5 + len(batch.observations))]
        policy = self._inputs(batch)
        expert = self._inputs(self.expert.draw(batch.valid.shape[0], seeds[0]))
        policy_logits, policy_codes = self._discriminate(policy, seeds[1])
        expert_logits, expert_codes = self._discriminate(expert, seeds[2])
        errors = losses.discriminator_loss(expert_logits, policy_logits)
        error = masked_mean(errors, batch.valid)
        penalty = masked_mean(self._gradient_penalty(policy, expert, seeds[3:]), batch.valid)

        loss = error + PENALTY_WEIGHT * penalty
        metrics = {
            "Losses/GAIL Loss": error,
            "Policy/GAIL Grad Mag Loss": PENALTY_WEIGHT * penalty,
            "Policy/GAIL Policy Estimate": masked_mean(tf.sigmoid(policy_logits), batch.valid),
            "Policy/GAIL Expert Estimate": tf.reduce_mean(tf.sigmoid(expert_logits)),
        }
        if self.settings.use_vail:
            kls = losses.bottleneck_kl(expert_codes, policy_codes, self.code_std)
            kl = masked_mean(kls, batch.valid)
            beta, excess = tf.identity(self.beta), kl - INFORMATION_LIMIT
            loss += beta * excess
            # β is a Lagrange multiplier, and rises while the limit is exceeded.
            next_beta = tf.maximum(0.0, beta + BETA_STEP * tf.stop_gradient(excess))
            self.beta.assign(tf.where(tf.math.is_finite(loss), next_beta, beta))
            metrics |= {"Losses/GAIL KL Loss": kl, "Policy/GAIL Beta": beta}
        return loss, metrics

    def _inputs(self, batch: Transitions) -> list[tf.Tensor]:
        """Returns each sensor's values and, with `use_actions`, the action and the end flag."""
        if not self.settings.use_actions:
            return list(batch.observations)
        # A sample beyond the bounds acts like the bound, and must not give the policy away.
        low, high = self.action_bounds
        continuous = tf.minimum(tf.maximum(batch.continuous_actions, low), high)
        actions = flat_actions(continuous, batch.discrete_actions, self.actions)
        return [*batch.observations, tf.concat([actions, batch.terminated[:, tf.newaxis]], axis=1)]

    def _discriminate(
        self, inputs: Sequence[tf.Tensor], seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns [N] logits that a step is the expert's, and their codes. A seed adds noise."""
        if self.settings.use_actions:
            codes, _ = self.body(list(inputs[:-1]), extra=inputs[-1])
        else:
            codes, _ = self.body(list(inputs))
        noise = 0.0
        if self.settings.use_vail:
            codes = self.code(codes)
            if seed is not None:
                noise = self.code_std * tf.random.stateless_normal(codes.shape, seed)
        return self.verdict(codes + noise)[:, 0], codes

    def _gradient_penalty(
        self, policy: Sequence[tf.Tensor], expert: Sequence[tf.Tensor], seeds: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        """Returns the penalty that keeps the discriminator smooth between the two sources."""
        mixed = [
            ours + tf.random.stateless_uniform(ours.shape, seed) * (theirs - ours)
            for ours, theirs, seed in zip(policy, expert, seeds[1:], strict=False)
        ]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(mixed)
            estimates = tf.sigmoid(self._discriminate(mixed, seeds[0])[0])
        gradients = tape.gradient(estimates, mixed)
        return losses.gradient_penalty([x for x in gradients if x is not None])
