"""Small games, one for each thing a trainer must get right. Each instance is one training area."""

import itertools
import math
import random

import numpy as np

from tests.player.wire import Sensor

MOVES = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))
_agent_ids, _group_ids = itertools.count(), itertools.count(1)


class Agent:
    def __init__(self, area: "Game", team: int = 0, group: int = 0) -> None:
        self.area, self.team, self.group, self.id = area, team, group, next(_agent_ids)
        self.reward = self.group_reward = self.score = 0.0
        self.stacks = {}  # by the sensor's index
        self.has_ended = False  # and has not decided since
        self.forget()

    def forget(self) -> None:
        self.continuous, self.discrete = (
            (0.0,) * self.area.continuous,
            [0] * len(self.area.branches),
        )
        self.memory = None


class Game:
    sensors: tuple[Sensor, ...]
    continuous = 0
    branches: tuple[int, ...] = ()
    period = 1  # physics ticks per decision; episodes may end between decisions
    areas = 8

    def __init__(self, engine, rng: random.Random) -> None:
        self.engine, self.rng, self.agents = engine, rng, [Agent(self)]

    def forbidden(self, agent: Agent) -> list[bool]:
        return []

    def end(self, truncated: bool = False) -> None:
        for agent in self.agents:
            self.engine.finish(agent, truncated)
        self.reset()


def toward(here, there) -> int:
    """The move that shortens the longer of the two distances."""
    dx, dy = there[0] - here[0], there[1] - here[1]
    return (3 if dx > 0 else 4) if abs(dx) > abs(dy) else (1 if dy > 0 else 2)


def moved(here, move: int, rows: int, columns: int) -> tuple[int, int]:
    x, y = here[0] + MOVES[move][0], here[1] + MOVES[move][1]
    return (x, y) if 0 <= x < rows and 0 <= y < columns else here


class Balance(Game):
    """Keep a ball on a tilting plate for 1000 decisions. Parameter: gravity. Best 100."""

    sensors, continuous, period, areas = (Sensor("state", (8,)),), 2, 5, 12

    def reset(self):
        u = self.rng.uniform
        self.axes = [[u(-0.17, 0.17), u(-1.5, 1.5), 0.0] for _ in range(2)]  # tilt, place, speed
        self.gravity, self.ticks = self.engine.parameter("gravity", 9.81), 0

    def observe(self, agent):
        (a, x, u), (b, z, w) = self.axes
        return ([a, b, x, 0.5 - a * x - b * z, z, u, -a * u - b * w, w],)

    def expert(self, agent):
        return [max(-1, min(1, 5 * (-0.15 * x - 0.2 * v - a))) for a, x, v in self.axes], []

    def tick(self):
        agent, fell = self.agents[0], False
        for axis, push in zip(self.axes, agent.continuous, strict=False):
            axis[0] = max(-0.5, min(0.5, axis[0] + 0.035 * max(-1.0, min(1.0, push))))
            axis[2] += 0.02 * self.gravity * math.sin(axis[0])
            axis[1] += 0.02 * axis[2]
            fell |= abs(axis[1]) > 3
        self.ticks += 1
        agent.reward = -1.0 if fell else 0.1
        if fell or self.ticks >= 5000:
            self.engine.stat("Balance/Gravity", self.gravity)
            self.end(truncated=not fell)


class Recall(Game):
    """Name the cue shown five decisions ago; masks allow only waiting until then. Best 1."""

    sensors, branches, areas = (Sensor("cue", (4,)),), (4,), 16

    def reset(self):
        self.cue, self.ticks = self.rng.randrange(3), 0

    def observe(self, agent):
        return ([self.ticks == 0 and self.cue == k for k in range(3)] + [self.ticks == 5],)

    def forbidden(self, agent):
        return [self.ticks == 5] + [self.ticks != 5] * 3

    def expert(self, agent):
        return [], [self.cue + 1 if self.ticks == 5 else 0]

    def tick(self):
        self.ticks += 1
        if self.ticks == 6:
            self.agents[0].reward = 1.0 if self.agents[0].discrete[0] == self.cue + 1 else -1.0
            self.end()


class Grid(Game):
    """From a PNG camera, walk to the colour that the goal signal names. Best about 0.97."""

    sensors, branches = (Sensor("camera", (24, 32, 3)), Sensor("goal", (2,), goal=True)), (5,)

    def reset(self):
        self.me, *self.targets = self.rng.sample(list(itertools.product(range(3), range(4))), 3)
        self.goal, self.ticks = self.rng.randrange(2), 0

    def observe(self, agent):
        cells = np.zeros((3, 4, 3), np.uint8)
        for channel, (row, column) in enumerate([*self.targets, self.me]):
            cells[row, column, channel] = 255
        return cells.repeat(8, 0).repeat(8, 1), [self.goal == 0, self.goal == 1]

    def forbidden(self, agent):
        return [m > 0 and moved(self.me, m, 3, 4) == self.me for m in range(5)]

    def expert(self, agent):
        paths = [(self.me, 0)]
        for here, first in paths:
            for move in range(1, 5):
                there = moved(here, move, 3, 4)
                if there == self.targets[self.goal]:
                    return [], [first or move]
                if there != self.targets[1 - self.goal] and all(there != p for p, _ in paths):
                    paths.append((there, first or move))

    def tick(self):
        agent = self.agents[0]
        self.me, self.ticks = moved(self.me, agent.discrete[0], 3, 4), self.ticks + 1
        agent.reward -= 0.01
        if self.me in self.targets:
            agent.reward += 1.0 if self.me == self.targets[self.goal] else -1.0
            self.end()
        elif self.ticks >= 30:
            self.end(truncated=True)


