"""A model plays the task that it was trained on, or a warning says what differs."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

from kerasrl.cli.main import main
from kerasrl.envs.spaces import describe_spaces
from kerasrl.run.same_game.watch import describe_task
from kerasrl.settings import load_settings
from kerasrl.store.manifests import Entry, Manifest, write_manifest
from tests.cli.test_evaluate import COUNTER, Paid
from tests.export.linear_models import write_linear_model
from tests.player.launch import player_executable

SPEC = describe_spaces(Paid.observation_space, gymnasium.spaces.Discrete(3))
OTHER_TASK = "another task than it was trained on"
MODULE = "tests.cli.test_evaluate"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(
        gymnasium.registry, "Paid-v0", gymnasium.envs.registration.EnvSpec("Paid-v0", Paid)
    )


def write_run(env_path=COUNTER, *, parameter="bonus", values=(100, 10, 1), saves_task=True, **env):
    """A run that saved at step 5 in its first lesson, and at step 9 in its second of three."""
    criteria = {"measure": "progress", "behavior": "Linear", "threshold": 0.5}
    lessons = [
        {"name": name, "value": value, "completion_criteria": criteria}
        for name, value in zip(("Easy", "Fair", "Hard"), values, strict=True)
    ]
    del lessons[-1]["completion_criteria"]
    config = {
        "env_settings": {"env_path": env_path, **(env or {"env_kwargs": {"length": 3}})},
        "behaviors": {"Linear": {"trainer_type": "ppo"}},
        "environment_parameters": {parameter: {"curriculum": lessons}},
    }
    saves = Path("run/run_logs/saves")
    saves.mkdir(parents=True)
    Path("run/configuration.yaml").write_text(yaml.safe_dump(config))
    for number, step in enumerate((5, 9)):
        lesson = {"number": number, "name": lessons[number]["name"]}
        state = {"curriculum": {"lessons": {parameter: lesson}}}
        if saves_task:
            state["task"] = describe_task(load_settings(config), {parameter: number})
        place = {"folder": "Linear", "name": f"Linear-{step}", "serial": number, "step": step}
        rest = {"checksum": "", "reward": None, "time": 0, "is_numbered": True, "keep": 5}
        entry = Entry(**place, **rest, is_best=False)
        write_manifest(saves, Manifest(number, {"Linear": entry}), state)
    for name, step in {"Linear": 9, "Linear/Linear-5": 5, "Linear/Linear-7": 7}.items():
        write_linear_model(Path(f"run/{name}.onnx"), np.zeros((2, 3)), spec=SPEC, step=step)


def evaluate(capsys, model, *flags):
    assert main(["evaluate", model, "--episodes=1", "--json", *flags]) == 0
    output = capsys.readouterr()
    return json.loads(output.out)["mean_reward"], output.err


@pytest.mark.parametrize("saves_task", [False, True])
@pytest.mark.parametrize(
    ("model", "bonus"), [("run", 10), ("run/Linear.onnx", 10), ("run/Linear/Linear-5.onnx", 100)]
)
def test_a_model_plays_the_lesson_that_it_had_reached(capsys, model, bonus, saves_task):
    write_run(saves_task=saves_task)
    for flags in (["--env", COUNTER], ["--config", "run/configuration.yaml"]):
        reward, messages = evaluate(capsys, model, *flags)
        assert reward == 1 + 2 + 3 + 3 * bonus
        assert "WARNING" not in messages


def test_a_lesson_that_has_to_be_assumed_is_named(capsys):
    write_run()
    assert "'Fair' is assumed" in evaluate(capsys, "run/Linear/Linear-7.onnx", "--env", COUNTER)[1]


@pytest.mark.parametrize(
    ("trained", "named"),
    [
        ("gym:Paid-v0", f"gym:{MODULE}:Paid-v0"),
        (f"gym:{MODULE}:Paid-v0", "gym:Paid-v0"),
        ("gym:Paid", COUNTER),  # What a factory of that name leaves.
    ],
)
def test_another_spelling_names_the_same_environment(capsys, trained, named):
    write_run(trained)
    reward, messages = evaluate(capsys, "run", "--env", named)
    assert (reward, OTHER_TASK in messages) == (1 + 2 + 3 + 3 * 10, False)


def test_what_another_environment_goes_without_is_listed(capsys):
    write_run("gym:<lambda>")
    reward, messages = evaluate(capsys, "run", "--env", COUNTER)
    assert reward == 1 + 2
    assert "env_settings.env_kwargs.length: 3 in training, not set here" in messages
    assert "environment_parameters.bonus: 10.0 in training, not set here" in messages

    assert main(["evaluate", "run"]) == 2
    advice = capsys.readouterr().err
    assert "gym:MODULE:ID" in advice
    assert "gym:<lambda>" not in advice


def test_a_task_that_a_resume_changed_is_told_from_an_older_models(capsys):
    write_run()
    path = Path("run/configuration.yaml")
    path.write_text(path.read_text().replace("length: 3", "length: 4"))
    assert "length: 3 in training, 4 here" in evaluate(capsys, "run", "--env", COUNTER)[1]


def test_another_configuration_is_played_at_its_last_lesson_with_a_warning(capsys):
    write_run()
    Path("copy.yaml").write_bytes(Path("run/configuration.yaml").read_bytes())
    reward, messages = evaluate(capsys, "run", "--config", "copy.yaml")
    assert reward == 1 + 2 + 3 + 3 * 1
    assert "bonus: 10.0 in training, 1.0 here" in messages


def test_a_demonstration_is_recorded_on_the_same_task(capsys):
    write_run()
    flags = ["--env", COUNTER, "--episodes=1", "--output=a.demo"]
    assert main(["demo", "record", "run/Linear/Linear-5.onnx", *flags]) == 0
    assert "mean reward 306.000" in capsys.readouterr().out


@pytest.mark.slow
def test_unity_gets_the_parameters_but_no_code_or_arguments_from_the_run(capsys, tmp_path):
    channels = [{"import_path": "absent:Channel"}]
    write_run(None, parameter="size", values=(3, 4, 5), env_args=["--x"], side_channels=channels)
    write_linear_model(Path("run/Linear.onnx"), np.zeros((2, 5)))  # It stands still.
    player = ["--env", str(player_executable(tmp_path)), "--env-args", "--game", "Trek"]

    assert main(["evaluate", "run", "--episodes=1", "--json", *player]) == 0

    output = capsys.readouterr()
    assert json.loads(output.out)["mean_length"] == 4 * 4  # Trek's time limit at size 4.
    assert "env_args: ['--x'] in training, ['--game', 'Trek'] here" in output.err
    assert "absent:Channel" in output.err
