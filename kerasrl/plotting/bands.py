"""Pools several runs' curves into one, with its spread, and writes such curves as CSV."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def to_csv(lines: Sequence[Line], x_name: str) -> bytes:
    """One row for each point of each line."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["tag", "label", "behavior", "runs", x_name, "mean", "std", "min", "max"])
    for tag, label, behavior, band in lines:
        names = [_as_text(name) for name in (tag, label, behavior)]
        columns = band.mean, band.std, band.lowest, band.highest
        for x, *figures in zip(band.x.tolist(), *columns, strict=True):
            shown = ["" if math.isnan(figure) else f"{figure:.7g}" for figure in figures]
            writer.writerow([*names, band.runs, round(x, 3), *shown])
    # Excel takes a file without the mark for one in the local code page.
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig", "backslashreplace")


def _as_text(name: str) -> str:
    """A spreadsheet would work out a name such as =1+1 or -lr."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name
