"""`kerasrl compare`: plays several models in one session of the game, and ranks them."""

import argparse
import contextlib
import json
import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kerasrl.cli.play_flags import (
    add_length_argument,
    add_task_arguments,
    positive_count,
    progress_bar,
    task_from_args,
)
from kerasrl.errors import EditorStoppedError, EnvError, KerasRLError
from kerasrl.settings import RunSettings
from kerasrl.system.console import print_line
from kerasrl.system.files import user_path

if TYPE_CHECKING:
    from kerasrl.cli.contestants import Contestant
    from kerasrl.evaluation.tournament import Tournament

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="runs, checkpoints or .onnx files; a run that is alone stands for all of its models",
    )
    add("--checkpoints", action="store_true", help="take all the models of every run")
    add(
        "--episodes",
        type=positive_count,
        default=100,
        metavar="N",
        help="episodes, or games, for each model (default: %(default)s)",
    )
    add("--by", choices=("reward", "rating"), help="by default, rating if the game has two teams")
    add(
        "--sample",
        action=argparse.BooleanOptionalAction,
        help="draw actions, or take the likeliest; by default drawn in Unity and for ratings",
    )
    add(
        "--behavior",
        action="append",
        default=[],
        metavar="NAME",
        help="the behavior that the models play, in a game that has several; may be repeated",
    )
    add("--opponents", metavar="FOLDER", help="write an easy, a medium and a hard one there")
    add("--json", action="store_true", help="print the result as JSON")
    add("--debug", action="store_true", help="log in detail")
    add_length_argument(parser)
    add_task_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from kerasrl.cli.contestants import find_contestants
    from kerasrl.cli.standings import table_lines
    from kerasrl.system.files import scratch_folder

    # Stdout is for the result alone, whatever the environment and our own messages print.
    with contextlib.redirect_stdout(sys.stderr), scratch_folder() as scratch:
        contestants = find_contestants(
            args.models,
            checkpoints=args.checkpoints,
            behaviors=args.behavior,
            scratch=scratch,
        )
        report, failure = _compare(args, contestants)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        for line in table_lines(report):
            print_line(line, sys.stdout)
    if failure:
        raise failure
    return 0


def _compare(
    args: argparse.Namespace, contestants: Sequence["Contestant"]
) -> tuple[dict[str, Any], KerasRLError | None]:
    """The report, and what went wrong once there were results that should not be lost."""
    from kerasrl.cli.standings import describe_ranking
    from kerasrl.evaluation.playing import warn_of_cuts
    from kerasrl.evaluation.tournament import prepare_folder, write_opponents

    folder = None if args.opponents is None else user_path(args.opponents).absolute()
    if folder:
        prepare_folder(folder, [contestant.model for contestant in contestants])
    settings, tournament = _arrange(args, contestants)
    stop = _play(tournament, settings)
    ranking = tournament.ranking()
    is_users_wish = isinstance(stop, KeyboardInterrupt | EditorStoppedError)
    if not ranking.placings:
        if is_users_wish:
            logger.warning("Play was stopped before any model had a result.")
        raise stop or EnvError("No model finished an episode. Check that its agents ask to decide.")
    warn_of_cuts(tournament.cut, args.max_episode_steps)

    report = {
        "complete": stop is None,
        "sample": tournament.sample,
        "seed": settings.env_settings.seed,
        **describe_ranking(ranking, [contestant.source for contestant in contestants]),
    }
    failure = stop if isinstance(stop, KerasRLError) and not is_users_wish else None
    if folder:
        try:
            written = write_opponents(
                folder, ranking.placings, tournament.contestants, tournament.contested
            )
        except KerasRLError as error:
            return report, failure or error
        report["opponents"] = {
            level: {"rank": ranking.placings.index(placing) + 1, "files": list(map(str, paths))}
            for level, (placing, paths) in written.items()
        }
    return report, failure


def _arrange(
    args: argparse.Namespace, contestants: Sequence["Contestant"]
) -> tuple[RunSettings, "Tournament"]:
    """The first run among the models gives the task, and the models of the other behaviors."""
    from kerasrl.evaluation.policy_map import PolicyMap
    from kerasrl.evaluation.tournament import Rules, Tournament
    from kerasrl.run.trained_task import find_run
    from kerasrl.store.finding import behavior_within

    runs = {x.source: run for x in contestants if (run := find_run(x.source))}
    homes = list(dict.fromkeys(runs.values())) or [contestants[0].model]
    settings = task_from_args(args, homes)
    seed, behaviors = settings.env_settings.seed, args.behavior
    implied = {behavior_within(run, source) for source, run in runs.items()}
    if not behaviors and len(implied) == 1:
        behaviors = list(filter(None, implied))
    rules = Rules(
        episodes=args.episodes,
        max_length=args.max_episode_steps,
        measure=args.by,
        sample=args.sample,
        behaviors=behaviors,
    )
    policy_maps = [PolicyMap(x.model, seed=seed + n) for n, x in enumerate(contestants, 1)]
    background = PolicyMap(homes[0], dict(args.model_for), seed)
    return settings, Tournament(policy_maps, background, rules, settings.env_settings)


def _play(tournament: "Tournament", settings: RunSettings) -> BaseException | None:
    """Returns what ended it early."""
    from kerasrl.evaluation.playing import open_task

    try:
        with open_task(settings) as environment, progress_bar("Comparing") as show:
            tournament.play(environment, show)
    except (KeyboardInterrupt, KerasRLError) as error:
        return error
    return None
