"""Logs one team's records and actions, and cuts them into segments."""

from collections.abc import Sequence

import numpy as np

from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.trajectories import Rows, Segments, Trajectories
from kerasrl.rollout.agent_table import AGENT, SLOT_SHIFT, AgentTable, Numbers, Seen, join
from kerasrl.rollout.choices import Choices
from kerasrl.rollout.requests import BehaviorPlan

GROUP_IDS = 1 << 32  # Unity's are int32
MAX_HELD_STEPS = 1000  # for each member, while ended ones wait for a survivor's step


class Segmenter:
    """Cuts a team's rows into segments, each noted as a copy of its agent's entry.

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
        """Cuts the segments that have reached the horizon. Call it after each exchange."""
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
        """Returns the finished segments, if any, and the oldest policy version in them."""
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
        """Marks for a cut the groups whose members keep ending before the horizon."""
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


class RowLog:
    """Stores a team's rows by key.

    An exchange costs two appends to lists. A collect moves those into columns, where the rows of
    unfinished segments stay put: only their index is sorted again.
    """

    def __init__(self, spec: BehaviorSpec, memory_size: int) -> None:
        self.seen: list[Seen] = []
        self.chosen: list[tuple[np.ndarray, Choices, int]] = []  # keys, choices, policy version

        continuous, discrete = spec.actions.continuous_size, len(spec.actions.branches)
        self._sensors = [f"sensor_{index}" for index in range(len(spec.sensors))]
        self._columns: dict[str, np.ndarray] = {
            "action_masks": np.empty((0, spec.actions.num_choices), bool),
            "memory": np.empty((0, memory_size), np.float32),
            "continuous_actions": np.empty((0, continuous), np.float32),
            "discrete_actions": np.empty((0, discrete), np.int32),
            "log_probs": np.empty((0, continuous + discrete), np.float32),
            "rewards": np.empty(0, np.float32),  # as reported: earned by the row before
            "group_rewards": np.empty(0, np.float32),
            "exchanges": np.empty(0, np.int64),
            "versions": np.empty(0, np.int64),
        }
        for name, sensor in zip(self._sensors, spec.sensors, strict=True):
            self._columns[name] = np.empty((0, *sensor.shape), sensor.dtype)
        self._used = 0
        self._keys = np.empty(0, np.int64)  # sorted
        self._places = np.empty(0, np.intp)  # each key's row in the columns

    def __len__(self) -> int:
        return len(self._keys)

    def flush(self) -> None:
        """Moves what was appended into the columns."""
        if self.seen:
            self._store_seen()
            self.seen.clear()
        if self.chosen and len(self):
            self._store_chosen()
        self.chosen.clear()

    def read(self, first_keys: np.ndarray, segments: Segments) -> tuple[Rows, int]:
        """Returns these segments' flushed rows, and the oldest policy version among them."""
        sizes = segments.lengths + 1
        ends = sizes.cumsum()
        keys = (first_keys - (ends - sizes)).repeat(sizes) + np.arange(ends[-1])
        places = self._places[self._keys.searchsorted(keys)]
        rows = {name: column.take(places, axis=0) for name, column in self._columns.items()}

        final_rows = ends - 1
        for rewards in rows["rewards"], rows["group_rewards"]:
            rewards[:-1] = rewards[1:]
            rewards[final_rows] = 0.0
        rows["action_masks"][final_rows[segments.terminated | segments.truncated]] = True
        versions = rows.pop("versions")
        versions[final_rows] = versions[0]
        observations = tuple(rows.pop(name) for name in self._sensors)
        return Rows(observations=observations, **rows), int(versions.min())

    def keep_from(self, first_keys: np.ndarray) -> None:
        """Forgets the rows that come before each slot's entry in `first_keys`."""
        keep = self._keys >= first_keys[self._keys >> SLOT_SHIFT]
        self._keys, self._places = self._keys[keep], self._places[keep]

    def _store_seen(self) -> None:
        key_parts, records, memories, exchanges = zip(*self.seen, strict=True)
        sizes = list(map(len, key_parts))
        start = self._make_room(sum(sizes))
        new = {name: column[start : self._used] for name, column in self._columns.items()}

        by_sensor = zip(*[part.observations for part in records], strict=True)
        for name, parts in zip(self._sensors, by_sensor, strict=True):
            np.concatenate(parts, out=new[name])
        np.concatenate([part.rewards for part in records], out=new["rewards"])
        _fill(new["group_rewards"], [part.group_rewards for part in records], sizes, default=0)
        _fill(new["action_masks"], [part.action_masks for part in records], sizes, default=True)
        _fill(new["memory"], memories, sizes, default=0)
        new["exchanges"][:] = np.repeat(exchanges, sizes)
        # A terminal row never gets an action, and those of the paused exchange have none yet.
        for name in "continuous_actions", "discrete_actions", "log_probs":
            new[name][:] = 0

        keys = np.concatenate((self._keys, *key_parts))
        order = keys.argsort(kind="stable")
        self._keys = keys[order]
        self._places = np.concatenate((self._places, np.arange(start, self._used)))[order]

    def _store_chosen(self) -> None:
        key_parts, choices, versions = zip(*self.chosen, strict=True)
        continuous, _, discrete, log_probs, *_ = zip(*choices, strict=True)
        keys = np.concatenate(key_parts)
        found = self._keys.searchsorted(keys)
        is_kept = self._keys.take(found, mode="clip") == keys  # a spoiled row may be gone
        kept = slice(None) if is_kept.all() else is_kept
        places = self._places[found[kept]]

        self._columns["versions"][places] = np.repeat(versions, list(map(len, key_parts)))[kept]
        for name, parts in (
            ("continuous_actions", continuous),
            ("discrete_actions", discrete),
            ("log_probs", log_probs),
        ):
            if self._columns[name].size:
                self._columns[name][places] = np.concatenate(parts)[kept]

    def _make_room(self, count: int) -> int:
        """Claims `count` rows and returns the first. Kept rows move only when room runs out."""
        if self._used + count > len(self._columns["rewards"]):
            kept = len(self)
            for name, old in self._columns.items():
                new = np.empty((2 * (kept + count), *old.shape[1:]), old.dtype)
                old.take(self._places, axis=0, out=new[:kept], mode="clip")
                self._columns[name] = new
            self._places, self._used = np.arange(kept), kept
        self._used += count
        return self._used - count


def _fill(
    column: np.ndarray, parts: Sequence[np.ndarray | None], sizes: list[int], *, default: int
) -> None:
    """Concatenates `parts` into `column`, with `default` in the rows of those that are None."""
    given = [part for part in parts if part is not None]
    if len(given) == len(parts) and column.size:
        np.concatenate(given, out=column)
        return
    column[:] = default
    if given and column.size:
        column[np.repeat([part is not None for part in parts], sizes)] = np.concatenate(given)
