"""Sampling cannot be seeded here, so every tolerance is at least six standard errors."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec
from kerasrl.export.runtimes import load_model
from tests.export.policies import export, make_policy, run_onnx

pytestmark = pytest.mark.slow

ROWS = 40_000
PROBABILITIES = np.array([0.2, 0.3, 0.5])
MEAN, DEVIATION = np.array([0.3, -0.6]), np.array([0.2, 0.4])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Zeros in give zero features, so the head's biases are its outputs."""
    tf.random.set_seed(7)  # As a user's script might have.
    try:
        policy = make_policy(actions=ActionSpec(2, (3, 3)))
        policy.head.mean.bias.assign(MEAN)
        policy.head.log_std.assign(np.log(DEVIATION))
        policy.head.choices.bias.assign(np.log(np.tile(PROBABILITIES, 2)))
        yield export(policy, tmp_path_factory.mktemp("sampling"))
    finally:
        tf.random.set_seed(None)


@pytest.fixture(params=["onnx", "version"])
def path(request, exported):
    return getattr(exported, request.param)


def draw(model, mask=None):
    masks = None if mask is None else np.tile(np.array(mask, bool), (ROWS, 1))
    observations = [np.zeros((ROWS, 5), np.float32)]
    return model.act(observations, masks, np.zeros((ROWS, 0)), sample=True)[0]


def joint_frequencies(choices):
    return np.bincount(choices[:, 0] * 3 + choices[:, 1], minlength=9).reshape(3, 3) / ROWS


def test_continuous_actions_are_independent_gaussians(path):
    noise = (draw(load_model(path)).continuous * 3 - MEAN) / DEVIATION

    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.035)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(2), atol=0.05)
    np.testing.assert_allclose((np.abs(noise) < 1).mean(axis=0), 0.6827, atol=0.016)


def test_equal_branches_are_drawn_independently(path):
    frequencies = joint_frequencies(draw(load_model(path)).discrete)
    np.testing.assert_allclose(frequencies, np.outer(PROBABILITIES, PROBABILITIES), atol=0.015)


def test_the_files_own_branches_are_drawn_independently(exported):
    inputs = {
        "obs_0": np.zeros((ROWS, 5), np.float32),
        "action_masks": np.ones((ROWS, 6), np.float32),
    }
    frequencies = joint_frequencies(run_onnx(exported.onnx, inputs)["discrete_actions"])
    np.testing.assert_allclose(frequencies, np.outer(PROBABILITIES, PROBABILITIES), atol=0.015)


def test_masks_hold_and_the_rest_shares_their_chance(path):
    frequencies = joint_frequencies(draw(load_model(path), [1, 1, 0, 0, 1, 0]).discrete)

    assert np.argwhere(frequencies).tolist() == [[0, 1], [1, 1]]
    np.testing.assert_allclose(frequencies[:2, 1], [0.2 / 0.5, 0.3 / 0.5], atol=0.017)


def test_a_mask_that_forbids_everything_still_gives_choices(path):
    choices = draw(load_model(path), [0] * 6).discrete
    assert set(choices.flat) <= {0, 1, 2}


def test_no_call_and_no_load_repeats_its_noise(path):
    model = load_model(path)
    first, second_call, second_load = draw(model), draw(model), draw(load_model(path))

    for other in (second_call, second_load):
        assert (first.continuous == other.continuous).mean() < 0.01
        # Independent draws match with a chance of 0.2² + 0.3² + 0.5².
        assert (first.discrete == other.discrete).mean() < 0.9
