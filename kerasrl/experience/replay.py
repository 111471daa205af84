"""The replay buffer of an off-policy learner."""

import math
from collections.abc import Mapping

import numpy as np

from kerasrl.experience.batches import Chunks, Selection
from kerasrl.experience.blocks import LOST, BlockDigests
from kerasrl.experience.trajectories import Rows, Segments, Trajectories
from kerasrl.spaces.specs import BehaviorSpec

_GROWTH = 1.1
_SEGMENTS_PER_RESTORE = 256


class Replay:
    """A ring of rows that grows until it holds `capacity` steps, and then overwrites the oldest.

    As in a table, row i + 1 follows step i, so no observation is stored twice within a segment.
    Rows are overwritten in the order they came, so a step never outlives the row after it.
    The ring is longer than a chunk, so the newest chunk is always whole.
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
        }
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

    def add(self, trajectories: Trajectories) -> None:
        rows, chunks = trajectories.rows, Chunks.cut(trajectories, self._length)
        chunk_sizes = np.zeros(len(rows), np.int32)
        chunk_sizes[chunks.first_rows] = chunks.sizes
        self._add(
            rows.columns()
            | {f"observations_{index}": column for index, column in enumerate(rows.observations)}
            | {"terminates": trajectories.terminates, "chunk_sizes": chunk_sizes}
        )

    def sample(
        self,
        rng: np.random.Generator,
        minibatches: int,
        chunks_each: int,
        newest: int | None = None,
    ) -> Selection:
        """Draws chunks uniformly, with replacement, from all rows or from the `newest` so many."""
        span = self._size if newest is None else min(max(newest, self._length + 1), self._size)
        first = self._oldest - span if span < self._size else 0
        sizes, wanted = self._columns["chunk_sizes"], minibatches * chunks_each
        starts: np.ndarray = np.zeros(0, np.int64)
        while len(starts) < wanted:
            drawn = (first + rng.integers(span, size=2 * wanted * self._length)) % self._size
            starts = np.append(starts, drawn[sizes[drawn] > 0])
        starts = starts[:wanted].reshape(minibatches, chunks_each)
        unwrapped = Selection.of_chunks(starts, sizes[starts], self._length)
        return unwrapped._replace(
            rows=unwrapped.rows % self._size, next_rows=unwrapped.next_rows % self._size
        )

    def next_rows(self, rows: np.ndarray) -> np.ndarray:
        return (rows + 1) % self._size

    def steps_from(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """[..., count] rows that begin with these steps, and whether each is still in its segment.

        Past its segment's end, the last step repeats. Above 1, it takes chunks of single steps.
        """
        ahead = (rows[..., np.newaxis] + np.arange(count)) % self._size
        is_step = self._columns["chunk_sizes"][ahead] > 0
        is_step[..., 0] = True
        is_taken = np.logical_and.accumulate(is_step, axis=-1)
        return np.take_along_axis(ahead, is_taken.cumsum(axis=-1) - 1, axis=-1), is_taken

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
            self.num_steps = int(arrays["ring"][2])
            self._digests.restore(arrays, size)
            return
        order = np.roll(np.arange(size), -int(arrays["oldest"]))
        is_lost = arrays.get(LOST, np.zeros(size, bool))
        for stretch in np.split(order, np.flatnonzero(np.diff(is_lost[order])) + 1):
            self._add_whole_segments(arrays, stretch[~is_lost[stretch]])

    def _has_same_layout(self, arrays: Mapping[str, np.ndarray]) -> bool:
        if self._size or "ring" not in arrays or LOST in arrays:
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
                episodes=unknown,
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
