"""Reproduces the figures in the docs. `python scripts/benchmark.py COMMAND --help` tells more."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # The stand-in player is in tests/.

# Each module has `main(parser, argv)`, and is imported only when it is run.
COMMANDS = {
    "learn": ("learn", "scores, steps to the goal and CPU a step, for a table of tasks by seeds"),
    "seeded": ("seeded", "checks that seeded runs keep their weights between two checkouts"),
    "speed": ("speed", "rates and memory beside other trainers; the default"),
    "vector": ("vector", "rates on vector environments, beside Stable-Baselines3"),
    "start": ("starting", "seconds to the prompt and to the first action, beside ML-Agents"),
    "scores": ("scores", "retrains the configurations in config/gym/"),
    "steps": ("steps", "steps and seconds to a goal in the stand-in player's games"),
    "race": ("race", "minutes to a goal at a real game's pace, beside mlagents-learn"),
    "ablate": ("ablation", "what each of kerasrl's own options contributes"),
    "sb3-sac": ("peer_score", "Stable-Baselines3's score with one of our SAC configurations"),
    "figures": ("figures", "how well imitation, exploration and teams learn"),
    "grow": ("growing", "what a grown scene keeps of its training, and the steps that saves"),
    "kill": ("kills", "kills and resumes a run, again and again"),
    "soak": ("soak", "checks that a long run does not grow"),
}


def main(argv: Sequence[str]) -> int:
    name, *flags = argv if argv and argv[0] in COMMANDS else ["speed", *argv]
    module = importlib.import_module(f"benchmarking.{COMMANDS[name][0]}")
    listing = "".join(f"\n  {command:<9}{purpose}" for command, (_, purpose) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=f"benchmark.py {name}",
        description=module.__doc__,
        epilog=f"commands of benchmark.py:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return module.main(parser, flags)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
