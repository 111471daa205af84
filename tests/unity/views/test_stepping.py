import _thread
import json
import os
import signal
import struct
import subprocess
import sys
import threading
import uuid

import numpy as np
import psutil
import pytest

from kerasrl.errors import ConfigError, EditorStoppedError, EnvCrashError, EnvError
from kerasrl.settings import UniformSampler
from kerasrl.unity import gym_env, vector_env
from kerasrl.unity.side_channels import split_frames
from tests.player import wire
from tests.player.launch import ROOT, player_executable
from tests.unity.support import PATIENCE, agent, frame, step, wait_until

A = "A?team=0"
ONE = {A: [agent(1)]}
ENGINE = "e951342c-4f7e-11ea-b238-784f4387d1f7"
PARAMETERS = "534c891e-810f-11ea-a9d0-822485860400"
STATISTICS = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
OWN = "00000000-0000-0000-0000-000000000007"
QUITTING = wire.blob(1, wire.number(1, 400))


class Mailbox:
    channel_id = uuid.UUID(OWN)

    def __init__(self, *unsent):
        self.unsent, self.received = list(unsent), []

    def receive(self, message):
        self.received.append(message)

    def outgoing(self):
        unsent, self.unsent = self.unsent, []
        return unsent


def sent(reply, channel):
    frames = split_frames(reply.unity_input.rl_input.side_channel)
    return [message for identity, message in frames if identity == uuid.UUID(channel).bytes_le]


def constant(name, value):
    return struct.pack(f"<i{len(name)}sif", len(name), name.encode(), 0, value)


def test_the_game_is_set_up_before_its_first_episode(unity_editor, capsys):
    unity_editor.open(
        gym_env,
        [ONE],
        seed=7,
        num_areas=3,
        engine_settings={"time_scale": 2},
        environment_parameters={"g": np.float32(5)},
        side_channels=[Mailbox(b"level")],
    )

    welcome, reset, *_ = unity_editor.replies
    start = welcome.unity_input.rl_initialization_input
    assert (start.seed, start.num_areas) == (7, 3)
    assert struct.pack("<if", 2, 2.0) in sent(reset, ENGINE)
    assert sent(reset, PARAMETERS) == [constant("g", 5)]
    assert sent(reset, OWN) == [b"level"]
    # It is logged where an earlier test has set up the console, and printed otherwise.
    assert "".join(capsys.readouterr()).count(f"port {unity_editor.port}. Press Play") == 1


def test_parameters_messages_and_statistics_travel_with_resets_and_steps(unity_editor):
    statistic = frame(STATISTICS, struct.pack("<i4sfi", 4, b"Laps", 2.0, 0))
    news = step(ONE, side_channel=frame(OWN, b"pong") + statistic * 2)
    mailbox = Mailbox()
    env = unity_editor.open(gym_env, [ONE], ONE, news, ONE, side_channels=[mailbox])

    env.reset(options={"environment_parameters": {"g": 1}})
    assert sent(unity_editor.replies[-1], PARAMETERS) == [constant("g", 1)]

    mailbox.unsent.append(b"ping")
    env.set_parameters({"h": 2})
    env.step([0])
    assert sent(unity_editor.replies[-1], PARAMETERS) == [constant("g", 1), constant("h", 2)]
    assert (sent(unity_editor.replies[-1], OWN), mailbox.received) == ([b"ping"], [b"pong"])
    assert env.statistics == {"Laps": [2, 2]}

    env.step([0])
    assert env.statistics == {}


def test_after_play_is_stopped_reset_waits_for_play_and_repeats_the_setup(unity_editor):
    mailbox = Mailbox(b"setup")
    env = unity_editor.open(gym_env, [ONE], QUITTING, side_channels=[mailbox])
    env.reset()
    mailbox.unsent.append(b"passing")
    with pytest.raises(EditorStoppedError):
        env.step([0])

    unity_editor.play(step({A: [agent(3)]}, announce=[A]))

    assert env.reset(seed=11)[0].tolist() == [3, 0]
    assert unity_editor.replies[0].unity_input.rl_initialization_input.seed == 11
    assert sent(unity_editor.replies[1], OWN) == [b"setup"]


def test_a_game_that_returns_with_other_spaces_is_refused(unity_editor):
    env = unity_editor.open(gym_env, [ONE], QUITTING)
    env.reset()
    with pytest.raises(EditorStoppedError):
        env.reset()

    unity_editor.play(step(ONE, announce=[A], actions=(2, ())))

    with pytest.raises(EnvError, match="Spaces cannot change"):
        env.reset()


