import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image

import kerasrl
from kerasrl.cli.main import main
from tests.envs.toys import Counter
from tests.export.linear_models import write_linear_model

COUNTER = "pettingzoo:tests.cli.test_evaluate:Paid"


class Paid(Counter):
    """Also pays the parameter `bonus` at each step, and talks while it works."""

    def reset(self, *, seed=None, options=None):
        print("A new episode")
        self.bonus = options["environment_parameters"]["bonus"] if options else 0
        return super().reset()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.bonus, *rest


@pytest.fixture(autouse=True)
def _keep_logging_as_it_is(monkeypatch):
    monkeypatch.setattr("kerasrl.system.console.show_logs", lambda debug: None)


@pytest.fixture
def balancer(tmp_path):
    """Pushes the cart the way the pole falls, which keeps it up."""
    return write_linear_model(tmp_path / "Pole.onnx", [[0, 0.1], [0, 0.5], [0, 5], [0, 1]])


def report(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_an_onnx_file_is_played_without_tensorflow(balancer):
    arguments = ["evaluate", str(balancer), "--env", "gym:CartPole-v1", "--episodes=2", "--seed=1"]
    program = f"import sys, kerasrl.cli.main as m; m.main({arguments}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    line, _, modules = done.stdout.splitlines()
    assert line == (
        "CartPole-v1: mean reward 500.000 (95% interval 500.000 to 500.000), mean length 500.0, "
        "over 2 episodes"
    )
    assert not {"tensorflow", "keras"} & set(modules.split())


def test_python_gets_the_commands_result(tmp_path, capsys):
    coin = write_linear_model(tmp_path / "Coin.onnx", np.zeros((4, 2)))
    printed = report(capsys, coin, "--env=gym:CartPole-v1", "--episodes=9", "--sample", "--seed=1")
    for env in "CartPole-v1", lambda: gymnasium.make("CartPole-v1"):
        score = kerasrl.evaluate(coin, env, episodes=9, sample=True, seed=1).score
        assert (score.mean, score.episodes) == (printed["mean_reward"], 9)
        assert score.mean + score.margin == printed["confidence_interval"][1]


@pytest.mark.parametrize("wrong", [{"episodes": 0}, {"model": None}, {"num_areas": -1}])
def test_python_refuses_bad_arguments(balancer, wrong):
    with pytest.raises(kerasrl.KerasRLError, match=next(iter(wrong))):
        kerasrl.evaluate(**{"model": balancer, "env": "CartPole-v1"} | wrong)


def test_a_seed_fixes_the_sampled_actions(tmp_path, capsys):
    coin = write_linear_model(tmp_path / "Coin.onnx", np.zeros((4, 2)))
    flags = ["--env", "gym:CartPole-v1", "--episodes", 20, "--sample", "--seed"]
    first, again, other = (report(capsys, coin, *flags, seed) for seed in (1, 1, 2))
    assert first == again
    assert first["std_reward"] != other["std_reward"]


def test_a_run_that_tells_of_no_lesson_plays_its_task_at_the_last_one(tmp_path, capsys):
    model = write_linear_model(tmp_path / "run" / "Another.onnx", np.zeros((2, 3)))
    (tmp_path / "run" / "configuration.yaml").write_text(f"""
env_settings: {{env_path: "{COUNTER}", env_kwargs: {{length: 3}}}}
behaviors: {{Another: {{trainer_type: ppo}}}}
environment_parameters:
  bonus:
    curriculum:
      - name: Easy
        value: 100
        completion_criteria: {{measure: progress, behavior: Another, threshold: 0.5}}
      - {{name: Hard, value: 10}}
""")
    for path in (model, model.parent):
        result = report(capsys, path, "--env", COUNTER, "--episodes", 1)
        assert (result["mean_reward"], result["episodes"]) == (1 + 2 + 3 + 3 * 10, 1)
        assert result["confidence_interval"] is None
    assert main(["evaluate", str(model)]) == 2
    assert f"Add --env {COUNTER}" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_each_team_may_have_its_own_model(tmp_path, capsys):
    forward = write_linear_model(tmp_path / "a.onnx", np.zeros((18, 9)), bias=-np.arange(9))
    backward = write_linear_model(tmp_path / "b.onnx", np.zeros((18, 9)), bias=np.arange(9))
    config = tmp_path / "duel.yaml"
    config.write_text(
        "env_settings: {env_path: 'pettingzoo:tictactoe_v3', agents: {player_2: {team: 1}}}"
    )
    arguments = ["--config", config, "--model-for", f"player:1={backward}", "--num-areas", 2]
    result = report(capsys, forward, *arguments, "--episodes", 3)
    # Squares 0, 1, 2 against 8, 7.
    teams = [
        (t["team"], t["mean_reward"], t["mean_length"], t["episodes"]) for t in result["teams"]
    ]
    assert teams == [(0, 1, 3, 3), (1, -1, 2, 3)]
    assert (result["mean_reward"], result["episodes"]) == (0, 6)


@pytest.mark.parametrize("name", ["fall.gif", "fall.webp"])
def test_it_films_the_environments_own_picture(tmp_path, capsys, name):
    model = write_linear_model(tmp_path / "Left.onnx", np.zeros((4, 2)))
    arguments = ["--env", "gym:CartPole-v1", "--episodes", 1, "--video", tmp_path / name]
    result = report(capsys, model, *arguments, "--seed", 0)
    with Image.open(tmp_path / name) as film:
        assert film.size == (480, 320)
        assert 5 < film.n_frames <= result["mean_length"] + 1


def test_a_missing_model_is_reported_before_the_editor_is_awaited(tmp_path, capsys):
    assert main(["evaluate", str(tmp_path / "absent.onnx")]) == 2
    assert "no model at" in capsys.readouterr().err
