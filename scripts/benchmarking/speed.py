"""Measures rates, waits and memory beside ML-Agents, Stable-Baselines3 and SBX.

    python scripts/benchmark.py speed --only census
    python scripts/benchmark.py speed --only census kerasrl auto --rounds 1

The side `auto` is kerasrl with --trainer auto, and `ceiling` answers with constant actions. Run it
on an idle machine. It can be stopped at any time: the next call skips the runs that are done, and
tries again those that failed.
"""

import argparse
import json
import math
import shutil
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import yaml

from tests.player.launch import player_executable

from . import flags, peers, progress
from .census import PROJECTS
from .peers import OURS
from .processes import ROOT, RunError, free_ports, measure
from .results import Job, Results, format_markdown, format_number
from .workloads import CENSUS, GYM, WORKLOADS, GymWorkload, PlayerWorkload

AUTO, CEILING = "auto", "ceiling"
SIDES = (*peers.TRAINERS, AUTO, CEILING)
ALL_OF_CENSUS = "census"

_PROGRAMS = "benchmarking.programs"
_TIMEOUT_SECONDS = 900
_FIGURES = {
    "rate": "Steps per second",
    "waiting": "Share of the time still",
    "wait_ms": "Wait an exchange, ms",
    "seconds": "Launch to exit, s",
    "megabytes": "Peak memory, MB",
    "goal_steps": "Steps to the goal",
    "model_score": "Model's score",
}
# All of these take the arguments of `mlagents-learn`.
_TRAINER_MODULES = {
    OURS: ["kerasrl", "train"],
    AUTO: ["kerasrl", "train", "--trainer", "auto"],
    "mlagents": ["mlagents.trainers.learn"],
    CEILING: [f"{_PROGRAMS}.ceiling"],
}


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    args = _parse_arguments(parser, argv)
    args.folder /= f"scale-{args.scale:g}" if args.scale != 1 else ""
    args.folder.mkdir(parents=True, exist_ok=True)
    try:
        results = Results(args.folder / "results.jsonl")
    except (ValueError, KeyError) as error:
        sys.exit(f"Cannot read {args.folder / 'results.jsonl'}: {error}. Mend it or delete it.")
    jobs = [job for seed in range(1, args.rounds + 1) for job in round_of(seed, args.only)]
    if args.redo:
        results.drop([job for job in jobs if job.side in args.redo])

    pending = [] if args.report_only else [job for job in jobs if not results.has(job)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no run is left going.
    try:
        _run_all(pending, results, args)
    except KeyboardInterrupt:
        print("Stopped. Run this again, without --redo, to go on.")
    if not results.finished():
        sys.exit(f"{args.folder} holds no results, so there is no report.")
    print(f"\n{format_report(results)}")
    if missing := sum(not results.has(job) for job in pending):
        print(f"\n{missing} runs failed or were not done.")
    return 1 if missing else 0


def round_of(seed: int, only: Collection[str] = ()) -> list[Job]:
    """The runs of one round. `only` may name workloads, sides, or both."""
    sides = set(only) & set(SIDES)
    names = set(only) - sides | (set(CENSUS) if ALL_OF_CENSUS in only else set())
    jobs = []
    for name in WORKLOADS:
        trainers = [OURS, "sb3", "sbx"] if name in GYM else [OURS, "mlagents"]
        trainers += [AUTO] if name in CENSUS else []
        # Taking turns to go first cancels a slow drift in the machine's speed.
        jobs += [Job(name, side, seed) for side in [*trainers[:: 1 if seed % 2 else -1], CEILING]]
    return [
        x for x in jobs if (not sides or x.side in sides) and (not names or x.workload in names)
    ]


def format_report(results: Results) -> str:
    """A table of medians with their ranges, the census's mean ratios, and the versions."""
    rows = []
    for name, side, _ in round_of(1):
        if runs := results.runs(name, side):
            ratio = "" if side == OURS else _times(_ratio(results, name, side))
            cells = (_spread(results.values(name, side, figure)) for figure in _FIGURES)
            rows.append([name, side, str(len(runs)), *cells, ratio])
    header = ["Workload", "Side", "Runs", *_FIGURES.values(), "kerasrl's rate against it"]
    lines = [format_markdown(header, rows), ""]
    for side in ("mlagents", AUTO, CEILING):
        ratios = [_ratio(results, name, side) for name in CENSUS]
        if all(ratio > 0 for ratio in ratios):
            mean = _times(geometric_mean(ratios))
            lines.append(f"The census against {side}, as a geometric mean: {mean}")
    for row in results.finished():
        versions = ", ".join(f"{name} {version}" for name, version in row["versions"].items())
        lines += [line for line in (row["hardware"], versions) if line not in lines]
    return "\n".join(lines)


def _ratio(results: Results, name: str, side: str) -> float:
    return results.median(name, OURS, "rate") / results.median(name, side, "rate")


def _times(ratio: float) -> str:
    return "" if math.isnan(ratio) else f"{ratio:.2f}×"


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    low, high = format_number(min(values)), format_number(max(values))
    return format_number(median(values)) + (f" ({low} to {high})" if low != high else "")


def _run_all(jobs: Sequence[Job], results: Results, args: argparse.Namespace) -> None:
    versions: dict[str, Mapping[str, str]] = {}
    for side in sorted({_installation(job) for job in jobs}):
        try:
            versions[side] = peers.prepare(side, args.peers)
        except RunError as error:
            print(f"Leaving out {side}: {error}.", flush=True)
    jobs = [job for job in jobs if _installation(job) in versions]
    hardware = peers.describe_hardware()
    for number, job in enumerate(jobs, start=1):
        try:
            facts = _run(job, args)
            outcome = f"{format_number(facts['rate'] or 0)} steps/s"
        except (RunError, OSError, ValueError) as error:
            facts, outcome = {"error": str(error)}, f"FAILED: {error}"
        results.add(job, facts | {"hardware": hardware, "versions": versions[_installation(job)]})
        title = f"{job.workload}, {job.side}, seed {job.seed}"
        print(f"{number:>3}/{len(jobs)} {title}: {outcome}", flush=True)


def _installation(job: Job) -> str:
    return job.side if job.side in peers.TRAINERS else OURS


def _run(job: Job, args: argparse.Namespace) -> dict[str, Any]:
    """Does one run in a fresh folder, which keeps its log and models, and returns its figures."""
    place, workload = args.folder / ".".join(map(str, job)), WORKLOADS[job.workload]
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    if isinstance(workload, GymWorkload):
        arguments = _gym_arguments(job, workload, place, args.scale)
    else:
        arguments = _player_arguments(job, workload, place, args.scale)
    usage = measure(
        [peers.python_of(job.side, args.peers), "-m", *arguments],
        place / "run.log",
        timeout=_TIMEOUT_SECONDS,
        checkout=ROOT if job.side == CEILING else args.checkout,  # It uses kerasrl's insides.
    )
    events = progress.read_events(place / progress.LOG)
    goal = None if job.side == CEILING else workload.goal
    figures = progress.describe(events, launched=usage.launched, goal=goal)
    figures |= {"seconds": usage.seconds, "megabytes": usage.megabytes}
    if job.workload in CENSUS:
        if waiting := progress.waiting_share(events):
            exchange_ms = 1000 * PROJECTS[job.workload].agents / figures["rate"]
            figures |= {"waiting": waiting, "wait_ms": waiting * exchange_ms}
    elif isinstance(workload, PlayerWorkload) and job.side != CEILING:
        model = place / "results" / "ppo" / f"{workload.game}.onnx"
        play = ["--onnx", str(model), "--sample", "--episodes", str(workload.episodes)]
        measure([*_player(workload, place), *play], log := place / "model.log")
        figures["model_score"] = float(log.read_text(encoding="utf-8").split()[-1])
    return figures


def _gym_arguments(job: Job, workload: GymWorkload, place: Path, scale: float) -> list[str]:
    if job.side not in _TRAINER_MODULES:
        given = workload.peer_settings(scale) | {"library": job.side, "seed": job.seed}
        return [f"{_PROGRAMS}.baselines", json.dumps(given)]
    settings = workload.settings(scale)
    settings["env_settings"]["env_kwargs"] = {"env_id": workload.env_id}
    env = f"gym:{_PROGRAMS}.timed_env:Timed-v0"
    return [*_trainer_arguments(job, settings, place), "--env", env]


def _player_arguments(job: Job, workload: PlayerWorkload, place: Path, scale: float) -> list[str]:
    launcher, *game = _player(workload, place)
    settings = workload.settings(scale)
    if "gail" in settings["behaviors"][workload.game].get("reward_signals", {}):
        record = ["--record", f"{workload.game}.demo", "--episodes", "20"]
        measure([launcher, *game, *record], place / "record.log")
    return [
        *_trainer_arguments(job, settings, place),
        *("--env", launcher, "--base-port", str(free_ports(1)), "--env-args", *game),
        *(*workload.player_args, "--score", str(place / progress.LOG)),
    ]


def _player(workload: PlayerWorkload, place: Path) -> list[str]:
    return [str(player_executable(place, f"scripts.{_PROGRAMS}.player")), "--game", workload.game]


def _trainer_arguments(job: Job, settings: Mapping[str, Any], place: Path) -> list[str]:
    (place / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    return [*_TRAINER_MODULES[job.side], "config.yaml", "--seed", str(job.seed)]


def _parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    add = parser.add_argument
    flags.add_peers(parser)
    flags.add_checkout(parser)
    add(
        "--folder",
        type=flags.absolute,
        default=ROOT / "build" / "benchmark",
        metavar="DIR",
        help="for results.jsonl and each run's files; one a checkout (default: build/benchmark)",
    )
    add("--rounds", type=flags.count, default=3, metavar="N", help="seeds 1 to N (default: 3)")
    add(
        "--only",
        nargs="+",
        default=[],
        choices=[ALL_OF_CENSUS, *WORKLOADS, *SIDES],
        metavar="NAME",
        help="only these workloads, sides, or both: %(choices)s",
    )
    flags.add_scale(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--redo",
        nargs="+",
        default=[],
        choices=SIDES,
        metavar="SIDE",
        help="first drop these sides' results, within --only and --rounds: %(choices)s",
    )
    add("--report-only", action="store_true", help="run nothing; report the results at hand")
    args = parser.parse_args(argv)
    if not round_of(1, args.only):
        parser.error("--only leaves no run: none of those sides has any of those workloads")
    return args
