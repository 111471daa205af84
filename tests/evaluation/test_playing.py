import itertools
from pathlib import Path

import attrs
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.scores import estimate_mean
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.envs.protocol import Actions, Exchange, Records
from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import EnvError, ModelError
from kerasrl.evaluation.episodes import CountedEpisodes
from kerasrl.evaluation.playing import evaluate_policy_map, play
from kerasrl.evaluation.policy_map import PolicyMap
from kerasrl.rollout.choices import UniformPolicy
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.rollout.worker import Worker
from kerasrl.settings import EnvSettings
from kerasrl.system.statistics import Statistic
from tests.envs.toys import Counter, opened
from tests.export.linear_models import CountingModel
from tests.rollout import scripted
from tests.rollout.scripted import KEY, Record, ScriptedEnvironment

SPEC = describe_spaces(Counter.observation_space, Counter.action_space)


class OneAction:
    spec, memory_size = scripted.SPEC, 0

    def __init__(self, value):
        self.value = value

    def act(self, observations, action_masks, memory, *, sample):
        shape = len(memory), 1
        return Actions(np.full(shape, self.value, np.float32), np.zeros(shape, int)), memory


def counted_lengths(lengths, wanted, *, ids_change, retiring=(), decisions=5):
    """Agent i plays episodes of `lengths[i]` steps. Those in `retiring` play only one."""

    def script():
        ids, fresh = dict(enumerate(range(len(lengths)))), itertools.count(100)
        for time in itertools.count():
            ending = [agent for agent in ids if time and time % lengths[agent] == 0]
            ends = [Record(ids[agent], reward=1, end="terminated") for agent in ending]
            for agent in ending:
                if agent in retiring:
                    del ids[agent]
                elif ids_change:
                    ids[agent] = next(fresh)
            yield ends + [Record(agent, reward=1) for agent in ids.values()]

    worker, card = Worker(ScriptedEnvironment(script())), CountedEpisodes(KEY, wanted)
    policy = UniformPolicy(scripted.SPEC, 0, np.random.default_rng(0))
    while len(card) < wanted:
        assert worker.exchanges < 1000, "The scorecard never filled."
        card.add(worker.collect(RolloutRequest(policies={KEY: policy}, max_decisions=decisions)))
    assert card.episodes.rewards.tolist() == card.episodes.lengths.tolist()
    return sorted(card.episodes.lengths)


@pytest.mark.parametrize("ids_change", [False, True])
def test_an_agent_with_short_episodes_gets_no_more_than_its_share(ids_change):
    assert counted_lengths([1, 7], 6, ids_change=ids_change) == [1, 1, 1, 7, 7, 7]


@settings(max_examples=40)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 12), st.integers(0, 50))
def test_episodes_are_dealt_round_the_agents_however_they_are_delivered(lengths, wanted, decisions):
    dealt = sorted(itertools.islice(itertools.cycle(lengths), wanted))
    assert counted_lengths(lengths, wanted, ids_change=False, decisions=decisions) == dealt


def test_the_share_of_an_agent_that_leaves_goes_to_the_others():
    assert counted_lengths([2, 3], 6, ids_change=False, retiring=[1]) == [2] * 5 + [3]


# Two values 2 apart have a standard error of 1. Six, half 0 and half 2, have one of 1/√5.
@pytest.mark.parametrize(
    ("values", "margin"), [([0, 2], 12.706), ([0, 2] * 3, 2.571 / 5**0.5), ([0, 2] * 13, 2.060 / 5)]
)
def test_the_interval_follows_students_table(values, margin):
    assert estimate_mean(values).interval == pytest.approx((1 - margin, 1 + margin), abs=1e-3)


def test_memory_is_kept_per_agent_and_cleared_with_the_episode():
    lengths, seen = iter([2, 3]), []
    with opened(lambda: Counter(next(lengths)), num_areas=2) as environment:
        results = play(
            environment,
            lambda _: CountingModel(SPEC),
            episodes=3,
            watch=lambda _, actions: seen.append([a.discrete.T.tolist() for a in actions.values()]),
        )
    assert seen == [[[[0, 0]]], [[[1, 1]]], [[[0, 2]]], [[[1, 0]]], []]
    assert results[TeamKey("Counter")].rewards.tolist() == [1 + 2, 1 + 2 + 3, 1 + 2]


def test_a_model_for_another_game_is_shown_beside_this_one():
    with (
        opened(env_path="gym:CartPole-v1") as environment,
        pytest.raises(ModelError, match=r"(?s)observations \[2\].*observations \[4\]"),
    ):
        play(environment, lambda _: CountingModel(SPEC), episodes=1)


def test_a_reward_that_is_no_number_stops_the_game():
    class Unsound(Counter):
        def step(self, action):
            return self.state, np.nan, True, False, {}

    with opened(Unsound) as environment, pytest.raises(EnvError, match="NaN"):
        play(environment, lambda _: CountingModel(SPEC), episodes=1)


