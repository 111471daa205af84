"""`kerasrl plot`: draws runs' curves, and writes the same figures as CSV."""

import argparse
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from kerasrl.errors import ConfigError
from kerasrl.evaluation.plotting import Line, PlottedRun, draw, find_groups, pool, to_csv
from kerasrl.settings.values import closest
from kerasrl.store.events import Point, read_curves
from kerasrl.system.files import user_path, write_atomically

logger = logging.getLogger(__name__)

_REWARD = "Environment/Cumulative Reward"
_AXES = {"steps": "step", "time": "seconds"}
_FORMATS = (".png", ".svg", ".pdf", ".csv")
_SHARE_WORTH_TELLING = 0.9

Curves = Mapping[Path, Mapping[str, list[Point]]]
"""By a behavior's folder, and then by tag."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        metavar="RUN",
        help="a run's folder or id, or a pattern. Runs of a Python environment that differ only in "
        "their seed are pooled, and so are any given as LABEL=RUN with one label",
    )
    add("--tag", action="append", help=f"what to draw; may be repeated (default: {_REWARD})")
    add("--x", choices=_AXES, default="steps", help="the horizontal axis (default: steps)")
    add("--behavior", action="append", metavar="NAME", help="draw only this one; may be repeated")
    add("--separate", action="store_true", help="do not pool runs for having equal settings")
    add("--results-dir", default="results", metavar="FOLDER", help="where run ids are looked up")
    add(
        "--out",
        default="plot.png",
        metavar="FILE",
        help="a .png, .svg or .pdf, which gets a .csv beside it, or a .csv (default: plot.png)",
    )


def run(args: argparse.Namespace) -> int:
    out, axis = user_path(args.out), _AXES[args.x]
    if out.suffix.lower() not in _FORMATS:
        raise ConfigError(f"--out {args.out}: end the name with one of {', '.join(_FORMATS)}.")
    groups = find_groups(args.runs, results_dir=args.results_dir, pools=not args.separate)
    folders = [x for runs in groups.values() for each in runs for x in each.behaviors]
    names = {folder.name for folder in folders}
    behaviors = [_choose(x, names, "--behavior") for x in args.behavior or ()] or sorted(names)
    curves = {folder: read_curves(folder) for folder in folders if folder.name in behaviors}
    known = {tag for tags in curves.values() for tag in tags}
    if not known:
        raise ConfigError("These runs have no summary yet. One comes every summary_freq steps.")
    tags = dict.fromkeys(_choose(tag, known, "--tag") for tag in args.tag or [_REWARD])
    lines = [line for tag in tags for line in _lines(tag, groups, curves, axis)]

    is_table = out.suffix.lower() == ".csv"
    _write(out if is_table else out.with_suffix(".csv"), to_csv(lines, axis))
    if not is_table:
        _write(out, _drawn(lines, axis, out.suffix.lower().removeprefix(".")))
    return 0


def _choose(given: str, known: Collection[str], flag: str) -> str:
    """Returns the one name that `given` means, in any case or by the part after a slash."""
    meant = [x for x in known if f"/{x}".lower().endswith(f"/{given}".lower())]
    if given in known or len(meant) == 1:
        return given if given in known else meant[0]
    close = None if meant else closest(given, sorted(known))
    guess = f" Did you mean {close!r}?" if close else ""
    problem = "fits more than one" if meant else "is not in these runs"
    listing = "".join(f"\n  {name}" for name in sorted(meant or known))
    raise ConfigError(f"{flag} {given!r} {problem}.{guess} Choose from:{listing}")


def _lines(
    tag: str, groups: Mapping[str, Sequence[PlottedRun]], curves: Curves, axis: str
) -> Iterator[Line]:
    for label, runs in groups.items():
        by_behavior: dict[str, list[tuple[list[float], list[float]]]] = {}
        for each in runs:
            charted = [x for x in each.behaviors if tag in curves.get(x, {})]
            if not charted:
                logger.warning("%s has no '%s', and is left out.", each.path, tag)
            for folder in charted:
                points = curves[folder][tag]
                curve = [getattr(x, axis) for x in points], [x.value for x in points]
                by_behavior.setdefault(folder.name, []).append(curve)
        for behavior, pooled in by_behavior.items():
            band = pool(pooled)
            if not len(band.x):
                raise ConfigError(
                    f"The runs of {label!r} have no stretch of '{tag}' in common. Leave out the "
                    "shortest, or draw each by itself, with --separate."
                )
            if band.x[-1] < _SHARE_WORTH_TELLING * max(x[-1] for x, _ in pooled):
                logger.warning("'%s' ends with its shortest run. --separate shows all.", label)
            yield Line(tag, label, behavior, band)


def _drawn(lines: Sequence[Line], axis: str, image_format: str) -> bytes:
    try:
        return draw(lines, axis, image_format)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The CSV is written, but drawing needs {error.name}. Run: pip install matplotlib"
        ) from None


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise ConfigError(
            f"Could not write {path}: {error.strerror or error}. Close the program that has it "
            "open, or choose another --out."
        ) from None
    logger.info("Wrote %s", path)
