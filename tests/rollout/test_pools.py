import contextlib
import itertools
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import attrs
import gymnasium
import psutil
import pytest

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError, EditorStoppedError, EnvCrashError, EnvError, UserCodeError
from kerasrl.rollout import pool as workers
from kerasrl.rollout import subprocesses
from kerasrl.rollout.pool import LocalPool
from kerasrl.rollout.remote_pool import RemotePool
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.rollout.service import Launch, Service
from kerasrl.run.launch import start_pool
from kerasrl.settings import EnvSettings
from tests import signals
from tests.player.launch import player_executable
from tests.rollout.games import Counting, make_recipes, meet, tables
from tests.rollout.graphs import make_request
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment


def running(recipes, *, threaded=False):
    return contextlib.closing(start_pool(recipes, threaded=threaded))


def once(marker, step, act):
    """An `on_step` that acts in the first process to reach that step."""

    def on_step(total):
        if total == step and not marker.exists():
            marker.touch()
            act()

    return on_step


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_subprocess_delivers_what_this_process_does():
    def actions(threaded):
        with running(make_recipes(None), threaded=threaded) as pool:
            found = list(itertools.islice(tables(pool, meet(pool)), 5))
        assert (found[0][1] == os.getpid()) is not threaded
        assert found[0][2].rows.rewards.flags.writeable
        return [(t.rows.discrete_actions.tolist(), t.segments.episodes.tolist()) for *_, t in found]

    assert actions(threaded=True) == actions(threaded=False)


@pytest.mark.slow
def test_a_threaded_worker_plays_one_collect_ahead_and_logs_to_the_trainer(caplog):
    def on_step(total):
        print("noise on standard output")
        logging.getLogger("game").warning("step %d", total, extra={"lock": threading.Lock()})

    with running(make_recipes(on_step), threaded=True) as pool:
        pool.collect(meet(pool))
        wait_until(lambda: "step 16" in caplog.messages)
    assert "step 17" not in caplog.messages


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fail", "timeout_wait", "cause"),
    [(lambda: os._exit(3), 60, "exited with code 3"), (lambda: time.sleep(600), 4, "not answered")],
)
def test_a_worker_that_fails_restarts_alone(fail, timeout_wait, cause, tmp_path, caplog):
    recipes = make_recipes(None, once(tmp_path / "failed", 10, fail), timeout_wait=timeout_wait)
    pids, episodes = {0: set(), 1: set()}, []
    with running(recipes) as pool:
        for worker_id, pid, table in tables(pool, meet(pool)):
            pids[worker_id].add(pid)
            episodes += table.segments.episodes.tolist()
            assert table.rows.observations[0][:, 0].tolist() == [0, 1, 2, 3, 4] * 2
            if len(pids[1]) == 2 and pids[0]:
                break
            time.sleep(0.05)
    assert len(pids[0]) == 1
    assert len(set(episodes)) == len(episodes)
    assert "Restarting worker 1" in caplog.text
    assert cause in caplog.text
    assert all(map(has_ended, pids[0] | pids[1]))


@pytest.mark.slow
@pytest.mark.parametrize("threaded", [False, True])
def test_neither_a_long_collect_nor_a_long_update_is_silence(threaded):
    def slow_in_the_first_collect(total):
        time.sleep(0.5 if total <= 8 else 0)

    recipes = make_recipes(slow_in_the_first_collect, timeout_wait=3, max_lifetime_restarts=0)
    with running(recipes, threaded=threaded) as pool:
        request = meet(pool)
        assert pool.collect(request)[0].trajectories  # takes 4 s
        time.sleep(4)
        assert pool.collect(request)[0].trajectories


@pytest.mark.slow
def test_a_pause_in_a_debugger_is_no_hang(monkeypatch):
    def pause_once(total):
        time.sleep(1.5 if total == 1 else 0)

    monkeypatch.setattr(sys, "gettrace", lambda: print)
    with running(make_recipes(pause_once, timeout_wait=0.1, max_lifetime_restarts=0)) as pool:
        assert pool.collect(meet(pool))[0].trajectories


