"""`kerasrl init`: looks at an environment, and writes a starting configuration for it."""

import argparse
import contextlib
import os
import shlex
import sys
from pathlib import Path

from kerasrl.cli.flags import add_environment_flags, environment_from_args
from kerasrl.errors import ConfigError
from kerasrl.settings import RunSettings, resolve_seeds
from kerasrl.system.console import print_line
from kerasrl.system.files import safe_name, user_path, write_atomically

_STDOUT = "-"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to write; - prints it (default: the first behavior's name, with .yaml)",
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    parser.add_argument("--debug", action="store_true", help="log in detail")
    add_environment_flags(parser)


def run(args: argparse.Namespace) -> int:
    from kerasrl.cli.starter import starter_config, survey
    from kerasrl.evaluation.playing import open_task

    env, engine = environment_from_args(args)
    if args.output and args.output != _STDOUT:
        _check_free(user_path(args.output), force=args.force)
    settings = resolve_seeds(RunSettings(env_settings=env, engine_settings=engine))
    with (
        contextlib.chdir(Path.cwd()),  # The game may move to another directory.
        contextlib.redirect_stdout(sys.stderr),
        open_task(settings) as environment,
    ):
        found = survey(environment)
    config, sightings = starter_config(env, found), found.sightings
    if args.output == _STDOUT:
        sys.stdout.write(config)
        return 0

    path = user_path(args.output or f"{safe_name(next(iter(sightings)))}.yaml")
    _check_free(path, force=args.force)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, config)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error}. Choose another --output.") from None
    for name, sighting in sightings.items():
        print_line(f"{name}: {sighting.spec.describe()}", sys.stdout)
    if found.teams:
        print_line("The game is zero-sum, so its agents get teams and self_play.", sys.stdout)
    command = f"kerasrl-train {_quoted(str(path))} --run-id {_quoted(path.stem)}"
    print_line(f"Wrote {path}. Train with:\n  {command}", sys.stdout)
    return 0


def _check_free(path: Path, *, force: bool) -> None:
    if os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. Give --output the name of a file.")
    if os.path.exists(path) and not force:
        raise ConfigError(f"{path} exists. Choose another with --output, or add --force.")


def _quoted(argument: str) -> str:
    if os.name == "nt":
        return f'"{argument}"' if " " in argument else argument
    return shlex.quote(argument)
