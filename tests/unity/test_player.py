import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EnvCrashError, EnvError
from kerasrl.settings import ConstantSampler, EngineSettings, EnvSettings
from kerasrl.unity import environment
from kerasrl.unity.environment import UnityEnvironment
from kerasrl.unity.player import bypass_proxies, player_arguments
from tests.player.launch import ROOT, player_executable
from tests.unity.support import Recorder, listening_addresses, wait_until

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a shell script or signals")
IDLE = "tests.unity.idle_game"


@pytest.fixture
def launch(tmp_path, cleanup):
    def launch_(*arguments, script=None, module="tests.player", mode=0o755, **settings):
        path = player_executable(tmp_path, module)
        if script:
            path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        path.chmod(mode)
        chosen = EnvSettings(env_path=str(path), env_args=arguments, **settings)
        env = UnityEnvironment(EnvRecipe(settings=chosen, log_dir=tmp_path / "logs"))
        cleanup.callback(env.close)
        return env

    return launch_


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def written_process(path):
    wait_until(lambda: path.exists() and path.read_text(encoding="utf-8").endswith("\n"))
    return psutil.Process(int(path.read_text(encoding="utf-8")))


# The player exits on a masked, missing or misshapen action.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "teams", "shapes"),
    [
        ("Grid", [0], [(24, 32, 3), (2,)]),
        ("Pick", [0], [(8, 5)]),
        ("Rescue", [0], [(5,)]),
        ("Duel", [0, 1], [(4,)]),
    ],
)
def test_the_games_accept_our_actions_and_quit_when_told(launch, game, teams, shapes):
    env = launch("--game", game)
    env.run(recorder := Recorder(40))
    last = recorder.observed[-1].records
    assert list(last) == [(game, team) for team in teams]
    assert [sensor.shape for sensor in last[game, 0].spec.sensors] == shapes
    env.close()
    assert env._player.ending() == "exited with code 0"


@pytest.mark.slow
def test_a_parameter_reaches_the_game_and_returns_as_a_statistic(launch):
    env = launch("--game", "Balance")
    env.set_parameters({"gravity": ConstantSampler(value=50)})
    env.run(recorder := Recorder(60))
    statistics = {s[:2] for exchange in recorder.observed for s in exchange.statistics}
    assert statistics == {("Balance/Gravity", 50)}


@pytest.mark.slow
def test_a_crash_shows_the_end_of_the_log(launch, tmp_path):
    env = launch("--crash-at", "50")
    lines = [f"line {number}" for number in range(100)]
    (tmp_path / "logs" / "Player-0.log").write_text("\n".join(lines), encoding="utf-8")
    with pytest.raises(EnvCrashError, match=r"(?s)code 139.*Player-0.log.*line 99") as error:
        env.run(Recorder(1000))
    assert "line 5\n" not in str(error.value)


@pytest.mark.slow
def test_only_the_players_own_silence_times_out(launch):
    env = launch("--hang-at", "37")  # 12 decisions to an exchange: the fourth is never sent
    env.run(Recorder(1))
    env._timeout = 1.0  # from here on, so that a slow start does not count
    time.sleep(1.2)
    recorder = Recorder(9)
    decide = recorder.decide
    recorder.decide = lambda e: (time.sleep(0 if recorder.decided else 1.3), decide(e))[1]
    with pytest.raises(EnvCrashError, match="silent for 1 s"):
        env.run(recorder)
    assert len(recorder.decided) == 3
    assert env._player.ending()


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(
    ("script", "timeout", "message"),
    [
        ("echo no display >&2; exit 3", 600, "(?s)code 3 before it connected.*no display"),
        ("sleep 600", 0.2, "silent for 0.2 s .* before it connected"),
    ],
)
def test_a_player_that_never_connects_is_not_worth_a_restart(launch, script, timeout, message):
    with pytest.raises(EnvError, match=message) as error:
        launch(script=script, timeout_wait=timeout).run(Recorder(1))
    assert not isinstance(error.value, EnvCrashError)


