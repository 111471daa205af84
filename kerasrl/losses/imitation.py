"""The losses of cloning, GAIL and VAIL. All are [N], so that the caller can mask padding."""

from collections.abc import Sequence

import tensorflow as tf

from kerasrl.networks.branches import Branches

_TINY = 1e-7


def cloning_loss(
    continuous: tf.Tensor,
    choice_log_probs: tf.Tensor,
    expert_continuous: tf.Tensor,
    expert_discrete: tf.Tensor,
    branches: Branches,
) -> tf.Tensor:
    """The mean squared error of [N, K] actions, plus the mean cross-entropy of the branches."""
    size = max(1, expert_continuous.shape[1])
    loss = tf.reduce_sum(tf.square(continuous - expert_continuous), axis=1) / size
    if branches:
        loss += choice_cross_entropy(choice_log_probs, expert_discrete, branches) / len(branches)
    return loss


def choice_cross_entropy(log_probs: tf.Tensor, choices: tf.Tensor, branches: Branches) -> tf.Tensor:
    """−Σ log π of the [N, D] choices, given [N, C] log π of every choice."""
    return -tf.reduce_sum(log_probs * branches.one_hot(choices), axis=1)


def spread_loss(log_std: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
    """A Gaussian's negative log-likelihood as a function of σ alone: least where σ² = E[error²]."""
    return tf.reduce_mean(log_std + 0.5 * tf.square(tf.stop_gradient(errors) / tf.exp(log_std)), 1)


def gail_reward(estimates: tf.Tensor) -> tf.Tensor:
    """−log(1 − D), where D is the belief that a step is the expert's. Never negative."""
    return -tf.math.log1p(-estimates * (1 - _TINY))


def discriminator_loss(expert_logits: tf.Tensor, policy_logits: tf.Tensor) -> tf.Tensor:
    """−log D(expert) − log(1 − D(policy)): Ho and Ermon 2016, arXiv:1606.03476, eq. 16."""
    return tf.nn.softplus(-expert_logits) + tf.nn.softplus(policy_logits)


def gradient_penalty(gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    """(‖∇D‖ − 1)² over all inputs together: Gulrajani et al. 2017, arXiv:1704.00028, eq. 3."""
    squares = [tf.reduce_sum(tf.square(g), axis=list(range(1, g.shape.rank))) for g in gradients]
    return tf.square(tf.sqrt(tf.add_n(squares) + _TINY) - 1)


def bottleneck_kl(expert_means: tf.Tensor, policy_means: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """KL(N(μ, σ²) ‖ N(0, 1)) of the expert's [N, Z] code plus that of the policy's.

    VAIL bounds it: Peng et al. 2019, arXiv:1810.00821.
    """
    means = 0.5 * (tf.square(expert_means) + tf.square(policy_means))
    variance = tf.square(std)
    return tf.reduce_sum(variance + means - 1 - tf.math.log(variance + _TINY), axis=1)
