"""Checks that short seeded runs of PPO, POCA and SAC end with the same weights in two checkouts.

    python scripts/benchmark.py seeded --checkout ../released --record released.json
    python scripts/benchmark.py seeded --against released.json

Every array of the last checkpoint counts, optimizers and normalizers too, under whatever name.
Exits with 1 if one has changed or gone. Digests hold only for one machine and set of libraries.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.player.launch import player_executable

from . import flags
from .processes import ROOT, RunError, measure
from .programs.seeded_runs import CASES, DIGESTS


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--only", nargs="+", choices=CASES, default=list(CASES), metavar="RUN", help="%(choices)s")
    flags.add_checkout(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--record", type=Path, metavar="FILE", help="write the digests here")
    add("--against", type=Path, metavar="FILE", help="compare with these digests")
    args = parser.parse_args(argv)
    try:
        if args.record:
            digests = record(args.checkout, args.only)
            args.record.write_text(json.dumps(digests, indent=1), encoding="utf-8")
            return 0
        before = json.loads(args.against.read_bytes())
        if missing := [name for name in args.only if name not in before]:
            raise RunError(f"{args.against} lacks {', '.join(missing)}. Record it again")
        after = record(args.checkout, args.only)
    except (RunError, OSError, ValueError) as error:
        sys.exit(f"{error}.")
    lost = {name: lost_arrays(before[name], after[name]) for name in args.only}
    for name, arrays in lost.items():
        verdict = f"{len(arrays)} CHANGED, such as {arrays[0]}" if arrays else "unchanged"
        print(f"{name}: {len(before[name])} arrays, {verdict}")
    return int(any(lost.values()))


def record(checkout: Path, names: Sequence[str]) -> dict[str, dict[str, str]]:
    """Trains each run with that checkout's kerasrl. Returns its digests, by array."""
    (ROOT / "build").mkdir(exist_ok=True)
    # The folder stays after a failure, for its log.
    folder = Path(tempfile.mkdtemp(prefix="seeded-", dir=ROOT / "build"))
    program = [sys.executable, "-m", "benchmarking.programs.seeded_runs"]
    measure([*program, player_executable(folder), *names], folder / "run.log", checkout=checkout)
    digests = json.loads((folder / DIGESTS).read_bytes())
    shutil.rmtree(folder)
    return digests


def lost_arrays(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Names the earlier arrays whose digest the later run lacks, or has less often."""
    lost = Counter(before.values()) - Counter(after.values())
    return [name for name, digest in before.items() if digest in lost and after.get(name) != digest]
