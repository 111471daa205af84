from math import log

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from tests.learners.rewards.examples import (
    SEED,
    SMALL,
    experience,
    make_streams,
    transitions,
    with_rows,
    write_demo,
)

LINE = BehaviorSpec((SensorSpec("a", (1,)), SensorSpec("b", (1,))), ActionSpec(1))


def make_gail(tmp_path, expert, spec=None, **settings):
    arguments = [spec] if spec else []
    demo = write_demo(tmp_path / "expert.demo", expert, *arguments)
    given = {"demo_path": demo, "network_settings": SMALL} | settings
    return make_streams({"gail": given}, *arguments)[0].signals["gail"]


def at_zero():
    table = experience(LINE)
    zeros = np.zeros((len(table.rows), 1), np.float32)
    return with_rows(table, observations=(zeros, zeros), continuous_actions=zeros)


def linear_gail(tmp_path, weights, **settings):
    """Its one hidden unit is 10 + weights · inputs, and the expert's inputs are all 0."""
    network = {"hidden_units": 1, "num_layers": 1, "activation": "relu"}
    signal = make_gail(tmp_path, at_zero(), LINE, network_settings=network, **settings)
    signal.model.body.hidden[0].set_weights([np.float32(weights)[:, np.newaxis], np.float32([10])])
    return signal


@pytest.mark.slow
@pytest.mark.parametrize("use_vail", [False, True], ids=["gail", "vail"])
@pytest.mark.parametrize("use_actions", [False, True], ids=["states", "actions"])
def test_updates_raise_the_experts_reward_and_lower_the_policys(tmp_path, use_actions, use_vail):
    # With actions, nothing else tells the two apart.
    expert = experience(choice=0, around=0.0 if use_actions else 1.0, episodes=16)
    played = experience(choice=1, around=0.0, episodes=16, seed=1)
    signal = make_gail(
        tmp_path,
        expert,
        use_actions=use_actions,
        use_vail=use_vail,
        learning_rate=0.005,
        network_settings={"hidden_units": 32},
    )
    batches = transitions(expert), transitions(played)
    before = [signal.rewards(batch).numpy() for batch in batches]

    step = tf.function(signal.gradient_step, autograph=False)
    for count in range(200):
        step(batches[1], SEED + 100 * count)

    after = [signal.rewards(batch).numpy() for batch in batches]
    assert after[0].mean() > before[0].mean()
    assert after[1].mean() < before[1].mean()
    assert after[0].mean() > after[1].mean()
    far_off = [signal.rewards(transitions(experience(around=x))).numpy() for x in (-1e4, 1e4)]
    assert all(((rewards >= 0) & (rewards < 16)).all() for rewards in before + after + far_off)


def test_the_loss_penalizes_the_slope_in_every_sensor(tmp_path):
    signal = linear_gail(tmp_path, [3, 4])
    signal.model.verdict.set_weights([np.float32([[1]]), np.float32([-10 + log(3)])])
    batch = transitions(at_zero())

    loss, metrics = signal.model.training_loss(batch, SEED)

    # D = 0.75 on both sides, and ‖∇D‖ = D (1 - D) · ‖(3, 4)‖ = 0.9375.
    error, penalty = -log(0.75) - log(0.25), 10 * (0.9375 - 1) ** 2
    np.testing.assert_allclose(signal.rewards(batch), -log(0.25), rtol=1e-5)
    np.testing.assert_allclose(loss, error + penalty, rtol=1e-4)
    assert {tag: float(value) for tag, value in metrics.items()} == pytest.approx(
        {
            "Losses/GAIL Loss": error,
            "Policy/GAIL Grad Mag Loss": penalty,
            "Policy/GAIL Policy Estimate": 0.75,
            "Policy/GAIL Expert Estimate": 0.75,
        },
        rel=1e-4,
    )


def test_actions_count_only_up_to_their_bounds_and_the_end_is_shown(tmp_path):
    signal = linear_gail(tmp_path, [0, 0, 1, 2], use_actions=True)
    signal.model.verdict.set_weights([np.float32([[1]]), np.float32([-10])])
    batch = tf.nest.map_structure(lambda column: column[:4], transitions(at_zero()))
    actions, ends = tf.constant([[1.0], [3.0], [7.0], [0.0]]), tf.constant([0.0, 0, 0, 1])

    rewards = signal.rewards(batch._replace(continuous_actions=actions, terminated=ends))

    # -log(1 - sigmoid(x)) = log(1 + eˣ), and PPO's 3 is the environment's bound.
    np.testing.assert_allclose(rewards, np.log1p(np.exp([1, 3, 3, 2])), rtol=1e-5)


@pytest.mark.parametrize(
    ("code", "beta", "next_beta"),
    [(0.5, 0.1, 0.1 + 0.0005 * (32 - 0.5)), (0.0, 0.1, 0.1 - 0.00025), (0.0, 0.0001, 0.0)],
)
def test_beta_follows_the_excess_of_information(tmp_path, code, beta, next_beta):
    model = linear_gail(tmp_path, [1, 1], use_vail=True).model
    model.code.set_weights([np.zeros((1, 128)), np.full(128, code)])
    model.beta.assign(beta)

    loss, metrics = model.training_loss(transitions(at_zero()), SEED)

    kl = 128 * code**2  # σ = 1, so each of the two codes adds μ² / 2 in each of 128 places.
    rest = metrics["Losses/GAIL Loss"] + metrics["Policy/GAIL Grad Mag Loss"]
    np.testing.assert_allclose(metrics["Losses/GAIL KL Loss"], kl, atol=1e-4)
    np.testing.assert_allclose(loss - rest, beta * (kl - 0.5), atol=1e-4)
    np.testing.assert_allclose(model.beta.numpy(), next_beta, atol=1e-7)


def test_only_the_expert_moves_the_normalizer(tmp_path):
    signal = make_gail(tmp_path, experience(around=5.0))

    signal.adapt(experience(around=-100.0))

    mean = signal.variables()["rewards/gail/preprocessor/normalizer_0/mean"]
    np.testing.assert_allclose(mean, [5, 5, 5], atol=0.2)


def test_the_expert_is_drawn_from_whole_steps_in_the_policys_units(tmp_path):
    table = experience(LINE, episodes=2, length=2)
    place = np.arange(6, dtype=np.float32)[:, np.newaxis]
    table = with_rows(table, observations=(place, place), continuous_actions=place / 10)
    expert = make_gail(tmp_path, table, LINE, network_settings={}).model.expert

    drawn = expert.draw(100, SEED)

    places = drawn.observations[0].numpy()
    assert set(places.ravel()) == {0, 1, 3, 4}
    np.testing.assert_allclose(drawn.continuous_actions, 3 * places / 10, rtol=1e-6)
    np.testing.assert_array_equal(drawn.terminated, np.isin(places[:, 0], [1, 4]))
