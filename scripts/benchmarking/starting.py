"""Times the start of a run in the Editor, beside `mlagents-learn`'s, and with many branches.

    python scripts/benchmark.py start [--delay 5]
    python scripts/benchmark.py start --branches 3 100 --trainers ppo poca sac auto

Play is pressed --delay seconds after the trainer asks for it. With --branches, the run goes on
through its first updates and its export. Run it on an idle machine, where port 5004 is free.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

from tests.player.launch import CONFIGS, ROOT

from . import flags, peers
from .peers import OURS, TRAINERS
from .processes import RunError, clean_environment, free_ports
from .workloads import read_config

_PROGRAMS = {OURS: ["kerasrl", "train"], "mlagents": ["mlagents.trainers.learn"]}
_EDITOR = [sys.executable, "-m", "scripts.benchmarking.programs.editor"]
_PROMPT = re.compile(r"Listening on port (\d+)")
_TIMEOUT_SECONDS = 600
_MOMENTS = ("Prompt", "First action", "Trained and exported")
# Each learns a few times in its run of 1,500 steps.
_HYPERPARAMETERS = {
    "ppo": {"batch_size": 128, "buffer_size": 512},
    "poca": {"batch_size": 128, "buffer_size": 512},
    "sac": {"buffer_init_steps": 1000, "steps_per_update": 4},
    "auto": {},
}


class Case(NamedTuple):
    """Balance as far as its first action, or with `branches` a short run to its end."""

    side: str
    trainer: str = "ppo"
    branches: int = 0

    @property
    def label(self) -> str:
        return f"{self.trainer}, {self.branches} branches" if self.branches else TRAINERS[self.side]

    def game(self) -> list[str]:
        sizes = [str(2 + index % 3) for index in range(self.branches)]
        return ["Branches", *sizes] if sizes else ["Balance"]

    def config(self) -> dict[str, Any]:
        if not self.branches:
            return read_config(CONFIGS / "Balance.yaml")
        behavior = {"trainer_type": self.trainer, "hyperparameters": _HYPERPARAMETERS[self.trainer]}
        return {"behaviors": {"Branches": behavior | {"max_steps": 1500}}}


class Moment(NamedTuple):
    """Since the launch. A busy machine changes the trainer's CPU time less than the clock's."""

    seconds: float
    cpu_seconds: float


def run(case: Case, peer_folder: Path, delay: float = 0.0) -> list[Moment]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(json.dumps(case.config()), encoding="utf-8")
        command = [str(peers.python_of(case.side, peer_folder)), "-m", *_PROGRAMS[case.side]]
        command += ["config.yaml", "--seed", "1", "--base-port", str(free_ports(1))]
        with _running([*_EDITOR, *case.game()], ROOT) as editor:
            _read_until(editor, re.compile("^open"))
            launched = time.perf_counter()
            with _running(command, folder) as trainer:
                port = _read_until(trainer, _PROMPT)[1]
                moments = [_moment(trainer, launched)]
                time.sleep(delay)
                print(port, file=editor.stdin, flush=True)
                _read_until(editor, re.compile("^acting"))
                moments.append(_moment(trainer, launched))
                if case.branches:
                    _read_until(trainer, re.compile("finished at step"))
                    moments.append(_moment(trainer, launched))
                return moments


@contextlib.contextmanager
def _running(command: Sequence[str], folder: Path) -> Iterator[psutil.Popen]:
    pipe, environment = subprocess.PIPE, clean_environment(os.environ)
    with psutil.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        deadline = threading.Timer(_TIMEOUT_SECONDS, _kill, [process])
        deadline.start()
        try:
            yield process
        finally:
            deadline.cancel()
            _kill(process)


def _kill(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [*process.children(recursive=True), process]:
            each.kill()


def _read_until(process: psutil.Popen, pattern: re.Pattern[str]) -> re.Match[str]:
    output = ""
    for line in process.stdout or ():
        if found := pattern.search(line):
            return found
        output += line
    raise RunError(f"it ended before it said '{pattern.pattern}':\n{output[-2000:]}")


def _moment(trainer: psutil.Process, launched: float) -> Moment:
    seconds = time.perf_counter() - launched
    times = [each.cpu_times() for each in [trainer, *trainer.children(recursive=True)]]
    return Moment(seconds, sum(x.user + x.system for x in times))


def table(runs: dict[Case, list[list[Moment]]]) -> str:
    """Medians, for each moment."""
    moments = _MOMENTS[: max(len(each[0]) for each in runs.values())]
    lines = [f"| Seconds from launch (CPU time) | Runs | {' | '.join(moments)} |"]
    lines.append("|---|--:|" + "--:|" * len(moments))
    for case, each in runs.items():
        medians = (Moment(*map(median, zip(*x, strict=True))) for x in zip(*each, strict=True))
        cells = " | ".join(f"{x.seconds:.2f} ({x.cpu_seconds:.2f})" for x in medians)
        lines.append(f"| {case.label} | {len(each)} | {cells} |")
    return "\n".join(lines)


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--sides", nargs="+", choices=_PROGRAMS, default=list(_PROGRAMS), help="(default: both)")
    add("--branches", nargs="+", type=int, metavar="N", help="time kerasrl with so many instead")
    add("--trainers", nargs="+", choices=_HYPERPARAMETERS, default=["ppo"], help="for --branches")
    add("--delay", type=float, default=0.0, metavar="SECONDS", help="until Play (default: 0)")
    add("--rounds", type=int, default=3, metavar="N", help="(default: 3)")
    flags.add_peers(parser)
    args = parser.parse_args(argv)
    if min([args.rounds, *(args.branches or ())]) < 1:
        parser.error("--rounds and --branches must be 1 or more")

    cases = [Case(side) for side in args.sides]
    if args.branches:
        cases = [Case(OURS, trainer, count) for trainer in args.trainers for count in args.branches]
    runs: dict[Case, list[list[Moment]]] = {case: [] for case in cases}
    try:
        for side in {case.side for case in cases}:
            peers.prepare(side, args.peers)
        for number in range(args.rounds):
            for case in cases[:: -1 if number % 2 else 1]:
                runs[case].append(run(case, args.peers, max(args.delay, 0.0)))
    except RunError as error:
        print(f"A run failed: {error}", file=sys.stderr)
        return 1
    print(table(runs))
    return 0
