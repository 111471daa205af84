# TRANSITIONAL: use RunFolder.holds_a_run.
"""Goes once training/reports.py asks its folder."""

from pathlib import Path

from kerasrl.checkpoints.folder import RunFolder


def holds_a_run(run: Path) -> bool:
    return RunFolder(run).holds_a_run()
