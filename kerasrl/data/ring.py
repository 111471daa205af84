"""Columns of rows that grow up to a limit, and then overwrite their oldest rows."""

import contextlib
import math
from collections.abc import Iterable, Mapping

import numpy as np

_GROWTH = 1.1


class Ring:
    """Rows are numbered in the order they came. Row n lies at place n % size, and never moves.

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

    @property
    def bytes_per_row(self) -> int:
        return sum(x.itemsize * math.prod(x.shape[1:]) for x in self.columns.values())

    def places(self, start: int, stop: int) -> np.ndarray:
        """Where the rows with these numbers lie."""
        return np.arange(start, stop) % max(self.size, 1)

    def ages(self, places: np.ndarray) -> np.ndarray:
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

        The system gives them memory only as they are written. If it refuses, the ring grows later.
        """
        with contextlib.suppress(MemoryError):
            self.columns |= {name: _zeros(rows, like=x) for name, x in self.columns.items()}

    def fill_with_zeros(self, size: int, oldest: int) -> None:
        """Gives an empty ring `size` rows of zeros, of which the first lies at `oldest`."""
        self._lengthen(size, size)
        self.size, self.end = size, size + oldest

    def _lengthen(self, needed: int, length: int) -> None:
        """Resizes in place if it can: the system moves pages, where a copy needs twice the room."""
        for name in [name for name in self.columns if len(self.columns[name]) < needed]:
            try:
                self.columns[name].resize((length, *self.columns[name].shape[1:]))
            except ValueError:  # Something still refers to the array, whose memory must then stay.
                old = self.columns[name]
                self.columns[name] = _zeros(length, like=old)
                self.columns[name][: self.size] = old[: self.size]


def _zeros(rows: int, *, like: np.ndarray) -> np.ndarray:
    return np.zeros((rows, *like.shape[1:]), like.dtype)
