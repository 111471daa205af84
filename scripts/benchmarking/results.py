"""The file of timed runs, with a line of JSON for each, and how figures are printed."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

FORMAT = 1

Row = Mapping[str, Any]


class Job(NamedTuple):
    workload: str
    side: str
    seed: int


class Results:
    """The latest row of each run. That of a failed run has an `error` and no figures."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[Job, Row] = {}
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        self._is_cut_off = bool(text) and not text.endswith("\n")
        for line in text.split("\n")[:-1]:
            row = json.loads(line)
            if row.get("format") != FORMAT:
                raise ValueError("a row has another format")
            self._rows[Job(row["workload"], row["side"], row["seed"])] = row

    def has(self, job: Job) -> bool:
        return job in self._rows and "error" not in self._rows[job]

    def add(self, job: Job, facts: Row) -> None:
        if self._is_cut_off:
            self._rewrite()
        self._rows[job] = {"format": FORMAT, **job._asdict(), **facts}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(self._rows[job]) + "\n")

    def drop(self, jobs: Collection[Job]) -> None:
        self._rows = {job: row for job, row in self._rows.items() if job not in jobs}
        self._rewrite()

    def finished(self) -> list[Row]:
        return [row for row in self._rows.values() if "error" not in row]

    def runs(self, workload: str, side: str) -> list[Row]:
        return [x for x in self.finished() if (x["workload"], x["side"]) == (workload, side)]

    def values(self, workload: str, side: str, figure: str) -> list[float]:
        return [row[figure] for row in self.runs(workload, side) if row.get(figure) is not None]

    def median(self, workload: str, side: str, figure: str) -> float:
        """NaN if no run has the figure, so that whatever is computed from it is NaN too."""
        return median(self.values(workload, side, figure) or [math.nan])

    def _rewrite(self) -> None:
        draft = self._path.with_suffix(".tmp")
        draft.write_text("".join(json.dumps(x) + "\n" for x in self._rows.values()), "utf-8")
        draft.replace(self._path)
        self._is_cut_off = False


def format_number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"


def format_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table whose columns also line up as plain text."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
