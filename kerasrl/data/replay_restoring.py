"""Fills a replay with saved rows, whatever capacity, chunk length or release they are from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from kerasrl.data.replay import Replay

Columns = dict[str, np.ndarray]

_ADDED_SINCE_RELEASE = (
    *("is_step", "is_stale", "episodes"),
    *("links", "back_links", "detours", "teammates"),
)


class RingShape(NamedTuple):
    """The shape of a replay's ring when it was saved. What a format did not record is 0."""

    capacity: int
    length: int
    num_steps: int
    size: int
    oldest: int  # the place of the oldest row

    @staticmethod
    def of(replay: Replay) -> "RingShape":
        oldest = replay.ring.start % max(replay.size, 1)
        return RingShape(replay.capacity, replay.length, replay.num_steps, replay.size, oldest)

    def suits(self, replay: Replay) -> bool:
        """Whether each row can keep its place, so that draws go on as if there had been no stop."""
        is_full = self.num_steps >= self.capacity == replay.capacity
        is_growing = self.num_steps < min(self.capacity, replay.capacity) and not self.oldest
        is_at_limit = self.size == replay.ring.limit and self.capacity == replay.capacity
        fits = self.length == replay.length and self.size <= replay.ring.limit
        return fits and (is_full or is_growing or is_at_limit)


class SavedRows(NamedTuple):
    """The newest N rows that could be read, oldest first.

    Attributes:
        numbers: [N] counted from the saved ring's oldest row. They skip the rows that are lost.
        chunk_sizes: [N] that column.
        parts: All columns, a stretch of rows at a time.
        revisions: The columns that `Replay.revise` changes, from the number 0 on.
        has_links: False for the formats of kerasrl 0.1 and 0.2.
    """

    layout: RingShape
    numbers: np.ndarray
    chunk_sizes: np.ndarray
    parts: Iterable[Columns]
    revisions: Columns
    has_links: bool


def has_same_columns(replay: Replay, part: Mapping[str, np.ndarray]) -> bool:
    """Whether these rows have the shapes and types of the replay's."""
    return all(
        (part[name].shape[1:], part[name].dtype) == (column.shape[1:], column.dtype)
        if name in part
        else name in _ADDED_SINCE_RELEASE
        for name, column in replay.ring.columns.items()
    )


def restore_rows(replay: Replay, saved: SavedRows) -> bool:
    """Fills an empty replay with the newest rows that fit. False if any had to be altered."""
    ring, layout = replay.ring, saved.layout
    keeps_places = layout.suits(replay) and len(saved.numbers) == layout.size
    surplus = 0 if keeps_places else _surplus(replay, saved.chunk_sizes)
    numbers = saved.numbers[surplus:]
    ring.fill_with_zeros(len(numbers), layout.oldest if keeps_places else 0)
    start = ring.start - surplus
    for part in saved.parts:
        ring.write(start, part)
        start += len(part["rewards"])
    for name, values in saved.revisions.items():
        revised = numbers[numbers < len(values)]
        ring.write(ring.start, {name: values[revised]})
        replay.revised_until = ring.start + len(revised)

    if not saved.has_links:
        is_step = np.maximum.accumulate(numbers + saved.chunk_sizes[surplus:]) > numbers
        ring.write(ring.start, {"is_step": is_step})
    held = {name: column[: ring.size] for name, column in ring.columns.items()}
    has_gaps = len(numbers) != layout.size - numbers[0]
    if has_gaps:
        _close_gaps(held, numbers)
    if must_cut := has_gaps or layout.length != replay.length:
        held["chunk_sizes"][:] = _chunk_sizes(held["is_step"], replay.length)
    if not saved.has_links:
        _link_by_observations(replay)

    replay.num_steps = layout.num_steps if keeps_places else int(held["chunk_sizes"].sum())
    if replay.num_steps >= replay.capacity:
        ring.limit = ring.size
    replay.reconnect()
    return saved.has_links and not must_cut


def _surplus(replay: Replay, chunk_sizes: np.ndarray) -> int:
    """How many of the oldest rows the replay has no room for."""
    rows = int(np.cumsum(chunk_sizes[::-1]).searchsorted(replay.capacity)) + 1
    return max(0, len(chunk_sizes) - min(rows, replay.ring.limit))


def _close_gaps(columns: Columns, numbers: np.ndarray) -> None:
    """Corrects the distances between rows that have moved together, and cuts those to lost rows."""

    def shortened(distances: np.ndarray) -> np.ndarray:
        targets = numbers + distances
        found = numbers.searchsorted(targets).clip(max=len(numbers) - 1)
        return np.where(numbers[found] == targets, found - np.arange(len(numbers)), 0)

    columns["is_step"] &= np.diff(numbers, append=-1) == 1
    to_next = shortened(1 + columns["detours"])
    columns["is_stale"] |= columns["is_step"] & (to_next == 0)
    columns["detours"][:] = np.where(to_next == 0, 0, to_next - 1)
    for distances in columns["back_links"], *columns["teammates"].T:
        distances[:] = shortened(distances)


def _chunk_sizes(is_step: np.ndarray, length: int) -> np.ndarray:
    """Cuts each run of steps as `Chunks.cut` does. The last row is no step."""
    rows, ends = np.arange(len(is_step)), np.flatnonzero(~is_step)
    segments = ends.searchsorted(rows)
    offsets = rows - np.append(0, ends + 1)[segments]
    return np.where(offsets % length == 0, np.minimum(length, ends[segments] - rows), 0)


def _link_by_observations(replay: Replay) -> None:
    """Finds the episodes of a format that has none: a cut segment's final row is the next's first.

    In a game of few states, other segments end or begin alike. A pair is linked only if no other
    end comes just before it among those, and no other beginning just after.
    """
    ring, columns = replay.ring, replay.ring.columns
    places = ring.places(ring.start, ring.end)
    edges = np.diff(columns["is_step"][places].astype(np.int8), prepend=0)
    is_cut = (edges < 0) & ~columns["terminates"][np.roll(places, 1)]
    seen = [*replay.rows.observations, columns["memory"], columns["action_masks"]]
    alike: defaultdict[int, list[int]] = defaultdict(list)
    for row in np.flatnonzero((edges > 0) | is_cut).tolist():
        alike[hash(tuple(column[places[row]].tobytes() for column in seen))].append(row)

    back_links = np.zeros(len(places), np.int32)
    for rows in alike.values():
        ends = [False, *(is_cut[row] for row in rows), True]
        for index in range(len(rows) - 1):
            if ends[index : index + 4] == [False, True, False, True]:
                back_links[rows[index + 1]] = rows[index] - rows[index + 1]

    segments = np.cumsum(edges > 0)
    episodes = np.arange(segments[-1] + 1)
    for row in np.flatnonzero(back_links).tolist():
        episodes[segments[row]] = episodes[segments[row + back_links[row]]]
    ring.write(ring.start, {"back_links": back_links, "episodes": episodes[segments]})
