"""`kerasrl evaluate`: plays a trained model, and reports its score."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kerasrl.cli.play_flags import (
    add_length_argument,
    add_playing_arguments,
    policy_map_from_args,
    progress_bar,
    task_from_args,
)
from kerasrl.system.console import print_line
from kerasrl.system.files import user_path

if TYPE_CHECKING:
    from kerasrl.evaluation.playing import EvaluationResult, TeamResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_playing_arguments(parser)
    add_length_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--video", metavar="FILE", help="film it, as .gif, .webp or .mp4")
    parser.add_argument("--debug", action="store_true", help="log in detail")


def run(args: argparse.Namespace) -> int:
    # Stdout is for the result alone, whatever the environment and our own messages print.
    with contextlib.redirect_stdout(sys.stderr):
        result = _play(args)
    if args.json:
        print(json.dumps(_report(result), indent=2))
    else:
        for line in _lines(result):
            print_line(line, sys.stdout)
    return 0


def _play(args: argparse.Namespace) -> "EvaluationResult":
    from kerasrl.evaluation.playing import evaluate_policy_map, open_task
    from kerasrl.evaluation.video import VideoRecorder, check_video_path

    settings = task_from_args(args)
    policy_map = policy_map_from_args(args, settings)
    video = user_path(args.video).absolute() if args.video else None
    if video:
        check_video_path(video)
    with (
        open_task(settings, render=video is not None) as environment,
        progress_bar("Episodes") as show,
    ):
        film = VideoRecorder(environment) if video else None
        result = evaluate_policy_map(
            environment,
            settings.env_settings,
            policy_map,
            episodes=args.episodes,
            sample=args.sample,
            max_length=args.max_episode_steps,
            watch=film.watch if film else None,
            on_progress=show,
        )
    if film and video:
        film.save(video)
    return result


def _report(result: "EvaluationResult") -> dict[str, Any]:
    likeliest = result.likeliest_score
    return {
        **_figures(result),
        "sample": result.sample,
        "likeliest_mean_reward": likeliest.mean if likeliest else None,
        "statistics": result.statistics,
        "seed": result.seed,
        "teams": [{"behavior": x.behavior, "team": x.team, **_figures(x)} for x in result.teams],
    }


def _figures(result: "EvaluationResult | TeamResult") -> dict[str, Any]:
    figures = {
        "mean_reward": result.score.mean,
        "std_reward": result.std_reward,
        "confidence_interval": result.score.interval,
        "mean_length": result.mean_length,
        "episodes": result.score.episodes,
    }
    if result.mean_group_reward:
        figures["mean_group_reward"] = result.mean_group_reward
    return figures


def _lines(result: "EvaluationResult") -> Iterator[str]:
    has_sides = len({team.team for team in result.teams}) > 1
    for team in result.teams:
        name = f"{team.behavior}, team {team.team}" if has_sides else team.behavior
        line, count = f"{name}: mean reward {team.score.mean:.3f}", team.score.episodes
        if interval := team.score.interval:
            line += f" (95% interval {interval[0]:.3f} to {interval[1]:.3f})"
        if team.mean_group_reward:
            line += f", of which the group's {team.mean_group_reward:.3f}"
        yield f"{line}, mean length {team.mean_length:.1f}, over {count} episode{'s' * (count > 1)}"
    for tag, value in sorted(result.statistics.items()):
        yield f"  {tag}: {value:.4g}"
    yield f"Actions were {'drawn' if result.sample else 'the likeliest'}."
