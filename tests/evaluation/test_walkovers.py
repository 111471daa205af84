"""An episode that ends before an agent's first decision is in every score, and is no step."""

import itertools
import json
from statistics import fmean

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces

from kerasrl.cli.main import main
from kerasrl.data.specs import TeamKey
from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import EnvError
from kerasrl.evaluation.playing import play
from tests.envs.toys import Relay, exchanges_of, opened
from tests.export.linear_models import CountingModel, write_linear_model
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment


class Cards(pettingzoo.AECEnv):
    """A zero-sum game. A deal is the number of turns that it lasts, and what the caller wins."""

    possible_agents = ("opener", "caller")

    def __init__(self, deals=((1, 1), (1, 1), (1, 0), (2, -1)), vanishes=False):
        self._deals, self._vanishes = itertools.cycle(deals), vanishes

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "opener"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}
        self._turns, self._prize = next(self._deals)
        self._settle()

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.agent_selection = "caller" if self.agent_selection == "opener" else "opener"
        self._turns -= 1
        self._settle()
        if self._vanishes and not self._turns:
            self.agents = []

    def _settle(self):
        if not self._turns:
            self._cumulative_rewards = {"opener": -self._prize, "caller": self._prize}
            self.terminations = dict.fromkeys(self.agents, True)


def scores(factory, episodes, **settings):
    spec = describe_spaces(spaces.Discrete(2), spaces.Discrete(2))
    with opened(factory, **settings) as environment:
        results = play(environment, lambda _: CountingModel(spec), episodes=episodes)
    return {
        key.behavior: list(zip(each.rewards, each.lengths, strict=True))
        for key, each in results.items()
    }


@pytest.mark.parametrize("vanishes", [False, True])
def test_an_agent_that_wins_or_draws_without_a_turn_is_scored(vanishes):
    assert scores(lambda: Cards(vanishes=vanishes), 4) == {
        "opener": [(-1, 1), (-1, 1), (0, 1), (1, 1)],
        "caller": [(1, 0), (1, 0), (0, 0), (-1, 1)],
    }


def test_a_game_that_is_over_as_it_is_dealt_is_scored():
    found = scores(lambda: Cards([(0, 5), (2, 1), (0, 2), (0, 3)]), 5)
    assert found["caller"] == [(5, 0), (1, 1), (2, 0), (3, 0), (5, 0)]
    with pytest.raises(EnvError, match="no agent that can act"):
        scores(lambda: Cards([(0, 1)]), 1)


def test_an_agent_that_returns_and_falls_before_its_turn_ends_each_time():
    class Ambushed(Cards):
        def step(self, action):
            if action is None:
                self.agents, self.agent_selection = ["opener"], "opener"
            else:
                self.agents, self.agent_selection = ["opener", "caller"], "caller"
                self.terminations["caller"] = True
                self._cumulative_rewards["caller"] -= 1

    _, *exchanges = exchanges_of(4, Ambushed)
    assert [x.records[TeamKey("caller")].rewards.tolist() for x in exchanges] == [[-1], [-2], [-3]]


def test_a_team_that_never_gets_a_turn_is_scored():
    assert scores(lambda: Cards([(1, 1)]), 2)["caller"] == [(1, 0), (1, 0)]


@pytest.mark.parametrize("quick", [0, 1])
def test_walkovers_get_no_more_than_their_share_among_many_copies(quick):
    rng = np.random.default_rng(0)

    def game():
        return Cards([(quick, 1) if x < 0.5 else (8, 0) for x in rng.random(500)])

    rewards = [reward for reward, _ in scores(game, 800, num_areas=8)["caller"]]
    assert fmean(rewards) == pytest.approx(0.5, abs=3 * 0.5 / 800**0.5)


def test_an_agent_that_falls_as_it_arrives_ends_one_episode():
    class Ambush(Relay):
        def step(self, actions):
            observations, rewards, terminated, *rest = super().step(actions)
            rewards |= {"runner_3": -4.0, "runner_4": 0.0}
            terminated |= {"runner_3": True, "runner_4": True}
            return observations, rewards, terminated, *rest

    runners = [exchange.records[TeamKey("runner")] for exchange in exchanges_of(4, Ambush)]
    assert [each.rewards[: each.num_ended].tolist() for each in runners] == [[], [1, -4], [0], [1]]


def test_unitys_end_without_a_decision_counts_if_it_is_paid():
    end = "terminated"
    script = [
        [Record(0, reward=-1, end=end)],
        [Record(1, end=end), Record(2, group=1, group_reward=2, end=end)],
        [Record(3, reward=4, end=end)],
    ]
    results = play(ScriptedEnvironment(script), lambda _: CountingModel(SPEC), episodes=3)
    assert results[KEY].rewards.tolist() == [-1, 0, 4]
    assert results[KEY].group_rewards.tolist() == [0, 2, 0]
    assert results[KEY].lengths.tolist() == [0, 0, 0]


def test_a_demonstration_gets_as_many_played_episodes_as_were_asked_for(tmp_path, capsys):
    model, demo = write_linear_model(tmp_path / "a.onnx", np.eye(2)), str(tmp_path / "a.demo")
    game = ["--env", "pettingzoo:tests.evaluation.test_walkovers:Cards", "--behavior", "caller"]
    assert main(["demo", "record", str(model), "--output", demo, "--episodes", "3", *game]) == 0
    capsys.readouterr()
    main(["demo", "info", demo, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (found["num_done"], found["reward_sum"]) == (3, -3)
