"""A critic's estimates for a buffer, made while the buffer fills."""

import copy
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from kerasrl.background import Executor
from kerasrl.experience.returns import EpisodeCarry
from kerasrl.experience.trajectories import Trajectories
from kerasrl.learners.unroll import Estimates

PORTION = 1024  # steps; fewer are not worth a call of their own


class Estimator(Protocol):
    @property
    def memory_size(self) -> int: ...

    @property
    def largest_group(self) -> int:
        """Among all that it has estimated. Every estimate depends on it."""

    def estimate(self, trajectories: Trajectories, carry: EpisodeCarry) -> Estimates: ...


class BufferEstimates:
    """The weights stand still between updates, so a row can be rated as soon as it arrives.

    Args:
        early: False if a normalizer moves meanwhile. Only its last state counts.
    """

    def __init__(self, critic: Estimator, background: Executor, *, early: bool) -> None:
        self._critic = critic
        self._background = background
        self._early = early
        self._carry = EpisodeCarry(critic.memory_size)
        self._begin()

    def add(self, trajectories: Trajectories) -> None:
        if self._early:
            self._waiting.append(trajectories)
            if sum(table.num_steps for table in self._waiting) >= PORTION:
                self._submit()

    def take(self, buffer: Trajectories) -> Estimates:
        """Returns the estimates of `buffer`, which joins the tables that were added."""
        if self._waiting and self._jobs:
            self._submit()
        self._background.wait()
        parts = [job.result() for job in self._jobs]
        if len(self._group_sizes) == 1:
            estimates = Estimates(*map(np.concatenate, zip(*parts, strict=True)))
            self._carry = self._carry_so_far
        else:
            estimates = self._critic.estimate(buffer, self._carry)
        self._begin()
        return estimates

    def _begin(self) -> None:
        self._waiting: list[Trajectories] = []
        self._jobs: list[Future[Estimates]] = []
        # These two belong to the background thread until `take`.
        self._group_sizes: set[int] = set()
        self._carry_so_far = copy.deepcopy(self._carry)

    def _submit(self) -> None:
        self._jobs.append(self._background.submit(self._estimate, self._waiting))
        self._waiting = []

    def _estimate(self, tables: list[Trajectories]) -> Estimates:
        estimates = self._critic.estimate(Trajectories.concatenate(tables), self._carry_so_far)
        self._group_sizes.add(self._critic.largest_group)
        return estimates
