"""The `kerasrl` and `kerasrl-train` commands."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from types import ModuleType

from kerasrl.cli.flags import parse_arguments
from kerasrl.errors import KerasRLError
from kerasrl.system.backend import skip_optional_packages
from kerasrl.system.console import discard_output, show_logs
from kerasrl.system.plugins import trust, user_code_error
from kerasrl.system.windows import explaining_dll_failures
from kerasrl.version import __version__

logger = logging.getLogger(__name__)

# Each is a module of this package, with `add_arguments(parser)` and `run(args) -> int`.
COMMANDS = {
    "train": "Train agents. The same as kerasrl-train.",
    "check": "Check a configuration, and print it with every default filled in.",
    "init": "Look at an environment, and write a starting configuration for it.",
    "evaluate": "Play a trained model, and report its mean return.",
    "compare": "Play several models in one session of the game, and rank them.",
    "plot": "Draw runs' curves, with seeds pooled, and write their figures as CSV.",
    "export": "Export a kept checkpoint again.",
    "inspect": "Show a model's inputs and outputs, and whether Unity would accept it.",
    "demo": "Describe or record demonstrations.",
}

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `kerasrl COMMAND ...`. Only that command's module is imported."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="kerasrl",
        usage="kerasrl [-h] [--version] COMMAND ...",
        description=f"Trains agents for Unity, Gymnasium and PettingZoo.\n\ncommands:\n{listing}",
        epilog="`kerasrl COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"kerasrl {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    return _run(command, f"kerasrl {command}", arguments[1:])


def train_main(argv: Sequence[str] | None = None) -> int:
    """Runs `kerasrl-train ...`."""
    return _run("train", "kerasrl-train", sys.argv[1:] if argv is None else argv)


def _run(command: str, program: str, arguments: Sequence[str]) -> int:
    _print_any_character()
    skip_optional_packages()
    module = _import_command(command)
    parser = argparse.ArgumentParser(prog=program, description=COMMANDS[command])
    module.add_arguments(parser)
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="let a stored run or model name this code; may be repeated",
    )
    args = parse_arguments(parser, arguments)
    trust(*args.trust)
    show_logs(bool(getattr(args, "debug", False)))
    try:
        with explaining_dll_failures():
            exit_code = module.run(args)
        sys.stdout.flush()
        return exit_code
    except KerasRLError as error:
        logger.error("%s", error, exc_info=logger.isEnabledFor(logging.DEBUG))
        return error.exit_code
    except SystemExit as error:  # Its code may be 0, though the command has not done its work.
        logger.error("%s", user_code_error("A plug-in", error))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would fail again when it flushes at exit.
        discard_output(sys.stdout.fileno())
        return 1


def _import_command(command: str) -> ModuleType:
    module: ModuleType
    match command:
        case "train":
            from kerasrl.cli import train as module
        case "check":
            from kerasrl.cli import check as module
        case "init":
            from kerasrl.cli import init as module
        case "evaluate":
            from kerasrl.cli import evaluate as module
        case "compare":
            from kerasrl.cli import compare as module
        case "plot":
            from kerasrl.cli import plot as module
        case "export":
            from kerasrl.cli import export as module
        case "inspect":
            from kerasrl.cli import inspect as module
        case "demo":
            from kerasrl.cli import demo as module
    return module


def _print_any_character() -> None:
    """Escapes what the output's code page lacks, which on Windows would raise an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
