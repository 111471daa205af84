"""Environments small enough to work out on paper, and a controller that takes notes."""

import contextlib

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

from kerasrl.envs.protocol import Actions, EnvRecipe
from kerasrl.rollout.pool import open_environment
from kerasrl.settings import EnvSettings


class Counter(gymnasium.Env):
    """Shows [episode, step] in one array that it reuses. Step t pays t."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(3, start=5)

    def __init__(self, length=2, log=None):
        self.length = length
        self.log = [] if log is None else log
        self.state = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.log.append({"seed": seed, "options": options})
        self.state[:] = self.state[0] + 1, 0
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[1] += 1
        info = {"action": action, "note": "text"}
        return self.state, float(self.state[1]), self.state[1] >= self.length, False, info


class Relay(pettingzoo.ParallelEnv):
    """Each agent sees the clock and earns 1 a step, from its arrival to its end.

    runner_0 falls at 1, runner_1 vanishes without a word at 2, runner_2 joins at 1, and time is
    up at 3. The judge has other spaces.
    """

    possible_agents = ("runner_0", "runner_1", "runner_2", "judge")

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 4, (1,)) if agent == "judge" else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.clock = np.zeros(1, np.float32)
        self.agents = ["runner_0", "runner_1", "judge"]
        return dict.fromkeys(self.agents, self.clock), {"runner_1": {"action_mask": [0, 1]}}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        self.clock = self.clock + 1
        now = int(self.clock[0])
        self.agents = [["runner_1", "runner_2", "judge"], ["runner_2", "judge"], []][now - 1]
        told = {*actions, *self.agents} - ({"runner_1"} if now == 2 else set())
        terminated = {agent: agent == "runner_0" for agent in told}
        rewards, truncated = dict.fromkeys(told, 1.0), dict.fromkeys(told, now == 3)
        return dict.fromkeys(told, self.clock), rewards, terminated, truncated, {}


class Notes:
    """Takes the first allowed choice and the lowest value, and pauses after `count` exchanges."""

    def __init__(self, count):
        self.count = count
        self.exchanges = []

    def observe(self, exchange):
        self.exchanges.append(exchange)
        return len(self.exchanges) < self.count

    def decide(self, exchange):
        actions = {}
        for key, records in exchange.records.items():
            spec, count = records.spec.actions, len(records.agent_ids) - records.num_ended
            discrete = np.zeros((count, len(spec.branches)), np.int32)
            if records.action_masks is not None:
                discrete[:, 0] = records.action_masks[records.num_ended :].argmax(axis=1)
            if count:
                actions[key] = Actions(np.tile(np.float32(spec.low), (count, 1)), discrete)
        return actions


def opened(factory=None, *, seed=0, worker_id=0, trains=True, **settings):
    recipe = EnvRecipe(
        settings=EnvSettings(**settings),
        factory=factory,
        seed=seed,
        worker_id=worker_id,
        trains=trains,
    )
    return contextlib.closing(open_environment(recipe))


def watch(environment, count):
    notes = Notes(count)
    environment.run(notes)
    return notes.exchanges


def exchanges_of(count, factory=None, **settings):
    with opened(factory, **settings) as environment:
        return watch(environment, count)


def only(exchange):
    (records,) = exchange.records.values()
    return records
