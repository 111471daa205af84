import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

import kerasrl
from kerasrl.cli.main import main

ID = "tests/LitCorner-v0"


def boards(corners):
    """Code 2 lies in the upper left cell for corner 0, and in the lower right for 1."""
    cells = np.zeros((len(corners), 4, 4, 2), np.uint8)
    cells[np.arange(len(corners)), 3 * corners, 3 * corners, 0] = 2
    return cells


class LitCorner(VectorEnv):
    """Naming the corner pays 1, and ends the episode. The step that resets pays -100."""

    single_observation_space = spaces.Box(0, 255, (4, 4, 2), np.uint8)
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.over = np.zeros(self.num_envs, bool)
        self.corners = self.np_random.integers(2, size=self.num_envs)
        return boards(self.corners), {}

    def step(self, actions):
        rewards = np.where(self.over, -100, actions == self.corners)
        self.over = ~self.over
        self.corners = self.np_random.integers(2, size=self.num_envs)
        return boards(self.corners), rewards, self.over, np.zeros_like(self.over), {}


@pytest.mark.slow
def test_a_vector_of_grids_is_learned_exported_and_evaluated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    spec = gymnasium.envs.registration.EnvSpec(ID, vector_entry_point=LitCorner)
    monkeypatch.setitem(gymnasium.registry, ID, spec)
    behavior = {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 64, "buffer_size": 128, "learning_rate": 0.01},
        "network_settings": {"vis_encode_type": "grid", "hidden_units": 16, "num_layers": 1},
        "max_steps": 1500,
        "summary_freq": 500,
    }
    config = {"env_settings": {"vectorized": True, "num_areas": 32}, "behaviors": {ID: behavior}}
    run = kerasrl.train(config, env=ID, seed=1)

    (result,) = run.behaviors.values()
    assert result.mean_reward > 0.9  # Guessing earns 0.5.
    policy = kerasrl.load_policy(result.onnx)
    assert [policy.act(board) for board in boards(np.array([0, 1]))] == [0, 1]
    capsys.readouterr()
    assert (
        main(["evaluate", str(run.path), "--env", f"gym:{ID}", "--episodes", "10", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["mean_reward"] == 1
