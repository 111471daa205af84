"""The arguments of the commands that play a model: which model, where, and for how long."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from kerasrl.cli.flags import ENVIRONMENT_FLAGS, add_environment_flags, environment_from_args
from kerasrl.errors import ConfigError
from kerasrl.files import user_path
from kerasrl.settings import RunSettings, missing_paths, resolve_seeds
from kerasrl.settings.loading import load_task

if TYPE_CHECKING:
    from kerasrl.envs.protocol import Environment
    from kerasrl.evaluation.lineup import Lineup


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
        "--sample", action="store_true", help="draw actions instead of taking the likeliest"
    )
    add_task_arguments(parser)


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


def lineup_from_args(args: argparse.Namespace, settings: RunSettings) -> "Lineup":
    from kerasrl.evaluation.lineup import Lineup

    return Lineup(_model_path(args.model), dict(args.model_for), settings.env_settings.seed)


def task_from_args(args: argparse.Namespace, models: Sequence[Path] = ()) -> RunSettings:
    """Where to play: the typed flags, over the task of a configuration or of the model's run.

    Args:
        models: In place of MODEL. The first gives the task.
    """
    from kerasrl.cli.trained_task import TASK_KEYS, find_trained_task

    environment, engine = environment_from_args(args)
    models = [*(models or [_model_path(args.model)]), *(path for _, path in args.model_for)]
    own, *others = map(find_trained_task, dict.fromkeys(models))
    if args.config:
        source = load_task(args.config)
        if own and user_path(args.config).resolve() == own.configuration:
            source = own.settings
    else:
        source = own.for_environment(environment) if own else RunSettings()
    flags = (flag for group in ENVIRONMENT_FLAGS.values() for flag in group)
    typed = {flag.key for flag in flags if getattr(args, flag.destination) is not None}
    task = {
        key: getattr(source.env_settings, key)
        for key in TASK_KEYS
        if f"env_settings.{key}" not in typed
    }
    settings = RunSettings(
        env_settings=attrs.evolve(environment, **task),
        engine_settings=engine,
        environment_parameters=source.environment_parameters,
    )
    for trained in filter(None, (own, *others)):
        trained.warn_of_differences(settings)
    return resolve_seeds(settings)


@contextlib.contextmanager
def open_task(settings: RunSettings, *, render: bool = False) -> Iterator["Environment"]:
    """The environment, with each parameter at its last lesson."""
    from kerasrl.envs import open_environment
    from kerasrl.envs.protocol import EnvRecipe

    if missing := missing_paths(settings):
        raise ConfigError("\n".join(missing))
    if render:
        # Frames need no screen, and SDL would print an error where it finds none.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    env = settings.env_settings
    recipe = EnvRecipe(settings=env, engine=settings.engine_settings, seed=env.seed, render=render)
    parameters = settings.environment_parameters.items()
    with contextlib.closing(open_environment(recipe)) as environment:
        environment.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        yield environment


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to tell how much is done, out of how much. It shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task(title)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _model_path(text: str) -> Path:
    """Absolute, since it is read once the environment runs, which may change the directory."""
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
