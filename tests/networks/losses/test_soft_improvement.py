import math

import numpy as np
import tensorflow as tf

from kerasrl.networks.distributions import Branches
from kerasrl.networks.losses import boltzmann, branch_entropy_surplus, gaussian_entropy_surplus


def test_a_choice_that_is_better_by_alpha_ln_3_is_three_times_as_likely():
    values = tf.constant([[1.0, 1.0 + 0.1 * math.log(3), 9.0, 2 * math.log(3), 0.0]])

    aim = boltzmann(
        values, tf.constant([[1.0, 1, 0, 1, 1]]), tf.constant([0.1, 2]), Branches([3, 2])
    )

    np.testing.assert_allclose(aim, [[0.25, 0.75, 0, 0.75, 0.25]], atol=1e-6)


def test_a_branchs_target_counts_only_the_allowed_choices():
    logits = tf.constant([[0.0, 0.0, -1e8], [0.0, -1e8, -1e8]])
    allowed = tf.constant([[1.0, 1.0, 0.0], [1.0, 0.0, 0.0]])

    surplus = branch_entropy_surplus(logits, allowed, tf.constant(0.25), Branches([3]))

    np.testing.assert_allclose(surplus, [[0.75 * math.log(2)], [0]], atol=1e-6)


def test_twice_the_target_deviation_is_ln_2_too_much():
    # One deviation from the mean, the density is the geometric mean of all its samples'.
    log_density = math.log(math.exp(-0.5) / (0.4 * math.sqrt(2 * math.pi)))

    surplus = gaussian_entropy_surplus(tf.fill([1, 3], log_density), tf.constant(0.2))

    np.testing.assert_allclose(surplus, [math.log(2)], rtol=1e-5)
