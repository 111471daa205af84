"""The distribution over an agent's actions: K independent Gaussians and D categorical branches."""

import math
from typing import NamedTuple

import tensorflow as tf

from kerasrl.networks.branches import Branches
from kerasrl.networks.layers import concatenate

EPSILON = 1e-7
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class ActionDistribution(NamedTuple):
    """One distribution for each of N rows.

    Attributes:
        mean, log_std: [N, K], before any tanh. None if K is 0.
        choice_logits: [N, C] for all branches' choices, hugely negative where one is forbidden.
        squashed: Continuous actions are the tanh of the Gaussian's samples.
        reach: [1]. If given, they are reach · tanh(sample / reach).
    """

    mean: tf.Tensor | None
    log_std: tf.Tensor | None
    choice_logits: tf.Tensor
    branches: Branches
    squashed: bool = False
    reach: tf.Tensor | None = None

    @property
    def logits(self) -> list[tf.Tensor]:
        """[N, size] for each branch."""
        return self.branches.split(self.choice_logits)

    def sample_continuous(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions in the policy's units and their log-densities, both [N, K].

        `noise` is [N, K] standard normal, or zeros for the deterministic action. Gradients flow
        through the actions.
        """
        if self.mean is None:
            return noise, noise
        sample = self.mean + tf.exp(self.log_std) * noise
        return self.squash(sample), self._log_density(sample, noise)

    def squash(self, sample: tf.Tensor) -> tf.Tensor:
        """The actions, in the policy's units, for [N, K] samples of the Gaussians."""
        if not self.squashed:
            return sample
        return tf.tanh(sample) if self.reach is None else self.reach * tf.tanh(sample / self.reach)

    def log_probs(self, continuous: tf.Tensor, discrete: tf.Tensor) -> tf.Tensor:
        """[N, K + D] of the actions [N, K] in the policy's units and the choices [N, D]."""
        columns = []
        if self.mean is not None:
            sample = continuous
            if self.squashed:
                reach = 1.0 if self.reach is None else self.reach
                shares = tf.clip_by_value(continuous / reach, EPSILON - 1, 1 - EPSILON)
                sample = reach * tf.atanh(shares)
            columns.append(self._log_density(sample, (sample - self.mean) / tf.exp(self.log_std)))
        if self.branches:
            columns.append(self.chosen_log_probs(discrete))
        return concatenate(columns)

    def chosen_log_probs(self, choices: tf.Tensor) -> tf.Tensor:
        """[N, D] of the choices [N, D]."""
        return self.branches.sum(self.choice_log_probs() * self.branches.one_hot(choices))

    def choice_log_probs(self) -> tf.Tensor:
        """[N, C] of every choice. These stay finite, so sample from the logits instead."""
        return tf.math.log(self.branches.softmax(self.choice_logits) + EPSILON)

    def entropy(self) -> tf.Tensor:
        """[N]: the mean over the Gaussians, before any tanh, plus the sum over the branches.

        A mean is not the joint entropy, but configs' `beta` is tuned to it.
        """
        terms = []
        if self.mean is not None:
            terms.append(tf.reduce_mean(self._log_scale(), axis=1) + (0.5 + _LOG_SQRT_2PI))
        if self.branches:
            probs = self.branches.softmax(self.choice_logits)
            terms.append(-tf.reduce_sum(probs * tf.math.log(probs + EPSILON), axis=1))
        return sum(terms[1:], terms[0])

    def _log_scale(self) -> tf.Tensor:
        return tf.math.log(tf.exp(self.log_std) + EPSILON)

    def _log_density(self, sample: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        density = -0.5 * tf.square(noise) - self._log_scale() - _LOG_SQRT_2PI
        if not self.squashed:
            return density
        if self.reach is not None:
            sample /= self.reach
        # Haarnoja et al. 2018, arXiv:1801.01290, eq. 21, with log(1 - tanh²) in its stable form.
        return density - 2 * (math.log(2) - sample - tf.nn.softplus(-2 * sample))
