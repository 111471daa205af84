import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.adam import Adam, scheduled

RATE = 0.1
# The last column is so small that ε, and where in the formula it stands, decide its steps.
GRADIENTS = np.random.default_rng(0).normal(size=(12, 3)) * [1, 30, 1e-8]


def by_the_paper(gradients):
    """Kingma and Ba 2015, algorithm 1."""
    weights = m = v = np.zeros(3)
    for t, gradient in enumerate(gradients, start=1):
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        weights = weights - RATE * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return weights


class Descent:
    """Three weights in two variables, beside one that has no gradient and one that is frozen."""

    def __init__(self, *, xla=False, max_grad_norm=None):
        self.variables = {
            "pair": tf.Variable([0.0, 0.0]),
            "single": tf.Variable([0.0]),
            "unused": tf.Variable(5.0),
            "frozen": tf.Variable(6.0, trainable=False),
        }
        self.adam = Adam(self.variables, name="adam", max_grad_norm=max_grad_norm)
        self._compiled = tf.function(self._step, jit_compile=xla, autograph=False)

    def follow(self, gradients, loss=0.0):
        for gradient in gradients:
            self._compiled(tf.constant(gradient, tf.float32), tf.constant(loss))
        return self._weights().numpy()

    def _weights(self):
        return tf.concat([self.variables["pair"], self.variables["single"]], axis=0)

    def _step(self, gradient, loss):
        with tf.GradientTape() as tape:
            loss += tf.reduce_sum(self._weights() * gradient)
        self.adam.minimize(tape, loss, tf.constant(RATE))


@pytest.mark.parametrize("xla", [False, True])
def test_steps_follow_the_paper_and_those_that_are_not_finite_leave_no_trace(xla):
    descent = Descent(xla=xla)
    assert descent.follow([[np.nan, 1, 1]]).tolist() == [0, 0, 0]
    halfway = descent.follow(GRADIENTS[:6])
    descent.follow([[1, np.inf, 1], [1e30, 1, 1]])
    assert descent.follow([[1, 1, 1]], loss=np.nan).tolist() == halfway.tolist()
    assert descent.adam.take_skips() == (4, 3)
    assert descent.adam.take_skips() == (0, 3)

    np.testing.assert_allclose(descent.follow(GRADIENTS[6:]), by_the_paper(GRADIENTS), rtol=1e-3)
    assert descent.adam.take_skips() == (0, 0)
    assert (descent.variables["unused"], descent.variables["frozen"]) == (5, 6)


def test_clipping_shortens_only_long_gradients_and_all_variables_alike():
    gradients = GRADIENTS * [1, 1, 1e9]
    norms = np.linalg.norm(gradients, axis=1, keepdims=True)
    assert norms.min() < 20 < norms.max()
    descent = Descent(max_grad_norm=20.0)
    descent.follow([[np.inf, 1, 1]])
    expected = by_the_paper(gradients * np.minimum(1, 20 / norms))
    np.testing.assert_allclose(descent.follow(gradients), expected, rtol=1e-3)


def test_its_variables_are_all_that_it_needs_to_go_on():
    first, second = Descent(), Descent()
    first.follow(GRADIENTS[:6])
    saved = first.variables | first.adam.variables()
    for name, variable in (second.variables | second.adam.variables()).items():
        variable.assign(saved[name])
    np.testing.assert_allclose(second.follow(GRADIENTS[6:]), by_the_paper(GRADIENTS), rtol=1e-3)


@pytest.mark.parametrize(("progress", "linear"), [(0, 0.5), (0.25, 0.4), (1, 0.1), (1.5, 0.1)])
def test_a_linear_schedule_stays_at_its_end(progress, linear):
    assert scheduled("linear", 0.5, 0.1, progress) == pytest.approx(linear)
    assert scheduled("constant", 0.5, 0.1, progress) == 0.5
