"""`kerasrl compare`: plays several models in one session of the game, and ranks them."""

import argparse
import contextlib
import itertools
import json
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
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
from kerasrl.system.files import scratch_folder, user_path

if TYPE_CHECKING:
    from kerasrl.evaluation.policy_map import Contestant
    from kerasrl.evaluation.ranking import Placing, Ranking
    from kerasrl.evaluation.tournament import Tournament

logger = logging.getLogger(__name__)

Report = Mapping[str, Any]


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
    from kerasrl.evaluation.policy_map import find_contestants

    # Stdout is for the result alone, whatever the environment and our own messages print.
    with contextlib.redirect_stdout(sys.stderr), scratch_folder() as scratch:
        contestants = find_contestants(
            args.models, checkpoints=args.checkpoints, behaviors=args.behavior, scratch=scratch
        )
        report, failure = _compare(args, contestants)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        for line in _table_lines(report):
            print_line(line, sys.stdout)
    if failure:
        raise failure
    return 0


def _compare(
    args: argparse.Namespace, contestants: Sequence["Contestant"]
) -> tuple[dict[str, Any], KerasRLError | None]:
    """Returns the report, and any error that came after there were results worth showing."""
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
        **_describe(ranking, [contestant.source for contestant in contestants]),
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
    """Sets up the tournament. The first run gives the task, and the other behaviors' models."""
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
    """Plays the tournament. Returns the error that ended it early, if any."""
    from kerasrl.evaluation.playing import open_task

    try:
        with open_task(settings) as environment, progress_bar("Comparing") as show:
            tournament.play(environment, show)
    except (KeyboardInterrupt, KerasRLError) as error:
        return error
    return None


def _describe(ranking: "Ranking", models: Sequence[Path]) -> dict[str, Any]:
    """Returns the ranking as the JSON has it. The table is made from that."""
    ranks = {placing.model: rank for rank, placing in enumerate(ranking.placings, 1)}

    def row(placing: "Placing") -> dict[str, Any]:
        figures = (
            {"rating": placing.value, "games": placing.episodes, "points": placing.point_share}
            if ranking.measure == "rating"
            else {
                "mean_reward": placing.value,
                "episodes": placing.episodes,
                "mean_length": placing.mean_length,
                "statistics": placing.statistics,
            }
        )
        return {
            "rank": ranks[placing.model],
            "model": str(models[placing.model]),
            **figures,
            "confidence_interval": placing.interval,
            "tied_with": [ranks[other] for other in placing.ties],
        }

    return {
        "by": ranking.measure,
        "by_returns": ranking.by_returns,
        "models": [row(placing) for placing in ranking.placings],
        "unplayed": [str(path) for model, path in enumerate(models) if model not in ranks],
        "matches": [
            {
                "first": ranks[x.first],
                "second": ranks[x.second],
                "points": x.share,
                "games": x.games,
            }
            for x in ranking.matches
        ],
    }


def _table_lines(report: Report) -> Iterator[str]:
    rows, is_rated = report["models"], report["by"] == "rating"
    names = _short_names([row["model"] for row in rows])
    manner = "drawn" if report["sample"] else "the likeliest"
    how = "rating, from a round robin with sides swapped" if is_rated else "mean reward"
    yield f"Ranked by {how}. Actions were {manner}."
    if report["by_returns"]:
        yield "The last reward does not tell who won, so the higher return did."
    if not report["complete"]:
        yield "Play was stopped early, so these are the results so far."
    figures = ("Rating", "Games", "Points") if is_rated else ("Reward", "Episodes", "Length")
    header = ["Rank", "Model", figures[0], "95% interval", *figures[1:], "Cannot be told from"]
    cells = [header, *(_cells(row, name) for row, name in zip(rows, names, strict=True))]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield ""
    for line in cells:
        aligned = zip(line, "><>>>><", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in aligned).rstrip()
    yield ""
    if rivals := rows[0]["tied_with"]:
        which = f"rank{'s' if len(rivals) > 1 else ''} {_ranges(rivals)}"
        yield f"{names[0]} leads, but cannot be told from {which}. More --episodes may part them."
    elif len(rows) > 1:
        yield f"{names[0]} is better than every other."
    if report["unplayed"]:
        yield f"Without a result: {', '.join(report['unplayed'])}"
    for level, opponent in report.get("opponents", {}).items():
        rank = opponent["rank"]
        yield f"{level}: {names[rank - 1]} (rank {rank}) is in {', '.join(opponent['files'])}"


def _cells(row: Report, name: str) -> list[str]:
    if "rating" in row:
        value, digits, rest = row["rating"], 0, [str(row["games"]), f"{row['points']:.0%}"]
    else:
        value, digits = row["mean_reward"], 3
        rest = [str(row["episodes"]), f"{row['mean_length']:.1f}"]
    interval = " to ".join(f"{end:.{digits}f}" for end in row["confidence_interval"] or ())
    ties = _ranges(row["tied_with"])
    return [str(row["rank"]), name, f"{value:.{digits}f}", interval, *rest, ties]


def _short_names(models: Sequence[str]) -> list[str]:
    """Returns the paths without the folders that all share."""
    paths = [Path(model) for model in models]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [str(Path(*path.parts[shared:])) for path in paths]


def _ranges(ranks: Sequence[int]) -> str:
    """Formats ranks as in "1, 3-5"."""
    groups = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in group] for _, group in groups]
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