@pytest.mark.slow
def test_a_slow_worker_holds_up_no_other(tmp_path):
    gate = tmp_path / "gate"

    def stall(total):
        while not gate.exists():
            time.sleep(0.01)

    with running(make_recipes(stall, None, timeout_wait=600)) as pool:
        workers = (worker_id for worker_id, _, _ in tables(pool, meet(pool)))
        assert list(itertools.islice(workers, 20)) == [1] * 20
        gate.touch()
        assert 0 in workers


@pytest.mark.slow
def test_a_worker_whose_game_never_opens_ends_with_its_input(tmp_path):
    def open_forever():
        subprocesses.CLOSE_SECONDS = 0
        marker.touch()
        time.sleep(600)

    marker, reports = tmp_path / "opening", []
    recipe = EnvRecipe(settings=EnvSettings(), factory=open_forever)
    link = subprocesses.Subprocess(Launch.of(recipe, 0), reports.append)
    try:
        wait_until(marker.exists)
        link._outbox.put(None)  # closes the pipe and no more, as the trainer's death does
        wait_until(lambda: reports)
    finally:
        link.close(patiently=False)
    assert "exited with code 1" in str(reports[0].outcome)


@pytest.mark.slow
def test_an_error_in_the_users_code_is_not_retried():
    with running(make_recipes(lambda total: 1 / 0), threaded=True) as pool:
        request = meet(pool)
        with pytest.raises(UserCodeError, match=r"(?s)in step.*ZeroDivisionError"):
            pool.collect(request)


def test_a_factory_that_cannot_be_sent_is_explained():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot be sent to a worker"):
        start_pool(make_recipes(lambda total: lock), threaded=True)


@pytest.mark.slow
def test_an_id_registered_in_this_process_works_in_a_worker(monkeypatch):
    entry = gymnasium.envs.registration.EnvSpec("Mine-v0", entry_point=lambda: Counting())
    monkeypatch.setitem(gymnasium.registry, entry.id, entry)
    with running([EnvRecipe(settings=EnvSettings(env_path="gym:Mine-v0"))], threaded=True) as pool:
        assert pool.collect(RolloutRequest())[0].new_teams


@pytest.mark.slow
def test_interrupt_returns_from_a_collect_that_waits():
    with running(make_recipes(lambda total: time.sleep(0.2)), threaded=True) as pool:
        request = meet(pool)
        threading.Timer(0.01, pool.interrupt).start()
        assert pool.collect(RolloutRequest(plans=request.plans, teams=request.teams)) == []
        pool.close()


@pytest.mark.parametrize("error", [EnvCrashError("crashed"), EditorStoppedError("stopped")])
def test_no_segment_spans_a_restart_in_this_process(error, monkeypatch):
    def first_script():
        yield [Record(0, 1.0)]
        raise error

    scripts = [first_script(), [[Record(0, 2.0)], [Record(0, 3.0, end="terminated")]]]
    opened = []

    def open_environment(recipe):
        opened.append(ScriptedEnvironment(scripts[len(opened)]))
        opened[-1].close = lambda: None
        return opened[-1]

    monkeypatch.setattr(workers, "open_environment", open_environment)
    request = make_request({KEY: SPEC})
    with running([EnvRecipe(settings=EnvSettings())]) as pool:
        assert pool.collect(request)[0].editor_stopped == isinstance(error, EditorStoppedError)
        table = pool.collect(request)[0].trajectories[KEY.behavior]
    assert table.rows.observations[0][:, 0].tolist() == [2, 3]


class InThisProcess:
    """A host whose workers answer at once."""

    def start(self, launch, tell):
        service = Service(launch)
        return SimpleNamespace(
            send=lambda delta: tell(service.collect(delta)),
            is_placed=lambda: True,
            close=lambda patiently: None,
        )

    def close(self):
        pass


