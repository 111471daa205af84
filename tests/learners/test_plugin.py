"""`trainer_type: module:Name`, by way of examples/dqn.py."""

from pathlib import Path

import attrs
import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from examples.dqn import DQN, QLearning
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import ConfigError, UserCodeError
from kerasrl.export.onnx_file import read_onnx
from kerasrl.export.unity_check import check_for_unity
from kerasrl.learners import ReplayBatch, from_replay
from kerasrl.settings import PPOSettings, load_settings
from tests.learners.bench import behavior, make_setup
from tests.reliability.commands import weights

ROOT = Path(__file__).resolve().parents[2]


class Broken(QLearning):
    def gradient_step(self, batch, learning_rate):
        raise ZeroDivisionError("in the step")


BROKEN = attrs.evolve(DQN, make_learner=from_replay(Broken))
WITHOUT_REPLAY_SETTINGS = attrs.evolve(DQN, settings=PPOSettings)


def config(trainer_type="examples.dqn:DQN", **hyperparameters):
    return {
        "default_settings": {
            "trainer_type": trainer_type,
            "hyperparameters": {"batch_size": 32, **hyperparameters},
            "network_settings": {"hidden_units": 16, "num_layers": 1, "normalize": True},
            "summary_freq": 500,
        },
        "env_settings": {"env_path": "gym:tests.tasks:Quiz-v0", "env_kwargs": {"masks": True}},
    }


def test_the_policy_picks_among_the_allowed_and_the_target_network_rates_the_pick():
    spec = BehaviorSpec((SensorSpec("state", (1,)),), ActionSpec(0, (3,)))
    kerasrl.trust("examples.dqn:DQN")
    rule = QLearning(make_setup(behavior("examples.dqn:DQN", tau=0.25), spec))
    for network, values in (rule.policy, [1.0, 2.0, 9.0]), (rule.target, [7.0, 4.0, 5.0]):
        network.head.choices.kernel.assign(tf.zeros([8, 3]))
        network.head.choices.bias.assign(values)
    states, masks = (tf.zeros([2, 1]),), tf.constant([[1.0, 1.0, 0.0]] * 2)
    batch = ReplayBatch(
        observations=states,
        action_masks=masks,
        continuous_actions=tf.zeros([2, 0]),
        discrete_actions=tf.constant([[0], [1]]),
        memory=tf.zeros([2, 0]),
        valid=tf.ones(2),
        rewards=tf.constant([[1.0], [1.5]]),
        discounts=tf.constant([[0.5], [0.0]]),
        next_observations=states,
        next_action_masks=masks,
        noise=tf.zeros([2, 2, 0]),
    )

    metrics = rule.gradient_step(batch, tf.constant(0.0))

    # Choice 2 is forbidden, so the policy picks 1, which the target network rates 4. The errors
    # are 1 − (1 + 0.5 · 4) = −2 and 2 − 1.5 = 0.5, and their Huber losses 1.5 and 0.125.
    assert metrics["Losses/Value Loss"].numpy() == pytest.approx((1.5 + 0.125) / 2, rel=1e-5)
    np.testing.assert_allclose(rule.target.head.choices.bias, [5.5, 3.5, 6.0])


@pytest.mark.slow
def test_it_learns_under_masks_resumes_and_exports_for_unity(tmp_path):
    given = config(learning_rate=0.01, exploration_steps=500, save_replay_buffer=True)
    summaries = []
    arguments = {"results_dir": tmp_path, "seed": 1, "callback": summaries.append}

    # The task raises an error at a forbidden choice.
    first = kerasrl.train(given, max_steps=1500, **arguments)
    before = weights(first.path)
    given["default_settings"]["hyperparameters"] |= {"learning_rate": 0, "tau": 1e-9}
    result = kerasrl.train(given, max_steps=2000, resume=True, **arguments)

    after = weights(result.path)
    for name in "policy/head/choices/kernel", "target/head/choices/kernel":
        np.testing.assert_allclose(after[name], before[name], atol=1e-5)
    assert after["optimizer/steps"] > before["optimizer/steps"] + 450  # It had its replay at once.
    assert "Losses/Value Loss" in summaries[-1].scalars
    # One decision in 20 is random, and more than half of those are wrong.
    assert 0.93 < summaries[-1].scalars["Environment/Cumulative Reward"] < 1
    model = result.behaviors["Quiz-v0"].onnx
    assert not check_for_unity(read_onnx(model)).problems
    policy, quiz = kerasrl.load_policy(model), gymnasium.make("Quiz-v0", masks=True).unwrapped
    for seed in range(20):
        assert quiz.step(policy.act(*quiz.reset(seed=seed), sample=True))[1] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            config("examples.dqnn:DQN"),
            "trainer_type is 'examples.dqnn:DQN', which cannot be loaded",
        ),
        (config("examples.dqn:QLearning"), "no kerasrl.Algorithm"),
        (config("dqn"), "module:Name"),
        (config(final_epsilonn=0.1), "Rename it to 'final_epsilon'"),
        (config(tau=0), r"hyperparameters\.tau is refused"),
        (config(batch_size=0), r"hyperparameters\.batch_size is 0, which is out of range"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(given, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(given)


def test_an_algorithm_may_refuse_a_behaviors_other_settings():
    given = config()
    given["default_settings"]["network_settings"]["memory"] = {"sequence_length": 4}

    with pytest.raises(ConfigError, match="DQN has no memory"):
        load_settings(given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("BROKEN", UserCodeError, r"(?s)The learner '.*:BROKEN' failed.*in the step"),
        ("WITHOUT_REPLAY_SETTINGS", ConfigError, "must extend kerasrl.settings.ReplaySettings"),
    ],
)
def test_a_fault_in_the_plug_in_is_reported_as_the_users(tmp_path, name, error, message):
    with pytest.raises(error, match=message):
        kerasrl.train(config(f"tests.learners.test_plugin:{name}"), results_dir=tmp_path)


def test_the_package_knows_nothing_of_the_example():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "kerasrl").rglob("*.py"))

    assert not any("dqn" in source.lower() for source in sources)
