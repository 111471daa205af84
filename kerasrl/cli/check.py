"""`kerasrl check`: prints the settings that training would use, and starts nothing."""

import argparse
import contextlib
import io
import logging
import sys

import attrs

from kerasrl.cli.flags import add_training_flags, settings_from_args
from kerasrl.envs.kinds import missing_paths
from kerasrl.settings import dump_settings

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the same arguments as for training."""
    add_training_flags(parser)


def run(args: argparse.Namespace) -> int:
    """Prints the settings. Messages go to standard error, so the output can be saved."""
    with contextlib.redirect_stdout(sys.stderr):
        settings = settings_from_args(args)
    for message in missing_paths(settings):
        logger.warning("%s", message)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout.write(dump_settings(attrs.evolve(settings, overrides=())))
    return 0
