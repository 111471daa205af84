import math

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.distributions import ActionDistribution, Branches
from kerasrl.networks.losses import chosen_q, entropy_surplus, soft_value

NO_CONTINUOUS = np.zeros((1, 0), np.float32)
LN2 = math.log(2)


def test_q_of_a_stored_action_is_the_mean_over_its_branches():
    q = tf.Variable([[[1.0, 2, 3, 10, 20], [4, 5, 6, 40, 50]]])
    with tf.GradientTape() as tape:
        chosen = chosen_q(q, tf.constant([[2, 0]]), Branches([3, 2]))
    assert chosen.numpy().tolist() == [[(3 + 10) / 2, (6 + 40) / 2]]
    assert tape.gradient(chosen, q).numpy().tolist() == [[[0, 0, 0.5, 0.5, 0]] * 2]
    assert chosen_q(q[:, :, :1], tf.zeros([1, 0]), Branches([])).numpy().tolist() == [[1, 4]]


def test_a_continuous_value_is_q_less_the_priced_log_density():
    q, log_probs = tf.Variable([[[3.0], [5.0]]]), tf.Variable([[-1.0, -3.0]])
    with tf.GradientTape() as tape:
        values = soft_value(q, log_probs, tf.zeros([1, 0]), tf.constant([0.5]), Branches([]))
        first = values[0, 0]
    assert values.numpy().tolist() == [[3 + 0.5 * 4, 5 + 0.5 * 4]]
    by_q, by_log_probs = tape.gradient(first, [q, log_probs])
    assert by_q.numpy().tolist() == [[[1], [0]]]
    assert by_log_probs.numpy().tolist() == [[-0.5, -0.5]]


def test_entropy_of_every_part_raises_a_mixed_value():
    q = tf.constant([[[2.0, 4, 0, 0, 8, 8]]])
    choices = tf.constant([[-LN2] * 2 + [-2 * LN2] * 4])
    value = soft_value(
        q, tf.constant([[-3.0]]), choices, tf.constant([0.1, 1.0, 2.0]), Branches([2, 4])
    )
    assert value.numpy().item() == pytest.approx(0.1 * 3 + ((3 + LN2) + (4 + 2 * 2 * LN2)) / 2)


def test_a_discrete_value_is_greatest_for_the_boltzmann_policy():
    q, alpha = np.array([1.0, 2.0, 0.5], np.float32), 0.7

    def value_and_slope(logits):
        logits = tf.Variable([logits])
        with tf.GradientTape() as tape:
            choices, temperatures = tf.nn.log_softmax(logits), tf.constant([9, alpha])
            value = soft_value(q[None, None], NO_CONTINUOUS, choices, temperatures, Branches([3]))
        return value.numpy().item(), tape.gradient(value, logits).numpy()[0]

    best, slope = value_and_slope(q / alpha)
    assert best == pytest.approx(alpha * np.log(np.exp(q / alpha).sum()), rel=1e-5)
    np.testing.assert_allclose(slope, 0, atol=1e-6)
    # A uniform policy has the most entropy, so only π·(Q − mean Q) pulls at it.
    np.testing.assert_allclose(value_and_slope(0 * q)[1], (q - q.mean()) / 3, atol=1e-6)


def surplus_of_uniform_choice(continuous_log_probs, masks, branches):
    masks = tf.constant([masks], tf.float32)
    choices = ActionDistribution(None, None, (masks - 1) * 1e8, branches).choice_log_probs()
    return entropy_surplus(continuous_log_probs, choices, masks, branches).numpy()[0]


def test_entropy_targets_are_minus_k_and_a_fifth_of_the_most_that_masks_allow():
    log_probs = tf.constant([[0.5, 1.0]])
    surplus = surplus_of_uniform_choice(log_probs, [1, 1, 1, 1, 0, 1, 1], Branches([4, 3]))
    np.testing.assert_allclose(surplus, [-1.5 + 2, 0.8 * 2 * LN2, 0.8 * LN2], atol=1e-5)


def test_a_part_without_a_choice_leaves_its_temperature_exactly_alone():
    surplus = surplus_of_uniform_choice(NO_CONTINUOUS, [1, 0, 1, 0], Branches([1, 3]))
    assert surplus.tolist() == [0, 0, 0]
