import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.learners.auto.optimizer import LayerwiseAdam, orthogonalize
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import state_variables
from kerasrl.settings import NetworkSettings

HIDDEN = "critics/kernel_1"


def step(variables, gradients, *, uses_muon, rate=0.01):
    """Returns how far one step moves each variable."""
    before = {key: x.numpy() for key, x in variables.items()}
    optimizer = LayerwiseAdam(variables, name="a", uses_muon=uses_muon)
    optimizer.apply([tf.constant(x, tf.float32) for x in gradients], 0.0, tf.constant(rate))
    return {key: x.numpy() - before[key] for key, x in variables.items()}


@pytest.mark.parametrize("shape", [(2, 6, 20), (2, 20, 6)])
def test_orthogonalizing_keeps_the_singular_vectors_and_levels_the_values(shape):
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrices = u * np.geomspace(1e-3, 0.05, 6) @ vt

    result = orthogonalize(tf.constant(matrices, tf.float32)).numpy()

    values = u.transpose(0, 2, 1) @ result @ vt.transpose(0, 2, 1)
    np.testing.assert_allclose(values * (1 - np.eye(6)), 0, atol=1e-3)
    assert 0.3 < values.diagonal(axis1=1, axis2=2).min() <= values.max() < 1.7


def test_muon_steps_about_as_far_in_a_weak_direction_as_in_a_strong_one():
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    gradient = turn @ np.diag([1, 0.05]) @ turn.T

    moves = [
        step({HIDDEN: tf.Variable(tf.zeros([2, 2]))}, [gradient], uses_muon=x)[HIDDEN]
        for x in (True, False)
    ]

    muon, adam = (np.diag(turn.T @ -move @ turn) for move in moves)
    np.testing.assert_allclose(muon, 0.01 * 0.7 * 2**0.5, rtol=0.7)
    assert adam[1] < adam[0] / 20


@pytest.mark.parametrize(("gradient", "move"), [(0.0, -0.01 * 0.2), (np.nan, 0.0)])
def test_muon_decays_the_weights_except_in_a_step_that_is_skipped(gradient, move):
    variables = {HIDDEN: tf.Variable(tf.ones([2, 2]))}

    moves = step(variables, [np.full((2, 2), gradient)], uses_muon=True)

    np.testing.assert_allclose(moves[HIDDEN], move, atol=1e-6)


def test_a_layer_that_many_weights_feed_learns_more_slowly():
    sensors = SensorSpec("camera", (84, 84, 3)), SensorSpec("goal", (2,), is_goal=True)
    network = NetworkSettings(hidden_units=32, num_layers=2)
    policy = Policy(BehaviorSpec(sensors, ActionSpec(0, (2,))), network, head="tempered", seed=0)
    variables = {k: x for k, x in state_variables({"policy": policy}).items() if x.trainable}

    moves = step(variables, [np.ones(x.shape) for x in variables.values()], uses_muon=False)

    # Adam's first step is the rate itself. The convolutions leave 9 · 9 · 32 values.
    shares = {key.removeprefix("policy/body/"): -x.mean() / 0.01 for key, x in moves.items()}
    assert shares["encoder/sensor_0/dense/kernel"] == pytest.approx(128 / 2592, rel=1e-2)
    assert shares["hyper/generator/kernel"] == pytest.approx(128 / (32 * 32), rel=1e-2)
    assert shares["dense_0/kernel"] == pytest.approx(1, rel=1e-2)
