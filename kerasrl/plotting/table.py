"""A chart's figures as CSV."""

import csv
import io
import math
from collections.abc import Sequence

from kerasrl.plotting.bands import Line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
