"""Returns as pure functions of windows of steps."""

import tensorflow as tf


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
