import contextlib
import math
import re
import shutil

import numpy as np
import psutil
import pytest

import kerasrl
from kerasrl.errors import ConfigError
from kerasrl.settings import load_settings
from kerasrl.store.finding import find_checkpoint
from tests.player.launch import ROOT
from tests.reliability.commands import RUN, behavior, curves, train

LINE = r"Evaluation of step (\d+): mean reward (\S+)"


def lever(evaluation=None, **changes):
    """Training raises the action. An evaluation with `pay: -1` finds each policy worse."""
    settings = behavior(**{"max_steps": 400, "summary_freq": 100, **changes})
    settings["hyperparameters"] |= {"learning_rate": 0.01, "learning_rate_schedule": "constant"}
    return {
        "behaviors": {"Lever": settings},
        "env_settings": {
            "env_path": "gym:tests.evaluation.games:Lever",
            "wrappers": ["tests.evaluation.games:Doubled"],
            "seed": 1,
            "timeout_wait": 600,
        },
        "evaluation": evaluation and {"interval": 100, "episodes": 2, **evaluation},
    }


CONTRARY = {"env_kwargs": {"pay": -1}, "environment_parameters": {"bonus": 5}}


def results(output):
    return {int(step): float(reward) for step, reward in re.findall(LINE, output)}


def contrary_score(model):
    """The game's own reward, which the wrapper's doubling does not reach."""
    return 5 - kerasrl.load_policy(model).act(np.ones(1, np.float32))[0]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def evaluated_once(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("evaluated"), set(psutil.Process().children())
    with contextlib.chdir(folder):
        output = train(lever(CONTRARY)).output
    assert set(psutil.Process().children()) <= before
    return folder, output


@pytest.fixture
def evaluated(evaluated_once, tmp_path):
    folder, output = evaluated_once
    shutil.copytree(folder / "results", tmp_path / "results")
    return results(output)


@pytest.mark.slow
def test_the_best_model_is_the_one_that_was_evaluated_and_not_a_later_one(
    evaluated, evaluated_once
):
    first, *_, last = evaluated
    assert (first, last) == (100, 400)
    # Two episodes are asked for, but a best model rests on twenty.
    assert re.findall(r"over (\d+) episodes\.", evaluated_once[1])[0] == "20"
    assert evaluated[first] > evaluated[last] + 0.05
    assert contrary_score(RUN / "Lever-best.onnx") == pytest.approx(evaluated[first], abs=1e-3)
    assert contrary_score(RUN / "Lever.onnx") == pytest.approx(evaluated[last], abs=1e-3)
    assert find_checkpoint(RUN, None, best=True).step == first
    curve = dict(curves(RUN / "Lever")["Evaluation/Mean Reward"])
    assert curve == pytest.approx(evaluated, abs=1e-3)


@pytest.mark.slow
def test_a_resume_keeps_the_record_outlives_a_crash_and_reaches_the_target(evaluated, tmp_path):
    """Training pays 1 at most, and the evaluation 4 at least."""
    (tmp_path / "fuse").touch()
    output = train(lever(CONTRARY, max_steps=10**7, target_reward=3.5), "--resume").output
    assert "at step 500 failed" in output
    assert "exited with code 3" in output
    assert len(results(output)) == 1
    assert "reached its target_reward" in output
    assert "The best so far" not in output
    assert contrary_score(RUN / "Lever-best.onnx") == pytest.approx(evaluated[100], abs=1e-3)


@pytest.mark.slow
def test_a_seed_trains_the_same_weights_without_evaluations(evaluated):
    expected = find_checkpoint(RUN, None).read_variables()
    train(lever(), "--force")
    np.testing.assert_equal(find_checkpoint(RUN, None).read_variables(), expected)


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_reward_that_is_not_finite_fails_an_evaluation_as_it_does_compare():
    output = train(lever({"env_kwargs": {"pay": -math.inf}}, max_steps=100)).output
    assert "at step 100 failed" in output
    assert not results(output)
    assert not (RUN / "Lever-best.onnx").exists()


def test_the_editor_is_refused_before_anything_starts():
    with pytest.raises(ConfigError, match=r"give the build's path as evaluation\.env_path"):
        kerasrl.train({"evaluation": {}})
    with pytest.raises(ConfigError, match=r"evaluation\.env_path is 'Gone', which does not exist"):
        kerasrl.train({"evaluation": {"env_path": "Gone"}})


def test_an_evaluation_has_no_curriculum():
    criteria = {"behavior": "A", "threshold": 1}
    lessons = [
        {"name": "a", "value": 1, "completion_criteria": criteria},
        {"name": "b", "value": 2},
    ]
    parameters = {"environment_parameters": {"size": {"curriculum": lessons}}}
    with pytest.raises(ConfigError, match="size has several lessons"):
        load_settings({"evaluation": parameters})
    run = load_settings({"evaluation": {}, **parameters})
    assert run.evaluation.parameters(run.environment_parameters)["size"].value == 2
