"""Tells the results: a line for each run, and the page with its tables and chart."""

import re
from collections.abc import Mapping
from pathlib import Path

from .chart import draw_chart
from .plan import Job
from .results import Results, Row
from .tables import number, sections

_LINE = {
    "rate": "{} steps/s",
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


def write_report(results: Results, *, template: Path, page: Path) -> None:
    chart = page.with_suffix(".png")
    parts = sections(results) | {"chart": f"![Reward against wall-clock time]({chart.name})"}
    page.write_text(fill(template.read_text(encoding="utf-8"), parts), encoding="utf-8")
    draw_chart(results, chart)


def fill(text: str, parts: Mapping[str, str]) -> str:
    """Replaces what stands between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    for name, part in parts.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        found = re.search(f"{re.escape(begin)}.*?{re.escape(end)}", text, re.DOTALL)
        if found is None:
            raise ValueError(f"The page lacks the markers {begin} and {end}. Put them back.")
        text = f"{text[: found.start()]}{begin}\n\n{part}\n\n{end}{text[found.end() :]}"
    return text
