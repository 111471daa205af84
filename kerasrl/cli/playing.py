"""The arguments of the commands that play a model: which model, where, and for how long."""

import argparse
import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from kerasrl.cli.flags import ENVIRONMENT_FLAGS, add_environment_flags, environment_from_args
from kerasrl.errors import ConfigError
from kerasrl.files import user_path
from kerasrl.settings import EnvSettings, RunSettings, load_settings, missing_paths, resolve_seeds

if TYPE_CHECKING:
    from kerasrl.envs.protocol import Environment
    from kerasrl.inference.lineup import Lineup

logger = logging.getLogger(__name__)

# What makes the task. Seeds, ports and the number of copies belong to the run that trained.
_TASK_KEYS = ("env_path", "env_args", "env_kwargs", "agents", "image_order", "side_channels")
# A run's models lie at most this far down: <run>/<Behavior>/saved_model/<version>.
_MAX_MODEL_DEPTH = 3


def add_playing_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds MODEL, the flags that say how it plays, and those of the environment."""
    parser.add_argument(
        "model", metavar="MODEL", help="an .onnx file, a SavedModel, or a run's folder"
    )
    parser.add_argument(
        "--episodes",
        type=_positive,
        default=100,
        metavar="N",
        help="episodes for each team (default: %(default)s)",
    )
    parser.add_argument(
        "--sample", action="store_true", help="draw actions instead of taking the likeliest"
    )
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


def lineup_from_args(args: argparse.Namespace, stage: RunSettings) -> "Lineup":
    from kerasrl.inference.lineup import Lineup

    return Lineup(user_path(args.model), dict(args.model_for), stage.env_settings.seed)


def stage_from_args(args: argparse.Namespace) -> RunSettings:
    """Where to play: the typed flags, over the task that a configuration describes."""
    environment, engine = environment_from_args(args)
    if args.config:
        source = load_settings(args.config)
    else:
        source = _training_settings(user_path(args.model), environment)
    flags = (flag for group in ENVIRONMENT_FLAGS.values() for flag in group)
    typed = {flag.key for flag in flags if getattr(args, flag.destination) is not None}
    task = {
        key: getattr(source.env_settings, key)
        for key in _TASK_KEYS
        if f"env_settings.{key}" not in typed
    }
    return resolve_seeds(
        RunSettings(
            env_settings=attrs.evolve(environment, **task),
            engine_settings=engine,
            environment_parameters=source.environment_parameters,
        )
    )


@contextlib.contextmanager
def open_stage(stage: RunSettings, *, render: bool = False) -> Iterator["Environment"]:
    """The environment, with each parameter at its last lesson."""
    from kerasrl.envs import open_environment
    from kerasrl.envs.protocol import EnvRecipe

    if missing := missing_paths(stage):
        raise ConfigError("\n".join(missing))
    if render:
        # Frames need no screen, and SDL would print an error where it finds none.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    settings = stage.env_settings
    recipe = EnvRecipe(
        settings=settings, engine=stage.engine_settings, seed=settings.seed, render=render
    )
    parameters = stage.environment_parameters.items()
    with contextlib.closing(open_environment(recipe)) as environment:
        environment.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        yield environment


def _training_settings(model: Path, wanted: EnvSettings) -> RunSettings:
    """The settings of the run that holds `model`, if it trained in this very environment."""
    model = model.resolve()
    paths = [folder / "configuration.yaml" for folder in (model, *model.parents[:_MAX_MODEL_DEPTH])]
    path = next((path for path in paths if path.is_file()), None)
    if path is None or wanted.kind == "player":
        return RunSettings()
    try:
        run = load_settings(path)
    except ConfigError as error:
        logger.warning("The run's own environment settings are not used: %s", error)
        return RunSettings()
    trained = run.env_settings
    if trained.kind in ("gym", "pettingzoo"):
        if trained.env_path == wanted.env_path:
            return run
        if wanted.kind == "editor":
            # Naming an environment runs its code, so a run's folder never gets to choose one.
            raise ConfigError(
                f"Without --env a model plays in the Unity Editor, but this one was trained in "
                f"{trained.env_path}. Add --env {trained.env_path}."
            )
    return RunSettings()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of 1 or more")
    return int(text)


def _assignment(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise argparse.ArgumentTypeError(f"write BEHAVIOR=MODEL, not {text!r}")
    return name, user_path(path)
