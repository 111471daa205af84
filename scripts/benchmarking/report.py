"""Tells the results: a line for each run, a report with every table, and the rows of the docs."""

import re
from pathlib import Path

from .chart import draw_chart
from .plan import ALL_OF_CENSUS, OURS, Job
from .results import Results, Row
from .tables import census_headline, headline, number, sections
from .workloads import CENSUS

# What | Figure | Version | Command, where the command runs one workload.
_ROW = re.compile(r"^(\|[^|\n]*)\|[^|\n]*\|[^|\n]*\|( `--only (\S+)` \|)$", re.MULTILINE)
_LINE = {
    "rate": "{} steps/s",
    "waiting": "still for {} of the time",
    "seconds": "{} s",
    "megabytes": "{} MB",
    "goal_steps": "goal at step {}",
    "final_score": "last score {}",
    "model_score": "model {}",
}


def progress_line(job: Job, facts: Row) -> str:
    known = [text.format(number(facts[x])) for x, text in _LINE.items() if facts.get(x) is not None]
    outcome = f"FAILED: {facts['error']}" if "error" in facts else ", ".join(known)
    return f"{job.workload:<12} {job.side:<10} seed {job.seed}: {outcome}"


def write_report(results: Results, path: Path) -> None:
    chart = path.with_suffix(".png")
    parts = sections(results) | {"Curves": f"![Reward against wall-clock time]({chart.name})"}
    text = "".join(f"\n## {heading}\n\n{part}\n" for heading, part in parts.items())
    path.write_text(f"# Benchmark\n{text}", encoding="utf-8")
    draw_chart(results, chart)


def with_measured_rows(page: str, results: Results) -> str:
    """Renews the figure and version of each workload that was measured, and leaves the rest."""

    def renewed(row: re.Match[str]) -> str:
        what, command, workload = row.groups()
        is_census = workload == ALL_OF_CENSUS
        figure = census_headline(results) if is_census else headline(results, workload)
        if figure is None:
            return row[0]
        runs = min((results.runs(x, OURS) for x in (CENSUS if is_census else [workload])), key=len)
        notes = [run["versions"]["kerasrl"] for run in runs]
        notes += [f"{len(runs)} runs"] if len(runs) > 1 else []
        notes += [run["hardware"] for run in runs if run["hardware"] not in page]
        return f"{what}| {figure} | {', '.join(dict.fromkeys(notes))} |{command}"

    return _ROW.sub(renewed, page)
