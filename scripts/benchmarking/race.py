"""Times `auto` and `mlagents-learn`, with their defaults, to the goal at 9 ms an exchange.

    python scripts/benchmark.py race

Run it on an idle machine. Each run is stopped at the goal, and kept: the next call skips it.
Prints a table, and draws reward against minutes.
"""

import argparse
import json
import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.player.launch import ROOT, player_executable

from . import flags, peers, progress
from .peers import OURS
from .processes import RunError, free_ports, measure
from .progress import Goal
from .results import Job, Results
from .tasks import load_tasks

GAMES = ("Kart", "Forage")
TICK_MS = 9
LABELS = {OURS: "kerasrl --trainer auto", "mlagents": "mlagents-learn"}

_PROGRAMS = {
    OURS: ["-m", "kerasrl", "train", "--trainer", "auto"],
    "mlagents": ["-m", "mlagents.trainers.learn"],
}
_TIMEOUT_SECONDS = 3600


def goal_of(game: str) -> Goal:
    goal = load_tasks()[game].training_goal
    assert goal
    return goal


def run(job: Job, folder: Path, peer_folder: Path) -> dict[str, Any]:
    place = folder / f"{job.workload}.{job.side}.{job.seed}"
    shutil.rmtree(place, ignore_errors=True)
    player, log = player_executable(place), place / "score.jsonl"
    config = {"behaviors": {job.workload: {"trainer_type": "ppo"}}}
    (place / "config.yaml").write_text(json.dumps(config), encoding="utf-8")  # JSON is YAML too.
    command: list[str | Path] = [peers.python_of(job.side, peer_folder), *_PROGRAMS[job.side]]
    command += ["config.yaml", "--seed", str(job.seed), "--base-port", str(free_ports(1))]
    command += ["--env", player, "--env-args", "--game", job.workload]
    command += ["--tick-ms", str(TICK_MS), "--score", log]

    goal = goal_of(job.workload)

    def figures(launched: float) -> dict[str, Any]:
        events = progress.read_events(log) if log.exists() else []
        return progress.describe(events, launched=launched, goal=goal) if events else {}

    usage = measure(
        command,
        place / "run.log",
        timeout=_TIMEOUT_SECONDS,
        until=lambda: "goal_steps" in figures(0.0),
    )
    return figures(usage.launched)


def draw(results: Results, games: Sequence[str], path: Path) -> None:
    # Imported late, so that no measured process shares its libraries' pages with this one.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4 * len(games), 3), layout="constrained")
    for index, game in enumerate(games, start=1):
        panel = figure.add_subplot(1, len(games), index, title=game, xlabel="Minutes since launch")
        for (side, label), color in zip(LABELS.items(), ("#d55e00", "#0072b2"), strict=True):
            for number, row in enumerate(results.runs(game, side)):
                minutes, rewards = zip(*((x / 60, y) for x, y in row["curve"]), strict=True)
                panel.plot(minutes, rewards, color=color, label=None if number else label)
        panel.axhline(goal_of(game).score, color="0.6", linestyle=":", label="Goal")
        panel.set_xlim(left=0)
        panel.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Mean episode reward")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def table(results: Results, games: Sequence[str]) -> str:
    lines = [f"| Seconds to the goal | {' | '.join(LABELS.values())} | Ratio of medians |"]
    lines.append("|---|--:|--:|--:|")
    for game in games:
        cells = [
            ", ".join(
                f"{row['goal_seconds']:.0f}" if "goal_seconds" in row else "never"
                for row in results.runs(game, side)
            )
            for side in LABELS
        ]
        ours, theirs = (results.median(game, side, "goal_seconds") for side in LABELS)
        ratio = "" if math.isnan(theirs / ours) else f"{theirs / ours:.1f}×"
        lines.append(f"| {game} | {' | '.join(cells)} | {ratio} |")
    return "\n".join(lines)


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--games", nargs="+", choices=GAMES, default=GAMES, help="(default: both)")
    add("--sides", nargs="+", choices=LABELS, default=list(LABELS), help="(default: both)")
    flags.add_seeds(parser)
    flags.add_peers(parser)
    folder = ROOT / "build" / "race"
    add("--folder", type=flags.absolute, default=folder, help="(default: build/race)")
    args = parser.parse_args(argv)

    args.folder.mkdir(parents=True, exist_ok=True)
    results = Results(args.folder / "results.jsonl")
    jobs = [Job(game, x, seed) for seed in args.seeds for game in args.games for x in args.sides]
    try:
        for side in args.sides:
            peers.prepare(side, args.peers)
        for job in jobs:
            if not results.has(job):
                results.add(job, run(job, args.folder, args.peers))
    except RunError as error:
        print(f"A run failed: {error}", file=sys.stderr)
        return 1
    print(table(results, args.games))
    draw(results, args.games, args.folder / "race.png")
    return 0
