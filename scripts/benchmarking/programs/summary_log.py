"""A statistics writer that logs every summary into the working directory."""

import json
import time
from pathlib import Path

from kerasrl import Summary


class SummaryLog:
    """Writes `summaries.jsonl`, with each summary's scalars and its episodes' returns."""

    def __init__(self, run_path: Path) -> None:
        self._path = Path("summaries.jsonl").resolve()

    def write(self, summary: Summary) -> None:
        returns = summary.histograms.get("Environment/Cumulative Reward", ())
        row = {
            "time": time.time(),
            "step": summary.step,
            "scalars": dict(summary.scalars),
            "returns": list(returns),
        }
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, default=float) + "\n")
