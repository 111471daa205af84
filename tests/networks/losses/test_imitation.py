from math import exp, log

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks import losses
from kerasrl.networks.distributions import Branches

NO_CHOICES = tf.zeros([1, 0], tf.int32)
BRANCHES, LOG_PROBS = [2, 3], tf.math.log([[0.5, 0.5, 0.1, 0.2, 0.7]])
SQUARED_ERROR = (1**2 + 3**2) / 2
CROSS_ENTROPY = -(log(0.5) + log(0.2)) / 2


@pytest.mark.parametrize(
    ("size", "branches", "expected"),
    [(2, [], SQUARED_ERROR), (0, BRANCHES, CROSS_ENTROPY), (2, BRANCHES, 5 + CROSS_ENTROPY)],
)
def test_cloning_averages_over_dimensions_and_over_branches(size, branches, expected):
    actions, expert = tf.constant([[1.0, -1.0]]), tf.constant([[0.0, 2.0]])
    choices = tf.constant([[0, 1]]) if branches else NO_CHOICES

    loss = losses.cloning_loss(
        actions[:, :size],
        LOG_PROBS[:, : sum(branches)],
        expert[:, :size],
        choices,
        Branches(branches),
    )

    np.testing.assert_allclose(loss, [expected], rtol=1e-6)


# The slope of log σ + e² / 2σ² in log σ is 1 - e² / σ².
@pytest.mark.parametrize(("std", "slope"), [(1.0, -3.0), (2.0, 0.0), (4.0, 0.75)])
def test_the_spread_moves_toward_the_error_and_leaves_the_mean_alone(std, slope):
    log_std, errors = tf.Variable([[log(std)]]), tf.Variable([[2.0]])
    with tf.GradientTape() as tape:
        loss = losses.spread_loss(log_std, errors)

    of_log_std, of_errors = tape.gradient(loss, [log_std, errors])

    np.testing.assert_allclose(loss, [log(std) + 2 / std**2], rtol=1e-6)
    np.testing.assert_allclose(of_log_std, [[slope]], atol=1e-6)
    assert of_errors is None


def test_the_gail_reward_runs_from_zero_to_a_finite_top():
    rewards = losses.gail_reward(tf.constant([0.0, 0.5, 0.9, 1.0]))

    # In float32, 1 - 1e-7 is 1 - 2⁻²³.
    np.testing.assert_allclose(rewards, [0, log(2), log(10), 23 * log(2)], rtol=1e-5)


def test_the_discriminator_still_learns_where_it_is_certain_and_wrong():
    # The first row has D(expert) = 0.75 and D(policy) = 0.2.
    expert, policy = tf.Variable([log(3), -100.0]), tf.Variable([-log(4), 100.0])
    with tf.GradientTape() as tape:
        loss = losses.discriminator_loss(expert, policy)

    np.testing.assert_allclose(loss, [-log(0.75) - log(0.8), 200], rtol=1e-6)
    slopes = tape.gradient(loss, [expert, policy])
    np.testing.assert_allclose(slopes, [[0.75 - 1, -1], [0.2, 1]], rtol=1e-6)


def test_the_gradient_penalty_takes_one_norm_over_every_input_and_axis():
    vector, image = tf.constant([[3.0, 0.0]]), tf.fill([1, 2, 2, 1], 2.0)

    # √(9 + 4 · 4) = 5.
    np.testing.assert_allclose(losses.gradient_penalty([vector, image]), [16], rtol=1e-6)


def test_the_gradient_penalty_has_a_slope_at_a_flat_discriminator():
    flat = tf.Variable([[0.0, 0.0]])
    with tf.GradientTape() as tape:
        penalty = losses.gradient_penalty([flat])

    assert np.isfinite(tape.gradient(penalty, flat)).all()


def test_the_bottleneck_adds_the_divergences_of_both_codes():
    def kl(mean, std):
        """∫ p log(p / q) from the standard normal q, summed on a grid."""
        x = np.linspace(-25, 25, 5001)
        p, q = np.exp(-(((x - mean) / std) ** 2) / 2), np.exp(-(x**2) / 2)
        p, q = p / p.sum(), q / q.sum()
        return p @ np.log(p / q)

    found = losses.bottleneck_kl(
        tf.constant([[2.0, 0.0]]), tf.constant([[0.0, 1.0]]), tf.constant([1.0, exp(1)])
    )

    expected = kl(2, 1) + kl(0, exp(1)) + kl(0, 1) + kl(1, exp(1))
    np.testing.assert_allclose(found, [expected], rtol=1e-6)
