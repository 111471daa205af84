import math

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.losses import cross_entropy, expected_value, gaussian_histogram


def test_a_value_is_the_mean_of_the_bins_centers():
    # Three bins on ±3 have their centers at −2, 0 and 2.
    value = expected_value(tf.math.log([0.5, 0.3, 0.2]), limit=3.0)

    assert value.numpy() == pytest.approx(0.5 * -2 + 0.2 * 2)


def test_a_histogram_holds_a_gaussians_shares():
    # The edges lie 1 and 3 deviations from 0: 68.27 % of a Gaussian, and 99.73 %.
    (shares,) = gaussian_histogram(tf.zeros(1), bins=3, limit=3.0, spread=0.5)

    tail = (0.9973 - 0.6827) / 2
    np.testing.assert_allclose(shares, np.array([tail, 0.6827, tail]) / 0.9973, atol=1e-4)


def test_a_histogram_keeps_its_value_and_puts_one_out_of_range_at_the_end():
    shares = gaussian_histogram(
        tf.constant([-4.9, 0.01, 1.234, 1e9]), bins=51, limit=6.0, spread=0.75
    )

    values = expected_value(tf.math.log(shares + 1e-30), limit=6.0)
    np.testing.assert_allclose(values[:3], [-4.9, 0.01, 1.234], atol=1e-3)
    assert 5.7 < values[3] < 6


def test_the_cross_entropys_slope_is_the_error_of_the_shares():
    logits, targets = tf.Variable([[0.0, math.log(3)]]), tf.Variable([[0.5, 0.5]])

    with tf.GradientTape() as tape:
        loss = cross_entropy(logits, targets)

    np.testing.assert_allclose(loss, [-(math.log(0.25) + math.log(0.75)) / 2], rtol=1e-6)
    slope, of_targets = tape.gradient(loss, [logits, targets])
    np.testing.assert_allclose(slope, [[-0.25, 0.25]], rtol=1e-6)
    assert of_targets is None
