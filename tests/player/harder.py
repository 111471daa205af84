"""Games with the shapes, rewards, time limits and decision periods of Unity's examples.

They have stacked rays, five physics ticks a decision, long episodes and a prize at the end.
"""

import cmath
import itertools
import math

import numpy as np

from tests.player.arena import bearing, fan, ray_readings
from tests.player.games import Agent, Game
from tests.player.wire import Sensor

_groups = itertools.count(1000)


def look(place: complex, angles: np.ndarray, discs: np.ndarray, radius, half: complex):
    """Each ray's length, the disc that it meets or -1 for the wall, and its point on the wall."""
    rays = np.exp(1j * (angles + 1e-6))
    walls = np.minimum(
        (np.copysign(half.real, rays.real) - place.real) / rays.real,
        (np.copysign(half.imag, rays.imag) - place.imag) / rays.imag,
    )
    local = (discs - place)[None] * rays.conj()[:, None]
    along = np.where((abs(local.imag) < radius) & (local.real > 0), local.real, np.inf)
    nearest = along.min(1)
    return (
        np.minimum(nearest, walls),
        np.where(nearest < walls, along.argmin(1), -1),
        place + walls * rays,
    )


def within(place: complex, half: complex, margin: float) -> complex:
    x, y = half.real - margin, half.imag - margin
    return complex(max(-x, min(x, place.real)), max(-y, min(y, place.imag)))


def stacked(agent: Agent, *frames) -> list:
    """As Unity's stacking sensor: the last three frames, oldest first, padded with zeros."""
    old = agent.frames or [np.zeros(3 * len(frame), np.float32) for frame in frames]
    agent.frames = [
        np.concatenate([past[len(frame) :], frame]) for past, frame in zip(old, frames, strict=True)
    ]
    return agent.frames


class Walkers(Game):
    """Bodies with inertia, which turn 20 degrees and run one or two units in a decision."""

    period, force = 5, 0.05

    def spawn(self, agent: Agent, place: complex, heading: float) -> None:
        agent.place, agent.heading, agent.speed, agent.frames = place, heading, 0j, None

    def move(self, agent: Agent, push: complex, turn: int) -> None:
        agent.heading += 0.07 * turn
        agent.speed = 0.75 * agent.speed + self.force * push * cmath.exp(1j * agent.heading)
        agent.place = within(agent.place + agent.speed, self.half, 0.5)

    def spot(self, x: float, low: float, high: float) -> complex:
        return complex(self.rng.uniform(-x, x), self.rng.uniform(low, high))


class Corridor(Walkers):
    """The Hallway kind: pass a sign, and some twenty decisions later take the matching door.

    That pays 1, and the other door -0.1. 600 decisions of waiting cost 1. Without memory the best
    is about 0.4.
    """

    sensors = (
        Sensor("StackingSensor_size3_Rays", (105,)),
        Sensor("StackingSensor_size3_VectorSensor_size1", (3,)),
    )
    branches, areas, half, limit, force, angles = (5,), 16, 7 + 16j, 3000, 0.06, fan(5, 70)
    discs, radii = np.array([-6j, -3.5 + 15j, 3.5 + 15j]), np.array([2.0, 3.0, 3.0])

    def reset(self):
        self.sign, self.left, self.ticks = self.rng.randrange(2), self.rng.randrange(2), 0
        # Two signs, two doors and the wall.
        self.tags = np.array([self.sign, 2 + self.left, 3 - self.left, 4])
        self.spawn(self.agents[0], self.spot(3, -14, -9), self.rng.uniform(0, 2 * math.pi))

    def observe(self, agent):
        distances, disc, _ = look(
            agent.place, agent.heading + self.angles, self.discs, self.radii, self.half
        )
        return stacked(
            agent, ray_readings(distances, self.tags[disc], 5, 12), [self.ticks / self.limit]
        )

    def expert(self, agent):
        door = self.discs[1 if self.left == self.sign else 2]
        target = -5j if agent.place.imag < -6.5 else 8j if agent.place.imag < 5 else door
        off = bearing(agent.place, agent.heading, target)
        return [], [1 if abs(off) < 0.25 else 3 if off > 0 else 4]

    def tick(self):
        agent = self.agents[0]
        self.move(agent, (0, 1, -1, 0, 0)[agent.discrete[0]], (0, 0, 0, 1, -1)[agent.discrete[0]])
        agent.reward -= 1 / self.limit
        self.ticks += 1
        if (
            agent.place.imag > 12
            and abs(abs(agent.place.real) - 3.5 + 1j * (agent.place.imag - 15)) < 3
        ):
            agent.reward = 1.0 if (agent.place.real < 0) == (self.left == self.sign) else -0.1
            self.end()
        elif self.ticks >= self.limit:
            self.end(truncated=True)