@pytest.mark.parametrize("is_remote", [False, True])
def test_stopping_the_editor_loses_no_step_and_no_ended_episode(is_remote, monkeypatch):
    def script():
        yield [Record(0, 1.0), Record(1, 5.0)]
        yield [Record(0, 2.0), Record(1, 6.0, reward=3.0, end="terminated")]
        yield [Record(0, 3.0)]
        raise EditorStoppedError("stopped")

    monkeypatch.setattr(workers, "open_environment", lambda _: ScriptedEnvironment(script()))
    monkeypatch.setattr(ScriptedEnvironment, "close", lambda _: None, raising=False)
    monkeypatch.setattr(logging.getLogger(), "addHandler", lambda _: None)  # as a Service would
    recipe = EnvRecipe(settings=EnvSettings())
    pool = RemotePool([recipe], InThisProcess(), threaded=False) if is_remote else LocalPool(recipe)
    with contextlib.closing(pool):
        (rollout,) = pool.collect(make_request({KEY: SPEC}))

    table = rollout.trajectories[KEY.behavior]
    assert table.rows.observations[0][:, 0].tolist() == [5, 6, 1, 2, 3]
    assert table.segments.terminated.tolist() == [True, False]
    assert rollout.episodes[KEY.behavior].rewards.tolist() == [3]
    assert (rollout.editor_stopped, rollout.under_way) == (True, {})


@pytest.mark.slow
def test_past_the_limit_a_crash_ends_the_run():
    recipes = make_recipes(lambda total: os._exit(3), max_lifetime_restarts=0)
    with running(recipes, threaded=True) as pool:
        request = meet(pool)
        with pytest.raises(EnvError, match="may not restart"):
            pool.collect(request)


@pytest.mark.slow
def test_a_killed_player_is_replaced_and_close_leaves_none(tmp_path):
    def player():
        children = psutil.Process().children(recursive=True)
        return next(c for c in children if not has_ended(c.pid) and str(tmp_path) in c.cmdline())

    settings = EnvSettings(env_path=str(player_executable(tmp_path)), env_args=(str(tmp_path),))
    with running([EnvRecipe(settings=settings)], threaded=True) as pool:
        request = meet(pool)
        # The test graph's actions would leave Unity's bounds.
        teams = {key: attrs.evolve(team, exploration=1.0) for key, team in request.teams.items()}
        request = attrs.evolve(request, teams=teams)
        episodes = (table.segments.episodes for _, _, table in tables(pool, request))
        before, first = next(episodes), player()
        first.kill()
        assert any(numbers.min() > before.max() + 2**40 for numbers in episodes)  # a new launch's
        second = player()
    assert second.pid != first.pid
    wait_until(lambda: has_ended(second.pid))


TRAINER = """
import os, pickle, sys, time
from kerasrl.run.launch import start_pool
from tests.rollout.games import make_recipes, meet, tables

sys.modules["tensorflow"] = os  # no main guard: a worker that ran this script would have it too

def describe(total, path=sys.argv[1]):
    with open(path, "wb") as file:
        pickle.dump((list(sys.modules), os.environ["OPENBLAS_NUM_THREADS"]), file)

pool = start_pool(make_recipes(describe), threaded=True)
rollouts = tables(pool, meet(pool))
print(next(rollouts)[1], flush=True)
input()
print([next(rollouts)[1] for _ in range(3)][-1], flush=True)
time.sleep(600)
"""


@pytest.mark.slow
def test_a_worker_is_light_ignores_ctrl_c_and_ends_with_its_trainer(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", TRAINER, tmp_path / "facts"],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as trainer:
        try:
            pid = int(trainer.stdout.readline())
            limit = 200e6 if sys.platform == "win32" else 150e6  # Under Wine it takes 154 MB.
            assert psutil.Process(pid).memory_info().rss < limit
            signals.ctrl_c(pid)
            if sys.platform == "win32":
                signals.terminate(pid)  # Ctrl-Break
            trainer.stdin.write(b"\n")
            assert int(trainer.stdout.readline()) == pid
        finally:
            trainer.kill()
    wait_until(lambda: has_ended(pid))
    modules, blas_threads = pickle.loads((tmp_path / "facts").read_bytes())
    assert not {"tensorflow", "keras", "ray"} & set(modules)
    assert blas_threads == "1"


@pytest.mark.slow
def test_a_worker_starts_in_the_runs_directory_and_its_exit_is_no_crash(tmp_path):
    (recipe,) = make_recipes(lambda _: sys.exit(os.getcwd()))
    with (
        running([attrs.evolve(recipe, directory=tmp_path)], threaded=True) as pool,
        pytest.raises(UserCodeError, match="asked to exit") as caught,
    ):
        next(tables(pool, meet(pool)))
    assert str(caught.value).endswith(f"SystemExit: {tmp_path}")
