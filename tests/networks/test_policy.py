import math

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.networks.critics import Critic, ValueHeads
from kerasrl.networks.distributions import ActionDistribution, Branches
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables
from kerasrl.settings import MemorySettings, NetworkSettings
from tests.networks.examples import CAMERA, ENTITIES, GOAL, VECTOR, random_observations, randomize

SENSORS = (CAMERA, GOAL, ENTITIES, VECTOR)


def make_policy(actions, *, sensors=(VECTOR,), squashed=False, seed=0, **settings):
    spec = BehaviorSpec(sensors, actions)
    return Policy(
        spec, NetworkSettings(**settings), head="squashed" if squashed else "gaussian", seed=seed
    )


def values_of(model):
    return {name[1:]: value.numpy() for name, value in named_variables(model, "").items()}


def full_policy(**options):
    memory = MemorySettings(memory_size=128)
    actions = ActionSpec(40, (40,))
    return make_policy(
        actions, sensors=SENSORS, hidden_units=64, normalize=True, memory=memory, **options
    )


def test_initial_weights_have_the_spread_that_configs_were_tuned_for():
    values = values_of(full_policy(squashed=True))
    deviations = {
        "body/dense_0/kernel": 1 / math.sqrt(64 + 2 + 5 + 128),
        "body/encoder/sensor_0/dense/kernel": 1.41 / math.sqrt(1 * 2 * 32),
        "body/encoder/entities/context/kernel": math.sqrt(0.125 / 128),
        "body/encoder/entities/attention/key/kernel": math.sqrt(0.125 / 128),
        "body/hyper/dense_1/kernel": 1 / 8,
        "head/mean/kernel": 0.2 / 8,
        "head/log_std/kernel": 0.2 / 8,
        "head/choices/kernel": 0.1 / 8,
    }
    for name, deviation in deviations.items():
        assert values[name].std() == pytest.approx(deviation, rel=0.05), name
        assert np.abs(values[name]).max() > 2.5 * deviation, "not truncated"
    bounds = {
        "body/encoder/sensor_0/conv_0/kernel": 1 / math.sqrt(8 * 8 * 3),
        "body/encoder/sensor_0/conv_1/bias": 1 / math.sqrt(4 * 4 * 16),
        "body/hyper/generator/kernel": 1 / 64,
        "body/memory/kernel": math.sqrt(6 / (64 + 64)),
        "body/memory/recurrent_kernel": math.sqrt(6 / (64 + 64)),
    }
    for name, bound in bounds.items():
        assert 0.85 * bound < np.abs(values[name]).max() <= bound * 1.0001, name
    np.testing.assert_array_equal(values.pop("body/memory/bias"), np.repeat([0, 2, 0, 0], 64))
    assert not any(values[n].any() for n in values if n.endswith("bias") and "conv" not in n)


def test_orthogonal_initialization_has_its_gains():
    values = values_of(full_policy(initialization="orthogonal"))
    critic = Critic((VECTOR,), NetworkSettings(initialization="orthogonal"), ["a"], seed=0)
    values["value"] = values_of(critic)["heads/a/kernel"]
    convolution = "body/encoder/sensor_0/conv_0"
    gains = {"body/dense_0/kernel": 2**0.5, f"{convolution}/kernel": 2**0.5, "value": 1}
    for name, gain in (gains | {"head/mean/kernel": 0.01, "head/choices/kernel": 0.01}).items():
        matrix = values[name].reshape(-1, values[name].shape[-1])
        np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), gain, rtol=1e-4)
    assert not values[f"{convolution}/bias"].any()


def test_the_seed_fixes_every_weight_and_names_cover_every_variable():
    policy = full_policy()
    first, again, other = (
        values_of(policy),
        values_of(full_policy()),
        values_of(full_policy(seed=1)),
    )
    assert len(first) == len(policy.variables)
    np.testing.assert_equal(first, again)
    assert all((first[name] != other[name]).any() for name in first if name.endswith("kernel"))
    for name, variable in named_variables(policy, "policy").items():
        assert variable.trainable == ("preprocessor" not in name)


