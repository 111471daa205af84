"""Decides where one team's segments end, and when they are delivered."""

import numpy as np

from kerasrl.acting.agent_table import AGENT, SLOT_SHIFT, AgentTable, Numbers, join
from kerasrl.acting.orders import BehaviorPlan
from kerasrl.acting.row_log import RowLog
from kerasrl.experience.trajectories import Segments, Trajectories
from kerasrl.spaces.specs import BehaviorSpec

GROUP_IDS = 1 << 32  # Unity's are int32
MAX_HELD_STEPS = 1000  # for each member, while ended ones wait for a survivor's step


class Segmenter:
    """A finished segment is noted as a copy of its agent's entry in the table.

    With `keep_groups_together`, a group's time is divided into stretches, each delivered whole
    and under a number of its own. The segments of members that end early are held until then.

    Attributes:
        finished_steps: How many `take` would deliver.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        plan: BehaviorPlan,
        agents: AgentTable,
        numbers: Numbers,
        group_offset: int,
    ) -> None:
        self.log = RowLog(spec, plan.memory_size)
        self.finished_steps = 0
        self._horizon = plan.time_horizon
        self._together = plan.keep_groups_together
        self._agents = agents
        self._numbers = numbers
        self._group_offset = group_offset
        self._finished: list[np.ndarray] = []
        self._held = np.zeros(0, AGENT)
        self._latest_stretches: dict[int, int] = {}  # of the groups that go on
        self._overfull_groups: np.ndarray | None = None
        self._exchanges_to_horizon = 0  # no segment can reach it sooner

    def end(self, entries: np.ndarray) -> None:
        """Finishes the segments of agents whose episodes have just ended."""
        if not self._together:
            self._finish(entries)
            return
        in_group = entries["group"] != 0
        self._finish(entries[~in_group])
        members = entries[in_group]
        self._held = join([self._held, members])
        if members["ended_group"].any():
            self._release(members["group"][members["ended_group"]])
        if len(self._held):
            self._find_overfull_groups()

    @property
    def may_cut_next(self) -> bool:
        return self._exchanges_to_horizon <= 1

    def cut_at_horizon(self) -> None:
        """Call after each exchange. A cut segment's final row is also the next one's first."""
        self._exchanges_to_horizon -= 1
        if self._exchanges_to_horizon > 0:
            return
        agents = self._agents
        lengths = (agents.keys - agents.segment_starts) * agents.playing
        is_due = lengths >= self._horizon
        if self._together:
            groups = agents.groups[is_due & (agents.groups != 0)]
            if self._overfull_groups is not None:
                groups = np.concatenate((groups, self._overfull_groups))
                self._overfull_groups = None
            if len(groups):
                is_member = np.isin(agents.groups, groups) & (lengths > 0)
                self._held = join([self._held, self._cut(is_member, lengths)])
                self._release(groups)
                is_due &= ~is_member
        if is_due.any():
            self._finish(self._cut(is_due, lengths))
        self._exchanges_to_horizon = self._horizon - int(lengths.max())

    def cut_all(self) -> None:
        """Finishes every segment where it stands, since the game will not go on."""
        agents = self._agents
        lengths = (agents.keys - agents.segment_starts) * agents.playing
        self.end(self._cut(lengths > 0, lengths))
        if len(self._held):
            self._release(self._held["group"])

    def take(self) -> tuple[Trajectories, int] | None:
        """The finished segments, if any, and the oldest policy version that acted in them."""
        agents = self._agents
        if len(self._held):
            # The last member may have left without ending an episode.
            groups = self._held["group"]
            self._release(groups[agents.count_playing(groups) == 0])

        self.log.flush()
        taken = self._read_finished() if self.finished_steps else None
        self._finished, self.finished_steps = [], 0

        first_keys = np.where(agents.playing, agents.segment_starts, agents.keys + 1)
        if len(self._held):
            np.minimum.at(first_keys, self._held["key"] >> SLOT_SHIFT, self._held["segment_start"])
        self.log.keep_from(first_keys)
        return taken

    def _cut(self, is_cut: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        slots = is_cut.nonzero()[0]
        entries = self._agents.table.take(slots)
        self._agents.segment_starts[slots] = entries["key"]
        lengths[slots] = 0
        return entries

    def _finish(self, entries: np.ndarray) -> None:
        self._finished.append(entries)
        self.finished_steps += sum(_lengths(entries).tolist())

    def _release(self, groups: np.ndarray) -> None:
        """Ends the stretch of each of these groups."""
        is_released = np.isin(self._held["group"], groups)
        entries, self._held = self._held[is_released], self._held[~is_released]
        released, stretches = np.unique(entries["group"], return_inverse=True)
        groups, first = entries["group"].copy(), self._numbers.reserve(len(released))
        previous = [self._latest_stretches.pop(group, 0) for group in released.tolist()]
        entries["previous_group"] = np.array(previous, np.int64)[stretches]
        entries["group"] = first + stretches
        cut = ~entries["ended"]
        self._latest_stretches |= zip(
            groups[cut].tolist(), entries["group"][cut].tolist(), strict=True
        )
        self._finish(entries)

    def _find_overfull_groups(self) -> None:
        """Members that keep ending and starting again never reach the horizon themselves."""
        groups, index = np.unique(self._held["group"], return_inverse=True)
        sizes = np.zeros(len(groups), np.int64)
        np.maximum.at(sizes, index, self._held["group_size"])
        # Their returns go on through a survivor, who must have a step in the same stretch.
        agents = self._agents
        has_step = np.isin(groups, agents.groups[agents.playing & (_lengths(agents.table) > 0)])
        limits = sizes * np.where(has_step, self._horizon, max(self._horizon, MAX_HELD_STEPS))
        is_overfull = np.bincount(index, _lengths(self._held)) >= limits
        if is_overfull.any():
            self._overfull_groups = groups[is_overfull]
            self._exchanges_to_horizon = 0

    def _read_finished(self) -> tuple[Trajectories, int]:
        entries = join(self._finished)
        entries = entries.compress(_lengths(entries) > 0)  # a spoiled record leaves no step
        groups = entries["group"].copy()
        if not self._together:
            groups[groups != 0] = self._group_offset + groups[groups != 0] % GROUP_IDS
        segments = Segments(
            lengths=_lengths(entries),
            terminated=entries["ended"] & ~entries["truncated"],
            truncated=entries["truncated"].copy(),
            episodes=entries["episode"].copy(),
            groups=groups,
            explored=entries["explores"].copy(),
            previous_groups=entries["previous_group"].copy(),
        )
        rows, version = self.log.read(entries["segment_start"], segments)
        return Trajectories(rows, segments), version


def _lengths(entries: np.ndarray) -> np.ndarray:
    return entries["key"] - entries["segment_start"]
