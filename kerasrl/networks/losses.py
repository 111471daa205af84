"""Losses and returns, as pure functions. Losses are unreduced, so that the caller can mask them.

Discrete actions follow Christodoulou 2019, arXiv:1910.07207: Q has one output per choice, and
expectations over them are exact. With several branches, Q is the mean of the branches' outputs.
Q-values are [N, S, C] for S reward streams and C choices; without branches, C is 1. A bare equation
number is one of Haarnoja et al. 2018, arXiv:1812.05905.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from kerasrl.networks.distributions import Branches

DISCRETE_ENTROPY_SHARE = 0.2

_TINY = 1e-7


def masked_mean(values: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """The mean of [N, ...] values over all axes, counting only rows where [N] `valid` is 1."""
    per_row = tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))
    return tf.reduce_sum(per_row * valid) / tf.reduce_sum(valid)


def clipped_policy_loss(
    log_ratios: tf.Tensor, advantages: tf.Tensor, epsilon: tf.Tensor
) -> tf.Tensor:
    """PPO's policy loss: Schulman et al. 2017, arXiv:1707.06347, eq. 7, negated.

    Args:
        log_ratios: [N, J] log π − log π_old. Each column is clipped by itself, as ML-Agents does
            for each component of the action. J = 1 clips the joint action, as in the paper.
        advantages: [N].
        epsilon: How far a ratio may move from 1 before further gain is ignored.

    Returns:
        [N, J].
    """
    # A stray axis would broadcast silently and train on the wrong numbers.
    advantages = tf.ensure_shape(advantages, log_ratios.shape[:1])[:, tf.newaxis]
    ratios = tf.exp(log_ratios)
    trusted_ratios = tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon)
    return -tf.minimum(ratios * advantages, trusted_ratios * advantages)


def clipped_value_loss(
    values: tf.Tensor, old_values: tf.Tensor, returns: tf.Tensor, epsilon: tf.Tensor
) -> tf.Tensor:
    """A squared error that stops falling once a value has moved by `epsilon`. All are [N, S]."""
    trusted_values = old_values + tf.clip_by_value(values - old_values, -epsilon, epsilon)
    return tf.maximum(tf.square(returns - values), tf.square(returns - trusted_values))


def approximate_kl(log_ratios: tf.Tensor) -> tf.Tensor:
    """[N] unbiased, non-negative estimates of KL(π_old ‖ π), from [N, J] log-ratios.

    Each component contributes (ρ − 1) − log ρ, and independent components add up.
    """
    return tf.reduce_sum(tf.math.expm1(log_ratios) - log_ratios, axis=1)


def is_clipped(log_ratios: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    """[N, J] 1 where a ratio has left the trusted range, as one that is NaN has."""
    return 1 - tf.cast(tf.abs(tf.math.expm1(log_ratios)) <= epsilon, tf.float32)


def chosen_q(q_values: tf.Tensor, discrete_actions: tf.Tensor, branches: Branches) -> tf.Tensor:
    """[N, S] the value of the [N, D] choices that were made."""
    if not branches:
        return q_values[:, :, 0]
    weights = branches.one_hot(discrete_actions) / len(branches)
    return tf.reduce_sum(q_values * weights[:, tf.newaxis], axis=2)


def soft_value(
    q_values: tf.Tensor,
    continuous_log_probs: tf.Tensor,
    choice_log_probs: tf.Tensor,
    temperatures: tf.Tensor,
    branches: Branches,
) -> tf.Tensor:
    """V = E[Q − α log π], eq. 3. The critics bootstrap from it, and the actor maximizes it (eq. 7).

    Args:
        q_values: [N, S, C], for the continuous action that was sampled.
        continuous_log_probs: [N, K] of that action.
        choice_log_probs: [N, C] of every choice.
        temperatures: [1 + D] α of the continuous part, then of each branch.

    Returns:
        [N, S].
    """
    bonus = -temperatures[0] * tf.reduce_sum(continuous_log_probs, axis=1, keepdims=True)
    if not branches:
        return q_values[:, :, 0] + bonus
    weights = tf.exp(choice_log_probs)[:, tf.newaxis] / len(branches)
    costs = branches.spread(temperatures[1:]) * choice_log_probs
    return tf.reduce_sum(weights * (q_values - costs[:, tf.newaxis]), axis=2) + bonus


def entropy_surplus(
    continuous_log_probs: tf.Tensor,
    choice_log_probs: tf.Tensor,
    action_masks: tf.Tensor,
    branches: Branches,
) -> tf.Tensor:
    """[N, 1 + D] how far each part's entropy exceeds its target. α falls by it (eq. 18).

    The targets are −K, and a fifth of the most that a branch can have. That counts only the
    allowed choices: a target that masks put out of reach would raise α for ever.
    """
    size = continuous_log_probs.shape[1]
    continuous = size - tf.reduce_sum(continuous_log_probs, axis=1, keepdims=True)
    entropy = -branches.sum(tf.exp(choice_log_probs) * choice_log_probs)
    allowed = branches.sum(action_masks)
    discrete = entropy - DISCRETE_ENTROPY_SHARE * tf.math.log(allowed)
    # Without a choice only rounding is left, which Adam would follow at its full rate.
    return tf.concat([continuous, tf.where(allowed > 1, discrete, 0.0)], axis=1)


def boltzmann(
    values: tf.Tensor, allowed: tf.Tensor, temperatures: tf.Tensor, branches: Branches
) -> tf.Tensor:
    """[N, C] softmax(Q / α) over those allowed: Haarnoja et al. 2018, arXiv:1801.01290, eq. 4.

    SAC minimizes the KL from the policy to this. The KL the other way round, a cross-entropy,
    keeps its gradient for a good choice that the policy has all but given up.

    Args:
        temperatures: [D] α of each branch.
    """
    return branches.softmax(tf.where(allowed > 0, values / branches.spread(temperatures), -1e30))


def branch_entropy_surplus(
    logits: tf.Tensor, allowed: tf.Tensor, share: tf.Tensor, branches: Branches
) -> tf.Tensor:
    """[N, D] how far a branch's entropy exceeds `share` of the most that its mask leaves it."""
    entropy = -branches.sum(branches.softmax(logits) * branches.log_softmax(logits) * allowed)
    choices = branches.sum(allowed)
    return tf.where(choices > 1, entropy - share * tf.math.log(choices), 0.0)


