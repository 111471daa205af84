import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml

from kerasrl.export.runtimes import load_model
from kerasrl.settings import CheckpointSettings
from kerasrl.store.checkpoint import BehaviorState
from kerasrl.store.open_run import OpenRun
from kerasrl.store.saves import CheckpointStore
from tests.reliability import everything
from tests.reliability.commands import (
    RUN,
    behavior,
    checkpoint_steps,
    contents,
    curves,
    stopping_at,
    toy,
    train,
    weights,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]

REWARD = "Environment/Cumulative Reward"


def test_going_back_with_an_edited_config_applies_it_and_doubles_no_curve(trained):
    edited = behavior(checkpoint_interval=80, max_steps=160)
    edited["hyperparameters"] |= {"learning_rate": 0.01, "learning_rate_schedule": "linear"}

    outcome = train(toy({"A": edited}, pay=[[0, 0.5]]), "--resume-step", 80)

    assert "Resuming 'A' from step 80" in outcome.output
    assert "hyperparameters.learning_rate was 0.0003, now 0.01" in outcome.output
    assert outcome.steps("A") == [120, 160]
    shown = curves(RUN / "A")
    assert shown[REWARD] == [(40, 4), (80, 4), (120, 2), (160, 2)]
    # The buffer overflows after 36 steps, so the update before that summary came at step 116.
    assert dict(shown["Policy/Learning Rate"])[120] == pytest.approx(0.01 * (1 - 116 / 160))
    assert checkpoint_steps(RUN / "A") == [80, 160]
    assert (RUN / ".abandoned" / "1" / "A" / "A-200").is_dir()
    # It is another task, so a lower reward is the best, and of two equals the later.
    assert "env_settings.env_kwargs.pay was [[0, 1], [80, 3], [120, 2]], now" in outcome.output
    assert int(load_model(RUN / "A-best.onnx").metadata["step"]) == 160
    assert (RUN / ".abandoned" / "1" / "A-best.onnx").exists()


def test_a_resume_that_cannot_train_says_why_and_changes_nothing(trained):
    before = contents(RUN)
    wider = behavior(max_steps=400, network_settings={"hidden_units": 8, "num_layers": 1})
    more = {"A": behavior(max_steps=400)}
    with_stranger = toy(more, arrivals={"A_0": 0, "B_0": 0})

    for config, flags, code, message in [
        (toy({"A": behavior()}), [], 0, "'A' is at step 200 of 200. Raise max_steps"),
        (toy({"A": wider}), [], 2, "network_settings.hidden_units was 4, now 8"),
        (toy(more, size=5), [], 2, "--run-id run-2 --initialize-from run"),
        (toy(more), ["--resume-step", 81], 2, "The steps that it keeps: 80, 120, 160, 200"),
        (with_stranger, ["--resume-step", 80], 2, "no settings for the behavior 'B'"),
    ]:
        assert message in train(config, "--resume", *flags, code=code).output
        assert contents(RUN) == before


def test_a_damaged_checkpoint_is_passed_over_and_a_newer_format_is_refused(trained):
    config = toy({"A": behavior()}, faults=stopping_at(0))
    (RUN / "A" / "A-200" / "variables.index").write_bytes(b"")

    output = train(config, "--resume").output

    assert "variables.index is damaged" in output
    assert "Falling back to" in output
    assert "Resuming 'A' from step 160" in output

    edit_json(max((RUN / "run_logs" / "saves").iterdir()), format=99)
    assert "in checkpoint format 99" in train(config, "--resume", code=1).output


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes), encoding="utf-8")


def test_a_finished_run_makes_up_for_exports_that_a_kill_cut_off(trained):
    shutil.copyfile(RUN / "A" / "A-80.onnx", RUN / "A-best.onnx")
    (RUN / "run_logs" / "training_status.json").unlink()
    (RUN / "A.onnx").unlink()
    (RUN / "A" / "A-160.onnx").unlink()
    without_game = toy({"A": behavior()}, faults=[[0, "raise"]])

    assert f"Model to ship: {RUN / 'A-best.onnx'}" in train(without_game, "--resume").output

    models = "A.onnx", "A-best.onnx", "A/A-160.onnx"
    assert [int(load_model(RUN / name).metadata["step"]) for name in models] == [200, 120, 160]


