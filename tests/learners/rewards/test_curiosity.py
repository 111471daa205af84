from math import log

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.learners.rewards.streams import RewardScaler
from tests.learners.rewards.examples import (
    SEED,
    SMALL,
    changed,
    experience,
    make_streams,
    reported,
    transitions,
    values_of,
)

RELU = {"hidden_units": 2, "num_layers": 1, "activation": "relu"}


def set_output(layer, bias, kernel=0.0):
    layer.set_weights([np.broadcast_to(kernel, layer.kernel.shape), np.float32(bias)])


def two_steps():
    """From (1, 2, 0) to (3, 1, 0), and a row of padding that is far off."""
    return transitions(experience(episodes=1, length=2))._replace(
        observations=(tf.constant([[1.0, 2, 0], [50, 50, 50]]),),
        next_observations=(tf.constant([[3.0, 1, 0], [90, 90, 90]]),),
        continuous_actions=tf.constant([[1.0, -2.0], [9, 9]]),
        discrete_actions=tf.constant([[0, 2], [1, 1]]),
        valid=tf.constant([1.0, 0.0]),
    )


def test_curiosity_by_hand():
    streams, _ = make_streams({"curiosity": {"strength": 0.1, "network_settings": RELU}})
    model, batch = streams.signals["curiosity"].model, two_steps()
    set_output(model.features.hidden[0], [0, 0], np.eye(3, 2))
    set_output(model.forward_model[1], [1, 0])
    set_output(model.inverse_model[1], [0, 0, 0, 0, 0, 0, log(2)])
    np.testing.assert_array_equal(streams.rewards(batch, tf.zeros(2)), [[0], [0]])

    loss, metrics = model.training_loss(batch, SEED)

    forward = ((3 - 1) ** 2 + (1 - 0) ** 2) / 2
    inverse = 1**2 + 2**2 - log(1 / 2) - log(2 / 4)
    assert float(metrics["Losses/Curiosity Forward Loss"]) == pytest.approx(forward)
    assert float(metrics["Losses/Curiosity Inverse Loss"]) == pytest.approx(inverse)
    assert float(loss) == pytest.approx(10 * (0.2 * forward + 0.8 * inverse))
    # It has had its first update now. The second surprise is capped.
    np.testing.assert_allclose(streams.rewards(batch, tf.zeros(2)), [[0.1 * forward], [1]])


def test_rnd_by_hand():
    streams, _ = make_streams({"rnd": {"strength": 2.0, "network_settings": RELU}})
    model, batch = streams.signals["rnd"].model, two_steps()
    set_output(model.target.hidden[0], [0, 0], np.eye(3, 2))
    set_output(model.predictor.hidden[0], [4, 0])

    errors = np.array([3**2 + 2**2, 46**2 + 50**2])
    np.testing.assert_allclose(streams.rewards(batch, tf.zeros(2))[:, 0], 2 * errors)
    assert float(model.training_loss(batch, SEED)[0]) == errors[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_what_was_trained_on_pays_less_than_what_is_new(name):
    given = {"learning_rate": 0.003, "network_settings": {"hidden_units": 16}}
    signal = make_streams({name: given | {"strength": 0.01}})[0].signals[name]
    familiar, new = transitions(experience(around=1.0)), transitions(experience(around=-3.0))
    before = values_of(signal.variables())

    step = tf.function(signal.gradient_step, autograph=False)
    for _ in range(100):
        step(familiar, SEED)

    assert np.mean(signal.rewards(familiar)) < np.mean(signal.rewards(new)) / 5
    weights = {key for key in before if "/target/" not in key}
    assert changed(before, signal.variables()) == weights - {f"rewards/{name}/optimizer/skips"}


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_an_update_moves_the_normalizer_of_observations(name):
    streams, _ = make_streams({name: {"network_settings": SMALL}})
    table = experience(around=5.0)

    streams.score(table, table.rows.rewards)

    mean = streams.variables()[f"rewards/{name}/preprocessor/normalizer_0/mean"]
    np.testing.assert_allclose(mean, table.rows.observations[0].mean(axis=0), rtol=1e-6)


def test_rewards_are_divided_by_the_deviation_of_their_discounted_sum():
    scaler = RewardScaler(gamma=0.5)

    scaler.update(experience(episodes=1, length=2), np.float32([4, 8, 0]))

    # The sums are 4 and 0.5 · 4 + 8 = 10, each 3 from their mean.
    np.testing.assert_allclose(scaler(tf.constant([6.0, 600.0])), [2, 10])
    np.testing.assert_allclose(scaler.scale_array(np.float32([6, 600])), [2, 10])


def test_normalized_rewards_have_returns_of_deviation_one_before_strength():
    given = {"gamma": 0.0, "strength": 0.1, "normalize_rewards": True, "network_settings": SMALL}
    streams, setup = make_streams({"rnd": given, "extrinsic": {"strength": 2.0}})
    table = experience()

    rewards = streams.score(table, np.ones(len(table.rows), np.float32))[table.is_step]

    assert rewards[:, 0].std() == pytest.approx(0.1, rel=1e-4)
    np.testing.assert_array_equal(rewards[:, 1], 2)
    assert reported(setup)["Policy/Rnd Reward"] == pytest.approx(rewards[:, 0].sum() / 4, rel=1e-5)
