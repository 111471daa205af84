"""`kerasrl demo`: describes demonstrations, or records a trained model as one."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING

import attrs

from kerasrl.cli.play_flags import (
    add_playing_arguments,
    policy_map_from_args,
    task_from_args,
)
from kerasrl.errors import ConfigError
from kerasrl.system.console import print_line
from kerasrl.system.files import user_path

if TYPE_CHECKING:
    from kerasrl.demos.summary import DemoSummary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", help="describe a .demo file, or a folder of them")
    info.add_argument("path", metavar="PATH", help="a .demo file, or a folder of them")
    info.add_argument("--json", action="store_true", help="print the description as JSON")
    info.set_defaults(command=_info)

    record = commands.add_parser("record", help="write a .demo file from a trained model")
    add_playing_arguments(record)
    record.add_argument("--output", required=True, metavar="FILE", help="the .demo file to write")
    record.add_argument("--force", action="store_true", help="replace that file if it exists")
    record.add_argument(
        "--behavior",
        metavar="BEHAVIOR[:TEAM]",
        help="whom to record in a game with several (default: the first to appear)",
    )
    record.add_argument("--debug", action="store_true", help="log in detail")
    record.set_defaults(command=_record)


def run(args: argparse.Namespace) -> int:
    args.command(args)
    return 0


def _info(args: argparse.Namespace) -> None:
    from kerasrl.demos.summary import summarize_demonstrations

    summary = summarize_demonstrations(args.path)
    if args.json:
        print(json.dumps(attrs.asdict(summary), indent=2))
    else:
        for label, value in _facts(summary):
            print_line(f"{label:<20}{value}", sys.stdout)


def _facts(summary: "DemoSummary") -> Iterator[tuple[str, object]]:
    yield "Behavior", summary.behavior_name
    sensors = zip(summary.observation_shapes, summary.observation_names, strict=True)
    for index, (shape, name) in enumerate(sensors):
        yield f"Observation {index}", f"{shape} {name}".rstrip()
    yield "Continuous actions", summary.continuous_size
    yield "Discrete branches", summary.discrete_branches
    yield "Files", len(summary.files)
    yield "Records", f"{summary.num_records:,}"
    yield "Finished episodes", f"{summary.num_done:,}"
    left_out = f" ({summary.num_left_out:,} unusable)" if summary.num_left_out else ""
    yield "Transitions", f"{summary.num_transitions:,}{left_out}"
    yield "Sum of rewards", f"{summary.reward_sum:,.3f}"
    yield "Pairing", ", ".join(sorted({file.pairing for file in summary.files}))


def _record(args: argparse.Namespace) -> None:
    from kerasrl.demos.writer import TeamRecorder
    from kerasrl.evaluation.playing import open_task, play
    from kerasrl.evaluation.policy_map import team_label

    output = user_path(args.output).absolute()
    recorder = TeamRecorder(
        output, episodes=args.episodes, team=args.behavior, overwrite=args.force
    )
    settings = task_from_args(args)
    policy_map = policy_map_from_args(args, settings)
    with contextlib.closing(recorder), open_task(settings) as environment:
        teams = play(
            environment,
            policy_map,
            episodes=args.episodes,
            sample=bool(args.sample),
            counts_walkovers=False,  # They have no action to learn from.
            awaited=args.behavior,
            watch=recorder.watch,
        )
    if recorder.key is None:
        raise ConfigError(
            f"--behavior {args.behavior} matched no team, so nothing was recorded. "
            f"Name one of {', '.join(map(team_label, teams))}."
        )
    name = team_label(recorder.key) if len(teams) > 1 else recorder.key.behavior
    count = f"{len(recorder.returns)} episode{'s' if len(recorder.returns) > 1 else ''}"
    print_line(
        f"Recorded {count} of {name} in {output}, with mean reward {fmean(recorder.returns):.3f}.",
        sys.stdout,
    )
