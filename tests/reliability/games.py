"""A game that does as it is told, faults included. Its clock counts the steps of one process."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pettingzoo
from gymnasium import spaces

EPISODE = 4
HANG_SECONDS = 240


class Toy(pettingzoo.ParallelEnv):
    """Every step pays the same, whatever the action, so each summary is known beforehand.

    Args:
        arrivals: The clock at which each agent joins, with the next episode.
        pay: [clock, reward] pairs: what a step pays from then on. With `zero_sum`, every other
            agent loses that much.
        faults: [clock, fault] pairs.
        marks: A folder through which each fault happens only once in all workers and restarts.
    """

    def __init__(self, arrivals=None, pay=((0, 1),), faults=(), marks=None, size=3, zero_sum=False):
        self._arrivals = arrivals or {"A_0": 0}
        self.possible_agents = list(self._arrivals)
        self._pay, self._faults, self._size = pay, dict(faults), size
        self._zero_sum = zero_sum
        self._marks = marks and Path(marks)
        self._clock = 0

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self._size,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._misbehave()
        self.agents = [agent for agent, clock in self._arrivals.items() if clock <= self._clock]
        return self._observe(), {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        pay = [float(reward) for clock, reward in self._pay if clock <= self._clock][-1]
        self._clock += 1
        self._misbehave()
        agents, observations = self.agents, self._observe()
        signs = [(-1) ** index if self._zero_sum else 1 for index in range(len(agents))]
        rewards = {agent: sign * pay for agent, sign in zip(agents, signs, strict=True)}
        is_over = self._clock % EPISODE == 0
        self.agents = [] if is_over else agents
        return (
            observations,
            rewards,
            dict.fromkeys(agents, is_over),
            dict.fromkeys(agents, False),
            {},
        )

    def _observe(self):
        return {
            agent: self._rng.normal(1, 2, self._size).astype("float32") for agent in self.agents
        }

    def _misbehave(self):
        fault = self._faults.pop(self._clock, None)
        if fault and self._marks:
            try:
                (self._marks / fault).touch(exist_ok=False)
            except FileExistsError:
                return
        if fault == "ctrl-c":
            signal.raise_signal(signal.SIGINT)
        elif fault == "crash":
            os._exit(139)
        elif fault == "raise":
            raise ValueError("The toy broke.")
        elif fault == "memory":
            np.empty(10**18, np.uint8)  # No machine has the addresses, so nothing is taken.
        elif fault == "hang":
            _hang()
        elif fault == "sigterm in a hang":
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
            _hang()


def _hang():
    print("The toy hangs.", flush=True)
    time.sleep(HANG_SECONDS)
    raise TimeoutError("Nothing broke into the toy's hang.")
