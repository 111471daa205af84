"""Plays the stand-in's games by their scripted experts, without a trainer or a connection."""

import itertools
import random

import numpy as np

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.data.trajectories import Rows, Segments, Trajectories

EXCHANGES_IN_A_ROUND = 16


def spec_of(game):
    sensors = tuple(
        SensorSpec(x.name, x.shape, "uint8" if len(x.shape) == 3 else "float32")
        for x in game.sensors
    )
    return BehaviorSpec(sensors, ActionSpec(game.continuous, game.branches))


class Script:
    """Stands in for the engine. Team 0 plays as the expert with the chance `skill(step)`."""

    def __init__(self, game, seed, skill=lambda step: 0.7, *, areas=8, launch=0):
        self.game, self.spec, self.skill = game, spec_of(game), skill
        self.rng, self.ticks, self.steps = random.Random(seed), 0, 0
        self.numbers = itertools.count((launch << 44) + 1)
        self.open, self.finished = {}, []  # An agent's episode number and rows; segments.
        self.areas = [game(self, self.rng) for _ in range(areas)]
        for area in self.areas:
            area.reset()

    def parameter(self, name, default):
        return default

    def stat(self, *_):
        pass

    score = stat

    def finish(self, agent, truncated, scored=True):
        if agent in self.open:
            self._observe(agent)
            self.finished.append((*self.open.pop(agent), not truncated, truncated))
        agent.reward = agent.group_reward = 0.0
        agent.forget()

    def play(self, steps):
        """Yields a table for each round."""
        end = self.steps + steps
        while self.steps < end:
            for _ in range(EXCHANGES_IN_A_ROUND):
                self._exchange()
            for agent, (episode, rows) in self.open.items():
                if len(rows) > 1:
                    self.finished.append((episode, rows, False, False))
                    self.open[agent] = episode, rows[-1:]
            table, self.finished = self._table(), []
            self.steps += table.num_steps
            yield table

    def _exchange(self):
        for area in self.areas:
            for agent in area.agents:
                agent.continuous, agent.discrete = self._choose(agent)
                if agent.team == 0:
                    self.open.setdefault(agent, (next(self.numbers), []))
                    self._observe(agent)
        for _ in range(self.game.period):
            self.ticks += 1
            for area in self.areas:
                area.tick()

    def _choose(self, agent):
        game, rng = self.game, self.rng
        if rng.random() < self.skill(self.steps):
            continuous, discrete = agent.area.expert(agent)
            return np.clip([x + rng.gauss(0, 0.1) for x in continuous], -1, 1), discrete
        mask = agent.area.forbidden(agent)
        discrete = [rng.randrange(size) for size in game.branches]
        if mask:
            discrete = [rng.choice([k for k, is_barred in enumerate(mask) if not is_barred])]
        return np.array([rng.uniform(-1, 1) for _ in range(game.continuous)]), discrete

    def _observe(self, agent):
        rows = self.open[agent][1]
        if rows:
            rows[-1][3] = agent.reward + agent.group_reward
        agent.reward = agent.group_reward = 0.0
        seen = [np.array(x) for x in agent.area.observe(agent)]
        rows.append([seen, agent.continuous, agent.discrete, 0.0, self.ticks])

    def _table(self):
        episodes, parts, terminated, truncated = zip(*self.finished, strict=True)
        seen, continuous, discrete, rewards, ticks = zip(*itertools.chain(*parts), strict=True)
        count, sensors = len(ticks), zip(zip(*seen, strict=True), self.spec.sensors, strict=True)
        rows = Rows(
            observations=tuple(np.array(values, sensor.dtype) for values, sensor in sensors),
            action_masks=np.ones((count, self.spec.actions.num_choices), bool),
            memory=np.zeros((count, 0), np.float32),
            continuous_actions=np.array(continuous, np.float32),
            discrete_actions=np.array(discrete, np.int32),
            log_probs=np.zeros((count, 0), np.float32),
            rewards=np.array(rewards, np.float32),
            group_rewards=np.zeros(count, np.float32),
            exchanges=np.array(ticks),
        )
        segments = Segments(
            lengths=np.array([len(part) - 1 for part in parts]),
            terminated=np.array(terminated),
            truncated=np.array(truncated),
            episodes=np.array(episodes),
            groups=np.zeros(len(parts), np.int64),
        )
        return Trajectories(rows, segments)
