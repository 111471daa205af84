"""Kills a run at random moments, many of them during a save, and resumes it each time.

    python scripts/benchmark.py kill [--kills 50] [--seed 1] [--trainer auto]

The run is self-play against the stand-in Unity player. Exits with 1 if a resume failed or went
back further than one checkpoint or lost its replay, a published model was torn, or a process stayed
behind.
"""

import argparse
import collections
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
import psutil
import yaml

from tests.player.launch import player_executable

from .processes import clean_environment, free_ports

PATIENCE_SECONDS = 120
# Each round waits for its moment, and then for a random share of these seconds.
MOMENTS = {"start-up": 3.0, "training": 2.0, "save": 0.03}
WEIGHTS = (1, 4, 5)
LOST_REPLAY = re.compile("without .*replay|has no replay|with the replay of step")
HYPERPARAMETERS = {
    "auto": {"batch_size": 32, "critic_units": 8, "buffer_init_steps": 100},  # It saves a replay.
    "ppo": {"batch_size": 64, "buffer_size": 256, "num_epoch": 1},
}
CONFIG = """
behaviors:
  Duel:
    network_settings: {hidden_units: 16, num_layers: 1, normalize: true}
    self_play: {save_steps: 300, team_change: 1000, swap_steps: 200, window: 3}
    time_horizon: 8
    max_steps: 1e9
    summary_freq: 200
    checkpoint_interval: 400
    keep_checkpoints: 3
checkpoint_settings: {run_id: run, autosave_seconds: 0.1}
"""


class Attempt:
    """One process of the run."""

    def __init__(self, folder: Path, *flags: str) -> None:
        self._log = folder / "log.txt"
        command = [sys.executable, "-m", "kerasrl", "train", "config.yaml", *flags]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=clean_environment(os.environ), stdout=log, stderr=log
            )

    @property
    def output(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    @property
    def resumed_step(self) -> int | None:
        found = re.search(r"Resuming 'Duel' from step (\d+)", self.output)
        return int(found[1]) if found else None

    def wait_for(self, condition: Callable[[], bool], pause: float = 0.02) -> bool:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if condition():
                return True
            time.sleep(pause)
        return False

    def kill(self) -> list[psutil.Process]:
        """Kills the trainer alone. Returns what it had started."""
        if self.process.poll() is not None:
            return []
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.wait()
        return children


class Disk:
    """The run's folder, read without kerasrl's help."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._draft = run / "Duel" / ".saving"

    def steps(self) -> list[int]:
        """Returns the step of every checkpoint, oldest first, also if its save was cut short."""
        return [content["step"] for content in self._checkpoints()]

    def last_serial(self) -> int:
        names = (path.stem for path in self._run.glob("run_logs/saves/save-*.json"))
        return max((int(name.removeprefix("save-")) for name in names), default=0)

    def has_draft(self) -> bool:
        return self._draft.exists()

    def is_in_mid_save(self) -> bool:
        """Tells whether a checkpoint is being written, or no manifest names it yet."""
        return self.has_draft() or self._checkpoints()[-1]["serial"] > self.last_serial()

    def count_torn_models(self) -> int:
        torn = 0
        for path in [*self._run.glob("[!.]*.onnx"), *self._run.glob("Duel/[!.]*.onnx")]:
            try:
                onnx.checker.check_model(path)
            except onnx.checker.ValidationError:
                torn += 1
        return torn

    def _checkpoints(self) -> list[dict[str, int]]:
        paths = self._run.glob("Duel/[!.]*/checkpoint.json")
        contents = (json.loads(path.read_bytes())["content"] for path in paths)
        return sorted(contents, key=lambda content: (content["serial"], content["step"]))


def kill_and_resume(folder: Path, kills: int, rng: random.Random) -> dict[str, int]:
    disk, counts = Disk(folder / "results" / "run"), collections.Counter[str]()
    started: list[psutil.Process] = []
    attempt = Attempt(folder)
    if not attempt.wait_for(lambda: disk.last_serial() > 1):
        attempt.kill()
        sys.exit(f"The run did not start:\n{attempt.output}")

    moment = "training"
    for number in range(1, kills + 1):
        if moment == "save":
            attempt.wait_for(disk.has_draft, pause=0.001)
        time.sleep(rng.uniform(0, MOMENTS[moment]))
        has_failed = attempt.process.poll() is not None
        started += attempt.kill()
        in_save = moment != "start-up" and disk.is_in_mid_save()
        counts["kills during a save"] += in_save
        counts["kills during start-up"] += moment == "start-up"
        counts["torn models"] += disk.count_torn_models()
        if has_failed or "Traceback" in attempt.output or "[ERROR]" in attempt.output:
            counts["resumes that failed"] += 1
            print(attempt.output)
        steps, serial = disk.steps(), disk.last_serial()
        print(f"Kill {number}: {moment}, step {steps[-1]}{', in mid-save' * in_save}", flush=True)

        attempt = Attempt(folder, "--resume")
        moment = rng.choices(list(MOMENTS), WEIGHTS)[0] if number < kills else "training"
        if moment != "start-up":  # Otherwise the next round shows whether the run is whole.
            counts += check_resume(attempt, disk, steps, serial)

    attempt.process.terminate()  # On Windows, this is one more kill.
    counts["resumes that failed"] += attempt.process.wait() != 0 and sys.platform != "win32"
    _, alive = psutil.wait_procs(started, timeout=10)
    counts["processes left behind"] = sum(x.status() != psutil.STATUS_ZOMBIE for x in alive)
    return counts


def check_resume(
    attempt: Attempt, disk: Disk, steps: list[int], serial: int
) -> collections.Counter[str]:
    """Waits until a resume has saved again, and counts what it has lost."""
    counts = collections.Counter[str]()
    if attempt.wait_for(lambda: disk.last_serial() > serial):
        step = attempt.resumed_step or 0
        counts["resumes that went back one checkpoint"] += steps[-2] <= step < steps[-1]
        counts["resumes that went back further"] += step < steps[-2]
        counts["resumes that lost the replay"] += bool(LOST_REPLAY.search(attempt.output))
    else:
        attempt.kill()  # The next round counts it.
    return counts


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--trainer", choices=HYPERPARAMETERS, default="auto")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        config = yaml.safe_load(CONFIG)
        learner = {"trainer_type": args.trainer, "hyperparameters": HYPERPARAMETERS[args.trainer]}
        config["behaviors"]["Duel"] |= learner
        config["env_settings"] = {
            "env_path": str(player_executable(folder)),
            "env_args": ["--game", "Duel"],
            "base_port": free_ports(1),
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        counts = kill_and_resume(folder, args.kills, random.Random(args.seed))

    notes = [
        "kills during a save",
        "kills during start-up",
        "resumes that went back one checkpoint",
    ]
    faults = ["resumes that went back further", "resumes that failed"]
    faults += ["resumes that lost the replay"] if args.trainer == "auto" else []
    faults += ["torn models", "processes left behind"]
    print(f"{args.kills:4} kills")
    for name in [*notes, *faults]:
        print(f"{counts[name]:4} {name}")
    return int(any(counts[name] for name in faults))
