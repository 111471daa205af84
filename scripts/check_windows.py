"""Checks kerasrl on Windows' own Python and TensorFlow, under Wine, and prints a table.

It needs Linux with micromamba and the Debian packages wine, wine64 and iproute2, and is run with
the Python of `quickstart.py dev`. Only the first set-up uses the network: the checks run in a
namespace with loopback alone.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))  # The stand-in player is in tests/.

from windows_check import commands, suite, unity_runs
from windows_check.bench import Bench, Part, print_table
from windows_check.wine import Wine

PARTS: dict[str, Part] = {
    "messages": commands.check_messages,
    "editor": unity_runs.check_editor,
    "player": unity_runs.check_player,
    "readme": commands.check_readme,
    "tests": suite.check_tests,
}


def main() -> int:
    args = parse_arguments()
    wine = Wine(args.home)
    if not args.isolated:
        if missing := wine.missing_programs():
            sys.exit(f"Install {', '.join(missing)} first: see --help.")
        wine.install()
        as_root = [] if os.getuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "-n", *as_root, sys.executable, *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    outcomes = []
    try:
        wine.boot()
        for name in args.only:
            folder = wine.home / "work" / name
            shutil.rmtree(folder, ignore_errors=True)
            outcomes += Bench(wine, folder).run_part(PARTS[name])
    finally:
        wine.shut_down()
    print_table(outcomes)
    print(f"The logs are in {wine.home / 'work'}.")
    return 0 if all(outcome.has_passed for outcome in outcomes) else 1


def parse_arguments() -> argparse.Namespace:
    listing = "".join(f"\n  {name:<10}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"parts:{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("home", type=Path, help="a folder for Wine and Python, kept for next time")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
