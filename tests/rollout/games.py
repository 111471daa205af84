"""A Gymnasium environment that tells which process it is in, and misbehaves on request."""

import os

import attrs
import gymnasium
import numpy as np

from kerasrl.envs.protocol import EnvRecipe
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.settings import EnvSettings
from tests.rollout.graphs import make_request


class Counting(gymnasium.Env):
    """Observes [step of the episode, process id]. Episodes have 4 steps."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, on_step=None):
        self.on_step = on_step
        self.total = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.total += 1
        if self.on_step:
            self.on_step(self.total)
        return self.observe(), 1.0, self.steps == 4, False, {}

    def observe(self):
        return np.array([self.steps, os.getpid()], np.float32)


def make_recipes(*on_steps, **settings):
    return [
        EnvRecipe(
            settings=EnvSettings(**settings),
            worker_id=index,
            seed=index,
            factory=lambda on_step=on_step: Counting(on_step),
        )
        for index, on_step in enumerate(on_steps)
    ]


def meet(pool):
    """A request for the teams that the pool reports first: two episodes to a collect."""
    teams = pool.collect(RolloutRequest())[0].new_teams
    return attrs.evolve(make_request(teams), step_budgets={key.behavior: 8 for key in teams})


def tables(pool, request):
    """Endless (worker id, process id, trajectories)."""
    while True:
        for rollout in pool.collect(request):
            for table in rollout.trajectories.values():
                yield rollout.worker_id, int(table.rows.observations[0][0, 1]), table
