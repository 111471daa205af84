"""The stand-in player, with the census's games and a score file for each port."""

import argparse
import sys
from pathlib import Path

from tests.player import harder, player

from ..census import PROJECTS
from .mimic import mimic

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--score-folder", type=Path)
    parser.add_argument("--mlagents-port")
    args, _ = parser.parse_known_args()
    if args.score_folder:
        sys.argv += ["--score", str(args.score_folder / f"progress-{args.mlagents_port}.jsonl")]
    census = {name: mimic(project) for name, project in PROJECTS.items()}
    player.main(player.GAMES | harder.GAMES | census)
