import math

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.losses import (
    approximate_kl,
    clipped_policy_loss,
    clipped_value_loss,
    is_clipped,
    masked_mean,
)


def value_and_slope(function, at):
    at = tf.Variable(at, dtype=tf.float32)
    with tf.GradientTape() as tape:
        value = function(at)
    return value.numpy(), tape.gradient(value, at).numpy()


# Unclipped, the loss is -ratio * advantage, and so is its slope in the log-ratio.
@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "slope"),
    [
        pytest.param(1.0, 2.0, -2.0, -2.0, id="no move is the policy gradient"),
        pytest.param(1.1, 2.0, -1.1 * 2, -1.1 * 2, id="small move is unclipped"),
        pytest.param(1.5, 2.0, -1.2 * 2, 0.0, id="good action stops gaining at 1.2"),
        pytest.param(0.5, -2.0, 0.8 * 2, 0.0, id="bad action stops shrinking at 0.8"),
        pytest.param(1.5, -2.0, 1.5 * 2, 1.5 * 2, id="bad action that grew pays in full"),
        pytest.param(0.5, 2.0, -0.5 * 2, -0.5 * 2, id="good action that shrank pays in full"),
    ],
)
def test_clipping_caps_gains_but_not_penalties(ratio, advantage, loss, slope):
    # The second component has not moved, and is not clipped with the first.
    found = value_and_slope(
        lambda x: clipped_policy_loss(x, tf.constant([advantage]), 0.2), [[math.log(ratio), 0]]
    )
    np.testing.assert_allclose(found, [[[loss, -advantage]], [[slope, -advantage]]], atol=1e-5)


def test_advantages_with_a_stray_axis_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError):
        clipped_policy_loss(tf.zeros([3, 1]), tf.zeros([3, 1]), 0.2)


# The old value is 1, the return 3, and ε 0.5.
@pytest.mark.parametrize(
    ("value", "loss", "slope"),
    [
        pytest.param(1.25, 1.75**2, -2 * 1.75, id="small move is unclipped"),
        pytest.param(2.5, 1.5**2, 0.0, id="gain stops at 1.5"),
        pytest.param(-1.0, 4.0**2, -2 * 4.0, id="wrong way pays in full"),
        pytest.param(6.0, 3.0**2, 2 * 3.0, id="overshoot pays in full"),
    ],
)
def test_a_clipped_value_stops_gaining(value, loss, slope):
    found = value_and_slope(lambda x: clipped_value_loss(x, 1.0, 3.0, 0.5), value)
    np.testing.assert_allclose(found, [loss, slope], atol=1e-5)


def test_the_estimate_of_kl_has_the_true_mean_and_adds_up_over_components():
    old, new = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
    log_ratios = np.log(new / old).astype(np.float32)
    estimates = approximate_kl(tf.stack([log_ratios, log_ratios], axis=1)).numpy()
    assert old @ estimates == pytest.approx(2 * (0.5 - 0.2) * math.log(2.5), rel=1e-5)
    assert (estimates >= 0).all()


def test_a_ratio_counts_as_clipped_on_either_side():
    ratios = [[0.79, 0.81, 1.19, 1.21, math.nan]]
    assert is_clipped(tf.math.log(ratios), 0.2).numpy().tolist() == [[1, 0, 0, 1, 1]]


def test_padding_has_no_share_in_a_mean_or_its_gradient():
    valid = tf.constant([1.0, 0.0, 1.0])
    mean, slopes = value_and_slope(lambda x: masked_mean(x, valid), [[1, 2], [1e9, -7], [3, 6]])
    assert mean == 3
    assert slopes.tolist() == [[0.25, 0.25], [0, 0], [0.25, 0.25]]
    assert masked_mean(tf.constant([1.0, 1e9, 3.0]), valid) == 2