class Football(Walkers):
    """The SoccerTwos kind: two against two, with group rewards only.

    A goal pays 1 less the share of the time, and one against -1. Played from a model, team 1 is a
    script that acts at random four times in five.
    """

    sensors = (
        Sensor("StackingSensor_size3_FrontRays", (264,)),
        Sensor("StackingSensor_size3_RearRays", (72,)),
    )
    branches, areas, half, limit, mouth = (3, 3, 3), 4, 15 + 7j, 5000, 4
    angles = np.concatenate([fan(11, 60), math.pi + fan(3, 45)])
    # The ball, the teammate, the opponents and the wall. 1 is the own goal, and 2 the other.
    tags = np.array([0, 4, 5, 5, 3])

    def __init__(self, engine, rng):
        super().__init__(engine, rng)
        groups = next(_groups), next(_groups)
        self.agents = [Agent(self, team, groups[team]) for team in (0, 0, 1, 1)]

    def reset(self):
        self.ball, self.roll, self.ticks = self.spot(2.5, -2.5, 2.5), 0j, 0
        for k, agent in enumerate(self.agents):
            side = 2 * agent.team - 1
            place = complex(side * self.rng.uniform(3, 10), 2.4 * (k % 2) - 1.2)
            self.spawn(agent, place, math.pi * agent.team + self.rng.uniform(-0.17, 0.17))

    def observe(self, agent):
        k = self.agents.index(agent)
        discs = np.array([self.ball, *(self.agents[k ^ other].place for other in (1, 2, 3))])
        distances, disc, ends = look(
            agent.place, agent.heading + self.angles, discs, 1.0, self.half
        )
        is_goal = (disc < 0) & (abs(ends.imag) < self.mouth)
        rays = ray_readings(
            distances,
            np.where(is_goal, 1 + ((ends.real > 0) != agent.team), self.tags[disc]),
            6,
            20,
        )
        return stacked(agent, rays[:88], rays[88:])

    def expert(self, agent):
        if agent.team == 1 and self.rng.random() < 0.8:
            return [], [self.rng.randrange(3) for _ in range(3)]
        aim = (15 - 30 * agent.team) - self.ball
        aim /= abs(aim)
        beside = (agent.place - self.ball) / aim
        if beside.real < -0.6 and abs(beside.imag) < 0.6 * -beside.real:
            target = self.ball - 0.5 * aim
        else:
            target = self.ball + aim * (
                -2.2 + math.copysign(1.6, beside.imag) * 1j * (beside.real > -0.6)
            )
        off = bearing(agent.place, agent.heading, within(target, self.half, 0.5))
        sideways = 0 if abs(off) < 0.3 else 1 if off > 0 else 2
        return [], [
            1 if abs(off) < 1.1 else 2 if abs(off) > 2.2 else 0,
            sideways,
            0 if abs(off) < 0.18 else 1 if off > 0 else 2,
        ]

    def tick(self):
        for agent in self.agents:
            ahead, aside, turn = agent.discrete
            self.move(agent, (0, 1, -1)[ahead] + (0, 0.3j, -0.3j)[aside], (0, 1, -1)[turn])
            if abs(gap := self.ball - agent.place) < 1.1:
                way = gap / (abs(gap) + 1e-9)
                self.ball, self.roll = agent.place + 1.1 * way, way * (0.35 if ahead == 1 else 0.12)
        self.roll *= 0.975
        self.ball += self.roll
        self.ticks += 1
        if abs(self.ball.real) > 14.4 and abs(self.ball.imag) < self.mouth:
            for agent in self.agents:
                agent.group_reward = (
                    1 - self.ticks / self.limit if (self.ball.real > 0) != agent.team else -1.0
                )
            return self.end()
        held = within(self.ball, self.half, 0.6)
        if held != self.ball:
            self.roll = complex(
                *(
                    math.copysign(max(0.8 * abs(v), 0.05), -p) if p != q else v
                    for v, p, q in (
                        (self.roll.real, self.ball.real, held.real),
                        (self.roll.imag, self.ball.imag, held.imag),
                    )
                )
            )
            self.ball = held
        if self.ticks >= self.limit:
            self.end(truncated=True)


