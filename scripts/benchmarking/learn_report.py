"""The table and the curves of `benchmark.py learn`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np

from .results import format_markdown, format_number
from .tasks import Task

Figures = Mapping[str, Any]
"""What `Run.measure` returns."""

_FLOOR = 0.75  # of the way from random play to the target, which no seed may end under
_COLUMNS = (
    *("Task", "Steps", "Variant", "Seeds", "Model's score", "Median", "Target", "Met"),
    *("Thousand steps to the goal", "CPU ms a step"),
)


class Row(NamedTuple):
    """The finished runs of one task in one variant, by seed."""

    task: Task
    label: str
    runs: Mapping[int, Figures]

    def each(self, figure: str) -> list[Any]:
        return [run[figure] for run in self.runs.values()]

    @property
    def goal_steps(self) -> float:
        """The median, in which a run that missed the goal counts as infinite."""
        return float(median(steps or math.inf for steps in self.each("goal_steps")))

    @property
    def verdict(self) -> str:
        """Whether the median meets the target, with no seed far below it."""
        target, random, scores = self.task.target, self.task.random, self.each("score")
        if target is None:
            return ""
        if not median(scores) >= target:
            return "no"
        if random is not None and min(scores) < random + _FLOOR * (target - random):
            return "not every seed"
        return "yes"


def format_run(run: Figures) -> str:
    """One run's figures in a line, with its training score in each tenth of the steps."""
    parts = [f"score {format_number(run['score'])}"]
    if run["goal_steps"]:
        parts.append(f"goal at step {run['goal_steps']:,} and {run['goal_seconds']:.0f} s")
    parts.append(f"{run['cpu_ms']:.2f} ms of CPU a step, {run['seconds']:.0f} s")
    parts.append(f"{run['megabytes']:,} MB")
    if run["rate"]:
        parts.append(f"{run['rate']:,.0f} steps/s")
    curve = run["curve"][::-1][:: math.ceil(len(run["curve"]) / 10) or 1][::-1]
    return "; ".join(
        [*parts, f"in training {' '.join(format_number(score) for _, score in curve)}"]
    )


def format_table(rows: Sequence[Row]) -> str:
    """Markdown, followed by each variant's geometric mean of the steps to the goal."""
    lines = [format_markdown(_COLUMNS, [_cells(row) for row in rows])]
    labels = list(dict.fromkeys(row.label for row in rows))
    reached = {(x.task.name, x.label): x.goal_steps for x in rows if math.isfinite(x.goal_steps)}
    names = dict.fromkeys(name for name, _ in reached)
    if common := [name for name in names if all((name, label) in reached for label in labels)]:
        means = (f"{x} {geometric_mean(reached[name, x] for name in common):,.0f}" for x in labels)
        lines += ["", f"Steps to the goal, as a geometric mean over {', '.join(common)}:"]
        lines.append("; ".join(means))
    return "\n".join(lines)


def draw_curves(rows: Sequence[Row], path: Path) -> None:
    """Draws each variant's median training score, in a band from its lowest to its highest seed."""
    # Imported late, so that no measured process shares its libraries' pages with this one.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tasks = {row.task.name: row.task for row in rows}
    labels = list(dict.fromkeys(row.label for row in rows))
    columns = min(len(tasks), 4)
    lines = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(3.4 * columns + 0.6, 2.6 * lines + 0.6), layout="constrained")
    figure.supxlabel("Steps")
    figure.supylabel("Training score")
    for place, task in enumerate(tasks.values(), start=1):
        axes = figure.add_subplot(lines, columns, place, title=task.name)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if task.goal is not None:
            axes.axhline(task.goal, color="0.6", linestyle=":")
        for row in rows:
            curves = [np.transpose(curve) for curve in row.each("curve") if curve]
            if row.task.name == task.name and curves:
                steps = np.unique(np.concatenate([curve[0] for curve in curves]))
                scores = np.array([np.interp(steps, *curve) for curve in curves])
                color = f"C{labels.index(row.label)}"
                axes.plot(steps, np.median(scores, axis=0), color=color, label=row.label)
                axes.fill_between(steps, scores.min(0), scores.max(0), color=color, alpha=0.2, lw=0)
                axes.legend(frameon=False, fontsize="small")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def _cells(row: Row) -> tuple[str, ...]:
    task, scores = row.task, row.each("score")
    reached = (f"{steps / 1000:.1f}" if steps else "never" for steps in row.each("goal_steps"))
    return (
        *(task.name, f"{task.steps:,}", row.label, " ".join(map(str, row.runs))),
        *(", ".join(map(format_number, scores)), format_number(median(scores))),
        *("" if task.target is None else format_number(task.target), row.verdict),
        "" if task.goal is None else ", ".join(reached),
        f"{median(row.each('cpu_ms')):.2f}",
    )