def test_an_action_that_is_no_number_stops_the_game():
    model = OneAction(np.nan)
    with pytest.raises(ModelError, match="'Walker' chose an action that is not finite"):
        play(ScriptedEnvironment([[Record(0)]]), lambda _: model, episodes=1)


class Shaky(OneAction):
    """Its drawn action is `value`, and its likeliest is 1."""

    def act(self, observations, action_masks, memory, *, sample):
        return OneAction(self.value if sample else 1).act([], None, memory, sample=sample)


@pytest.mark.parametrize(
    ("env_path", "drawn", "expected", "is_told"),
    [
        (None, 0.25, (0.25, 1), True),
        (None, 0.96875, (0.96875, 1), False),
        ("gym:A", 0, (1,), False),
    ],
)
def test_a_model_plays_as_its_game_will(env_path, drawn, expected, is_told, monkeypatch, caplog):
    def paying_the_action():
        yield [Record(0)]
        while True:
            action = float(environment.answers[-1][KEY].continuous[0, 0])
            records = scripted.make_records([Record(0, reward=action, end="terminated"), Record(0)])
            yield Exchange({KEY: records}, statistics=[Statistic("Aim", action)])

    monkeypatch.setattr(PolicyMap, "__call__", lambda *_: Shaky(drawn))
    monkeypatch.setattr(PolicyMap, "locate", lambda *_: Path("A-best.onnx"))
    environment, game = ScriptedEnvironment(paying_the_action()), EnvSettings(env_path=env_path)
    result = evaluate_policy_map(
        environment, game, PolicyMap(Path()), episodes=9, sample=None, max_length=9
    )
    assert tuple(x.mean for x in (result.score, result.likeliest_score) if x) == expected
    assert result.statistics == {"Aim": expected[0]}
    assert ('export "A-best.onnx" --deterministic' in caplog.text) == is_told


def test_each_member_of_a_group_scores_what_the_game_told_it():
    ends = [Record(agent, end="terminated", group=1, group_reward=agent) for agent in (0, 1)]
    environment = ScriptedEnvironment([[Record(0, group=1), Record(1, group=1)], ends])
    model = OneAction(0.0)
    assert play(environment, lambda _: model, episodes=2)[KEY].group_rewards.tolist() == [0, 1]


def test_sensors_and_actions_are_matched_by_name():
    box, choice = spaces.Box(0, 9, (1,)), spaces.Discrete(3)

    class Reordered(gymnasium.Env):
        observation_space = spaces.Dict([("b", box), ("a", box)])
        action_space = spaces.Dict([("y", choice), ("x", choice)])

        def reset(self, *, seed=None, options=None):
            return {"a": np.float32([1]), "b": np.float32([2])}, {}

        def step(self, action):
            return self.reset()[0], 10 * action["x"] + action["y"], True, False, {}

    class Echo(CountingModel):
        """Answers a with x, and b with y."""

        def act(self, observations, action_masks, memory, *, sample):
            return Actions(np.zeros((1, 0)), np.hstack(observations).astype(int)), memory

    trained = describe_spaces(spaces.Dict(a=box, b=box), spaces.Dict(x=choice, y=choice))
    with opened(Reordered) as environment:
        (episodes,) = play(environment, lambda _: Echo(trained), episodes=1).values()
    assert episodes.rewards.tolist() == [10 * 1 + 2]


@pytest.mark.parametrize(
    ("scene", "positions", "is_fed_wrongly"),
    [
        ("ab", (None, None), False),
        ("ba", (None, None), True),
        pytest.param("ba", (1, 0), False, id="exported for this scene"),
        pytest.param("ab", (1, 0), True, id="the scene has changed back"),
    ],
)
def test_unity_is_said_to_feed_sensors_wrongly_if_the_file_has_them_elsewhere(
    scene, positions, is_fed_wrongly, caplog
):
    sensors = (SensorSpec(x, (1,), position=at) for x, at in zip("ab", positions, strict=True))
    model = CountingModel(BehaviorSpec(tuple(sensors), ActionSpec(branches=(2,))))
    spec = attrs.evolve(model.spec, sensors=tuple(SensorSpec(name, (1,)) for name in scene))
    values = tuple(np.float32([[{"a": 1, "b": 2}[name]]]) for name in scene)
    first = Records(spec, 0, np.array([0]), values, np.zeros(1), np.zeros(0, bool))
    last = first._replace(num_ended=1, truncated=np.zeros(1, bool))
    environment = ScriptedEnvironment([Exchange({KEY: first}), Exchange({KEY: last})])
    play(environment, lambda _: model, episodes=1)
    assert np.ravel(model.seen).tolist() == [1, 2]
    assert ("Unity feeds a model by position" in caplog.text) == is_fed_wrongly