class Pick(Game):
    """Of 1 to 6 entities, report the marked one's place, colour and side. Best 1."""

    sensors, continuous, branches, areas = (Sensor("entities", (8, 5)),), 1, (3, 2), 16

    def reset(self):
        self.rows = np.zeros((8, 5), np.float32)
        count = self.rng.randint(1, 6)
        for row in self.rows[:count]:
            row[0], row[2 + self.rng.randrange(3)] = self.rng.uniform(-0.8, 0.8), 1
        self.marked = self.rows[self.rng.randrange(count)]
        self.marked[1] = 1

    def observe(self, agent):
        return (self.rows,)

    def expert(self, agent):
        return [float(self.marked[0])], [int(self.marked[2:].argmax()), int(self.marked[0] > 0)]

    def tick(self):
        agent = self.agents[0]
        (place,), (colour, side) = self.expert(agent)
        hits = (agent.discrete[0] == colour) + (agent.discrete[1] == side)
        agent.reward = (1 - abs(agent.continuous[0] - place) + hits) / 3
        self.end()


class Rescue(Game):
    """One of three must die on the left so another can leave right. Group reward only. Best 1."""

    sensors, branches = (Sensor("state", (5,)),), (3,)

    def reset(self):
        group = self.agents[0].group if self.agents and self.agents[0].group else next(_group_ids)
        self.agents = [a for a in self.agents if a.group]
        self.agents += [Agent(self, group=group) for _ in range(3 - len(self.agents))]  # new ids
        for agent, place in zip(self.agents, self.rng.sample(range(3, 8), 3), strict=False):
            agent.place = place
        self.open, self.ticks = False, 0

    def observe(self, agent):
        others = [*sorted(a.place / 10 for a in self.agents if a is not agent), -1, -1]
        return ([agent.place / 10, *others[:2], self.open, self.ticks / 14],)

    def expert(self, agent):
        volunteer = not self.open and agent is min(self.agents, key=lambda a: a.place)
        return [], [1 if volunteer else 2]

    def tick(self):
        self.ticks += 1
        for agent in list(self.agents):
            agent.place = min(10, agent.place + (0, -1, 1)[agent.discrete[0]])
            if agent.place <= 0:
                self.open = True
                self.engine.finish(agent, False, scored=False)
                self.agents.remove(agent)
        if self.open and any(a.place == 10 for a in self.agents):
            for agent in self.agents:
                agent.group_reward = 1.0
            self.end()
        elif not self.agents or self.ticks >= 14:
            if not self.agents:
                self.engine.score(0.0)
            self.end(truncated=True)


class Duel(Game):
    """Two teams race to a coin: +1 and -1. Against a model, team 1 errs half the time."""

    sensors, branches = (Sensor("state", (4,)),), (5,)

    def __init__(self, engine, rng):
        super().__init__(engine, rng)
        self.agents.append(Agent(self, team=1))

    def reset(self):
        self.coin, self.ticks = (self.rng.randrange(7), self.rng.randrange(7)), 0
        distance = self.rng.randint(2, 5)
        ring = [
            c
            for c in itertools.product(range(7), repeat=2)
            if abs(c[0] - self.coin[0]) + abs(c[1] - self.coin[1]) == distance
        ]
        for agent in self.agents:
            agent.place = self.rng.choice(ring)

    def observe(self, agent):
        both = agent, self.agents[1 - agent.team]
        return ([(c - p) / 3 for a in both for c, p in zip(self.coin, a.place, strict=False)],)

    def expert(self, agent):
        errs = agent.team == 1 and self.rng.random() < 0.5
        return [], [self.rng.randrange(5) if errs else toward(agent.place, self.coin)]

    def tick(self):
        self.ticks += 1
        for agent in self.agents:
            agent.place = moved(agent.place, agent.discrete[0], 7, 7)
        there = [a.place == self.coin for a in self.agents]
        if any(there) or self.ticks >= 30:
            for agent in self.agents:
                agent.reward = float(there[agent.team] - there[1 - agent.team])
            self.end(truncated=not any(there))


class Trek(Game):
    """One reward, further than a random walk ever gets. Parameter: size. Best 1."""

    sensors, branches = (Sensor("place", (2,)),), (5,)

    def reset(self):
        self.size = int(self.engine.parameter("size", 16))
        self.me, self.ticks = (self.rng.randrange(2), self.rng.randrange(2)), 0

    def observe(self, agent):
        return ([2 * p / (self.size - 1) - 1 for p in self.me],)

    def expert(self, agent):
        return [], [toward(self.me, (self.size - 1,) * 2)]

    def tick(self):
        self.me, self.ticks = (
            moved(self.me, self.agents[0].discrete[0], self.size, self.size),
            self.ticks + 1,
        )
        if self.me == (self.size - 1,) * 2:
            self.agents[0].reward = 1.0
            self.end()
        elif self.ticks >= 4 * self.size:
            self.end(truncated=True)


class Wide(Game):
    """A ragdoll's sizes (243 readings, 39 motors) on a trivial task, for throughput. Best 0."""

    sensors, continuous, areas = (Sensor("joints", (243,)),), 39, 10
    states = np.random.default_rng(0).uniform(-1, 1, (4096, 243)).astype(np.float32)

    def reset(self):
        self.state, self.ticks = self.rng.choice(self.states), 0

    def observe(self, agent):
        return (self.state,)

    def expert(self, agent):
        return list(self.state[:39] / 2), []

    def tick(self):
        miss = self.agents[0].continuous - self.state[:39] / 2
        self.agents[0].reward = -float(miss @ miss) / 39
        self.state, self.ticks = self.rng.choice(self.states), self.ticks + 1
        if self.ticks >= 200:
            self.end(truncated=True)


GAMES = {game.__name__: game for game in (Balance, Recall, Grid, Pick, Rescue, Duel, Trek, Wide)}
