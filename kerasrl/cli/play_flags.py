"""The arguments of the commands that play a model: which model, where, and for how long."""

import argparse
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kerasrl.cli.flags import ENVIRONMENT_FLAGS, add_environment_flags, environment_from_args
from kerasrl.settings import RunSettings
from kerasrl.settings.run import MAX_EPISODE_STEPS
from kerasrl.system.files import user_path

if TYPE_CHECKING:
    from kerasrl.evaluation.policy_map import PolicyMap


def add_playing_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds MODEL, the flags that say how it plays, and those of the environment."""
    parser.add_argument(
        "model", metavar="MODEL", help="an .onnx file, a SavedModel, or a run's folder"
    )
    parser.add_argument(
        "--episodes",
        type=positive_count,
        default=100,
        metavar="N",
        help="episodes for each team (default: %(default)s)",
    )
    parser.add_argument(
        "--sample",
        action=argparse.BooleanOptionalAction,
        help="draw actions, or take the likeliest; by default, only scores in Unity draw them",
    )
    add_task_arguments(parser)


def add_length_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-episode-steps",
        type=positive_count,
        default=MAX_EPISODE_STEPS,
        metavar="N",
        help="count a longer episode as far as it has come (default: %(default)s)",
    )


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say where a model plays, and with whom."""
    parser.add_argument(
        "--model-for",
        type=_assignment,
        action="append",
        default=[],
        metavar="BEHAVIOR[:TEAM]=MODEL",
        help="let another model play this behavior or team; may be repeated",
    )
    parser.add_argument(
        "--config",
        metavar="CONFIG",
        help="take the environment, its arguments and its parameters from this YAML file",
    )
    add_environment_flags(parser)


def policy_map_from_args(args: argparse.Namespace, settings: RunSettings) -> "PolicyMap":
    from kerasrl.evaluation.policy_map import PolicyMap

    return PolicyMap(_model_path(args.model), dict(args.model_for), settings.env_settings.seed)


def task_from_args(args: argparse.Namespace, models: Sequence[Path] = ()) -> RunSettings:
    """Returns where to play: the typed flags, over a configuration's or the model's own task.

    Args:
        models: In place of MODEL. The first gives the task.
    """
    from kerasrl.run.trained_task import choose_task

    environment, engine = environment_from_args(args)
    flags = (flag for group in ENVIRONMENT_FLAGS.values() for flag in group)
    typed = [flag.key for flag in flags if getattr(args, flag.destination) is not None]
    return choose_task(
        [*(models or [_model_path(args.model)]), *(path for _, path in args.model_for)],
        RunSettings(env_settings=environment, engine_settings=engine),
        {key.removeprefix("env_settings.") for key in typed},
        args.config or None,
    )


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Shows a bar, on a terminal only, and yields a function that takes the share done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task(title)
        yield lambda share: bar.update(task, completed=share, total=1)


def _model_path(text: str) -> Path:
    """Returns an absolute path, since the environment may change the working directory."""
    return user_path(text).absolute()


def positive_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of 1 or more")
    return int(text)


def _assignment(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise argparse.ArgumentTypeError(f"write BEHAVIOR=MODEL, not {text!r}")
    return name, _model_path(path)
