"""The equations of SAC: Haarnoja et al. 2018, arXiv:1812.05905.

Discrete actions follow Christodoulou 2019, arXiv:1910.07207: Q has one output per choice, and
expectations over them are exact. With several branches, Q is the mean of the branches' outputs.
Q-values are [N, S, C] for S reward streams and C choices; without branches, C is 1.
"""

import tensorflow as tf

from kerasrl.networks.branches import Branches

DISCRETE_ENTROPY_SHARE = 0.2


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
