import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from kerasrl.networks.compiled import MinibatchLoop
from tests import signals
from tests.player.launch import ROOT
from tests.reliability.commands import (
    RUN,
    Process,
    behavior,
    checkpoint_steps,
    curves,
    free_port,
    stopping_at,
    toy,
    train,
    weights,
)

pytestmark = pytest.mark.slow


def endless(**changes):
    """It neither ends nor spends time on updates."""
    hyperparameters = {"batch_size": 16, "buffer_size": 10**6, "num_epoch": 1}
    return behavior(max_steps=10**9, hyperparameters=hyperparameters, **changes)


def test_ctrl_c_saves_exports_and_stops_every_player(player, tmp_path):
    """The run has no use for a proxy or for Ray, so it must not notice that both are broken."""
    witness = tmp_path / "ray was imported"
    (player.parent / "ray.py").write_text(f"open({str(witness)!r}, 'w').close()", "utf-8")
    path = {"PYTHONPATH": f"{player.parent}{os.pathsep}{ROOT}"}
    (tmp_path / "temp").mkdir()
    path["TMPDIR"] = str(tmp_path / "temp")
    config = {"behaviors": {"Recall": endless(threaded=True, summary_freq=200)}}
    game = ["--num-envs", 2, "--env", player, "--env-args", "--game", "Recall", "--tick-ms", 50]
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        address = f"http://127.0.0.1:{silent_proxy.getsockname()[1]}"
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], address)
        with Process(config, *game, variables=proxies | path) as process:
            process.wait_for("Step: 200.")
            for flag in ("--resume", "--force"):
                assert "Another kerasrl process" in train(config, flag, *game, code=2).output
            assert len(process.children()) >= 4
            process.signal(signals.ctrl_c)
            output = process.finish().output

    (step,) = checkpoint_steps(RUN / "Recall")
    assert step >= 200
    assert f"'Recall' stopped at step {step}." in output
    assert "--resume --env-args --game Recall" in output.splitlines()[-1]
    assert (RUN / "Recall.onnx").exists()
    assert not witness.exists()
    assert not list((tmp_path / "temp").iterdir())
    assert all(line.startswith(("[INFO]", "  ", "The bottleneck")) for line in output.splitlines())


@pytest.mark.usefixtures("without_xla")
def test_after_kill_9_no_player_stays_and_the_run_goes_on_from_an_autosave(player):
    config = {
        "behaviors": {"Recall": endless(summary_freq=100)},
        "checkpoint_settings": {"autosave_seconds": 0.01},
    }
    game = ["--num-envs", 2, "--env", player, "--env-args", "--game", "Recall", "--tick-ms", 20]
    with Process(config, *game) as process:
        process.wait_for("Step: 1000.")
        process.signal(signals.kill)
        last = process.finish(signals.KILLED).steps("Recall")[-1]
    assert not checkpoint_steps(RUN / "Recall")

    outcome = train(config, "--resume", "--max-steps", last + 600, *game[2:])

    assert outcome.steps("Recall")[0] > last - 600  # Two workers' rollouts at the most.
    steps = [step for step, _ in curves(RUN / "Recall")["Environment/Cumulative Reward"]]
    assert steps == sorted(set(steps))


def test_sigterm_during_start_up_is_a_clean_end(player):
    with Process({}, "--num-envs", 2, "--env", player) as process:
        process.wait_until(process.children)  # TensorFlow is loading.
        process.signal(signals.terminate)
        for child in process.children():  # A scheduler signals the whole job.
            with contextlib.suppress(psutil.Error):
                child.terminate()
        assert (
            process.finish()
            .output.splitlines()[-1]
            .startswith(("[INFO] Stopped before training began", "[INFO] To go on"))
        )


def test_a_signal_ends_an_update_early(monkeypatch):
    run = MinibatchLoop.run

    def run_with_a_signal(loop, count, gather, constants):
        def gather_and_signal(part):
            if part.start and threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGTERM)
            return gather(part)

        return run(loop, count, gather_and_signal, constants)

    monkeypatch.setattr(MinibatchLoop, "run", run_with_a_signal)
    hyperparameters = {"batch_size": 16, "buffer_size": 32, "num_epoch": 5000}

    output = train(toy({"A": behavior(hyperparameters=hyperparameters)})).output

    assert "'A' stopped at step 36." in output
    assert 0 < weights(RUN)["optimizer/steps"] < 2 * 5000


def test_a_second_ctrl_c_ends_at_once_and_damages_nothing(trained):
    longer = {"A": behavior(max_steps=400)}
    with Process(toy(longer, faults=[[0, "hang"]]), "--resume") as process:
        process.wait_for("The toy hangs.")
        process.signal(signals.ctrl_c)
        process.wait_for("Press Ctrl-C again")
        process.signal(signals.ctrl_c)
        process.finish(130)

    assert "from step 200" in train(toy(longer, faults=stopping_at(0)), "--resume").output


@contextlib.contextmanager
def playing(player, port, game="Recall"):
    arguments = ["--game", game, "--behavior", "A", "--tick-ms", "20", "--mlagents-port", str(port)]
    with subprocess.Popen([player, *arguments]) as editor:
        try:
            yield
        finally:
            for child in psutil.Process(editor.pid).children() if editor.poll() is None else ():
                signals.kill(child.pid)  # On Windows, the launcher's child is the player.
            editor.kill()


@pytest.fixture
def heeding_hangups():
    """Under `nohup`, the run would inherit that they are ignored."""
    number = signal.SIGBREAK if sys.platform == "win32" else signal.SIGHUP
    before = signal.signal(number, signal.SIG_DFL)
    yield
    signal.signal(number, before)


@pytest.mark.usefixtures("heeding_hangups")
def test_the_editor_may_stop_and_play_again_and_a_hangup_ends_the_wait(player):
    port = free_port()
    with Process({"behaviors": {"A": endless()}}, "--base-port", port) as process:
        process.wait_for("Press Play")
        with playing(player, port):
            process.wait_for("Step: 40.")
            with socket.create_connection(("127.0.0.1", port)) as stranger:
                stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            process.wait_for("A. Step:", times=process.output.count("A. Step:") + 10)
        process.wait_until((RUN / "A.onnx").exists)
        (first,) = checkpoint_steps(RUN / "A")

        process.wait_for("Press Play", times=2)
        with playing(player, port):
            process.wait_for(f"Step: {first // 40 * 40 + 80}.")
        process.wait_for("Press Play", times=3)
        process.signal(signals.close_window)
        output = process.finish(None if sys.platform == "win32" else 0).output

    assert f"'A' stopped at step {checkpoint_steps(RUN / 'A')[1]}." in output


def test_a_scene_that_changes_between_two_plays_is_refused(player):
    port = free_port()
    with Process({"behaviors": {"A": endless()}}, "--base-port", port) as process:
        process.wait_for("Press Play")
        with playing(player, port):
            process.wait_for("Step: 40.")
        process.wait_for("Press Play", times=2)
        with playing(player, port, "Trek"):
            assert "Change the scene back and --resume" in process.finish(2).output
