import contextlib
import shutil
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from kerasrl.export.runtimes import load_model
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

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It needs a shell script")


@pytest.mark.parametrize(
    ("initialize_from", "init_path", "step"),
    [
        ("results/run/A/A-80", None, 80),
        ("run", "A-160.pt", 160),
        (None, "results\\run\\A", 200),
        (None, "results/run/A-best.onnx", 120),
    ],
)
def test_every_way_to_name_weights_gives_them_at_step_0(trained, initialize_from, init_path, step):
    flags = ["--initialize-from", initialize_from] if initialize_from else []

    train(toy({"A": behavior(init_path=init_path)}, faults=stopping_at(0)), "--run-id", "b", *flags)

    np.testing.assert_equal(weights(Path("results/b"), step=0), weights(RUN, step=step))


def test_initialize_from_outlasts_an_early_end_and_reaches_a_late_behavior(trained):
    behaviors = {"A": behavior(), "First": behavior(init_path="results/run/A")}
    arrivals = {"First_0": 0, "A_0": 1000}
    config = toy(behaviors, arrivals=arrivals, faults=stopping_at(9))
    train(config, "--run-id", "b", "--initialize-from", "run")

    config = toy(behaviors, arrivals={"A_0": 0}, faults=stopping_at(0))
    train(config, "--run-id", "b", "--resume")

    np.testing.assert_equal(weights(Path("results/b"), "A", step=0), weights(RUN))


def test_an_ml_agents_run_gives_its_weights_and_stays_as_it_is(real):
    theirs = Path("results", "theirs")
    shutil.copytree(real / "runs" / "Balance", theirs, copy_function=shutil.copyfile)
    before = contents(theirs)
    given = yaml.safe_load((theirs / "configuration.yaml").read_bytes())["behaviors"]["Balance"]

    def config(**changes):
        game = {"arrivals": {"Balance_0": 0}, "size": 8, "faults": stopping_at(0)}
        return toy({"Balance": given | changes}, **game)

    train(config(), "--initialize-from", "theirs")
    train(config(init_path=str(theirs / "Balance" / "checkpoint.pt")), "--run-id", "b")

    assert contents(theirs) == before
    np.testing.assert_equal(weights(Path("results/b"), step=0), weights(RUN, step=0))
    states = [np.random.default_rng(0).normal(size=(5, 8)).astype("float32")]
    ours, original = (
        load_model(run / "Balance.onnx").act(states, None, np.zeros((5, 0)), sample=False)[0]
        for run in (RUN, theirs)
    )
    np.testing.assert_allclose(ours.continuous, original.continuous, atol=1e-5)


def test_inference_plays_and_writes_nothing(trained):
    before = contents(RUN)

    outcome = train(toy({"A": behavior()}, faults=stopping_at(90)), "--resume", "--inference")

    assert outcome.steps("A") == [240, 280]
    assert outcome.output.count("Not Training") == 2
    assert contents(RUN) == before


def test_force_moves_the_earlier_run_aside_and_may_start_from_it(trained):
    config, last = toy({"A": behavior()}, faults=stopping_at(0)), weights(RUN)
    versions = [int(path.name) for path in (RUN / "A" / "saved_model").iterdir()]
    assert "already exists" in train(config, code=2).output

    train(config, "--force", "--initialize-from", "run")

    assert checkpoint_steps(RUN / "A") == [0]
    assert checkpoint_steps(RUN / ".replaced" / "1" / "A") == [80, 160, 200]
    assert list(curves(RUN / "A")) == ["Hyperparameters"]
    assert (RUN / "A" / "saved_model" / str(max(versions) + 1)).is_dir()
    np.testing.assert_equal(weights(RUN), last)


def test_a_frozen_behavior_plays_and_keeps_its_weights(trained):
    frozen = behavior(frozen=True, init_path="results/run")
    assert "add --inference" in train(toy({"A": frozen}), "--run-id", "b", code=2).output
    config = toy({"A": frozen, "B": behavior(max_steps=80)}, arrivals={"A_0": 0, "B_0": 0})

    outcome = train(config, "--run-id", "b")

    assert outcome.steps("A")[0] == 40
    assert "'A' finished" not in outcome.output
    np.testing.assert_equal(weights(Path("results/b"), "A"), weights(RUN, prefix="policy/"))


@posix_only
def test_a_start_that_fails_names_the_cause_and_needs_no_force_next_time():
    quits = Path("Quits.x86_64")
    quits.write_text("#!/bin/sh\necho No display was found.\nexit 3\n", encoding="utf-8")
    quits.chmod(0o755)
    Path("Data.x86_64").write_text("This is no program.", encoding="utf-8")
    plain = {"behaviors": {"A": behavior()}}
    with_stranger = toy({"A": behavior()}, arrivals={"A_0": 0, "B_0": 0})

    for config, flags, code, message in [
        (plain, ["--env", "Missing"], 2, "Missing"),
        (plain, ["--env", "Data.x86_64"], 1, "Data.x86_64"),
        (plain, ["--env", quits], 1, "No display was found."),
        (toy({"A": behavior()}), ["--initialize-from", "other"], 2, "no run 'other'"),
        (with_stranger, [], 2, "no settings for the behavior 'B'"),
    ]:
        assert message in train(config, *flags, code=code).output
    broken = toy({"A": behavior()}, faults=[[1, "raise"]])
    assert "The toy broke." in train(broken, code=1, may_show_traceback=True).output

    train(toy({"A": behavior()}, faults=stopping_at(0)))


def occupy(port):
    for _ in range(300):  # Another test's player may have it for a while.
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
        time.sleep(0.1)
    pytest.skip(f"Port {port} is in use by another program")


def test_a_taken_port_is_left_only_if_it_was_not_typed(player):
    config = {"behaviors": {"Recall": behavior(max_steps=1, hyperparameters={})}}
    game = ["--env", player, "--env-args", "--game", "Recall"]
    with occupy(5005):
        assert "--base-port" in train(config, "--base-port", 5005, *game, code=1).output
        assert "'Recall' finished" in train(config, *game).output
