"""Reproduces the figures in the docs. `python scripts/benchmark.py COMMAND --help` tells more."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

# The stand-in player is in tests/.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# Each module has `main(parser, argv)`, and is imported only when it is run.
COMMANDS = {
    "learn": ("learn", "scores, steps to the goal and CPU a step, for a table of tasks by seeds"),
    "seeded": ("seeded", "checks that seeded runs keep their weights between two checkouts"),
    "edits": ("edits", "steps to the goal after an edit of the game, and false alarms"),
    "speed": ("speed", "rates, waits and memory beside other trainers"),
    "race": ("race", "minutes to a goal at a real game's pace, beside mlagents-learn"),
    "vector": ("vector", "rates on vector environments, beside Stable-Baselines3"),
    "start": ("starting", "seconds to the prompt and to the first action, beside ML-Agents"),
    "kill": ("kills", "kills and resumes a run, again and again"),
    "soak": ("soak", "checks that a long run does not grow"),
}


def main(argv: Sequence[str]) -> int:
    listing = "".join(f"\n  {command:<9}{purpose}" for command, (_, purpose) in COMMANDS.items())
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"commands:{listing}", formatter_class=layout
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    name = parser.parse_args(argv[:1] or ["--help"]).command
    module = importlib.import_module(f"benchmarking.{COMMANDS[name][0]}")
    parser = argparse.ArgumentParser(
        prog=f"benchmark.py {name}", description=module.__doc__, formatter_class=layout
    )
    return module.main(parser, argv[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
