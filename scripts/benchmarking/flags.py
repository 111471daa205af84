"""The flags that several commands take."""

import argparse
from pathlib import Path

from tests.player.launch import ROOT


def absolute(text: str) -> Path:
    """For a path that is used from another folder."""
    return Path(text).resolve()


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N", help="(default: 1 2 3)"
    )


def add_checkout(parser: argparse.ArgumentParser) -> None:
    def checkout(text: str) -> Path:
        if not (absolute(text) / "kerasrl" / "__init__.py").exists():
            raise argparse.ArgumentTypeError(f"{text} holds no package kerasrl")
        return absolute(text)

    parser.add_argument(
        "--checkout", type=checkout, default=ROOT, metavar="DIR", help="measure another checkout"
    )


def add_peers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peers", type=absolute, default=ROOT / ".peers", metavar="DIR", help="(default: .peers)"
    )


def add_scale(parser: argparse.ArgumentParser) -> None:
    def share(text: str) -> float:
        if not 0.001 <= float(text) <= 1000:
            raise argparse.ArgumentTypeError("must be from 0.001 to 1000")
        return float(text)

    parser.add_argument(
        "--scale", type=share, default=1.0, help="a trial with this share of each run's steps"
    )
