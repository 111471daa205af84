"""Games in which a model's result can be worked out on paper. They need no TensorFlow."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

from tests.export.linear_models import write_linear_model

CHOICES = 10


def write_constant_model(path, choice):
    """Always takes `choice`, even when it samples."""
    return write_linear_model(path, np.zeros((1, CHOICES)), bias=100 * np.eye(CHOICES)[choice])


class Bid(gymnasium.Env):
    """Pays the choice at each of its steps. Choice 9 never lets it end."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(CHOICES)

    def __init__(self, interrupt_at=None):
        self.episodes, self.interrupt_at = 0, interrupt_at

    def reset(self, *, seed=None, options=None):
        self.choices = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.choices.append(int(action))
        assert len(set(self.choices)) == 1, "Two models have played in one episode."
        has_ended = len(self.choices) == 2 and action != 9
        self.episodes += has_ended
        if self.episodes == self.interrupt_at:
            raise KeyboardInterrupt
        return np.zeros(1, np.float32), float(action), bool(has_ended), False, {}


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class HighCard(pettingzoo.ParallelEnv):
    """The higher choice wins, and `left` wins a tie."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Bid.observation_space

    def action_space(self, agent):
        return Bid.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {}

    def step(self, actions):
        result = 1.0 if actions["left"] >= actions["right"] else -1.0
        agents, self.agents = self.agents, []
        seen = dict.fromkeys(agents, np.zeros(1, np.float32))
        ends = dict.fromkeys(agents, True), dict.fromkeys(agents, False)
        return seen, {"left": result, "right": -result}, *ends, {}


class Lever(gymnasium.Env):
    """One step, which pays `pay` times the action plus the parameter `bonus`.

    If it pays less than nothing and a file called fuse exists, a step deletes that and crashes.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0):
        self.pay, self.fuse = pay, Path("fuse")

    def reset(self, *, seed=None, options=None):
        self.bonus = options["environment_parameters"]["bonus"] if options else 0.0
        return np.ones(1, np.float32), {}

    def step(self, action):
        if self.pay < 0 and self.fuse.exists():
            self.fuse.unlink()
            os._exit(3)
        return np.ones(1, np.float32), self.pay * float(action[0]) + self.bonus, True, False, {}
