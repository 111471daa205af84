"""The chart of reward against wall-clock time."""

import math
from pathlib import Path

from .plan import TRAINERS, trainers_of
from .results import Results
from .workloads import WORKLOADS

_COLORS = {"kerasrl": "#d55e00", "mlagents": "#0072b2", "sb3": "#009e73", "sbx": "#8c6bb1"}
_COLUMNS = 5


def draw_chart(results: Results, path: Path) -> None:
    """One panel for each workload that has a goal, and in it one line for each run."""
    # Imported late, so that no measured process shares its libraries' pages with this one.
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    goals = {name: workload.goal for name, workload in WORKLOADS.items() if workload.goal}
    rows = math.ceil(len(goals) / _COLUMNS)
    figure = Figure(figsize=(2.6 * _COLUMNS, 2.4 * rows + 0.7), layout="constrained")
    for index, (name, goal) in enumerate(goals.items(), start=1):
        panel = figure.add_subplot(rows, _COLUMNS, index, title=name)
        panel.axhline(goal.score, color="0.6", linestyle=":", linewidth=1)
        for side in reversed(trainers_of(name)):
            for run in results.runs(name, side):
                if curve := run.get("curve"):
                    panel.plot(*zip(*curve, strict=True), color=_COLORS[side], linewidth=1.2)
        panel.set_xlim(left=0)
        panel.spines[["top", "right"]].set_visible(False)
    keys = [Line2D([], [], color=_COLORS[side], label=label) for side, label in TRAINERS.items()]
    keys.append(Line2D([], [], color="0.6", linestyle=":", label="Goal"))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel("Seconds since launch")
    figure.supylabel("Mean episode reward")
    figure.savefig(path, dpi=110)
