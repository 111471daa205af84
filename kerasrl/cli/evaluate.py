"""`kerasrl evaluate`: plays a trained model, and reports its mean return."""

import argparse
import contextlib
import json
import logging
import sys
from collections.abc import Mapping
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

from kerasrl.cli.play_flags import (
    add_playing_arguments,
    lineup_from_args,
    open_task,
    progress_bar,
    task_from_args,
)
from kerasrl.files import user_path
from kerasrl.reporting.console import print_line
from kerasrl.settings import RunSettings

if TYPE_CHECKING:
    from kerasrl.experience.trajectories import Episodes
    from kerasrl.spaces.specs import TeamKey

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_playing_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--video", metavar="FILE", help="film it, as .gif, .webp or .mp4")
    parser.add_argument("--debug", action="store_true", help="log in detail")


def run(args: argparse.Namespace) -> int:
    # Stdout is for the result alone, whatever the environment and our own messages print.
    with contextlib.redirect_stdout(sys.stderr):
        settings = task_from_args(args)
        results = _play(args, settings)
    teams = [
        {"behavior": key.behavior, "team": key.team, **_figures(episodes)}
        for key, episodes in sorted(results.items())
    ]
    if args.json:
        overall = _figures(*results.values())
        report = {**overall, "seed": settings.env_settings.seed, "teams": teams}
        print(json.dumps(report, indent=2))
    else:
        has_sides = len({key.team for key in results}) > 1
        for team in teams:
            print_line(_line(team, has_sides=has_sides), sys.stdout)
    return 0


def _play(args: argparse.Namespace, settings: RunSettings) -> "Mapping[TeamKey, Episodes]":
    from kerasrl.evaluation.playing import play
    from kerasrl.evaluation.video import Film, check_video_path

    lineup = lineup_from_args(args, settings)
    video = user_path(args.video).absolute() if args.video else None
    if video:
        check_video_path(video)
    with (
        open_task(settings, render=video is not None) as environment,
        progress_bar("Episodes") as show,
    ):
        film = Film(environment) if video else None
        results = play(
            environment,
            lineup,
            episodes=args.episodes,
            sample=args.sample,
            watch=film.watch if film else None,
            on_progress=show,
        )
    if film and video:
        film.save(video)
    for name in lineup.unused:
        known = ", ".join(f"{key.behavior}:{key.team}" for key in results)
        logger.warning("--model-for %s matched no team. Name one of %s.", name, known)
    return results


def _figures(*teams: "Episodes") -> dict[str, Any]:
    from kerasrl.experience.scores import estimate_mean
    from kerasrl.experience.trajectories import Episodes

    episodes = Episodes.concatenate(teams)
    rewards = episodes.rewards.tolist()
    figures = {
        "mean_reward": fmean(rewards),
        "std_reward": pstdev(rewards),
        "confidence_interval": estimate_mean(rewards).interval,
        "mean_length": fmean(episodes.lengths),
        "episodes": len(episodes),
    }
    if episodes.group_rewards.any():
        figures["mean_group_reward"] = fmean(episodes.group_rewards)
    return figures


def _line(team: Mapping[str, Any], *, has_sides: bool) -> str:
    name = f"{team['behavior']}, team {team['team']}" if has_sides else team["behavior"]
    line = f"{name}: mean reward {team['mean_reward']:.3f}"
    if interval := team["confidence_interval"]:
        line += f" (95% interval {interval[0]:.3f} to {interval[1]:.3f})"
    if "mean_group_reward" in team:
        line += f", mean group reward {team['mean_group_reward']:.3f}"
    count = f"{team['episodes']} episode{'s' if team['episodes'] > 1 else ''}"
    return f"{line}, mean length {team['mean_length']:.1f}, over {count}"
