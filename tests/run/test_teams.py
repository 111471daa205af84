"""Whole runs with self-play, frozen behaviors and lessons."""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest
import yaml

import kerasrl
from kerasrl.data.specs import TeamKey
from kerasrl.run import launch
from kerasrl.run.self_play import SelfPlay
from kerasrl.run.trainer import Trainer
from kerasrl.store.finding import find_checkpoint
from tests.envs.toys import Counter
from tests.player.launch import CONFIGS, ROOT, player_executable
from tests.run.contests import TugOfWar, lessons

pytestmark = pytest.mark.slow

SELF_PLAY = {"save_steps": 200, "team_change": 500, "swap_steps": 100, "window": 3}
TEAM, ROPE = 0, 1  # columns of TugOfWar's observation


class Taken(NamedTuple):
    """A table that a trainer was given."""

    behavior: str
    learning_team: int | None
    observations: np.ndarray


class Spy:
    """Notes what passes between a run, its workers and its trainers."""

    def __init__(self, monkeypatch):
        self.request, self.taken, self.ratings = [], [], []
        self.delivered, self.self_play = defaultdict(int), None
        start_pool, take, advance = launch.start_pool, Trainer.take_experience, SelfPlay.advance

        def watched_pool(*args, **kwargs):
            pool = start_pool(*args, **kwargs)
            collect = pool.collect
            pool.collect = lambda request: self._note(request, collect(request))
            return pool

        def take_experience(trainer, table, version):
            team, observations = self.self_play.learning_team, table.rows.observations[0]
            self.taken.append(Taken(trainer.name, team, observations.copy()))
            take(trainer, table, version)

        def note_self_play(self_play):
            self.self_play = self_play
            self.ratings.append([league.rating.elo for league in self_play.leagues.values()])
            return advance(self_play)

        monkeypatch.setattr(launch, "start_pool", watched_pool)
        monkeypatch.setattr(Trainer, "take_experience", take_experience)
        monkeypatch.setattr(SelfPlay, "advance", note_self_play)

    def _note(self, request, rollouts):
        self.request += [request] if request.teams else []
        for rollout in rollouts:
            for name, table in rollout.trajectories.items():
                self.delivered[name] += table.num_steps
        return rollouts

    def assert_only_learning_teams_trained(self):
        assert {each.learning_team for each in self.taken} == {0, 1}
        for each in self.taken:
            assert (each.observations[:, TEAM] == each.learning_team).all()


@pytest.fixture
def spy(monkeypatch):
    return Spy(monkeypatch)


def behavior(trainer_type="ppo", **settings):
    hyperparameters = {"batch_size": 32, "buffer_size": 128, "learning_rate": 0.01}
    if trainer_type == "sac":
        hyperparameters |= {"buffer_size": 2000, "steps_per_update": 10}
    return {
        "trainer_type": trainer_type,
        "hyperparameters": hyperparameters | {"learning_rate_schedule": "constant"},
        "network_settings": {"hidden_units": 8, "num_layers": 1, "normalize": True},
        "self_play": SELF_PLAY,
        "max_steps": 1200,
        "summary_freq": 300,
    } | settings


def tug_of_war(red, blue, behaviors, **env_settings):
    agents = {
        "red_*": {"behavior": red, "team": 0, "group": 1},
        "blue_*": {"behavior": blue, "team": 1, "group": 1},
    }
    env_settings |= {"agents": agents, "num_areas": 2, "seed": 1}
    return {"behaviors": behaviors, "env_settings": env_settings}


def chance_to_pull(model, team, rope=0):
    policy, start = kerasrl.load_policy(model), np.array([team, rope, 0], np.float32)
    return np.mean(list(policy.act_many(dict.fromkeys(range(500), start), sample=True).values()))


def assert_same_policy(request, other):
    for part in ("weights", "normalizer"):
        np.testing.assert_equal(getattr(request, part).arrays, getattr(other, part).arrays)


@pytest.mark.usefixtures("without_xla")
def test_self_play_and_lessons_go_on_where_they_were_stopped(tmp_path, spy):
    only_snapshots = SELF_PLAY | {"play_against_latest_model_ratio": 0.0}
    config = tug_of_war("Tug", "Tug", {"Tug": behavior(self_play=only_snapshots, max_steps=2000)})
    by_rating = {"measure": "elo", "threshold": 1201, "require_reset": True}
    by_progress = {"measure": "progress", "threshold": 0.7, "min_lesson_length": 20}
    config["environment_parameters"] = {"rope": lessons(by_rating, by_progress, behavior="Tug")}

    first = kerasrl.train(config, TugOfWar, results_dir=tmp_path, callback=lambda x: x.step == 900)
    before, opponent = spy.self_play, TeamKey("Tug", 0)
    rating = before.leagues["Tug"].rating.elo
    status = json.loads((first.path / "run_logs" / "training_status.json").read_text("utf-8"))
    assert (status["rope"]["lesson_num"], status["Tug"]["elo"]) == (1, rating)
    assert (before.learning_team, spy.request[-1].resets) == (1, 2)  # one lesson, one team change

    spy.request.clear()
    spy.ratings.clear()
    second = kerasrl.train(config, TugOfWar, results_dir=tmp_path, resume=True)
    resumed = spy.request[0]
    assert spy.ratings[0] == [rating]
    assert resumed.parameters["rope"].value == 1
    assert [key.team for key, request in resumed.teams.items() if request.record] == [1]
    assert_same_policy(resumed.teams[opponent], before.opponent_request(opponent))

    spy.assert_only_learning_teams_trained()
    turns = [each.learning_team for each in spy.taken]
    assert np.count_nonzero(np.diff(turns)) == 3  # after about 500, 1000 and 1500 steps
    ropes = [each.observations[:, ROPE].max() for each in spy.taken]
    assert ropes == sorted(ropes)
    assert set(ropes) == {0, 1, 2}
    assert chance_to_pull(second.behaviors["Tug"].onnx, team=0, rope=2) > 0.8


