"""A model that a plug-in learner trained plays without the plug-in."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

from kerasrl.cli.main import main
from kerasrl.envs.spaces import describe_spaces
from tests.export.linear_models import write_linear_model

PLUGIN = "leaves_a_mark:Learner"
GAME = "gym:MountainCar-v0"  # It pays -1 a step, and standing still never ends it.
TASK = {"env_settings": {"env_path": GAME, "env_kwargs": {"max_episode_steps": 7}}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def write_run(sections):
    Path("run").mkdir()
    Path("run/configuration.yaml").write_text(yaml.safe_dump({**TASK, **sections}))
    spec = describe_spaces(gymnasium.spaces.Box(-2, 2, (2,)), gymnasium.spaces.Discrete(3))
    write_linear_model(Path("run/Linear.onnx"), np.zeros((2, 3)), spec=spec)


@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize(
    "sections",
    [
        {"behaviors": {"Linear": {"trainer_type": PLUGIN, "hyperparameters": {"its_own": 1}}}},
        {"default_settings": {"trainer_type": PLUGIN}},
        {"behaviors": {"Linear": {"trainer": PLUGIN}}},
        {"Linear": {"trainer": PLUGIN}},
    ],
    ids=["behavior", "defaults", "old behavior", "oldest behavior"],
)
def test_the_runs_task_is_played_and_its_learner_is_not_imported(capsys, sections, is_installed):
    write_run(sections)
    if is_installed:
        Path("leaves_a_mark.py").write_text("open('mark', 'w').close()")

    for where in (["--env", GAME], ["--config", "run/configuration.yaml"]):
        assert main(["evaluate", "run", "--episodes=1", "--json", *where]) == 0
        assert yaml.safe_load(capsys.readouterr().out)["mean_reward"] == -7
    assert main(["demo", "record", "run", "--episodes=1", "--output=a.demo", "--env", GAME]) == 0
    assert "mean reward -7.000" in capsys.readouterr().out
    assert not Path("mark").exists()


def test_a_misspelt_section_is_still_refused(capsys):
    write_run({})
    Path("other.yaml").write_text(f"env_setings:\n  env_path: {GAME}\n")
    assert main(["evaluate", "run", "--config", "other.yaml"]) == 2
    assert "other.yaml, line 1: env_setings is not a setting" in capsys.readouterr().err
