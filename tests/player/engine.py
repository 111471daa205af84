"""The simulation loop that every way of running the player shares."""

import argparse
import json
import math
import random
import struct
import sys
import time
import uuid

import numpy as np

from tests.player import wire
from tests.player.games import Agent
from tests.player.wire import by_name, number, real

PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le


class Engine:
    """Steps the areas and queues what each agent reports, in the order Unity's Academy does."""

    def __init__(self, args: argparse.Namespace, games: dict) -> None:
        self.args, self.game = args, games[args.game]
        self.sensors = by_name(self.game.sensors, self.game.sensors)
        self.encoders = [sensor.encoder(args.package_2) for sensor in self.sensors]
        self.samplers, self.reports, self.side_data = {}, [], b""
        self.stacked = [(k, s) for k, s in enumerate(self.sensors) if s.frames > 1]
        self.scores, self.decisions, self.is_scoring = [], 0, True
        self.waited = 0.0  # seconds, for the trainer's answers
        self.log = None
        if args.score:  # open until the process ends, so that a kill loses no line
            self.log = open(args.score, "a", buffering=1, encoding="utf-8")  # noqa: SIM115

    def start(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.areas = [self.game(self, self.rng) for _ in range(self.args.areas or self.game.areas)]

    def reset(self) -> None:
        self.ticks, self.reports = 0, []
        for area in self.areas:
            area.reset()
            for agent in area.agents:
                agent.reward = agent.group_reward = agent.score = 0.0
                agent.forget()

    def finish_step(self) -> None:
        """After a RESET in mid-run, Unity plays the rest of that step, with actions of zeros."""
        self.is_scoring = False
        for area in self.areas:
            area.tick()
        self.is_scoring = True

    def behavior(self, agent: Agent) -> str:
        return f"{self.args.behavior or self.args.game}?team={agent.team}"

    def parameter(self, name: str, default: float) -> float:
        return self.samplers[name]() if name in self.samplers else default

    def stat(self, name: str, value: float) -> None:
        body = struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), value, 0)
        self.side_data += STATS + struct.pack("<i", len(body)) + body

    def score(self, value: float) -> None:
        if self.is_scoring:
            self.scores.append(value)
            self.note(score=round(value, 4))

    def note(self, **facts) -> None:
        if self.log:
            row = {"time": time.time(), "decisions": self.decisions, "waited": self.waited}
            self.log.write(json.dumps(row | facts) + "\n")

    def report(self, agent: Agent, done: bool = False, truncated: bool = False) -> None:
        values = by_name(self.game.sensors, agent.area.observe(agent))
        if self.stacked:
            values = self.stack(agent, values)
        if self.decisions == self.args.nan_at and not done:
            values = [np.full(np.shape(v), math.nan) for v in values]
        mask = [] if done else agent.area.forbidden(agent)
        info = (
            real(7, agent.reward)
            + number(8, done)
            + number(9, truncated)
            + number(10, agent.id)
            + wire.numbers(11, mask)
            + b"".join(encode(v) for encode, v in zip(self.encoders, values, strict=False))
            + number(14, agent.group)
            + real(15, agent.group_reward)
        )
        self.reports.append((agent, done, info, values, mask, (agent.continuous, agent.discrete)))
        agent.score += agent.reward + agent.group_reward
        agent.reward = agent.group_reward = 0.0
        agent.has_ended = done
        self.decisions += not done

    def stack(self, agent: Agent, values: list) -> list:
        """An episode's end clears the stacks, and a RESET does not."""
        for index, sensor in self.stacked:
            newest = np.asarray(values[index])
            older = agent.stacks.get(index, np.zeros(sensor.shape, newest.dtype))
            stack = np.concatenate([older[..., newest.shape[-1] :], newest], axis=-1)
            values[index] = agent.stacks[index] = stack
        return values

    def finish(self, agent: Agent, truncated: bool, scored: bool = True) -> None:
        if agent.has_ended:  # Unity sends no second end. Its reward rides on the next record.
            return
        self.report(agent, True, truncated)
        agent.stacks.clear()
        if scored and agent is agent.area.agents[0]:
            self.score(agent.score)
        agent.score = 0.0
        agent.forget()

    def take_reports(self) -> list:
        if self.ticks % self.game.period == 0:
            for area in self.areas:
                for agent in area.agents:
                    self.report(agent)
        reports, self.reports = self.reports, []
        return reports

    def act(self, agent: Agent, mask: list[bool], continuous, discrete) -> None:
        game = self.game
        if len(continuous) != game.continuous or len(discrete) != len(game.branches):
            self.refuse(f"{len(continuous)} continuous and {len(discrete)} discrete actions")
        if not all(abs(x) <= 1 for x in continuous):
            self.refuse(f"continuous actions outside [-1, 1]: {continuous}")
        first = 0
        for choice, size in zip(discrete, game.branches, strict=False):
            if not 0 <= choice < size or (mask and mask[first + choice]):
                self.refuse(f"masked or unknown action {choice}")
            first += size
        agent.continuous, agent.discrete = continuous, discrete

    def refuse(self, what: str) -> None:
        self.note(refused=what)
        sys.exit(f"player: received {what}")

    def tick(self) -> None:
        self.ticks += 1
        for area in self.areas:
            area.tick()

    def read_side_channels(self, data: bytes) -> None:
        while data:
            (size,) = struct.unpack_from("<i", data, 16)
            channel, body, data = data[:16], data[20 : 20 + size], data[20 + size :]
            if channel == PARAMETERS:
                (length,) = struct.unpack_from("<i", body)
                name, sampler = body[4 : 4 + length].decode(), read_sampler(body[4 + length :])
                self.samplers[name] = sampler
                self.note(parameter=name, value=sampler())


def read_sampler(body: bytes):
    if struct.unpack_from("<i", body)[0] == 0:
        return lambda: struct.unpack_from("<f", body, 4)[0]
    seed, kind = struct.unpack_from("<ii", body, 4)
    rng = random.Random(seed)
    if kind < 2:
        return lambda: (rng.uniform, rng.gauss)[kind](*struct.unpack_from("<ff", body, 12))
    ranges = list(struct.iter_unpack("<ff", body[16:]))
    return lambda: rng.uniform(*rng.choices(ranges, [b - a for a, b in ranges])[0])
