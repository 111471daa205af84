"""Logs progress as the stand-in player does, into the working directory."""

import json
import time
from pathlib import Path


class ProgressLog:
    def __init__(self) -> None:
        self.decisions = 0
        self._file = Path("progress.jsonl").open("w", buffering=1, encoding="utf-8")  # noqa: SIM115

    def note(self, **facts: float) -> None:
        row = {"time": time.time(), "decisions": self.decisions, **facts}
        self._file.write(json.dumps(row) + "\n")
