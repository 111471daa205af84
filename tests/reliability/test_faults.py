import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from kerasrl.run import trainer
from tests.reliability.commands import (
    RUN,
    Process,
    are_finite,
    behavior,
    checkpoint_steps,
    curves,
    stopping_at,
    toy,
    train,
    weights,
)

pytestmark = pytest.mark.slow

TIMEOUT_SECONDS = 6  # Enough for a player to start on a busy machine.


@pytest.mark.skipif(sys.platform != "linux", reason="It limits another process's files")
def test_a_full_disk_costs_no_checkpoint_and_stops_no_training(trained):
    """With a limit of 0 on the size of its files, every write of the process fails."""
    hyperparameters = {"batch_size": 16, "buffer_size": 10**7, "num_epoch": 1}
    settings = behavior(max_steps=10**9, summary_freq=1000, hyperparameters=hyperparameters)
    config = toy({"A": settings | {"checkpoint_interval": 10**9}})
    config["checkpoint_settings"] = {"autosave_seconds": 0.2}
    with Process(config, "--resume") as process:

        def limit_files(size):
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

        process.wait_for("Step: 1000.")
        limit_files(0)
        process.wait_for("Training goes on")
        process.wait_for("A. Step:", times=process.output.count("A. Step:") + 2)
        limit_files(psutil.RLIM_INFINITY)
        process.wait_for("Saving works again.")
        limit_files(0)
        process.wait_for("Training goes on", times=2)
        psutil.Process(process.pid).terminate()
        output = process.finish(1).output

    assert "Earlier checkpoints are whole" in output.splitlines()[-1]
    steps = [step for step, _ in curves(RUN / "A")["Environment/Cumulative Reward"] if step > 200]
    assert steps == list(range(1000, steps[-1] + 1, 1000))
    config["env_settings"]["env_kwargs"]["faults"] = stopping_at(0)
    assert "WARNING" not in train(config, "--resume").output
    assert checkpoint_steps(RUN / "A")[-1] > 2000


@pytest.mark.usefixtures("without_xla")
def test_files_that_are_briefly_locked_are_tried_again(trained, monkeypatch):
    refused = set()

    def refusing_once(operation):
        def attempt(path, *arguments, **options):
            if "results" in Path(path).parts and (operation, path) not in refused:
                refused.add((operation, path))
                raise PermissionError(13, "The file is being used by another process")
            return operation(path, *arguments, **options)

        return attempt

    monkeypatch.setattr(os, "replace", refusing_once(os.replace))
    monkeypatch.setattr(os, "unlink", refusing_once(os.unlink))
    config = toy({"A": behavior(max_steps=400, keep_checkpoints=1)}, faults=stopping_at(9))

    output = train(config, "--resume").output

    assert "WARNING" not in output
    assert "ERROR" not in output
    assert sorted(path.name for path in (RUN / "A").glob("A-2*.onnx")) == [
        "A-200.onnx",
        "A-208.onnx",
    ]
    assert checkpoint_steps(RUN / "A") == [200, 208]  # A stop pushes out no other checkpoint.


@pytest.mark.usefixtures("without_xla")
def test_only_the_worker_that_crashed_is_restarted(tmp_path):
    config = toy({"A": behavior(max_steps=400)}, faults=[[30, "crash"]], marks=str(tmp_path))

    output = train(config, "--num-envs", 2).output

    assert output.count("Restarting worker") == 1
    assert "exited with code 139" in output
    assert "'A' finished" in output


@pytest.mark.usefixtures("without_xla")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal to break in with")
def test_an_environment_that_hangs_in_the_trainers_process_is_restarted(tmp_path):
    config = toy({"A": behavior()}, faults=[[30, "hang"]], marks=str(tmp_path))

    output = train(config, "--timeout-wait", 3).output

    assert "Restarting worker 0. The environment has not answered" in output
    assert "time.sleep(HANG_SECONDS)" in output
    assert "'A' finished" in output


@pytest.mark.usefixtures("without_xla")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal to break in with")
def test_a_run_whose_environment_hangs_is_saved_when_it_is_told_to_stop():
    config = toy({"A": behavior()}, faults=[[50, "sigterm in a hang"]])

    output = train(config, "--timeout-wait", 3600).output

    assert "Restarting" not in output
    assert checkpoint_steps(RUN / "A")[-1] >= 32


@pytest.mark.usefixtures("without_xla")
def test_a_player_that_keeps_crashing_ends_the_run_saved(player):
    game = ["--env", player, "--env-args", "--crash-at", 300, "--nan-at", 100]
    limits = ["--max-lifetime-restarts", 1, "--restarts-rate-limit-n", -1]
    config = {"behaviors": {"Balance": behavior(max_steps=10**6, summary_freq=10**6)}}

    output = train(config, *limits, *game, code=1).output

    assert output.count("Restarting worker 0") == 1
    assert "NaN or infinity in sensor 0 ('state') of agent" in output
    assert "--max-lifetime-restarts is 1" in output
    assert "It is saved" in output
    assert checkpoint_steps(RUN / "Balance")[0] > 300
    assert are_finite(weights(RUN))


@pytest.mark.usefixtures("without_xla")
def test_a_silent_player_times_out_but_a_slow_update_does_not(player, monkeypatch):
    learn, delays = trainer.Trainer.learn, [TIMEOUT_SECONDS + 1]

    def learn_slowly(self):
        time.sleep(delays.pop() if delays else 0)
        learn(self)

    monkeypatch.setattr(trainer.Trainer, "learn", learn_slowly)
    limits = ["--timeout-wait", TIMEOUT_SECONDS, "--max-lifetime-restarts", 0]
    game = ["--env", player, "--env-args", "--hang-at", 1000]
    config = {"behaviors": {"Balance": behavior(max_steps=10**6, summary_freq=10**6)}}

    output = train(config, *limits, *game, code=1).output

    assert f"was silent for {TIMEOUT_SECONDS} s" in output
    assert checkpoint_steps(RUN / "Balance")[0] > 800


@pytest.mark.usefixtures("without_xla")
def test_nan_that_keeps_coming_ends_the_run_saved():
    config = toy({"A": behavior()}, pay=[[0, 1], [40, "nan"]])

    output = train(config, code=1).output

    assert "NaN or infinity in the reward" in output
    assert "it keeps happening" in output
    assert checkpoint_steps(RUN / "A") == [40]
    assert are_finite(weights(RUN))


def test_losses_that_are_not_finite_are_skipped_counted_and_survived(trained):
    hyperparameters = {"batch_size": 16, "buffer_size": 32, "num_epoch": 20}
    behaviors = {"A": behavior(max_steps=400, hyperparameters=hyperparameters)}
    before = weights(RUN, prefix="policy/body")

    # The reward is finite, but its square is not. Actor and critic skip 2 minibatches 20 times.
    output = train(toy(behaviors, pay=[[0, 1e30]]), "--resume", code=1).output

    assert "not finite 100 times in a row" in output
    assert curves(RUN / "A")["Losses/Skipped Steps"] == [(240, 80), (280, 80)]
    assert checkpoint_steps(RUN / "A")[-1] == 200 + 3 * 36
    np.testing.assert_equal(weights(RUN, prefix="policy/body"), before)
    assert "'A' finished at step 400" in train(toy(behaviors), "--resume").output