@pytest.mark.usefixtures("without_xla")
def test_sac_against_poca_with_workers_that_deliver_late(tmp_path, spy):
    behaviors = {"Red": behavior("sac", threaded=True), "Blue": behavior("poca", threaded=True)}
    config = tug_of_war("Red", "Blue", behaviors, num_envs=2)
    result = kerasrl.train(config, TugOfWar, results_dir=tmp_path)

    spy.assert_only_learning_teams_trained()
    assert {(each.behavior, each.learning_team) for each in spy.taken} == {("Red", 0), ("Blue", 1)}
    for name, league in spy.self_play.leagues.items():
        assert spy.delivered[name] > result.behaviors[name].step >= 1200
        assert len({snapshot.weights.version for snapshot in league.snapshots}) == 3
        assert league.rating.elo != 1200


@pytest.mark.usefixtures("without_xla")
def test_a_frozen_opponent_plays_what_it_had_learned_and_stays_so(tmp_path, spy):
    config = tug_of_war("Red", "Blue", {"Red": behavior(), "Blue": behavior("poca")})
    trained = kerasrl.train(config, TugOfWar, results_dir=tmp_path, run_id="both")
    spy.assert_only_learning_teams_trained()
    assert chance_to_pull(trained.behaviors["Blue"].onnx, team=1) > 0.8
    blue = TeamKey("Blue", 1)
    learned = find_checkpoint(trained.path, "Blue")

    spy.request.clear()
    spy.taken.clear()
    summaries = []
    config["behaviors"]["Blue"] |= {"frozen": True, "init_path": str(trained.path)}
    kerasrl.train(config, TugOfWar, results_dir=tmp_path, run_id="red", callback=summaries.append)

    assert {each.behavior for each in spy.taken} == {"Red"}
    assert not any(request.teams[blue].record or request.resets for request in spy.request)
    assert_same_policy(spy.request[0].teams[blue], spy.request[-1].teams[blue])
    values = list(learned.read_variables().values())
    for array in spy.request[-1].teams[blue].weights.arrays.values():
        # Blue's team and rope never varied, so the first layer's rows for them start anew.
        rows = slice(ROPE + 1 if array.shape == (3, 8) else 0, None)
        assert any(x.shape == array.shape and np.array_equal(array[rows], x[rows]) for x in values)
    first = next(each for each in summaries if each.behavior == "Red")
    assert first.scalars["Environment/Cumulative Reward"] < -0.5


@pytest.mark.usefixtures("without_xla")
def test_gymnasium_gets_each_lesson_and_require_reset_cuts_episodes_short(tmp_path, spy):
    resets, bounds = [], {"min_value": 6, "max_value": 10}
    size = lessons({"measure": "progress", "threshold": 0.5, "require_reset": True}, behavior="Any")
    size["curriculum"][1]["value"] = {"sampler_type": "uniform", "sampler_parameters": bounds}
    config = {
        "behaviors": {"Any": behavior(self_play=None, max_steps=100, time_horizon=4)},
        "environment_parameters": {"size": size, "wind": 2},
        "env_settings": {"num_areas": 2},
    }
    kerasrl.train(config, lambda: Counter(10**6, resets), results_dir=tmp_path, seed=1)

    given = [each["options"]["environment_parameters"] for each in resets]
    assert given[:2] == [{"size": 0, "wind": 2}] * 2
    first, second = (each["size"] for each in given[2:])
    assert first != second
    assert all(6 <= size <= 10 for size in (first, second))


@pytest.mark.usefixtures("without_xla")
def test_trek_stopped_in_its_second_lesson_resumes_there(tmp_path):
    config = yaml.safe_load((CONFIGS / "Trek-curriculum.yaml").read_text("utf-8"))
    config["behaviors"]["Trek"]["summary_freq"] = 250  # often enough to catch the second lesson
    player = player_executable(tmp_path)

    def sizes_sent(*, until_lesson, resume):
        log = tmp_path / f"{until_lesson}.jsonl"
        config["env_settings"] = {"env_args": ["--game", "Trek", "--score", str(log)], "seed": 1}
        kerasrl.train(
            config,
            player,
            results_dir=tmp_path,
            resume=resume,
            callback=lambda x: x.scalars["Environment/Lesson Number/size"] == until_lesson,
        )
        rows = map(json.loads, log.read_text("utf-8").splitlines())
        return [row["value"] for row in rows if "parameter" in row]

    medium = pytest.approx(8, abs=2)
    assert sizes_sent(until_lesson=1, resume=False) == [4, medium]
    assert sizes_sent(until_lesson=2, resume=True) == [medium, 16]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config" / "pettingzoo").glob("*.yaml")), ids=lambda x: x.stem
)
def test_a_shipped_config_trains(path, tmp_path):
    (result,) = kerasrl.train(path, results_dir=tmp_path, seed=1, max_steps=1500).behaviors.values()
    assert result.step >= 1500
    assert result.onnx.exists()
