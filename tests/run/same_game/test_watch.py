"""Whole runs that are resumed in an edited game."""

import logging
import shutil

import gymnasium
import numpy as np
import pytest

import kerasrl
from kerasrl.run.same_game import comparison

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]

STEPS = 1500
BEHAVIORS = {
    "ppo": {"hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3}},
    "auto": {
        "hyperparameters": {"buffer_init_steps": 300, "steps_per_update": 8, "critic_units": 32}
    },
}


class Doors(gymnasium.Env):
    """Ten choices between two doors, which pay a tenth of `pays` each time."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(2)
    pays = (1.0, 0.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.pays[action] / 10, self.time == 10, False, {}

    def observe(self):
        return np.array([self.time / 10, self.np_random.random()], np.float32)


def train(folder, trainer, steps, **checkpoint_settings):
    common = {"summary_freq": 500, "max_steps": steps, "network_settings": {"hidden_units": 16}}
    config = {
        "behaviors": {"Doors": {"trainer_type": trainer} | BEHAVIORS[trainer] | common},
        "env_settings": {"num_areas": 8},
        "checkpoint_settings": checkpoint_settings,
    }
    return kerasrl.train(config, Doors, results_dir=folder, run_id="run", seed=1).behaviors["Doors"]


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    return tmp_path_factory.mktemp("first")


@pytest.fixture
def resume(first_runs, tmp_path, caplog, monkeypatch):
    """Resumes a copy of a run that has learned to take the first door."""

    def resume(trainer, pays, steps, **checkpoint_settings):
        if not (first_runs / trainer).exists():
            assert train(first_runs / trainer, trainer, STEPS).best_reward > 0.6
        shutil.copytree(first_runs / trainer, tmp_path / trainer)
        monkeypatch.setattr(Doors, "pays", pays)
        caplog.clear()
        return train(tmp_path / trainer, trainer, STEPS + steps, resume=True, **checkpoint_settings)

    logger = logging.getLogger("kerasrl")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)
    return resume


# Random play earns 0.25, and the old policy less.
@pytest.mark.parametrize(("trainer", "least"), [("ppo", 0.25), ("auto", 0.4)])
def test_edited_rewards_are_learned_and_the_old_best_is_kept(resume, trainer, least, caplog):
    result = resume(trainer, (0.0, 0.5), 4000)

    assert caplog.text.count("The game's rewards have changed") == 1
    assert "collapsed" not in caplog.text
    assert least < result.score.mean <= 0.5 + 1e-6
    assert result.best_reward <= 0.5 + 1e-6
    assert [path.exists() for path in result.kept_onnx] == [True]


@pytest.mark.parametrize(
    ("pays", "answer", "is_changed"),
    [((1.0, 0.0), "auto", False), ((1.0, 0.0), "yes", True), ((0.0, 0.5), "no", False)],
)
def test_the_flag_states_the_answer(resume, pays, answer, is_changed, caplog):
    result = resume("ppo", pays, 600, game_changed=answer)

    assert ("best model anew" in caplog.text) == bool(result.kept_onnx) == is_changed


def test_a_failed_comparison_costs_the_run_nothing(resume, caplog, monkeypatch):
    monkeypatch.setattr(comparison, "rewards_differ", lambda *_, **__: 1 / 0)

    assert resume("ppo", (1.0, 0.0), 600).step >= STEPS + 600
    assert caplog.text.count("could not be compared") == 1