class Ledges(Game):
    """A platformer: run (continuous) and jump (discrete) over five pits.

    Each new ledge pays 0.1, the flag 1 and a fall -1. 300 decisions of waiting cost 1. Parameter:
    gap, the widest pit; a full jump spans 5.6.
    """

    sensors = (Sensor("RayPerceptionSensor", (36,)), Sensor("VectorSensor_size5", (5,)))
    continuous, branches, period, limit = 1, (2,), 5, 1500
    rays = np.exp(1j * np.radians([-150, -90, -60, -40, -28, -20, -14, -10, -7]))

    def reset(self):
        gap, left, self.ledges = self.engine.parameter("gap", 4.5), -3.0, []
        for k in range(6):
            right = left + (9 if k == 0 else self.rng.uniform(3.5, 7))
            self.ledges.append((left, right, 0.0 if k == 0 else self.rng.uniform(-0.1, 0.1) * gap))
            left = right + self.rng.uniform(0.6, 1) * gap
        self.lefts, self.rights, self.tops = np.array(self.ledges).T
        self.x = self.y = self.vx = self.vy = 0.0
        self.grounded, self.reached, self.ticks = True, 0, 0

    def observe(self, agent):
        along = (self.tops - self.y - 1) / self.rays.imag[:, None]
        xs = self.x + along * self.rays.real[:, None]
        along = np.where((along > 0) & (xs > self.lefts) & (xs < self.rights), along, np.inf)
        rays = ray_readings(along.min(1), (along.argmin(1) == 5).astype(int), 2, 12)
        return rays, [self.x, self.y, self.vx, self.vy, self.grounded]

    def expert(self, agent):
        edge, (left, _, _) = self.ledges[self.reached][1], self.ledges[min(5, self.reached + 1)]
        return [1.0 if self.grounded or self.x < left + 0.5 else 0.0], [
            int(self.grounded and edge - self.x < 0.75)
        ]

    def tick(self):
        agent, before = self.agents[0], self.y
        self.vx += 0.25 * (7 * agent.continuous[0] - self.vx)
        self.vy = 8.0 if self.grounded and agent.discrete[0] else self.vy - 0.4
        self.x, self.y, self.grounded = (
            max(-2.5, self.x + 0.02 * self.vx),
            self.y + 0.02 * self.vy,
            False,
        )
        agent.reward -= 1 / self.limit
        self.ticks += 1
        for k, (left, right, top) in enumerate(self.ledges):
            if left <= self.x <= right and self.y <= top <= before:
                self.y, self.vy, self.grounded = top, 0.0, True
                agent.reward += 0.1 * max(0, k - self.reached)
                self.reached = max(k, self.reached)
        if self.reached == 5 or self.y < -3:
            agent.reward += 1.0 if self.reached == 5 else -1.0
            self.end()
        elif self.ticks >= self.limit:
            self.end(truncated=True)


class LedgesPaid(Ledges):
    """The usual remedy for an agent that stands still: 0.02 for each new unit to the right."""

    behavior = "Ledges"

    def reset(self):
        super().reset()
        self.far = 0.0

    def tick(self):
        self.agents[0].reward += 0.02 * max(0.0, self.x - self.far)
        self.far = max(self.far, self.x)
        super().tick()


GAMES = {game.__name__: game for game in (Corridor, Football, Ledges, LedgesPaid)}
