import pytest

import kerasrl
from kerasrl.cli.main import main

pytestmark = pytest.mark.slow

CONFIG = """
env_settings: {env_path: "gym:tests.tasks:Quiz-v0", num_areas: 8, seed: 1}
default_settings:
  trainer_type: ppo
  hyperparameters: {beta: 0.01}
  network_settings: {hidden_units: 16}
  summary_freq: 256
  max_steps: 20000
  stop_on_plateau: true
"""


def test_a_switched_run_ends_at_its_plateau_and_a_resume_knows(tmp_path, capsys):
    config, results = tmp_path / "config.yaml", tmp_path / "results"
    config.write_text(CONFIG)
    command = ["train", str(config), "--results-dir", str(results), "--trainer", "auto"]
    assert main(command) == 0
    said = capsys.readouterr().out
    assert said.count("has stopped rising") == 1
    assert "turn off stop_on_plateau, then: kerasrl-train" in said

    again = {"results_dir": results, "resume": True, "trainer": "auto"}
    result = kerasrl.train(config, **again)
    (ended,) = result.behaviors.values()
    assert "This run is finished" in capsys.readouterr().err
    assert ended.reached_plateau
    assert not result.was_stopped
    assert ended.mean_reward > 0.9  # Guessing earns 0.5.

    config.write_text(CONFIG.replace("true", "false"))
    (went_on,) = kerasrl.train(config, **again, max_steps=ended.step + 256).behaviors.values()
    assert went_on.step >= ended.step + 256
    assert not went_on.reached_plateau
    assert "no replay" not in capsys.readouterr().out
