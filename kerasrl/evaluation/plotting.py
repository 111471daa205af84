"""Finds the runs that `kerasrl plot` names, pools their curves, and draws them."""

import csv
import glob
import io
import itertools
import json
import logging
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerasrl.envs.kinds import find_kind
from kerasrl.errors import ConfigError
from kerasrl.settings.loading import read_configuration
from kerasrl.store.events import EVENT_FILES
from kerasrl.store.folder import RunFolder, run_path
from kerasrl.system.files import user_path

logger = logging.getLogger(__name__)

# What differs between two starts of one experiment.
_INCIDENTAL = {
    *("seed", "run_id", "results_dir", "force", "resume", "resume_step", "load_model"),
    *("base_port", "fixed_port", "timeout_wait", "debug", "overrides", "game_changed"),
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PLAIN_TEXT: dict[Any, bool] = {"text.parse_math": False, "text.usetex": False}  # Names may have $.
_DASHES = ("-", "--", ":", "-.")
_COLORS = 10


class PlottedRun(NamedTuple):
    """A run's folder, and those of its behaviors that hold curves."""

    path: Path
    behaviors: list[Path]


def find_groups(
    arguments: Sequence[str], *, results_dir: str, pools: bool
) -> dict[str, list[PlottedRun]]:
    """Returns the runs by label. `LABEL=RUN` chooses a group, and others go with their seeds."""
    groups: dict[str, list[PlottedRun]] = {}
    unlabelled: dict[Path, PlottedRun] = {}
    for text in arguments:
        label, runs = "", _runs(text, results_dir)
        if not runs and "=" in text:  # A run's own name may have one too, as lr=1e-4 has.
            label, runs = _labelled(text, results_dir)
        if not runs:
            raise ConfigError(
                f"There are no curves in {text}. Give a run's folder, such as results/RUN_ID. A "
                "run has curves once it has reached its first summary_freq steps."
            )
        for run in runs:
            if not label:
                unlabelled[run.behaviors[0] if len(run.behaviors) == 1 else run.path] = run
            elif run not in groups.setdefault(label, []):
                groups[label].append(run)

    alike = _seeds_together(unlabelled.values()) if pools else [[x] for x in unlabelled.values()]
    labels = list(map(_shared_name, alike))
    for label, runs in zip(labels, alike, strict=True):
        names = ", ".join(_told_apart(run, unlabelled.values()) for run in runs)
        if not label or label in groups or labels.count(label) > 1:
            label = names
        if len(runs) > 1:
            logger.info(
                "%s differ only in their seed, and are pooled. --separate parts them.", names
            )
        groups.setdefault(label, []).extend(runs)
    return groups


def _seeds_together(runs: Iterable[PlottedRun]) -> list[list[PlottedRun]]:
    """Groups the runs that are known to be seeds of one experiment. Any other stays alone."""
    alike: dict[object, list[tuple[PlottedRun, str]]] = {}
    for number, run in enumerate(runs):
        settings, seed = _experiment(run.path) or (number, "")
        names = tuple(folder.name for folder in run.behaviors)
        alike.setdefault((settings, names), []).append((run, seed))
    groups = []
    for members in alike.values():
        # A seed is run twice only after a change that the settings do not show.
        are_seeds = len({seed for _, seed in members}) == len(members)
        groups += [[run for run, _ in members]] if are_seeds else [[run] for run, _ in members]
    return groups


def _labelled(text: str, results_dir: str) -> tuple[str, list[PlottedRun]]:
    for at in (index for index, character in enumerate(text) if character == "="):
        if text[at + 1 :] and (runs := _runs(text[at + 1 :], results_dir)):
            return text[:at], runs
    return "", []


def _runs(text: str, results_dir: str) -> list[PlottedRun]:
    """Returns the runs that a path, a run id or a pattern means. Windows' shells expand none."""
    path, results = user_path(text), glob.escape(str(user_path(results_dir)))
    choices = (
        [path],
        [run_path(results_dir, text)],
        sorted(map(Path, glob.glob(str(path)))),
        sorted(map(Path, glob.glob(os.path.join(results, path)))),
    )
    found = ([run for path in paths for run in _runs_in(path)] for paths in choices)
    return next(filter(None, found), [])


def _runs_in(path: Path) -> list[PlottedRun]:
    """Returns the runs in a behavior's folder, a run, or a folder of runs."""
    if not os.path.isdir(path):
        return []
    path = path.resolve()
    if any(path.glob(EVENT_FILES)):
        return [PlottedRun(path.parent, [path])]
    for depth in ("[!.]*", "[!.]*/[!.]*"):
        folders = sorted({file.parent for file in path.glob(f"{depth}/{EVENT_FILES}")})
        if runs := dict.fromkeys(folder.parent for folder in folders):
            return [PlottedRun(run, [x for x in folders if x.parent == run]) for run in runs]
    return []


def _experiment(run: Path) -> tuple[str, str] | None:
    """Returns the settings that all seeds of one experiment share, and the run's seed.

    None if they do not tell the experiment. A Unity scene may be edited under the same settings.
    """
    try:
        written = read_configuration(RunFolder(run).configuration)
        game = written["env_settings"]
        if find_kind(game["env_path"]).exports_for_unity:
            return None
        return json.dumps(_essentials(written), sort_keys=True, default=str), str(game["seed"])
    except (ConfigError, LookupError, TypeError, AttributeError):
        return None


def _essentials(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _essentials(x) for key, x in data.items() if key not in _INCIDENTAL}
    return list(map(_essentials, data)) if isinstance(data, list) else data


def _shared_name(runs: Sequence[PlottedRun]) -> str:
    """Returns a label for the runs: fast-* for fast-1 and fast-2."""
    names = [run.path.name for run in runs]
    shared = os.path.commonprefix(names)  # noqa: RUF071 (of names, not of paths)
    return shared if len(set(names)) == 1 or not shared else f"{shared}*"


def _told_apart(run: PlottedRun, others: Iterable[PlottedRun]) -> str:
    """Returns the run's name, or its path if another run has that name too."""
    has_namesake = any(x.path.name == run.path.name and x.path != run.path for x in others)
    return str(run.path) if has_namesake else run.path.name


class Band(NamedTuple):
    """The mean and spread of several curves. `std` is the sample's, and NaN for a single run."""

    x: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    runs: int


class Line(NamedTuple):
    """A band, and what it shows."""

    tag: str
    label: str
    behavior: str
    band: Band


def pool(curves: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Band:
    """Pools curves, each a run's rising x and its values, by linear interpolation.

    The band covers only the stretch that all runs have, since the mean would jump where one ends.
    """
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(start <= grid) & (grid <= end)]
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    std = values.std(axis=0, ddof=1) if len(curves) > 1 else np.full(len(grid), np.nan)
    return Band(grid, values.mean(axis=0), std, values.min(axis=0), values.max(axis=0), len(curves))


def to_csv(lines: Sequence[Line], x_name: str) -> bytes:
    """Returns a CSV file with one row for each point of each line."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["tag", "label", "behavior", "runs", x_name, "mean", "std", "min", "max"])
    for tag, label, behavior, band in lines:
        names = [_as_text(name) for name in (tag, label, behavior)]
        columns = band.mean, band.std, band.lowest, band.highest
        for x, *figures in zip(band.x.tolist(), *columns, strict=True):
            shown = ["" if math.isnan(figure) else f"{figure:.7g}" for figure in figures]
            writer.writerow([*names, band.runs, round(x, 3), *shown])
    # Excel takes a file without the mark for one in the local code page.
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig", "backslashreplace")


def _as_text(name: str) -> str:
    """Quotes a name such as =1+1 or -lr, which a spreadsheet would take for a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


def draw(lines: Sequence[Line], x_name: str, image_format: str) -> bytes:
    """Returns an image with a panel for each tag. A label and behavior keep one color in all."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tags = list(dict.fromkeys(line.tag for line in lines))
    sources = list(dict.fromkeys((line.label, line.behavior) for line in lines))
    styles = itertools.cycle(itertools.product(_DASHES, range(_COLORS)))
    style_of = dict(zip(sources, styles, strict=False))
    names_behaviors = len({line.behavior for line in lines}) > 1
    image = io.BytesIO()
    with matplotlib.rc_context(_PLAIN_TEXT), warnings.catch_warnings(record=True) as caught:
        figure = Figure(figsize=(8, 1 + 3.5 * len(tags)), dpi=120, layout="constrained")
        panels = figure.subplots(len(tags), sharex=True, squeeze=False)[:, 0]
        for tag, panel in zip(tags, panels, strict=True):
            handles, names = [], []
            for _, label, behavior, band in (line for line in lines if line.tag == tag):
                dashes, color = style_of[label, behavior]
                marker = "o" if len(band.x) == 1 else ""
                handles += panel.plot(band.x, band.mean, f"C{color}", ls=dashes, marker=marker)
                panel.fill_between(band.x, band.lowest, band.highest, fc=f"C{color}", alpha=0.2)
                name = f"{label}: {behavior}" if names_behaviors else label
                names.append(f"{name} ({band.runs} runs)" if band.runs > 1 else name)
            panel.legend(handles, map(_drawable, names))
            panel.set_title(tag)
            panel.grid(alpha=0.3)
        panels[-1].set_xlabel(x_name)
        panels[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.savefig(image, format=image_format)
    for warning in caught[:1]:  # There is one for each character that the font lacks.
        logger.warning("matplotlib: %s", warning.message)
    return image.getvalue()


def _drawable(name: str) -> str:
    """Escapes the bytes in a folder's name that are no characters."""
    return name.encode("utf-8", "backslashreplace").decode("utf-8")
