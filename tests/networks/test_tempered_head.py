import numpy as np
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.networks.policy import Policy
from kerasrl.networks.rescaling import convert_gaussian_head
from kerasrl.networks.variables import named_variables
from kerasrl.settings import NetworkSettings

SPEC = BehaviorSpec((SensorSpec("row", (3,)),), ActionSpec(2, (3,)))
SETTINGS = NetworkSettings(hidden_units=8)
ROWS = [tf.constant(np.random.default_rng(0).normal(0, 20, (200, 3)), tf.float32)]


def test_temperatures_narrow_the_exported_distribution_and_not_the_trained_one():
    policy = Policy(SPEC, SETTINGS, head="tempered", seed=0)
    features, masks = tf.ones([1, 8]), tf.constant([[1.0, 1, 0]])
    before = policy.head(features, masks)

    policy.head.temperatures.assign([0.1, 0.5])

    shipped, trained = (policy.head(features, masks, tempered=x) for x in (True, False))
    np.testing.assert_allclose(np.exp(shipped.log_std), 0.1 * np.exp(before.log_std), rtol=1e-5)
    np.testing.assert_allclose(shipped.choice_logits, before.choice_logits * [2, 2, 1], rtol=1e-5)
    np.testing.assert_array_equal(trained.log_std, before.log_std)
    np.testing.assert_array_equal(trained.choice_logits, before.choice_logits)


def test_a_gaussian_head_acts_as_it_did_up_to_its_bounds():
    old, new = (Policy(SPEC, SETTINGS, head=head, seed=0) for head in ("gaussian", "tempered"))
    values = {name: x.numpy() for name, x in named_variables(old, "policy").items()}

    converted = convert_gaussian_head(values, SPEC.actions, old.action_limit, new, [0, 1])
    for name, value in converted.items():
        named_variables(new, "policy")[name].assign(value)

    noise = tf.constant(np.random.default_rng(1).normal(size=(200, 2)), tf.float32)
    expected, found = (x.to_environment(x(ROWS)[0].sample_continuous(noise)[0]) for x in (old, new))
    assert 0.05 < np.mean(np.abs(expected) == 1) < 0.95
    np.testing.assert_allclose(found, expected, atol=0.006)
