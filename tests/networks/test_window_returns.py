import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.losses import lambda_returns, n_step_rewards, widen_action_gaps


def test_n_steps_end_with_their_window_and_only_a_true_end_cuts_off_the_value():
    rewards = tf.constant([[8.0, 4, 4]] * 3)
    valid = tf.constant([[1.0, 1, 1], [1, 1, 0], [1, 0, 0]])

    total, discounts = n_step_rewards(rewards, valid, tf.constant([0.0, 0, 1]), gamma=0.5)

    np.testing.assert_allclose(total, [8 + 2 + 1, 8 + 2, 8])
    np.testing.assert_allclose(discounts, [1 / 8, 1 / 4, 0])


@pytest.mark.parametrize("lambd", [0.0, 0.7, 1.0])
@pytest.mark.parametrize("length", [1, 2, 5, 8])
def test_a_lambda_return_is_the_weighted_mean_of_the_n_step_returns(lambd, length):
    rewards, discounts, values = np.random.default_rng(0).random((3, length, length), np.float32)
    valid = np.tri(length, dtype=np.float32)  # Window b has b + 1 steps.

    found = lambda_returns(*map(tf.constant, (rewards, discounts, values, valid)), lambd=lambd)

    for window, start in zip(*valid.nonzero(), strict=True):  # Sutton and Barto 2018, eq. 12.9.
        expected, earned, discount = 0.0, 0.0, 1.0
        for step in range(start, window + 1):
            earned += discount * rewards[window, step]
            discount *= discounts[window, step]
            weight = lambd ** (step - start) * (1 if step == window else 1 - lambd)
            expected += weight * (earned + discount * values[window, step])
        assert float(found[window, start]) == pytest.approx(expected, rel=1e-5)


def test_advantage_learning_keeps_the_best_value_and_widens_the_gaps_up_to_a_limit():
    values = returns = tf.constant([1.0, 0.99, -1.0])

    for _ in range(60):
        values = widen_action_gaps(returns, values - values[0], 0.75, limit=0.5)

    np.testing.assert_allclose(values, [1, 1 - 0.01 / 0.25, -1 - 0.75 * 0.5], atol=1e-5)
