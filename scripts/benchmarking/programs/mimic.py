"""Games with a real project's sensors, actions and agents, and a trivial task."""

import functools
import itertools
import random

import numpy as np

from tests.player.engine import Engine
from tests.player.games import Agent, Game
from tests.player.wire import Sensor

from ..census import Project

_FRAMES = 256
_BLOCK = 4  # pixels; a game's pictures have even areas, which PNG compresses


def mimic(project: Project) -> type[Game]:
    group_ids = itertools.count(1)

    class Mimic(Game):
        sensors = tuple(Sensor(f"sensor{i}", shape) for i, shape in enumerate(project.sensors))
        branches = project.branches
        areas = project.agents // (project.teams * project.group_size)

        def __init__(self, engine: Engine, rng: random.Random) -> None:
            super().__init__(engine, rng)
            self.frames = _frames(project.sensors)
            self.agents = []
            for team in range(project.teams):
                group = next(group_ids) if project.group_size > 1 else 0
                self.agents += [Agent(self, team, group) for _ in range(project.group_size)]

        def reset(self) -> None:
            self.ticks_left = self.rng.randint(100, 300)

        def observe(self, agent: Agent) -> list[np.ndarray]:
            return self.rng.choice(self.frames)

        def tick(self) -> None:
            self.ticks_left -= 1
            for agent in self.agents:
                agent.reward = -0.01 * sum(map(bool, agent.discrete))
            if not self.ticks_left:
                self.end()

    return Mimic


@functools.cache
def _frames(shapes: tuple[tuple[int, ...], ...]) -> list[list[np.ndarray]]:
    """Drawn ahead, so that an observation costs the game next to nothing."""
    rng = np.random.default_rng(0)

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return rng.random(shape, np.float32)
        height, width, channels = shape
        coarse = rng.integers(0, 4, (height // _BLOCK + 1, width // _BLOCK + 1, channels), np.uint8)
        return coarse.repeat(_BLOCK, 0).repeat(_BLOCK, 1)[:height, :width] * 80

    return [[draw(shape) for shape in shapes] for _ in range(_FRAMES)]