def test_the_editor_says_once_that_it_cannot_be_seeded_again(unity_editor, caplog):
    env = unity_editor.open(gym_env, [ONE], ONE, ONE, seed=1)

    env.reset(seed=1)
    assert "cannot seed" not in caplog.text
    env.reset(seed=1)
    env.reset(seed=2)
    assert caplog.text.count("cannot seed the Unity Editor") == 1


def test_after_ctrl_c_in_a_step_a_reset_goes_on(unity_editor, cleanup):
    # A shell's background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    cleanup.callback(signal.signal, signal.SIGINT, before)
    env = unity_editor.open(gym_env, [ONE])
    env.reset()
    count = len(unity_editor.replies)

    def press():
        wait_until(lambda: len(unity_editor.replies) > count)
        _thread.interrupt_main()

    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        env.step([0])
    with pytest.raises(EnvError, match=r"Call reset\(\)"):
        env.step([0])

    calls = [unity_editor.game.send(step(ONE))]
    calls[0].add_done_callback(
        lambda _: calls.append(unity_editor.game.send(step({A: [agent(4)]})))
    )
    assert env.reset()[0].tolist() == [4, 0]


def test_closing_tells_the_game_to_quit(unity_editor):
    with unity_editor.open(vector_env, [ONE]) as env:
        pass

    wait_until(lambda: unity_editor.replies[-1].header.status == 400)
    with pytest.raises(EnvError, match="is closed"):
        env.reset()


def test_a_forked_process_is_refused_where_grpc_would_hang(unity_editor, monkeypatch):
    unity_editor.open(gym_env, [ONE]).close()
    child = os.getpid() + 1

    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: child)
        with pytest.raises(EnvError, match="context='spawn'"):
            gym_env(base_port=unity_editor.port)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"no_graphic": True}, "Rename it to 'no_graphics'"),
        ({"env_args": "--level 3"}, "env_args .* must be a list"),
        ({"base_port": 0}, "base_port .* out of range"),
        ({"engine_settings": {"timescale": 1}}, "engine_settings.timescale .* 'time_scale'"),
        ({"environment_parameters": {"g": "much"}}, "environment_parameters.g is 'much'"),
        ({"environment_parameters": [1]}, "Give a dict"),
        ({"side_channels": Mailbox()}, "Give a list"),
        ({"side_channels": [Mailbox]}, "is no side channel"),
        ({"side_channels": [Mailbox(), Mailbox()]}, "is in use"),
        ({}, "no Unity player at"),
    ],
)
def test_wrong_arguments_are_explained(tmp_path, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        gym_env(tmp_path / "Missing", **options)


@pytest.mark.slow
def test_a_seed_repeats_the_game_and_its_samplers_also_after_a_crash(build, tmp_path):
    log = tmp_path / "score.jsonl"
    parameters = {"gravity": UniformSampler(min_value=5, max_value=15)}
    arguments = ["--areas", "1", "--crash-at", "4", "--score", log]
    env = build(gym_env, "Balance", *arguments, seed=3, environment_parameters=parameters)

    def play(steps):
        return [env.reset(seed=3)[0], *(env.step([0, 0])[0] for _ in range(steps))]

    first = play(2)
    with pytest.raises(EnvCrashError, match="exited with code 139"):
        env.step([0, 0])

    np.testing.assert_array_equal(play(2), first)
    notes = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    draws = [note["value"] for note in notes if "parameter" in note]
    assert draws[0] == draws[1]


PROGRAM = """
import signal, sys, psutil, kerasrl.unity
signal.signal(signal.SIGINT, signal.default_int_handler)
assert "gymnasium" not in sys.modules
env = kerasrl.unity.parallel_env(sys.argv[1], env_args=["--areas", "1", "--hang-at", "4"])
env.reset()
assert not {"tensorflow", "keras", "onnxruntime"} & set(sys.modules)
print(*[child.pid for child in psutil.Process().children(recursive=True)], flush=True)
if sys.argv[2] == "waits":
    env.step({name: [0, 0] for name in env.agents})
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["returns", "waits"])
def test_a_program_without_close_loads_no_tensorflow_and_leaves_nothing(tmp_path, ending):
    if ending == "waits" and os.name != "posix":
        pytest.skip("sends SIGINT")
    command = [sys.executable, "-c", PROGRAM, player_executable(tmp_path), ending]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as program:
        children = [int(pid) for pid in program.stdout.readline().split()]
        if ending == "waits":
            program.send_signal(signal.SIGINT)

        assert program.wait(PATIENCE) == (0 if ending == "returns" else -signal.SIGINT)

    assert children
    wait_until(lambda: not any(map(psutil.pid_exists, children)))