def gaussian_entropy_surplus(log_probs: tf.Tensor, deviation: tf.Tensor) -> tf.Tensor:
    """[N] how far the entropy of [N, K] samples exceeds a Gaussian's, per action."""
    target = tf.math.log(deviation) + 0.5 * math.log(2 * math.pi * math.e)
    return -tf.reduce_mean(log_probs, axis=1) - target


def expected_value(logits: tf.Tensor, *, limit: float) -> tf.Tensor:
    """The mean of [..., bins] distributions whose equal bins cover ±limit."""
    bins = logits.shape[-1]
    centers = limit * ((2 * tf.range(bins, dtype=tf.float32) + 1) / bins - 1)
    return tf.reduce_sum(tf.nn.softmax(logits) * centers, axis=-1)


def gaussian_histogram(values: tf.Tensor, *, bins: int, limit: float, spread: float) -> tf.Tensor:
    """HL-Gauss: [N, bins] shares of a Gaussian around each of the [N] values.

    Args:
        spread: Its deviation, in bins.
    """
    edges = tf.linspace(-limit, limit, bins + 1)
    gaps = edges - tf.clip_by_value(values, -limit, limit)[:, tf.newaxis]
    below = tf.math.erf(gaps / (math.sqrt(2) * spread * 2 * limit / bins))
    return (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])


def cross_entropy(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """−Σ target · log softmax(logits) over the last axis. The targets get no gradient."""
    return -tf.reduce_sum(tf.stop_gradient(targets) * tf.nn.log_softmax(logits), axis=-1)


def n_step_rewards(
    rewards: tf.Tensor, valid: tf.Tensor, terminated: tf.Tensor, *, gamma: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins n steps into one: Sutton and Barto 2018, eq. 7.1.

    Args:
        rewards, valid: [..., n]. Padding has a `valid` of 0, and comes last.
        terminated: [...] 1 if the last valid step leads to a true end. A time limit is none.

    Returns:
        [...] the discounted sum of the rewards, and [...] the discount of the value after them.
    """
    weights = valid * gamma ** tf.range(rewards.shape[-1], dtype=tf.float32)
    discounts = gamma ** tf.reduce_sum(valid, axis=-1) * (1 - terminated)
    return tf.reduce_sum(rewards * weights, axis=-1), discounts


def lambda_returns(
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    next_values: tf.Tensor,
    valid: tf.Tensor,
    *,
    lambd: float,
) -> tf.Tensor:
    """[B, T] G = r + γ((1 − λ)V′ + λG′): Peng and Williams 1996, without off-policy corrections.

    All arguments are [B, T]. A window's last valid step has G = r + γV′.
    """

    def later(x: tf.Tensor, steps: int) -> tf.Tensor:
        return tf.pad(x[:, steps:], [[0, 0], [0, steps]])

    traces = lambd * later(valid, 1)
    returns, weights = rewards + discounts * (1 - traces) * next_values, discounts * traces
    # Each pass puts the equation into itself, which doubles how far every step has summed.
    for power in range((rewards.shape[1] - 1).bit_length()):
        returns += weights * later(returns, 2**power)
        weights *= later(weights, 2**power)
    return returns


def widen_action_gaps(
    returns: tf.Tensor, gaps: tf.Tensor, share: tf.Tensor | float, *, limit: float
) -> tf.Tensor:
    """[N] targets of advantage learning: Bellemare et al. 2016, arXiv:1512.04860, corollary 2.

    The policy's own choice keeps its value, and another's gap to it grows by 1 / (1 − share). One
    decision of hundreds changes the return by less than a critic's error, and would else be lost.

    Args:
        gaps: [N] Q of the choice that was taken, less Q of the policy's.
        limit: Larger gaps count as this, since they are clear already.
    """
    return returns + share * tf.clip_by_value(gaps, -limit, limit)


def recall_loss(recalled: tf.Tensor, seen: tf.Tensor) -> tf.Tensor:
    """[B, L] mean squared errors of `recalled`, as the highest value so far of each of `seen`.

    Both are [B, L, K]. A cue that showed once stays in the target for the rest of the sequence.
    It is an auxiliary task in the sense of Jaderberg et al. 2016, arXiv:1611.05397.
    """
    highest, span = seen, 1
    while span < seen.shape[1]:  # Each pass doubles how far back the maximum reaches.
        earlier = tf.concat([highest[:, :span], highest[:, :-span]], axis=1)
        highest, span = tf.maximum(highest, earlier), 2 * span
    return tf.reduce_mean(tf.square(recalled - highest), axis=2)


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
