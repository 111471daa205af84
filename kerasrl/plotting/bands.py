"""Pools several runs' curves into one, with its spread."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Band(NamedTuple):
    """Columns of equal length. `std` is the sample's, and NaN for a single run."""

    x: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    runs: int


class Line(NamedTuple):
    """A band, and what it shows."""

    tag: str
    label: str
    behavior: str
    band: Band


def pool(curves: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Band:
    """Takes each run's rising x and its values, which count as straight between its points.

    The band covers only the stretch that all runs have, since the mean would jump where one ends.
    """
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(start <= grid) & (grid <= end)]
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    std = values.std(axis=0, ddof=1) if len(curves) > 1 else np.full(len(grid), np.nan)
    return Band(grid, values.mean(axis=0), std, values.min(axis=0), values.max(axis=0), len(curves))
