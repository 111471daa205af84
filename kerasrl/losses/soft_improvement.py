"""What an actor aims for, given the values of its actions."""

import math

import tensorflow as tf

from kerasrl.networks.branches import Branches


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
