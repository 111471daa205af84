"""Checks that a long run does not grow.

    python scripts/benchmark.py soak [--steps 2000000] [--exports 200]

It trains MA-POCA on the stand-in player's Rescue, whose agents die and come back under new ids.
Exits with 1 unless the trainer's median RAM in the last tenth of the steps is within 10 % of
that in the second tenth.
"""

import argparse
import collections
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
import yaml

from tests.player.launch import player_executable

TOLERANCE = 0.1
SAMPLES = 1000


def make_config(folder: Path, steps: int, exports: int) -> str:
    behavior = {
        "trainer_type": "poca",
        "hyperparameters": {"batch_size": 512, "buffer_size": 4096, "num_epoch": 1},
        "network_settings": {"hidden_units": 16, "num_layers": 1, "normalize": True},
        "time_horizon": 16,
        "max_steps": steps,
        "summary_freq": max(1, steps // SAMPLES),
        "checkpoint_interval": steps // exports,
    }
    env_settings = {
        "env_path": str(player_executable(folder)),
        "env_args": ["--game", "Rescue", "--areas", "64"],
    }
    return yaml.safe_dump({"behaviors": {"Rescue": behavior}, "env_settings": env_settings})


def watch(trainer: subprocess.Popen[str], steps: int) -> tuple[list[float], int]:
    """Returns the median resident RAM in each tenth, in MiB, and the number of exports."""
    assert trainer.stdout
    process, exports = psutil.Process(trainer.pid), 0
    samples = collections.defaultdict(list)
    for line in trainer.stdout:
        exports += "Exported" in line
        if (found := re.search(r"Step: (\d+)", line)) and int(found[1]) < steps:
            tenth = 10 * int(found[1]) // steps
            if tenth not in samples:
                print(line, end="", flush=True)
            samples[tenth].append(process.memory_info().rss / 2**20)
    return [statistics.median(values) for values in samples.values()], exports


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--exports", type=int, default=200)
    args = parser.parse_args(argv)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        config = make_config(Path(folder), args.steps, args.exports)
        Path(folder, "config.yaml").write_text(config, encoding="utf-8")
        command = [sys.executable, "-m", "kerasrl", "train", "config.yaml", "--seed", "1"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as trainer:
            medians, exports = watch(trainer, args.steps)
    if trainer.returncode:
        sys.exit(f"The run failed with code {trainer.returncode}.")

    growth = medians[-1] / medians[1] - 1
    print(f"{args.steps} steps and {exports} exports in {time.monotonic() - started:.0f} s")
    print("Median RAM by tenth, in MiB:", *(f"{median:.0f}" for median in medians))
    print(f"The last tenth against the second: {growth:+.1%}")
    return int(abs(growth) > TOLERANCE)
