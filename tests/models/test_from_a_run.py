import gc
import os
import shutil

import keras
import numpy as np
import pytest

import kerasrl
from kerasrl.run.trainer import Trainer

BATCH = np.random.default_rng(0).normal(0, 0.2, (32, 4)).astype(np.float32)
BEHAVIOR = {
    "trainer_type": "ppo",
    "hyperparameters": {"batch_size": 32, "buffer_size": 64, "learning_rate": 0.01},
    "network_settings": {"hidden_units": 8, "num_layers": 1, "normalize": True},
    "time_horizon": 8,
    "max_steps": 400,
    "summary_freq": 200,
    "checkpoint_interval": 200,
}


def count_trainers():
    return sum(type(thing) is Trainer for thing in gc.get_objects())


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_callback_and_then_the_runs_files_hand_over_the_same_policies(tmp_path):
    seen = []

    def look(summary, policy):
        probabilities = policy.distribution(BATCH).probabilities
        seen.append((policy.act(BATCH), probabilities, policy.values(BATCH), policy.keras_model()))

    before = count_trainers()
    result = kerasrl.train(
        {"default_settings": BEHAVIOR}, "CartPole-v1", results_dir=tmp_path, callback=look, seed=1
    )
    assert count_trainers() <= before

    final = result.behaviors["CartPole-v1"]
    numbered = result.path / "CartPole-v1" / "CartPole-v1-200.onnx"
    assert not np.allclose(seen[0][1], seen[1][1], atol=1e-3)
    for path, index in (numbered, 0), (result.path, 1), (final.saved_model, 1):
        policy, (actions, probabilities, values, model) = kerasrl.load_policy(path), seen[index]
        np.testing.assert_array_equal(policy.act(BATCH), actions)
        np.testing.assert_allclose(policy.distribution(BATCH).probabilities, probabilities, 1e-5)
        np.testing.assert_allclose(policy.values(BATCH), values, 1e-5)
        np.testing.assert_allclose(model(BATCH), probabilities, 1e-5)

    # Fine-tuning teaches the copy to push left, and leaves the normalizer and the run alone.
    model = policy.keras_model()
    statistics = [weight.numpy() for weight in model.non_trainable_weights]
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    model.fit(BATCH, np.zeros(32), batch_size=4, epochs=3, verbose=0)
    assert np.min(model(BATCH)[:, 0]) > 0.9
    np.testing.assert_equal([weight.numpy() for weight in model.non_trainable_weights], statistics)
    np.testing.assert_allclose(policy.distribution(BATCH).probabilities, probabilities, 1e-5)

    with pytest.raises(kerasrl.KerasRLError, match=r"checkpoint of its step \d+ is not beside it"):
        kerasrl.load_policy(shutil.copy(final.onnx, tmp_path)).keras_model()
    outdated = kerasrl.load_policy(final.onnx)
    os.utime(final.onnx, (0, 0))
    with pytest.raises(kerasrl.KerasRLError, match="has been replaced"):
        outdated.values(BATCH)
