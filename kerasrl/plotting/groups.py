"""Finds the runs that the arguments of `kerasrl plot` name, and which are seeds of one another."""

import glob
import json
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kerasrl.checkpoints.folder import RunFolder, run_path
from kerasrl.envs.kinds import find_kind
from kerasrl.errors import ConfigError
from kerasrl.files import user_path
from kerasrl.reporting.curves import EVENT_FILES
from kerasrl.settings.loading import read_configuration

logger = logging.getLogger(__name__)

# What differs between two starts of one experiment.
_INCIDENTAL = {
    *("seed", "run_id", "results_dir", "force", "resume", "resume_step", "load_model"),
    *("base_port", "fixed_port", "timeout_wait", "debug", "overrides", "game_changed"),
}


class Run(NamedTuple):
    """`behaviors` are its folders that hold curves."""

    path: Path
    behaviors: list[Path]


def find_groups(arguments: Sequence[str], *, results_dir: str, pools: bool) -> dict[str, list[Run]]:
    """By label. `LABEL=RUN` chooses its group, and other runs go with their other seeds."""
    groups: dict[str, list[Run]] = {}
    unlabelled: dict[Path, Run] = {}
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


def _seeds_together(runs: Iterable[Run]) -> list[list[Run]]:
    """Groups the runs that are known to be seeds of one experiment. Any other stays alone."""
    alike: dict[object, list[tuple[Run, str]]] = {}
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


def _labelled(text: str, results_dir: str) -> tuple[str, list[Run]]:
    for at in (index for index, character in enumerate(text) if character == "="):
        if text[at + 1 :] and (runs := _runs(text[at + 1 :], results_dir)):
            return text[:at], runs
    return "", []


def _runs(text: str, results_dir: str) -> list[Run]:
    """A path, a run id, or a pattern of either: Windows' shells leave wildcards to the program."""
    path, results = user_path(text), glob.escape(str(user_path(results_dir)))
    choices = (
        [path],
        [run_path(results_dir, text)],
        sorted(map(Path, glob.glob(str(path)))),
        sorted(map(Path, glob.glob(os.path.join(results, path)))),
    )
    found = ([run for path in paths for run in _runs_in(path)] for paths in choices)
    return next(filter(None, found), [])


def _runs_in(path: Path) -> list[Run]:
    """A behavior's folder, a run, or a folder of runs."""
    if not os.path.isdir(path):
        return []
    path = path.resolve()
    if any(path.glob(EVENT_FILES)):
        return [Run(path.parent, [path])]
    for depth in ("[!.]*", "[!.]*/[!.]*"):
        folders = sorted({file.parent for file in path.glob(f"{depth}/{EVENT_FILES}")})
        if runs := dict.fromkeys(folder.parent for folder in folders):
            return [Run(run, [x for x in folders if x.parent == run]) for run in runs]
    return []


def _experiment(run: Path) -> tuple[str, str] | None:
    """The settings that all seeds of one experiment share, and the run's seed.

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


def _shared_name(runs: Sequence[Run]) -> str:
    """Of fast-1 and fast-2, it is fast-*."""
    names = [run.path.name for run in runs]
    shared = os.path.commonprefix(names)  # noqa: RUF071 (of names, not of paths)
    return shared if len(set(names)) == 1 or not shared else f"{shared}*"


def _told_apart(run: Run, others: Iterable[Run]) -> str:
    """Its name, or its path if another run has that name too."""
    has_namesake = any(x.path.name == run.path.name and x.path != run.path for x in others)
    return str(run.path) if has_namesake else run.path.name
