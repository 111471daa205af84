"""The replay buffer of an off-policy learner, and the windows that are read from it."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from kerasrl.experience.batches import Chunks, Selection
from kerasrl.experience.blocks import LOST, BlockDigests
from kerasrl.experience.team_rewards import TeamSteps
from kerasrl.experience.teams import NOBODY, find_teammates
from kerasrl.experience.trajectories import Rows, Segments, Trajectories
from kerasrl.spaces.specs import BehaviorSpec

MAX_TEAMMATES = 7

_GROWTH = 1.1
_SEGMENTS_PER_RESTORE = 256
_ROWS_PER_REVISION = 1024
# An episode that a reset cuts off never reports its end, so the oldest open ones expire.
_MAX_OPEN_EPISODES = 2**14
_LINKING_COLUMNS = ("is_step", "opens", "is_stale", "episodes", "links", "detours", "teammates")


class Windows(NamedTuple):
    """Runs of up to T consecutive steps, as rows of a replay. Padding repeats the last step."""

    rows: np.ndarray  # [..., T]
    next_rows: np.ndarray  # [..., T] the observation that each step led to
    valid: np.ndarray  # [..., T] bool; False for padding

    def flat(self) -> Selection:
        """[..., B, T] windows laid end to end, as [..., B · T]."""
        rows, next_rows, valid = (x.reshape(*x.shape[:-2], -1) for x in self)
        return Selection(self.rows[..., 0], rows, next_rows, valid.astype(np.float32))


class Replay:
    """A ring of rows that grows until it holds `capacity` steps, and then overwrites the oldest.

    As in a table, row i + 1 follows step i, so no observation is stored twice within a segment.
    Rows are overwritten in the order they came, so a step never outlives the row after it.
    The ring is longer than a chunk, so the newest chunk is always whole.
    Rows refer to each other by their distance, which holds wherever they lie in the ring.
    """

    def __init__(self, spec: BehaviorSpec, *, capacity: int, memory_size: int, length: int) -> None:
        self._capacity = max(capacity, length)
        self._length = length
        self._num_sensors = len(spec.sensors)
        observations = {
            f"observations_{index}": np.zeros((0, *sensor.shape), sensor.dtype)
            for index, sensor in enumerate(spec.sensors)
        }
        self._columns: dict[str, np.ndarray] = {
            **observations,
            "action_masks": np.zeros((0, spec.actions.num_choices), bool),
            "memory": np.zeros((0, memory_size), np.float32),
            "continuous_actions": np.zeros((0, spec.actions.continuous_size), np.float32),
            "discrete_actions": np.zeros((0, len(spec.actions.branches)), np.int32),
            "rewards": np.zeros(0, np.float32),
            "group_rewards": np.zeros(0, np.float32),
            "terminates": np.zeros(0, bool),
            "chunk_sizes": np.zeros(0, np.int32),  # of the chunk that starts at this row, or 0
            "is_step": np.zeros(0, bool),
            "opens": np.zeros(0, bool),  # the first step of its episode
            "is_stale": np.zeros(0, bool),  # of a game that has changed since
            "episodes": np.zeros(0, np.int64),
            "links": np.zeros(0, np.int32),  # from a final row to the next segment's first, or 0
            "detours": np.zeros(0, np.int32),  # from row i + 1 to where a leaver's return goes on
            "teammates": np.zeros((0, MAX_TEAMMATES), np.int32),  # to each one's row, or 0
        }
        self._written = 0  # Row n of all that were ever added lies at n % size.
        self._first_usable = 0  # in that count; all before it are stale
        self._open: dict[int, tuple[int, int]] = {}  # each episode's last final row and exchange
        self._size = 0
        self._oldest = 0
        self._digests = BlockDigests(self.bytes_per_row)
        self.num_steps = 0
        """Steps held, until the ring is full. From then on its number of rows is what stays put."""

    @property
    def bytes_per_row(self) -> int:
        return sum(x.itemsize * math.prod(x.shape[1:]) for x in self._columns.values())

    @property
    def terminates(self) -> np.ndarray:
        return self._columns["terminates"]

    @property
    def rows(self) -> Rows:
        """The storage, for a `Selection` from `sample` to pick from."""
        return self._as_rows(self._columns)

    @property
    def size(self) -> int:
        """The rows held, of which each segment's last is no step."""
        return self._size

    @property
    def episodes(self) -> np.ndarray:
        """Each row's episode, numbered as by the process that added it."""
        return self._columns["episodes"]

    @property
    def usable_steps(self) -> int:
        return int(np.count_nonzero(self._is_usable(slice(self._size))))

    def add(self, trajectories: Trajectories, team: TeamSteps | None = None) -> np.ndarray:
        """Stores a table, and returns the places of its rows.

        Args:
            team: Stands in for the rewards and the ends of a table that holds whole groups.
        """
        rows, chunks = trajectories.rows, Chunks.cut(trajectories, self._length)
        count, first = len(rows), self._written
        new = {name: np.zeros((count, *x.shape[1:]), x.dtype) for name, x in self._marks().items()}
        new |= rows.columns() | {f"observations_{i}": x for i, x in enumerate(rows.observations)}
        new["chunk_sizes"][chunks.first_rows] = chunks.sizes
        new["is_step"], new["terminates"] = trajectories.is_step, trajectories.terminates
        new["episodes"] = trajectories.per_row(trajectories.segments.episodes)
        if team:
            new["rewards"], new["group_rewards"] = team.rewards, np.zeros(count, np.float32)
            new["terminates"] = ~team.goes_on
            new["detours"] = team.next_rows - trajectories.next_rows
            mates = find_teammates(trajectories)[:, :MAX_TEAMMATES]
            distances = np.where(mates == NOBODY, 0, mates - np.arange(count)[:, np.newaxis])
            new["teammates"][:, : mates.shape[1]] = distances
        starts, ends_before = first + trajectories.first_rows, self._follow_episodes(trajectories)
        new["opens"][trajectories.first_rows] = ends_before < 0
        self._add(new)
        self._written += count

        is_held = ends_before >= self._written - self._size
        places = ends_before[is_held] % self._size
        self._columns["links"][places] = (starts - ends_before)[is_held]
        self._digests.note_written(places)
        return (first + np.arange(count)) % self._size

    def sample(self, rng: np.random.Generator, minibatches: int, chunks_each: int) -> Selection:
        """Draws the chunks that segments were cut into, uniformly and with replacement."""
        sizes = self._columns["chunk_sizes"]
        starts = self._draw(rng, minibatches * chunks_each, self._length, lambda x: sizes[x] > 0)
        starts = starts.reshape(minibatches, chunks_each)
        return self.windows(starts, self._length, crosses_segments=False).flat()

    def draw_starts(
        self, rng: np.random.Generator, count: int, *, length: int = 1, newest: int | None = None
    ) -> np.ndarray:
        """[count] steps from which windows of `length` cover all steps equally often.

        An episode's first step stands in for the windows that would begin before it.

        Args:
            newest: Draw from only so many of the newest rows.
        """
        opens = self._columns["opens"]

        def accept(rows: np.ndarray) -> np.ndarray:
            return opens[rows] | (rng.random(len(rows)) * length < 1)

        return self._draw(rng, count, length, accept, newest)

    def windows(self, starts: np.ndarray, length: int, *, crosses_segments: bool = True) -> Windows:
        """The `length` steps from each of `starts`, as far as its episode is known.

        The last step of a member that has left its group leads to a teammate's row, and ends there.
        """
        columns, row, valid = self._columns, starts, np.ones(starts.shape, bool)
        steps = []
        for _ in range(length):
            detours = columns["detours"][row]
            next_row = (row + 1 + detours) % self._size
            valid = valid & self._is_held(row, 1 + detours)
            steps.append((row, next_row, valid))
            after = (next_row + columns["links"][next_row] * crosses_segments) % self._size
            valid = valid & (detours == 0) & self._is_usable(after)
            row = np.where(valid, after, row)
        return Windows(*(np.stack(parts, axis=-1) for parts in zip(*steps, strict=True)))

    def teammates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """[..., count] the teammates' rows at that moment, and whether each of them is there."""
        distances, rows = self._columns["teammates"][rows, :count], rows[..., np.newaxis]
        is_there = (distances != 0) & self._is_held(rows, distances)
        return (rows + distances * is_there) % self._size, is_there

    def ages(self, rows: np.ndarray) -> np.ndarray:
        """How many rows have been added since each of these."""
        return (self._written - 1 - rows) % self._size

    def revise(
        self,
        newest_steps: int,
        relabel: Callable[[Selection], tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        """Marks all but the newest steps as stale, so that they are never read again.

        Args:
            relabel: Takes old steps, and returns their new rewards and which of them to keep.
        """
        by_age = (self._written - 1 - np.arange(self._size)) % max(self._size, 1)
        old = by_age[self._is_usable(by_age)][newest_steps:]
        for start in range(0, len(old), _ROWS_PER_REVISION):
            rows, is_kept = old[start : start + _ROWS_PER_REVISION], np.False_
            if relabel:
                rewards, is_kept = relabel(self.windows(rows[:, np.newaxis], 1).flat())
                self._columns["rewards"][rows], self._columns["group_rewards"][rows] = rewards, 0
            self._columns["is_stale"][rows] = ~is_kept
        self._digests.note_written(old)
        if len(old):
            usable = np.flatnonzero(self._is_usable(by_age))
            self._first_usable = self._written - int(usable.max(initial=-1)) - 1

    def arrays(self) -> dict[str, np.ndarray]:
        """Views of everything held, for a checkpoint. An `add` may change what they show."""
        held = {name: column[: self._size] for name, column in self._columns.items()}
        ring = np.array([self._capacity, self._length, self.num_steps])
        blocks = self._digests.describe(held, self._size)
        return held | blocks | {"oldest": np.array(self._oldest), "ring": ring}

    def fits(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether `arrays` came from a replay with the same shapes and types."""
        return all(
            name in arrays
            and (arrays[name].shape[1:], arrays[name].dtype) == (x.shape[1:], x.dtype)
            for name, x in self._columns.items()
            if name not in _LINKING_COLUMNS
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Adds what `arrays` gave. Capacity and length may have changed.

        Arrays that own their memory may be taken over, so that a resume does not need it twice.
        """
        size = len(arrays["rewards"])
        if self._has_same_layout(arrays):  # Each row keeps its place, and each block its digest.
            for name in self._columns:
                self._columns[name] = np.require(arrays[name], requirements=("C", "OWNDATA"))
            self._size, self._oldest = size, int(arrays["oldest"])
            self._written = size + self._oldest
            self.num_steps = int(arrays["ring"][2])
            self._digests.restore(arrays, size)
            return
        order = np.roll(np.arange(size), -int(arrays["oldest"]))
        is_lost = arrays.get(LOST, np.zeros(size, bool))
        for stretch in np.split(order, np.flatnonzero(np.diff(is_lost[order])) + 1):
            self._add_whole_segments(arrays, stretch[~is_lost[stretch]])

    def _marks(self) -> dict[str, np.ndarray]:
        return {name: self._columns[name] for name in ("chunk_sizes", *_LINKING_COLUMNS)}

    def _is_usable(self, rows: np.ndarray | slice) -> np.ndarray:
        return self._columns["is_step"][rows] & ~self._columns["is_stale"][rows]

    def _is_held(self, rows: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Whether the rows that lie so far from these have not been overwritten."""
        return self.ages(rows) - distances < self._size

    def _draw(
        self,
        rng: np.random.Generator,
        count: int,
        rows_each: int,
        accept: Callable[[np.ndarray], np.ndarray],
        newest: int | None = None,
    ) -> np.ndarray:
        """`count` usable steps that `accept` passes, which is about one in `rows_each`."""
        span = min(self._size, self._written - self._first_usable, max(newest or self._size, 2))
        first = self._written - span if span < self._size else 0
        found: np.ndarray = np.zeros(0, np.int64)
        while len(found) < count:
            drawn = (first + rng.integers(span, size=2 * count * rows_each)) % self._size
            found = np.append(found, drawn[accept(drawn) & self._is_usable(drawn)])
        return found[:count]

    def _follow_episodes(self, table: Trajectories) -> np.ndarray:
        """[S] the final row that each segment goes on from, counted among all ever added, or -1."""
        segments, exchanges, final_rows = table.segments, table.rows.exchanges, table.final_rows
        ends_before = np.full(len(segments), -1)
        is_over, began = segments.terminated | segments.truncated, exchanges[table.first_rows]
        for index, episode in enumerate(segments.episodes.tolist()):
            row, exchange = self._open.pop(episode, (-1, -1))
            if exchange == began[index]:  # Or a record that was not finite has left a gap.
                ends_before[index] = row
            if not is_over[index]:
                end = final_rows[index]
                self._open[episode] = self._written + end, exchanges[end]
        while len(self._open) > _MAX_OPEN_EPISODES:
            del self._open[next(iter(self._open))]
        return ends_before

    def _has_same_layout(self, arrays: Mapping[str, np.ndarray]) -> bool:
        if self._size or "ring" not in arrays or LOST in arrays or "links" not in arrays:
            return False
        capacity, length, steps = arrays["ring"].tolist()
        is_growing = steps < min(capacity, self._capacity)
        return bool(length == self._length and (capacity == self._capacity or is_growing))

    def _add_whole_segments(self, arrays: Mapping[str, np.ndarray], order: np.ndarray) -> None:
        # The oldest rows may be the rest of a chunk whose start was overwritten.
        order = order[np.cumsum(arrays["chunk_sizes"][order]) > 0]
        places = np.arange(len(order))
        chunk_ends = np.maximum.accumulate(places + arrays["chunk_sizes"][order])
        final_rows = np.flatnonzero(chunk_ends == places)
        lengths = np.diff(final_rows, prepend=-1) - 1

        # A few segments at a time, or the memory would hold a third copy.
        rows = self._as_rows(arrays)
        for start in range(0, len(lengths), _SEGMENTS_PER_RESTORE):
            part = slice(start, start + _SEGMENTS_PER_RESTORE)
            ends, unknown = final_rows[part], np.zeros_like(lengths[part])
            segments = Segments(
                lengths=lengths[part],
                terminated=arrays["terminates"][order[ends - 1]],
                truncated=unknown.astype(bool),
                episodes=-1 - np.arange(self._written, self._written + len(ends)),
                groups=unknown,
            )
            self.add(Trajectories(rows[order[ends[0] - lengths[start] : ends[-1] + 1]], segments))

    def _as_rows(self, columns: Mapping[str, np.ndarray]) -> Rows:
        count = len(columns["rewards"])
        return Rows(
            observations=tuple(columns[f"observations_{i}"] for i in range(self._num_sensors)),
            action_masks=columns["action_masks"],
            memory=columns["memory"],
            continuous_actions=columns["continuous_actions"],
            discrete_actions=columns["discrete_actions"],
            rewards=columns["rewards"],
            group_rewards=columns["group_rewards"],
            log_probs=np.zeros((count, 0), np.float32),
            exchanges=np.broadcast_to(np.int64(0), count),
        )

    def _add(self, new: Mapping[str, np.ndarray]) -> None:
        appended = self._append(new) if self.num_steps < self._capacity else 0
        count = len(new["rewards"]) - appended
        if count:
            kept = min(count, self._size)
            places = (self._oldest + np.arange(count - kept, count)) % self._size
            for name, column in self._columns.items():
                column[places] = new[name][-kept:]
            self._digests.note_written(places)
            self._oldest = (self._oldest + count) % self._size

    def _append(self, new: Mapping[str, np.ndarray]) -> int:
        """Appends rows, up to the end of the chunk that fills the ring, and says how many."""
        steps = np.cumsum(new["chunk_sizes"])
        last = int(np.searchsorted(steps, self._capacity - self.num_steps))
        fills = last < len(steps)
        count = last + int(new["chunk_sizes"][last]) + 1 if fills else len(steps)
        end = self._size + count
        for name in list(self._columns):
            if fills or len(self._columns[name]) < end:
                self._resize(name, end if fills else int(end * _GROWTH))
            self._columns[name][self._size : end] = new[name][:count]
        self._digests.note_written(np.arange(self._size, end))
        self._size = end
        self.num_steps += int(steps[last]) if fills else int(new["chunk_sizes"].sum())
        return count

    def _resize(self, name: str, rows: int) -> None:
        """In place if it can be: the system moves pages, where a copy needs the memory twice."""
        shape = (rows, *self._columns[name].shape[1:])
        try:
            self._columns[name].resize(shape)
        except ValueError:  # Something still refers to the array, whose memory must then stay.
            old, self._columns[name] = (
                self._columns[name],
                np.zeros(shape, self._columns[name].dtype),
            )
            self._columns[name][: self._size] = old[: self._size]
