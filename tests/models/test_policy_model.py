import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.data.specs import ActionSpec, SensorSpec
from kerasrl.envs.spaces import describe_spaces
from kerasrl.models import PolicyModel
from kerasrl.settings import MemorySettings, Plugin
from tests.export.policies import disturb, make_policy, random_observations


def test_gradients_reach_the_observation_through_the_normalizer():
    policy = make_policy([SensorSpec("x", (1,))], ActionSpec(1), normalize=True, activation="relu")
    for variable in policy.trainable_variables:
        variable.assign(np.full(variable.shape, 0.25 if len(variable.shape) == 2 else 0))
    policy.preprocessor.update([np.float32([[8], [12]])])
    observation = tf.constant([[11.0]])

    with tf.GradientTape() as tape:
        tape.watch(observation)
        action = PolicyModel(policy)(observation)

    # Eight units of 0.25 · 0.25, a deviation of √(4 + 1/2), and 3 for a bound.
    slope = 8 * 0.25 * 0.25 / 4.5**0.5 / 3
    np.testing.assert_allclose(action, [[slope * (11 - 10)]], rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(action, observation), [[slope]], rtol=1e-5)


def test_it_takes_the_environments_own_arrays_and_acts_alike_from_its_file(tmp_path):
    seen = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 20, 20), np.uint8),
        body=spaces.Box(-1, 1, (2, 2)),
        room=spaces.Discrete(3, start=1),
    )
    seen.seed(0)
    spec = describe_spaces(seen, spaces.Tuple([spaces.Box(0, 4, (2,)), spaces.Discrete(3)]))
    memory = MemorySettings(memory_size=4)
    policy = make_policy(spec.sensors, spec.actions, squashed=True, normalize=True, memory=memory)
    disturb(policy, np.random.default_rng(0))
    rows = [seen.sample(), seen.sample()]
    batch = {key: np.stack([row[key] for row in rows]) for key in seen}
    inputs = {"body_input": batch["body"], "memory": np.zeros((2, 4))} | batch
    model = PolicyModel(policy)

    outputs = model(inputs)
    model.save(tmp_path / "policy.keras")
    loaded = kerasrl.load_policy(tmp_path / "policy.keras")

    probabilities = loaded.distribution(batch).probabilities
    np.testing.assert_allclose(probabilities, outputs["probabilities"], atol=1e-6)
    continuous, choices = loaded.act(batch)
    np.testing.assert_allclose(continuous, outputs["continuous_actions"], atol=1e-6)
    assert choices.tolist() == probabilities.argmax(axis=1).tolist()
    later = model(inputs | {"memory": outputs["memory"].numpy()})["continuous_actions"]
    np.testing.assert_allclose(loaded.act(batch)[0], later, atol=1e-6)
    assert not np.allclose(later, continuous, atol=1e-4)


def test_a_unity_behaviors_inputs_are_in_the_games_order():
    sensors = [SensorSpec("others", (3, 2), position=1), SensorSpec("own", (4,), position=0)]
    policy = make_policy(sensors, ActionSpec(branches=(2, 3)))
    others, own = random_observations(policy.spec, 2, np.random.default_rng(0))

    outputs = PolicyModel(policy)([own, others])

    for index, logits in enumerate(policy([others, own])[0].logits):
        np.testing.assert_allclose(outputs[f"probabilities_{index}"], tf.nn.softmax(logits), 1e-5)


def test_a_file_imports_no_encoder_unless_it_is_trusted(tmp_path, monkeypatch):
    encoders = {"vector": Plugin(import_path="tests.export.policies:gelu_encoder")}
    model, path = PolicyModel(make_policy(encoders=encoders)), tmp_path / "own.keras"
    model.save(path)
    monkeypatch.setattr("kerasrl.system.plugins._trusted", set())

    with pytest.raises(kerasrl.KerasRLError, match=r"would run .tests\.export.*kerasrl\.trust"):
        kerasrl.load_policy(path)
    observations = np.ones((1, 5))
    loaded = keras.saving.load_model(path, safe_mode=False)
    np.testing.assert_array_equal(loaded(observations), model(observations))