@posix_only
def test_a_player_that_is_not_executable_fails_at_once(launch):
    with pytest.raises(EnvError, match=r"chmod \+x"):
        launch(mode=0o644)


@pytest.mark.slow
def test_a_taken_port_is_replaced_unless_it_was_chosen(launch, tmp_path):
    first, second = (launch(str(tmp_path / "id"), module=IDLE) for _ in range(2))
    assert first.port != second.port
    with pytest.raises(EnvError, match="--base-port"):
        launch(module=IDLE, base_port=second.port)


@pytest.mark.slow
def test_closing_ends_what_the_player_started_and_frees_the_port(launch, tmp_path):
    env = launch(str(tmp_path / "id"), module=IDLE)
    child = written_process(tmp_path / "id")
    assert os.name != "posix" or os.getsid(child.pid) != os.getsid(0)  # out of Ctrl-C's reach
    env.close()
    wait_until(lambda: is_gone(child))
    assert not listening_addresses(env.port)


@pytest.mark.slow
def test_a_player_that_ignores_the_request_to_quit_is_killed(launch, monkeypatch):
    monkeypatch.setattr(environment, "_QUIT_SECONDS", 0.05)
    env = launch("--hang-at", "0")
    session = env._session
    threading.Thread(
        target=lambda: (wait_until(lambda: session.has_begun), env.interrupt())
    ).start()
    env.run(Recorder(1))
    env.close()
    assert env._player.ending()


@pytest.mark.slow
def test_no_player_outlives_a_killed_trainer(tmp_path):
    program = (
        "import sys; from kerasrl.unity.environment import UnityEnvironment as Unity;"
        "from kerasrl.envs.protocol import EnvRecipe; from kerasrl.settings import EnvSettings;"
        "settings = EnvSettings(env_path=sys.argv[1], env_args=sys.argv[2:]);"
        "env = Unity(EnvRecipe(settings=settings));"
        "input()"
    )
    command = [sys.executable, "-c", program, player_executable(tmp_path, IDLE), tmp_path / "id"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE) as trainer:
        player = written_process(tmp_path / "id")
        trainer.kill()
    wait_until(lambda: is_gone(player))


@pytest.mark.slow
@posix_only
def test_a_signal_handler_may_interrupt_a_run(launch, cleanup):
    env = launch(script="sleep 600")
    previous = signal.signal(signal.SIGUSR1, lambda *_: env.interrupt())
    cleanup.callback(signal.signal, signal.SIGUSR1, previous)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    env.run(recorder := Recorder(1))
    assert recorder.observed == []


@pytest.mark.parametrize(
    ("engine", "worker_id", "users", "expected"),
    [
        ({}, 1, ("x y",), ["--mlagents-port", "7", "-logFile", "LOG", "x y"]),
        ({"no_graphics_monitor": True}, 0, ("-LOGFILE",), ["--mlagents-port", "7", "-LOGFILE"]),
        (
            {"no_graphics_monitor": True},
            1,
            (),
            ["-nographics", "-batchmode", "--mlagents-port", "7", "-logFile", "LOG"],
        ),
    ],
)
def test_the_command_line(engine, worker_id, users, expected):
    recipe = EnvRecipe(
        settings=EnvSettings(env_args=users),
        engine=EngineSettings(**engine),
        worker_id=worker_id,
        log_dir=Path("logs"),
    )
    log = str(Path.cwd() / "logs" / "Player-1.log")
    assert player_arguments(recipe, 7) == [log if part == "LOG" else part for part in expected]


def test_loopback_bypasses_the_proxy_and_the_users_exceptions_stay():
    variables = bypass_proxies({"http_proxy": "proxy", "NO_PROXY": "intranet,localhost"})
    assert variables["http_proxy"] == "proxy"
    assert variables["no_proxy"] == variables["no_grpc_proxy"] == "intranet,localhost,127.0.0.1,::1"
