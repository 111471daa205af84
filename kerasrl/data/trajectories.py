"""The tables in which experience travels from workers and demonstrations to learners."""

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np


@attrs.frozen(eq=False)
class _Table:
    """Equally long NumPy columns. A tuple field holds one column per sensor."""

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        def take(column: Any) -> Any:
            return tuple(map(take, column)) if isinstance(column, tuple) else column[index]

        return type(self)(**{name: take(column) for name, column in self.columns().items()})

    def columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in attrs.fields(type(self))}

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        def join(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], tuple):
                return tuple(map(join, zip(*parts, strict=True)))
            return np.concatenate(parts)

        if len(tables) == 1:
            return tables[0]
        names = tables[0].columns()
        return cls(**{name: join([getattr(table, name) for table in tables]) for name in names})


@attrs.frozen(eq=False, kw_only=True)
class Rows(_Table):
    """One row per observation, with the action taken from it and the reward that followed.

    A part that a behavior lacks has width 0.
    """

    observations: tuple[np.ndarray, ...]  # per sensor [R, *shape], raw, in the sensor's dtype
    action_masks: np.ndarray  # [R, choices] bool; True is allowed
    memory: np.ndarray  # [R, M] float32; the actor's, before it saw this row
    continuous_actions: np.ndarray  # [R, K] float32, in the policy's units
    discrete_actions: np.ndarray  # [R, D] int32, from 0
    log_probs: np.ndarray  # [R, K + D] float32, under the policy that acted
    rewards: np.ndarray  # [R] float32
    group_rewards: np.ndarray  # [R] float32
    exchanges: np.ndarray  # [R] int64; the worker's count of exchanges when it saw this row

    def __len__(self) -> int:
        return len(self.rewards)


@attrs.frozen(eq=False, kw_only=True)
class Segments(_Table):
    """One entry for each of S segments: consecutive steps of one agent within one episode."""

    lengths: np.ndarray  # [S] int64; steps, at least 1
    terminated: np.ndarray  # [S] bool; a true end, after which no reward can come
    truncated: np.ndarray  # [S] bool; a time limit. With neither flag, the episode goes on
    episodes: np.ndarray  # [S] int64; unique among all agents and workers of this process's run
    groups: np.ndarray  # [S] int64; 0 for none, otherwise unique among all teams and workers
    explored: np.ndarray = attrs.Factory(  # [S] bool; as in `Episodes`
        lambda self: np.zeros(len(self.lengths), bool), takes_self=True
    )
    # [S] int64; a group has a new number after each cut. This is the one before, or 0
    previous_groups: np.ndarray = attrs.Factory(
        lambda self: np.zeros(len(self.lengths), np.int64), takes_self=True
    )

    def __len__(self) -> int:
        return len(self.lengths)


@attrs.frozen(eq=False)
class Trajectories:
    """Segments laid end to end. A segment of T steps has T + 1 rows, so row i + 1 follows step i.

    A segment's final row is no step: it holds the observation to bootstrap from, with its masks
    and memory, and rewards of 0. Segments of one episode are in order of time.
    """

    rows: Rows
    segments: Segments

    @property
    def num_steps(self) -> int:
        return len(self.rows) - len(self.segments)

    @property
    def final_rows(self) -> np.ndarray:
        """[S] the index of each segment's final row."""
        return np.cumsum(self.segments.lengths + 1) - 1

    @property
    def first_rows(self) -> np.ndarray:
        """[S] the index of each segment's first row."""
        return self.final_rows - self.segments.lengths

    @property
    def is_step(self) -> np.ndarray:
        """[R] False for final rows."""
        is_step = np.ones(len(self.rows), bool)
        is_step[self.final_rows] = False
        return is_step

    @property
    def terminates(self) -> np.ndarray:
        """[R] True for a step that leads to a true end."""
        terminates = np.zeros(len(self.rows), bool)
        terminates[self.final_rows - 1] = self.segments.terminated
        return terminates

    @property
    def next_rows(self) -> np.ndarray:
        """[R] the row that follows each step. A final row points to itself."""
        return np.arange(len(self.rows)) + self.is_step

    @property
    def previous_segments(self) -> np.ndarray:
        """[S] the same episode's segment before, or -1 if it is not in this table."""
        order = np.argsort(self.segments.episodes, kind="stable")
        continues = np.diff(self.segments.episodes[order]) == 0
        previous = np.full(len(order), -1)
        previous[order[1:][continues]] = order[:-1][continues]
        return previous

    def per_row(self, per_segment: np.ndarray) -> np.ndarray:
        """Repeats a [S] column into an [R] one."""
        return np.repeat(per_segment, self.segments.lengths + 1, axis=0)

    def select(self, keep: np.ndarray) -> "Trajectories":
        """The segments that the [S] mask keeps."""
        return Trajectories(self.rows[self.per_row(keep)], self.segments[keep])

    @staticmethod
    def concatenate(tables: Sequence["Trajectories"]) -> "Trajectories":
        return Trajectories(
            Rows.concatenate([table.rows for table in tables]),
            Segments.concatenate([table.segments for table in tables]),
        )


@attrs.frozen(eq=False, kw_only=True)
class Episodes(_Table):
    """The results of finished episodes, one entry per agent, in the order they ended."""

    teams: np.ndarray  # [E] int64
    lengths: np.ndarray  # [E] int64; steps
    rewards: np.ndarray  # [E] float64; the agent's own, unscaled
    group_rewards: np.ndarray  # [E] float64
    last_rewards: np.ndarray  # [E] float64; own plus group reward of the last step
    truncated: np.ndarray  # [E] bool
    explored: np.ndarray  # [E] bool; it was not played as the exported model would play it
    in_group: np.ndarray  # [E] bool
    groups: np.ndarray  # [E] int64; the id that the environment gave, or 0
    ended_group: np.ndarray  # [E] bool; no teammate plays on. True without a group
    contexts: np.ndarray  # [E] int64; `RolloutRequest.context` when the episode began
    beginnings: np.ndarray  # [E] int64; rises from one episode of a worker's team to the next
    agents: np.ndarray  # [E] int64; the id that the environment gave
    first_exchanges: np.ndarray  # [E] int64; as the worker counts them
    last_exchanges: np.ndarray  # [E] int64; 0 for an episode that is under way

    def __len__(self) -> int:
        return len(self.lengths)


def first_beginning(context: int) -> int:
    """Returns the number from which episodes that begin under this `context` count up."""
    return context << 32
