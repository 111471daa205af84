"""The replay buffer of an off-policy learner."""

from collections.abc import Mapping

import numpy as np

from kerasrl.experience.batches import Chunks, Selection
from kerasrl.experience.specs import BehaviorSpec
from kerasrl.experience.trajectories import Rows, Trajectories

_GROWTH = 1.1


class Replay:
    """A ring of rows that grows until it holds `capacity` steps, and then overwrites the oldest.

    As in a table, row i + 1 follows step i, so no observation is stored twice within a piece.
    Rows are overwritten in the order they came, so a step never outlives the row after it.
    """

    def __init__(self, spec: BehaviorSpec, *, capacity: int, memory_size: int, length: int) -> None:
        self._capacity = max(capacity, length)
        self._length = length
        self._num_sensors = len(spec.sensors)
        self._columns: dict[str, np.ndarray] = {
            f"observations_{index}": np.zeros((0, *sensor.shape), sensor.dtype)
            for index, sensor in enumerate(spec.sensors)
        } | {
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
        self.num_steps = 0
        """Steps held. Once the ring is full this stays put, and is exact to within one piece."""

    @property
    def bytes_when_full(self) -> int:
        row_bytes = sum(c.itemsize * int(np.prod(c.shape[1:])) for c in self._columns.values())
        return row_bytes * self._capacity

    @property
    def terminates(self) -> np.ndarray:
        return self._columns["terminates"]

    @property
    def rows(self) -> Rows:
        """The storage, for a `Selection` from `sample` to pick from."""
        columns = self._columns
        return Rows(
            observations=tuple(columns[f"observations_{i}"] for i in range(self._num_sensors)),
            action_masks=columns["action_masks"],
            memory=columns["memory"],
            continuous_actions=columns["continuous_actions"],
            discrete_actions=columns["discrete_actions"],
            rewards=columns["rewards"],
            group_rewards=columns["group_rewards"],
            log_probs=np.zeros(0, np.float32),
            exchanges=np.zeros(0, np.int64),
        )

    def add(self, trajectories: Trajectories) -> None:
        rows, chunks = trajectories.rows, Chunks.cut(trajectories, self._length)
        chunk_sizes = np.zeros(len(rows), np.int32)
        chunk_sizes[chunks.first_rows] = chunks.sizes
        self._add(
            rows.columns()
            | {f"observations_{index}": column for index, column in enumerate(rows.observations)}
            | {"terminates": trajectories.terminates, "chunk_sizes": chunk_sizes}
        )

    def sample(self, rng: np.random.Generator, minibatches: int, chunks_each: int) -> Selection:
        """Draws chunks uniformly, with replacement."""
        sizes, wanted = self._columns["chunk_sizes"], minibatches * chunks_each
        starts = np.zeros(0, np.int64)
        while len(starts) < wanted:
            drawn = rng.integers(self._size, size=2 * wanted * self._length)
            starts = np.append(starts, drawn[sizes[drawn] > 0])
        starts = starts[:wanted].reshape(minibatches, chunks_each)
        unwrapped = Selection.of_chunks(starts, sizes[starts], self._length)
        return unwrapped._replace(
            rows=unwrapped.rows % self._size, next_rows=unwrapped.next_rows % self._size
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """Views of everything held, for a checkpoint. They must not be used after an `add`."""
        held = {name: column[: self._size] for name, column in self._columns.items()}
        return held | {"oldest": np.array(self._oldest)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Adds what `arrays` gave, oldest first, so that the capacity is free to have changed."""
        oldest = int(arrays["oldest"])
        ordered = {name: np.roll(arrays[name], -oldest, axis=0) for name in self._columns}
        self._add(ordered)

    def _add(self, new: Mapping[str, np.ndarray]) -> None:
        appended = self._append(new) if self.num_steps < self._capacity else 0
        count = len(new["rewards"]) - appended
        if count:
            kept = min(count, self._size)
            places = (self._oldest + np.arange(count - kept, count)) % self._size
            for name, column in self._columns.items():
                column[places] = new[name][-kept:]
            self._oldest = (self._oldest + count) % self._size

    def _append(self, new: Mapping[str, np.ndarray]) -> int:
        """Appends rows, up to the end of the chunk that fills the ring, and says how many."""
        steps = np.cumsum(new["chunk_sizes"])
        last = int(np.searchsorted(steps, self._capacity - self.num_steps))
        fills = last < len(steps)
        count = last + int(new["chunk_sizes"][last]) + 1 if fills else len(steps)
        end = self._size + count
        for name, column in self._columns.items():
            if len(column) < end or fills:
                # In place: the system moves pages, where a copy would need the memory twice.
                room = end if fills else int(end * _GROWTH)
                column.resize((room, *column.shape[1:]), refcheck=False)
            column[self._size : end] = new[name][:count]
        self._size = end
        self.num_steps += int(steps[last]) if fills else int(new["chunk_sizes"].sum())
        return count
