"""Weights are set by their names in a real learner, so that the answers follow on paper."""

import math

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import ModelError
from kerasrl.export.trained_policy import TrainedPolicy
from kerasrl.models.networks import KerasNetworks
from kerasrl.networks.variables import named_variables
from tests.learners.bench import MEMORY, behavior, make_setup

BATCH = np.float32([[1, 2], [3, 4], [5, 6]])
CHOICES, TORQUE = spaces.Discrete(2), spaces.Box(0, 12, (1,))


def policy_of(settings, actions, weights):
    """Every weight is 0 but those given."""
    setup = make_setup(settings, describe_spaces(spaces.Box(-9, 9, (2,)), actions))
    variables = named_variables(setup.policy, "policy")
    variables |= settings.algorithm.make_learner(setup).variables()
    for name, variable in variables.items():
        value = np.broadcast_to(weights.pop(name, 0), variable.shape)
        variable.assign(value.astype(variable.dtype.as_numpy_dtype))
    assert not weights, list(variables)
    networks = KerasNetworks(setup.policy, settings, variables)
    return TrainedPolicy(networks, lambda: networks)


def test_probabilities_are_those_that_actions_are_drawn_with_and_obey_masks():
    weights = {"policy/head/choices/bias": np.log([1, 2, 5])}
    policy = policy_of(behavior("ppo"), spaces.Discrete(3, start=1), weights)
    info = {"action_mask": np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0]])}

    expected = [[1 / 8, 2 / 8, 5 / 8], [1 / 3, 2 / 3, 0], [1, 0, 0]]
    np.testing.assert_allclose(policy.distribution(BATCH, info).probabilities, expected, atol=1e-6)
    assert policy.distribution(BATCH[0]).probabilities.shape == (1, 3)
    assert policy.act(BATCH, info).tolist() == [3, 2, 1]
    policy._networks._rng = np.random.default_rng(0)
    drawn = policy.act(np.zeros((4000, 2)), sample=True)
    np.testing.assert_allclose(np.bincount(drawn)[1:] / 4000, expected[0], atol=0.03)


def test_a_gaussian_is_told_in_the_environments_units():
    weights = {"policy/head/mean/bias": 1.0, "policy/head/log_std": math.log(0.25)}
    policy = policy_of(behavior("ppo"), TORQUE, weights)

    # -3 to 3 becomes 0 to 12: twice as wide, around 6.
    probabilities, mean, std = policy.distribution(BATCH)
    assert probabilities.shape == (3, 0)
    np.testing.assert_allclose([mean, std], [np.full((3, 1), 8), np.full((3, 1), 0.5)], 1e-6)
    np.testing.assert_allclose(policy.act(BATCH), mean)


@pytest.mark.parametrize("shared", [False, True])
def test_ppos_value_is_in_the_units_of_the_rewards(shared):
    network = {"hidden_units": 1, "activation": "relu"}
    settings = behavior("ppo", network, shared_critic=shared, scale_rewards=True)
    weights = {
        f"{'policy' if shared else 'critic'}/body/dense_0/kernel": 1,
        "critic/heads/extrinsic/kernel": 2,
        "rewards/extrinsic/returns/variance": 25,
    }
    values = policy_of(settings, CHOICES, weights).values(BATCH)
    np.testing.assert_allclose(values, BATCH.sum(axis=1) * 2 * 5)


def test_sacs_value_is_the_lower_twins_for_the_likeliest_allowed_choice():
    weights = {
        "policy/head/choices/bias": [0, 1],
        "q1/heads/extrinsic/bias": [3, 8],
        "q2/heads/extrinsic/bias": [4, 7],
    }
    policy = policy_of(behavior("sac", buffer_size=200), CHOICES, weights)
    masks = {"action_mask": np.array([[1, 1], [1, 0], [0, 1]])}
    np.testing.assert_allclose(policy.values(BATCH, masks), [7, 3, 7])


@pytest.mark.parametrize("network", [None, MEMORY])
def test_autos_value_is_the_center_of_its_bin_times_the_scale_of_returns(network):
    logits = np.zeros((3, 51))  # The state's, and then each choice's.
    logits[1, 0] = logits[2, 50] = 100
    weights = {
        "policy/head/choices/bias": [0, 1],
        "critics/bias": logits.ravel(),
        "returns/variance": 9,
    }
    policy = policy_of(behavior("auto", network, buffer_size=200), CHOICES, weights)
    center = 6 - 6 / 51  # 51 bins cover ±6.
    values = policy.values(BATCH[:2], {"action_mask": np.array([[1, 1], [1, 0]])})
    np.testing.assert_allclose(values, [3 * center, -3 * center], rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (behavior("poca"), "poca gives no value"),
        (behavior("ppo", MEMORY), "a memory of its own"),
        (behavior("ppo"), "has no critic"),
        (None, "holds no critic"),
    ],
)
def test_where_there_is_no_value_the_reason_is_given(settings, complaint):
    spec = describe_spaces(spaces.Box(-9, 9, (2,)), CHOICES)
    networks = KerasNetworks(make_setup(settings or behavior("ppo"), spec).policy, settings)
    with pytest.raises(ModelError, match=complaint):
        TrainedPolicy(networks, lambda: networks).values(BATCH)
