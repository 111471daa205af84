"""A critic's estimates for a buffer, made while the buffer fills."""

import copy
from typing import Protocol

import numpy as np

from kerasrl.experience.returns import EpisodeCarry
from kerasrl.experience.trajectories import Trajectories
from kerasrl.learners.unroll import Estimates
from kerasrl.optimization.backlog import Backlog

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

    def __init__(self, critic: Estimator, backlog: Backlog, *, early: bool) -> None:
        self._critic = critic
        self._backlog = backlog
        self._early = early
        self._carry = EpisodeCarry(critic.memory_size)
        self._begin()

    def add(self, trajectories: Trajectories) -> None:
        if self._early:
            self._waiting.append(trajectories)
            if sum(table.num_steps for table in self._waiting) >= PORTION:
                self._hand_over()

    def take(self, buffer: Trajectories) -> Estimates:
        """`buffer` joins the tables that were added. Once this returns, the backlog is empty."""
        if self._waiting and self._has_started:
            self._hand_over()
        self._backlog.finish()
        if len(self._group_sizes) == 1:
            estimates = Estimates(*map(np.concatenate, zip(*self._parts, strict=True)))
            self._carry = self._carry_so_far
        else:
            estimates = self._critic.estimate(buffer, self._carry)
        self._begin()
        return estimates

    def _begin(self) -> None:
        self._waiting: list[Trajectories] = []
        self._has_started = False
        # These three belong to the backlog's thread until `take`.
        self._parts: list[Estimates] = []
        self._group_sizes: set[int] = set()
        self._carry_so_far = copy.deepcopy(self._carry)

    def _hand_over(self) -> None:
        tables, self._waiting, self._has_started = self._waiting, [], True

        def estimate() -> None:
            portion = Trajectories.concatenate(tables)
            self._parts.append(self._critic.estimate(portion, self._carry_so_far))
            self._group_sizes.add(self._critic.largest_group)

        self._backlog.add(estimate)
