"""The stand-in player, with a score file for each port, so that several can share their flags."""

import argparse
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--score-folder", type=Path)
    parser.add_argument("--mlagents-port")
    args, _ = parser.parse_known_args()
    if args.score_folder:
        sys.argv += ["--score", str(args.score_folder / f"progress-{args.mlagents_port}.jsonl")]
    runpy.run_module("tests.player", run_name="__main__")
