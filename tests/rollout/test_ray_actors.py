import contextlib
import functools
import logging
import math
import signal
import time

import attrs
import pytest

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import EnvError
from kerasrl.rollout.requests import Weights
from kerasrl.run.launch import start_pool
from kerasrl.settings import EnvSettings
from kerasrl.system.stopping import StopRequest, stopping_on_signals
from tests.rollout.games import meet
from tests.rollout.ray_cluster import ray_cluster  # noqa: F401

pytestmark = pytest.mark.slow


def make_cartpole():
    import gymnasium
    import ray

    logging.getLogger("game").warning("on node %s", ray.get_runtime_context().get_node_id())
    return gymnasium.make("CartPole-v1")


def test_actors_share_weights_and_outlive_a_node(ray_cluster, monkeypatch, caplog):  # noqa: F811
    ray = pytest.importorskip("ray")
    stored, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda thing: stored.append(thing) or put(thing))
    monkeypatch.setattr(make_cartpole, "__module__", "__main__")  # so that it travels by value
    settings = EnvSettings(ray_address=ray_cluster.address)
    recipes = [EnvRecipe(settings=settings, worker_id=i, factory=make_cartpole) for i in (0, 1)]
    episodes = []

    def play_until_all_use(version):
        """Returns once each worker has delivered segments played by that version alone."""
        weights = Weights(team.weights.arrays, version)
        current = attrs.evolve(request, teams={key: attrs.evolve(team, weights=weights)})
        waiting, deadline = {0, 1}, time.monotonic() + 240
        while waiting:
            assert time.monotonic() < deadline
            for rollout in pool.collect(current):
                if table := rollout.trajectories.get(key.behavior):
                    episodes.extend(table.segments.episodes.tolist())
                    assert table.rows.rewards.sum() == table.num_steps
                    if rollout.policy_versions[key.behavior] == version:
                        waiting.discard(rollout.worker_id)
            time.sleep(0.05)

    with contextlib.closing(start_pool(recipes, threaded=False)) as pool:
        request = meet(pool)
        ((key, team),) = request.teams.items()
        play_until_all_use(1)
        assert f"on node {ray_cluster.second_node.node_id}" in caplog.messages

        ray_cluster.end_second_node()
        play_until_all_use(2)

    assert "Its Ray actor or node was lost" in caplog.text
    assert len(set(episodes)) == len(episodes)
    # The normalizer, then each version once.
    assert sorted(thing.version for thing in stored if isinstance(thing, Weights)) == [0, 1, 2]
    assert not ray.is_initialized()


def make_game_that_hangs_once(folder):
    """Notes the thread of each call. Its first making never ends."""
    import threading

    import gymnasium

    def note(call):
        with (folder / "calls").open("a", encoding="utf-8") as calls:
            print(call, threading.get_ident(), file=calls)

    class Noting(gymnasium.Wrapper):
        def step(self, action):
            note("step")
            return super().step(action)

        def close(self):
            note("close")

    if not (folder / "hung").exists():
        (folder / "hung").touch()
        time.sleep(600)
    note("make")
    return Noting(gymnasium.make("CartPole-v1"))


def test_an_actor_keeps_the_promises_of_a_subprocess(ray_cluster, monkeypatch, caplog, tmp_path):  # noqa: F811
    """One test, since starting the cluster costs more than all the rest."""

    def patience(*_, **__):
        """It runs out only while the game hangs."""
        return 0 if (tmp_path / "hung").exists() and not caplog.messages else math.inf

    monkeypatch.setattr("kerasrl.rollout.remote_pool.allowed_silence", patience)
    monkeypatch.setattr("kerasrl.rollout.ray_actors.PLACEMENT_WARNING_SECONDS", math.inf)
    monkeypatch.setattr(make_game_that_hangs_once, "__module__", "__main__")
    settings = EnvSettings(env_path="gym:Slow-v0", ray_address=ray_cluster.address)
    factory = functools.partial(make_game_that_hangs_once, tmp_path)
    stop = StopRequest()

    with stopping_on_signals(stop, abort=lambda: None):
        handler = signal.getsignal(signal.SIGTERM)
        pool = start_pool([EnvRecipe(settings=settings, factory=factory)], threaded=False)
        with contextlib.closing(pool):
            request = meet(pool)
            for _ in range(8):
                pool.collect(request)
            assert signal.getsignal(signal.SIGTERM) is handler
            signal.raise_signal(signal.SIGTERM)
            assert stop.is_set()
        signal.raise_signal(signal.SIGTERM)  # A scheduler sends another while the model exports.

    assert "Restarting worker 0. The environment gym:Slow-v0 has not started" in caplog.text
    lines = (tmp_path / "calls").read_text("utf-8").splitlines()
    calls, threads = zip(*map(str.split, lines), strict=True)
    assert set(calls) == {"make", "step", "close"}
    assert len(set(threads)) == 1


def test_a_refused_token_is_explained(monkeypatch):
    ray = pytest.importorskip("ray")

    def refuse(**_):
        raise ray.exceptions.AuthenticationError("Invalid token")

    monkeypatch.setattr(ray, "init", refuse)
    recipe = EnvRecipe(settings=EnvSettings(ray_address="127.0.0.1:6379"))
    with pytest.raises(EnvError, match=r"token is missing, or is not the cluster's.*auth_token"):
        start_pool([recipe], threaded=False)
