"""A game for two teams, and stand-ins for what self-play and the curriculum look at."""

from typing import ClassVar

import attrs
import numpy as np
import pettingzoo
from gymnasium import spaces

from kerasrl.data.trajectories import Episodes, first_beginning
from kerasrl.rollout.requests import TeamRequest, Weights
from kerasrl.run.self_play import League, SelfPlay
from kerasrl.settings import BehaviorSettings, SelfPlaySettings, load_settings
from kerasrl.system.statistics import Statistics


class TugOfWar(pettingzoo.ParallelEnv):
    """Two against two: whoever pulls more often in three steps wins. Shows [team, rope, step]."""

    metadata: ClassVar = {"name": "tug_of_war"}
    possible_agents = ("red_0", "red_1", "blue_0", "blue_1")

    def observation_space(self, agent):
        return spaces.Box(0, 100, (3,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rope = (options or {}).get("environment_parameters", {}).get("rope", 0)
        self.agents, self.steps, self.lead = list(self.possible_agents), 0, 0
        return self._observe(), {}

    def step(self, actions):
        side = {agent: 1 if agent.startswith("red") else -1 for agent in self.agents}
        self.steps += 1
        self.lead += sum(side[agent] * int(pull) for agent, pull in actions.items())
        is_over = self.steps == 3
        rewards = {agent: is_over * np.sign(self.lead) * side[agent] for agent in side}
        self.agents = [] if is_over else self.agents
        return self._observe(), rewards, dict.fromkeys(side, is_over), {}, {}

    def _observe(self):
        return {
            agent: np.array([agent.startswith("blue"), self.rope, self.steps], np.float32)
            for agent in self.possible_agents
        }


class StandIn:
    """A trainer whose weights are nothing but the number `version`."""

    def __init__(self, name, version=0):
        self.name, self.version, self.step, self.is_training = name, version, 0, True
        self.settings = BehaviorSettings(max_steps=1000)
        self.statistics = Statistics()
        self.first_step, self.learner, self.has_plateaued = 0, None, False
        self.rewards, self.updates, self.reward_at_target = [], 1, None

    def team_request(self):
        return TeamRequest(weights=Weights({}, self.version), normalizer=Weights({}))

    def take_episodes(self, episodes):
        self.rewards += episodes.rewards.tolist()


def self_play_of(*keys, seed=0, **settings):
    """Unless `settings` say otherwise, nothing is ever due and opponents are snapshots."""
    quiet = dict.fromkeys(["save_steps", "swap_steps", "team_change"], 10**6)
    given = SelfPlaySettings(**quiet | {"play_against_latest_model_ratio": 0.0} | settings)
    self_play, trainers = SelfPlay(seed), {key.behavior: StandIn(key.behavior) for key in keys}
    for name, trainer in trainers.items():
        self_play.add_behavior(name, trainer, League(given))
    for key in keys:
        self_play.add_team(key)
    return self_play, trainers


def lessons(*criteria, behavior="A", names=("first", "second", "third")):
    """A curriculum in which lesson n has the value n. One more lesson follows the criteria."""
    defaults = {"behavior": behavior, "signal_smoothing": False}
    ends = [{"completion_criteria": defaults | each} for each in criteria] + [{}]
    return {"curriculum": [{"name": names[n], "value": n} | end for n, end in enumerate(ends)]}


def parameters(**entries):
    return load_settings({"environment_parameters": entries}).environment_parameters


def episodes(rewards, **columns):
    rewards = np.array(rewards, float)
    defaults = {"teams": 0, "lengths": 1, "group_rewards": 0.0, "last_rewards": rewards}
    defaults |= {"truncated": False, "in_group": False, "ended_group": True, "contexts": 0}
    defaults["explored"] = False
    defaults["beginnings"] = first_beginning(columns.get("contexts", 0)) + np.arange(len(rewards))
    columns = {name: np.broadcast_to(x, len(rewards)) for name, x in (defaults | columns).items()}
    zeros = dict.fromkeys(attrs.fields_dict(Episodes), np.zeros(len(rewards), int))
    return Episodes(**zeros | columns | {"rewards": rewards})
