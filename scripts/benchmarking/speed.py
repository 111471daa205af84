"""Measures kerasrl beside ML-Agents, Stable-Baselines3 and SBX, and updates docs/performance.md.

Run it on an idle machine. It can be stopped at any time: the next call skips the runs that are
done, and tries again those that failed.
"""

import argparse
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.player.launch import ROOT

from . import flags
from .hardware import describe_hardware
from .peers import PEER_OF_SIDE, prepare
from .plan import ALL_OF_CENSUS, OURS, SIDES, Job, round_of
from .processes import RunError
from .report import progress_line, with_measured_rows, write_report
from .results import Results
from .runner import Runner
from .workloads import WORKLOADS

PAGE = ROOT / "docs" / "performance.md"


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    args = parse_arguments(parser, argv)
    is_trial = args.scale != 1
    folder = args.folder.resolve() / (f"scale-{args.scale:g}" if is_trial else "")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        results = Results(folder / "results.jsonl")
    except (ValueError, KeyError) as error:
        sys.exit(f"Cannot read {folder / 'results.jsonl'}: {error}. Mend it or delete it.")
    jobs = [job for seed in range(1, args.rounds + 1) for job in round_of(seed, args.only)]
    if args.redo:
        results.drop([job for job in jobs if job.side in args.redo])

    pending = [] if args.report_only else [job for job in jobs if not results.has(job)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no run is left going.
    try:
        run_all(pending, Runner(folder, args.peers, args.scale), results)
    except KeyboardInterrupt:
        print("Stopped. Run this again, without --redo, to go on.")
    if not results.finished():
        sys.exit(f"{folder} holds no results, so there is no report.")
    page = args.page or folder / "report.md"
    write_report(results, page)
    if not (is_trial or args.page):
        text = with_measured_rows(PAGE.read_text(encoding="utf-8"), results)
        PAGE.write_text(text, encoding="utf-8", newline="\n")
        print(f"Updated {PAGE}.")
    missing = sum(not results.has(job) for job in pending)
    print(f"Wrote {page}." + (f" {missing} runs failed or were not done." if missing else ""))
    return 1 if missing else 0


def run_all(jobs: Sequence[Job], runner: Runner, results: Results) -> None:
    versions: dict[str, Mapping[str, str]] = {}
    for side in sorted({_installation(job) for job in jobs}):
        try:
            versions[side] = prepare(side, runner.peers)
        except RunError as error:
            print(f"Leaving out {side}: {error}.", flush=True)
    jobs = [job for job in jobs if _installation(job) in versions]
    hardware = describe_hardware()
    for number, job in enumerate(jobs, start=1):
        try:
            facts = runner.run(job)
        except (RunError, OSError, ValueError) as error:
            facts = {"error": str(error)}
        results.add(job, facts | {"hardware": hardware, "versions": versions[_installation(job)]})
        print(f"{number:>3}/{len(jobs)} {progress_line(job, facts)}", flush=True)


def _installation(job: Job) -> str:
    return job.side if job.side in PEER_OF_SIDE else OURS


def parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    add = parser.add_argument
    flags.add_peers(parser)
    add(
        "--folder",
        type=Path,
        default=ROOT / "build" / "benchmark",
        metavar="DIR",
        help="for results.jsonl and each run's files (default: build/benchmark)",
    )
    add("--rounds", type=int, default=3, metavar="N", help="seeds 1 to N (default: 3)")
    add(
        "--only",
        nargs="+",
        default=[],
        choices=[ALL_OF_CENSUS, *WORKLOADS, *SIDES],
        metavar="NAME",
        help="only these workloads, sides, or both: %(choices)s",
    )
    flags.add_scale(parser)
    add("--page", type=Path, metavar="FILE", help="write the report here, and leave the docs alone")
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
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not round_of(1, args.only):
        parser.error("--only leaves no run: none of those sides has any of those workloads")
    return args
