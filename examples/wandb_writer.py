"""Sends summaries to Weights & Biases, and keeps to one W&B run through every --resume.

Needs `pip install wandb`. Put this file where you start training, and add to the config:

    stats_writers:
      - import_path: wandb_writer:WandbWriter
        options: {project: my-game}    # any argument of wandb.init
"""

import uuid
from pathlib import Path
from typing import Any

import wandb

from kerasrl import Summary


class WandbWriter:
    def __init__(self, run_path: Path, **options: Any) -> None:
        # --resume finds the id again. --force moves run_logs aside, and so starts a new W&B run.
        logs = run_path / "run_logs"
        id_file = logs / "wandb_id.txt"
        if not id_file.exists():
            logs.mkdir(parents=True, exist_ok=True)
            id_file.write_text(uuid.uuid4().hex, encoding="utf-8")
        run_id = id_file.read_text(encoding="utf-8").strip()
        defaults = {"id": run_id, "resume": "allow", "name": run_path.name, "dir": logs}
        options = {**defaults, **options}
        self._run = wandb.init(**options)
        self._charted: set[str] = set()

    def write(self, summary: Summary) -> None:
        # W&B drops a row whose own step does not rise. Ours differ between behaviors and go back
        # after a crash, so they are logged as a value that the charts use for their x axis.
        step_name = f"{summary.behavior}/Step"
        row: dict[str, Any] = {}
        for tag, value in summary.scalars.items():
            row[f"{summary.behavior}/{tag}"] = value
        for tag, values in summary.histograms.items():
            row[f"{summary.behavior}/{tag}_hist"] = wandb.Histogram(values.tolist())
        for name in row.keys() - self._charted:
            self._run.define_metric(name, step_metric=step_name)
            self._charted.add(name)
        self._run.log({**row, step_name: summary.step})

    def close(self) -> None:
        self._run.finish()