@pytest.mark.parametrize("squashed", [False, True])
@pytest.mark.parametrize("log_std", [0.0, -1.0])
def test_fresh_entropy_is_one_gaussians_plus_that_of_each_branchs_allowed_choices(
    squashed, log_std
):
    policy = make_policy(ActionSpec(3, (3, 2)), squashed=squashed, initial_log_std=log_std)
    distribution, _ = policy([np.zeros((1, 5), np.float32)], np.float32([[1, 1, 1, 0, 1]]))
    np.testing.assert_allclose(distribution.entropy(), [1.4189 + log_std + math.log(3)], atol=1e-4)
    np.testing.assert_array_equal(distribution.logits[1], [[-1e8, 0]])


def test_log_probabilities_and_their_slopes():
    mean, log_std = tf.Variable([[1.0]]), tf.Variable([[math.log(2)]])
    with tf.GradientTape() as tape:
        distribution = ActionDistribution(mean, log_std, tf.math.log([[1.0, 3.0]]), Branches([2]))
        log_probs = distribution.log_probs(tf.constant([[5.0]]), tf.constant([[1]]))
    # Two deviations out: -z²/2 - ln σ - ln √2π, with slopes z/σ and z² - 1.
    expected = [[-2 - math.log(2) - 0.918939, math.log(0.75)]]
    np.testing.assert_allclose(log_probs, expected, atol=1e-5)
    np.testing.assert_allclose(tape.gradient(log_probs, [mean, log_std]), [[[1]], [[3]]], atol=1e-5)


def test_squashing_corrects_the_density_and_stays_finite_at_the_bounds():
    distribution = ActionDistribution(
        tf.constant([[0.5, 30]]), tf.zeros([1, 2]), tf.zeros([1, 0]), Branches([]), squashed=True
    )
    actions, densities = distribution.sample_continuous(tf.constant([[1.0, 0]]))
    np.testing.assert_allclose(actions, [[math.tanh(1.5), 1]], 1e-6)
    # Far out, 1 - tanh²(x) is 4 exp(-2x).
    expected = [-0.5 - math.log(1 - math.tanh(1.5) ** 2), 60 - math.log(4)]
    np.testing.assert_allclose(densities[0] + 0.918939, expected, atol=1e-4)
    recomputed = distribution.log_probs(actions, tf.zeros([1, 0], tf.int32)).numpy()
    assert recomputed[0, 0] == pytest.approx(float(densities[0, 0]), abs=1e-4)
    assert np.isfinite(recomputed).all()


def test_a_squashed_head_bounds_its_log_deviation():
    head = make_policy(ActionSpec(2), squashed=True).head
    head.log_std.bias.assign([-50, 50])
    np.testing.assert_array_equal(head(tf.zeros([1, 128])).log_std, [[-20, 2]])


@pytest.mark.parametrize(
    ("options", "limit"), [({}, 3), ({"squashed": True}, 1), ({"unscaled_actions": True}, 1)]
)
def test_the_action_limit_reaches_the_environments_bounds(options, limit):
    policy = make_policy(ActionSpec(2, low=(0, -math.inf), high=(10, math.inf)), **options)
    actions = np.float32([[-limit, 7], [limit / 2, -7], [9, 0]])
    sent = policy.to_environment(tf.constant(actions)).numpy()
    np.testing.assert_allclose(sent, [[0, 7], [7.5, -7], [10, 0]], atol=1e-6)
    np.testing.assert_allclose(policy.from_environment(sent[:2]), actions[:2], atol=1e-6)


def test_each_stream_has_a_head_named_after_it():
    critic = Critic((VECTOR,), NetworkSettings(), ["extrinsic", "my signal/2"], seed=0)
    weights = randomize(critic)
    observations = random_observations((VECTOR,), 3)
    features = critic.body(observations)[0].numpy()
    expected = features @ weights["heads/my.signal.2/kernel"] + weights["heads/my.signal.2/bias"]
    np.testing.assert_allclose(tf.function(critic)(observations)[0][:, 1:], expected, atol=1e-5)
    assert ValueHeads(128, ["a", "b"], seed=0, units=5)(features).shape == (3, 2, 5)
