"""What `kerasrl-train` charts after a resume, and which model it names at its end."""

import re

import gymnasium
import numpy as np
import pytest

import kerasrl
from kerasrl.store.finding import find_checkpoint
from tests.player.launch import ROOT
from tests.reliability.commands import RUN, behavior, toy, train

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)


def test_a_summary_that_is_due_just_after_a_resume_joins_the_next():
    config = toy({"A": behavior(summary_freq=100, hyperparameters={"buffer_size": 2048})})
    train(config, "--max-steps", "96")
    assert train(config, "--resume", "--max-steps", "200").steps("A") == [200]


def test_a_clone_that_overfits_ships_its_best_by_validation():
    """The expert's choices are random, so all that can be learned is the episodes by heart."""
    rng, game = np.random.default_rng(0), gymnasium.make("CartPole-v1")
    with kerasrl.DemoWriter.for_spaces(
        "noise.demo", game.observation_space, game.action_space
    ) as demo:
        for _ in range(20):
            demo.begin_episode(rng.normal(size=4).astype(np.float32))
            for step in range(4):
                observation = rng.normal(size=4).astype(np.float32)
                demo.add_step(rng.integers(2), observation, 0.0, step == 3, False)
    clone = {"trainer_type": "bc", "demo_path": "noise.demo", "max_steps": 16_000}
    sizes = {"batch_size": 64, "batches_per_epoch": 25, "learning_rate": 0.01}
    clone["hyperparameters"] = sizes | {"validation_share": 0.4}

    output = train({"behaviors": {"A": clone | {"summary_freq": 1600}}}).output

    losses = [float(loss) for loss in re.findall(r"Validation Loss: (\d+\.\d+)", output)]
    (shipped,) = re.findall(r"A-best\.onnx\n  Validation loss: (\S+) \+/- \S+ over 8 held", output)
    assert float(shipped) == pytest.approx(min(losses), abs=1e-3)
    assert find_checkpoint(RUN, None, best=True).step == 1600 * (np.argmin(losses) + 1)
    assert "only overfit" in output
    assert "To train on" not in output