def test_a_new_behavior_joins_a_finished_one_and_is_waited_for_when_it_is_late(trained):
    behaviors = {"A": behavior(), "B": behavior(max_steps=24)}  # Too few for an update.
    together = toy(behaviors, arrivals={"A_0": 0, "B_0": 0}, faults=stopping_at(9))
    assert "'B' stopped at step 8" in train(together, "--resume").output

    output = train(toy(behaviors, arrivals={"A_0": 0, "B_0": 5000}), "--resume").output
    assert "Waiting for 'B' to appear" in output
    assert "'A' finished at step 200" in output
    assert "'B' finished at step 24" in output

    del behaviors["B"]
    assert "'A' is at step 200 of 200" in train(toy(behaviors), "--resume").output


def test_a_signal_may_be_added_and_a_behavior_frozen_and_thawed(trained):
    before = weights(RUN)

    def resume(**changes):
        behaviors = {"A": behavior(max_steps=400, **changes), "B": behavior()}
        config = toy(behaviors, arrivals={"A_0": 0, "B_0": 0}, faults=stopping_at(0))
        return train(config, "--resume").output

    assert "'A' stopped" not in resume(frozen=True)
    output = resume(reward_signals={"extrinsic": {}, "rnd": {}})

    assert "frozen was" not in output  # Its last checkpoint is still the one that it learned in.
    assert "These start afresh" in output
    after = weights(RUN, "A")
    np.testing.assert_equal({name: after[name] for name in before}, before)


def test_lessons_are_matched_by_name(trained):
    def resume(*names):
        criteria = {"measure": "reward", "behavior": "A", "threshold": 99}
        lessons = [{"name": x, "value": 1, "completion_criteria": criteria} for x in names]
        parameters = {"wind": {"curriculum": [*lessons, {"name": "Last", "value": 2}]}}
        config = toy({"A": behavior(max_steps=400)}, faults=stopping_at(0))
        return train(config | {"environment_parameters": parameters}, "--resume").output

    assert "'wind' is in lesson 'Hard'" in resume("Hard")
    assert "'wind' is in lesson 'Hard'" in resume("Easy", "Medium", "Hard")


def test_steps_go_beyond_32_bits(trained):
    start = 2**32 - 56  # A multiple of 40.
    with OpenRun(CheckpointSettings(run_id="run", resume=True)) as folder:
        store = CheckpointStore(folder)
        run = store.resume()
        saved = run.behaviors["A"]
        variables = {name: tf.Variable(x) for name, x in saved.read_variables().items()}
        state = BehaviorState(start, variables, saved.counters, {}, saved.spec, saved.settings)
        store.save({"A": state}, run.run_state)

    outcome = train(toy({"A": behavior(max_steps=start + 120)}), "--resume")

    steps = [start + 40, start + 80, start + 120]
    assert outcome.steps("A") == steps
    assert [step for step, _ in curves(RUN / "A")[REWARD][-3:]] == steps
    assert checkpoint_steps(RUN / "A")[-1] == steps[-1]
    assert int(load_model(RUN / "A.onnx").metadata["step"]) == steps[-1]


def test_a_whole_run_of_format_1_resumes():
    """Never write `format_1/` anew: a new format gets a folder of its own."""
    fixture = Path(__file__).with_name("format_1")
    shutil.copytree(fixture, RUN)
    everything.write_demonstration()
    config = yaml.safe_load((fixture / "configuration.yaml").read_bytes())
    config["env_settings"]["env_kwargs"]["faults"] = stopping_at(0)

    output = train(config, "--resume").output

    assert "afresh" not in output
    assert "no longer used" not in output
    assert "has no replay" not in output
    assert "'wind' is in lesson 'Hard'" in output
    for name in everything.NAMES:
        assert f"Resuming '{name}' from step {checkpoint_steps(fixture / name)[0]}." in output
        np.testing.assert_equal(weights(RUN, name), weights(fixture, name))
