"""The replay buffer of an off-policy learner, and the windows that are read from it."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from kerasrl.data.batches import Chunks, Selection
from kerasrl.data.specs import BehaviorSpec
from kerasrl.data.teams import NOBODY, TeamSteps, find_teammates
from kerasrl.data.trajectories import Rows, Trajectories

MAX_TEAMMATES = 7
REVISED_COLUMNS = ("rewards", "group_rewards", "is_stale")

_GROWTH = 1.1
_ROWS_PER_REVISION = 1024
_REJECTION_ROUNDS = 32
# An episode that a reset cuts off never reports its end, so the oldest open ones expire.
_MAX_OPEN_EPISODES = 2**14


class Windows(NamedTuple):
    """Runs of up to T consecutive steps, as rows of a replay. Padding repeats the last step."""

    rows: np.ndarray  # [..., T]
    next_rows: np.ndarray  # [..., T] the observation that each step led to
    valid: np.ndarray  # [..., T] bool; False for padding

    def flat(self) -> Selection:
        """Lays [..., B, T] windows end to end, as [..., B · T]."""
        rows, next_rows, valid = (x.reshape(*x.shape[:-2], -1) for x in self)
        return Selection(self.rows[..., 0], rows, next_rows, valid.astype(np.float32))


class Ring:
    """Columns of rows that grow up to a limit, and then overwrite their oldest rows.

    Rows are numbered in the order they came. Row n lies at place n % size, and never moves.

    Attributes:
        columns: Indexed by place. They may be longer than `size`.
        limit: The size at which it stops growing. It may be lowered as far as `size`.
        end: The number that the next row will get.
    """

    def __init__(self, empty_columns: dict[str, np.ndarray], limit: int) -> None:
        self.columns = empty_columns
        self.limit = limit
        self.size = 0
        self.end = 0

    @property
    def start(self) -> int:
        """The number of the oldest row."""
        return self.end - self.size

    def places(self, start: int, stop: int) -> np.ndarray:
        """Returns the places of the rows with these numbers."""
        return np.arange(start, stop) % max(self.size, 1)

    def ages(self, places: np.ndarray) -> np.ndarray:
        """Returns how many rows have been added since each of these."""
        return (self.end - 1 - places) % self.size

    def append(self, new: Mapping[str, np.ndarray], count: int) -> None:
        """Adds `count` rows. A column that `new` lacks gets zeros."""
        size = min(self.size + count, self.limit)
        self._lengthen(size, min(int(size * _GROWTH), self.limit))
        self.size, self.end = size, self.end + count
        places = self.places(max(self.start, self.end - count), self.end)
        for name, column in self.columns.items():
            column[places] = new[name][-len(places) :] if name in new else 0

    def read(self, names: Iterable[str], start: int, stop: int) -> dict[str, np.ndarray]:
        """Copies the rows with these numbers."""
        places = self.places(start, stop)
        return {name: self.columns[name].take(places, axis=0) for name in names}

    def write(self, start: int, rows: Mapping[str, np.ndarray]) -> None:
        """Overwrites rows from the number `start` on, leaving out any before the oldest."""
        skipped = max(0, self.start - start)
        for name, values in rows.items():
            places = self.places(start + skipped, start + len(values))
            self.columns[name][places] = values[skipped:]

    def reserve(self, rows: int) -> None:
        """Allocates an empty ring's rows now, since growing by gigabytes would stall the game.

        The system gives them RAM only as they are written. If it refuses, the ring grows later.
        """
        with contextlib.suppress(MemoryError):
            self.columns |= {name: _zeros(rows, like=x) for name, x in self.columns.items()}

    def fill_with_zeros(self, size: int, oldest: int) -> None:
        """Gives an empty ring `size` rows of zeros, of which the first lies at `oldest`."""
        self._lengthen(size, size)
        self.size, self.end = size, size + oldest

    def _lengthen(self, needed: int, length: int) -> None:
        """Lengthens the short columns, in place if it can: a copy needs twice the RAM."""
        for name in [name for name in self.columns if len(self.columns[name]) < needed]:
            try:
                self.columns[name].resize((length, *self.columns[name].shape[1:]))
            except ValueError:  # Something still refers to the array, which must then stay.
                old = self.columns[name]
                self.columns[name] = _zeros(length, like=old)
                self.columns[name][: self.size] = old[: self.size]


class Replay:
    """A ring of rows that grows until it holds `capacity` steps, and then overwrites the oldest.

    As in a table, row i + 1 follows step i, so no observation is stored twice within a segment.
    A row knows the rest of its episode and its teammates by their distance from it, which holds
    wherever they lie in the ring.

    Args:
        length: The length of the chunks that `sample` draws. The ring has room for one at least.
        max_rows: Ends the growth sooner. With short episodes, a step takes up to two rows.

    Attributes:
        num_steps: Steps held, until the ring is full. From then on it stays as it is.
        revised_until: `revise` has changed no row with this number or a later one.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        *,
        capacity: int,
        memory_size: int,
        length: int,
        max_rows: int = sys.maxsize,
    ) -> None:
        self.capacity = max(capacity, length)
        self.length = length
        self._sensors = [f"observations_{index}" for index in range(len(spec.sensors))]
        sensors = (np.zeros((0, *sensor.shape), sensor.dtype) for sensor in spec.sensors)
        self._columns: dict[str, np.ndarray] = {
            **dict(zip(self._sensors, sensors, strict=True)),
            "action_masks": np.zeros((0, spec.actions.num_choices), bool),
            "memory": np.zeros((0, memory_size), np.float32),
            "continuous_actions": np.zeros((0, spec.actions.continuous_size), np.float32),
            "discrete_actions": np.zeros((0, len(spec.actions.branches)), np.int32),
            "rewards": np.zeros(0, np.float32),
            "group_rewards": np.zeros(0, np.float32),
            "terminates": np.zeros(0, bool),
            "chunk_sizes": np.zeros(0, np.int32),  # of the chunk that starts at this row, or 0
            "is_step": np.zeros(0, bool),
            "is_stale": np.zeros(0, bool),  # never to be read again
            "links": np.zeros(0, np.int32),  # from a final row to the next segment's first, or 0
            "back_links": np.zeros(0, np.int32),  # the same way back, so negative
            "detours": np.zeros(0, np.int32),  # from row i + 1 to where a leaver's return goes on
            "teammates": np.zeros((0, MAX_TEAMMATES), np.int32),  # to each one's row, or 0
        }
        self.ring = Ring(self._columns, max(max_rows, length + 1))
        self.num_steps = 0
        self.revised_until = 0
        self._first_usable = 0  # No row with a lower number is usable.
        self._longest_way_back = 0  # of any detour
        # By episode, the number and the exchange of its latest final row.
        self._open: dict[int, tuple[int, int]] = {}

    @property
    def bytes_per_row(self) -> int:
        return sum(x.itemsize * math.prod(x.shape[1:]) for x in self._columns.values())

    @property
    def size(self) -> int:
        """The number of rows held. Each segment's last row is no step."""
        return self.ring.size

    @property
    def rows(self) -> Rows:
        """The storage, for a `Selection` or `Windows` to pick from."""
        columns, count = self._columns, len(self.terminates)
        return Rows(
            observations=tuple(columns[name] for name in self._sensors),
            action_masks=columns["action_masks"],
            memory=columns["memory"],
            continuous_actions=columns["continuous_actions"],
            discrete_actions=columns["discrete_actions"],
            rewards=columns["rewards"],
            group_rewards=columns["group_rewards"],
            log_probs=np.zeros((count, 0), np.float32),
            exchanges=np.broadcast_to(np.int64(0), count),
        )

    @property
    def terminates(self) -> np.ndarray:
        return self._columns["terminates"]

    @property
    def usable_steps(self) -> int:
        return int(np.count_nonzero(self._is_usable(slice(self.size))))

    def add(self, trajectories: Trajectories, team: TeamSteps | None = None) -> np.ndarray:
        """Stores a table, and returns the places of its rows.

        Args:
            team: Replaces the rewards and the ends of a table that holds whole groups.
        """
        rows, chunks = trajectories.rows, Chunks.cut(trajectories, self.length)
        count, first = len(rows), self.ring.end
        new = rows.columns() | dict(zip(self._sensors, rows.observations, strict=True))
        new["is_step"], new["terminates"] = trajectories.is_step, trajectories.terminates
        new["chunk_sizes"], new["back_links"] = np.zeros((2, count), np.int32)
        new["chunk_sizes"][chunks.first_rows] = chunks.sizes
        new["back_links"][trajectories.first_rows] = self._follow_episodes(trajectories)
        if team:
            new |= _team_columns(trajectories, team)
        self._count_steps(new["chunk_sizes"])
        self.ring.append(new, count)
        self._connect(max(first, self.ring.start))
        return self.ring.places(first, first + count)

    def reconnect(self) -> None:
        """Rebuilds what a checkpoint does not store, once the ring has been filled from it."""
        self._connect(self.ring.start)
        self._find_first_usable()

    def sample(self, rng: np.random.Generator, minibatches: int, chunks_each: int) -> Selection:
        """Draws the chunks that segments were cut into, uniformly and with replacement."""
        sizes, count = self._columns["chunk_sizes"], minibatches * chunks_each
        starts = self._draw(rng, count, self.length, lambda rows: sizes[rows] > 0, self._span())
        starts = starts.reshape(minibatches, chunks_each)
        return self.windows(starts, self.length, crosses_segments=False).flat()

    def draw_starts(
        self, rng: np.random.Generator, count: int, *, length: int = 1, newest: int | None = None
    ) -> np.ndarray:
        """Draws [count] usable steps to begin windows at. Raises ValueError if there are none.

        Windows of `length` lie end to end from each chunk's start, so they cover all steps equally,
        and an episode's first window needs no stored memory, which goes stale.

        Args:
            newest: Draw from only so many of the newest rows, if a usable step is among them.
        """
        span, sizes = self._span(newest), self._columns["chunk_sizes"]
        if length == 1:
            return self._draw(rng, count, 1, lambda rows: np.ones(len(rows), bool), span)

        def pieces(rows: np.ndarray) -> np.ndarray:
            return np.asarray(-(-sizes[rows] // length))

        most = -(-self.length // length)
        chunks = self._draw(rng, count, length, lambda rows: pieces(rows) / most, span)
        starts = (chunks + length * rng.integers(pieces(chunks).clip(min=1))) % self.size
        return np.where(self._is_usable(starts), starts, chunks)

    def windows(self, starts: np.ndarray, length: int, *, crosses_segments: bool = True) -> Windows:
        """Returns the `length` steps from each of `starts`, as far as its episode is known.

        The last step of a member that has left its group leads to a teammate's row, and ends there.
        """
        columns, row, valid = self._columns, starts, np.ones(starts.shape, bool)
        steps = []
        for _ in range(length):
            detours = columns["detours"][row]
            next_row = (row + 1 + detours) % self.size
            steps.append((row, next_row, valid))
            after = (next_row + columns["links"][next_row] * crosses_segments) % self.size
            valid = valid & (detours == 0) & self._is_usable(after)
            row = np.where(valid, after, row)
        return Windows(*(np.stack(parts, axis=-1) for parts in zip(*steps, strict=True)))

    def teammates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns [..., count] the teammates' rows at that moment, and whether each is there."""
        distances, rows = self._columns["teammates"][rows, :count], rows[..., np.newaxis]
        is_there = (distances != 0) & self._is_held(rows, distances)
        return (rows + distances * is_there) % self.size, is_there

    def revise(
        self,
        newest_steps: int,
        relabel: Callable[[Selection], tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        """Marks all but the newest steps as stale, so that they are never read again.

        Args:
            relabel: Takes [N] old steps, and returns their new rewards and which of them to keep.
        """
        newest_first = self.ring.places(self.ring.start, self.ring.end)[::-1]
        steps = newest_first[self._columns["is_step"][newest_first]][newest_steps:]
        old = steps[self._is_usable(steps)]
        if not len(old):
            return
        self.revised_until = max(self.revised_until, self.ring.end - int(self.ring.ages(old[0])))
        for start in range(0, len(old), _ROWS_PER_REVISION):
            rows, is_kept = old[start : start + _ROWS_PER_REVISION], np.zeros(1, bool)
            if relabel:
                rewards, is_kept = relabel(self.windows(rows, 1).flat())
                self._columns["rewards"][rows], self._columns["group_rewards"][rows] = rewards, 0
            self._columns["is_stale"][rows] = ~is_kept
        self._find_first_usable()

    def _is_usable(self, rows: np.ndarray | slice) -> np.ndarray:
        return self._columns["is_step"][rows] & ~self._columns["is_stale"][rows]

    def _is_held(self, rows: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Tells whether the rows at these distances from `rows` are still in the ring."""
        return self.ring.ages(rows) - distances < self.size

    def _find_first_usable(self) -> None:
        is_usable = self._is_usable(self.ring.places(self.ring.start, self.ring.end))
        self._first_usable = self.ring.start + int(np.append(is_usable, True).argmax())

    def _span(self, newest: int | None = None) -> int:
        """Returns how many of the newest rows to draw from."""
        span = min(self.size, self.ring.end - self._first_usable)
        wanted = max(newest or span, 2)
        # Nearly always the newest step is usable, which saves looking at the others.
        for count in (2, wanted) if wanted < span else ():
            if self._is_usable(self.ring.places(self.ring.end - count, self.ring.end)).any():
                return wanted
        return span

    def _draw(
        self,
        rng: np.random.Generator,
        count: int,
        rows_each: int,
        chance: Callable[[np.ndarray], np.ndarray],
        span: int,
    ) -> np.ndarray:
        """Draws usable steps in proportion to `chance`, which is about one in `rows_each`."""
        first = self.ring.end - span if span < self.size else 0
        found: np.ndarray = np.zeros(0, np.int64)
        for _ in range(_REJECTION_ROUNDS if span else 0):
            drawn = (first + rng.integers(span, size=2 * count * rows_each)) % self.size
            chances = chance(drawn)
            is_taken = chances if chances.dtype == bool else rng.random(len(drawn)) < chances
            found = np.append(found, drawn[is_taken & self._is_usable(drawn)])
            if len(found) >= count:
                return found[:count]

        # So few are usable that it is quicker to list them.
        usable = self.ring.places(first, first + span)
        usable = usable[self._is_usable(usable)]
        if not len(usable):
            raise ValueError("The replay holds no usable step.")
        weights = chance(usable)  # All are 0 if only the rest of a chunk is left.
        return rng.choice(usable, count, p=weights / weights.sum() if weights.any() else None)

    def _follow_episodes(self, table: Trajectories) -> np.ndarray:
        """Returns [S] each segment's distance to the final row that it goes on from, or 0."""
        segments, exchanges = table.segments, table.rows.exchanges
        first_rows, final_rows, offset = table.first_rows, table.final_rows, self.ring.end
        back_links = np.zeros(len(segments), np.int64)
        is_over, began = segments.terminated | segments.truncated, exchanges[first_rows]
        for index, episode in enumerate(segments.episodes.tolist()):
            number, exchange = self._open.pop(episode, (0, -1))
            if exchange == began[index]:  # Or a record that was not finite has left a gap.
                back_links[index] = number - offset - first_rows[index]
            if not is_over[index]:
                self._open[episode] = offset + final_rows[index], exchanges[final_rows[index]]
        while len(self._open) > _MAX_OPEN_EPISODES:
            del self._open[next(iter(self._open))]
        return back_links

    def _count_steps(self, chunk_sizes: np.ndarray) -> None:
        """Ends the ring's growth with the chunk that brings it to `capacity`."""
        room = self.ring.limit - self.size
        if not (room and len(chunk_sizes)):
            return
        steps = self.num_steps + np.cumsum(chunk_sizes[:room])
        last = min(int(steps.searchsorted(self.capacity)), len(steps) - 1)
        self.num_steps = int(steps[last])
        if self.num_steps >= self.capacity:
            self.ring.limit = self.size + min(room, last + int(chunk_sizes[last]) + 1)

    def _connect(self, first: int) -> None:
        """Links the rows from the number `first` on, and retires steps whose next row has gone."""
        columns, ring = self._columns, self.ring
        new = ring.places(first, ring.end)
        back = columns["back_links"][new]
        goes_on = (back != 0) & self._is_held(new, back)
        columns["links"][(new + back)[goes_on] % self.size] = -back[goes_on]

        way_back = -int(columns["detours"][new].min(initial=0))
        self._longest_way_back = max(self._longest_way_back, way_back)
        oldest = ring.places(ring.start, ring.start + min(self._longest_way_back, self.size))
        columns["is_stale"][oldest] |= ~self._is_held(oldest, 1 + columns["detours"][oldest])


def _team_columns(table: Trajectories, team: TeamSteps) -> dict[str, np.ndarray]:
    count, mates = len(table.rows), find_teammates(table)[:, :MAX_TEAMMATES]
    distances = np.where(mates == NOBODY, 0, mates - np.arange(count)[:, np.newaxis])
    return {
        "rewards": team.rewards,
        "group_rewards": np.zeros(count, np.float32),
        "terminates": ~team.goes_on,
        "detours": team.next_rows - table.next_rows,
        "teammates": np.pad(distances, ((0, 0), (0, MAX_TEAMMATES - mates.shape[1]))),
    }


def _zeros(rows: int, *, like: np.ndarray) -> np.ndarray:
    return np.zeros((rows, *like.shape[1:]), like.dtype)
