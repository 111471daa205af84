"""Chooses the save that a run goes on from. Changes nothing on disk."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from kerasrl.checkpoints.checkpoint import DESCRIPTION, SavedBehavior, open_checkpoint
from kerasrl.checkpoints.documents import DamagedError
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.manifests import History, Manifest, list_manifests, read_manifest
from kerasrl.checkpoints.pruning import checkpoint_files, unneeded_files
from kerasrl.errors import CheckpointError, ConfigError

logger = logging.getLogger(__name__)


@attrs.frozen
class SavedRun:
    run_state: dict[str, Any]
    behaviors: Mapping[str, SavedBehavior]


class Choice(NamedTuple):
    """`abandoned` holds the files of later and of damaged saves."""

    run: SavedRun
    history: History
    abandoned: list[Path]


def choose_save(folder: RunFolder, step: int | None) -> Choice:
    """The newest whole save, or the newest whole one that has a behavior at `step`."""
    paths = list_manifests(folder.saves)
    if not paths and step is None:
        _check_never_saved(folder)
        return Choice(SavedRun({}, {}), History(), [])

    manifests, problems = [], []
    for path in paths.values():
        try:
            manifests.append(read_manifest(path)[0])
        except DamagedError as error:
            problems.append(str(error))

    for manifest in manifests[::-1] if step is None else _saves_at(step, manifests, folder):
        try:
            behaviors = _open_behaviors(manifest, folder)
        except DamagedError as error:
            problems.append(str(error))
            continue
        if problems:
            logger.warning("%s Falling back to %s.", _listed(problems), manifest.describe())
        history = History([earlier for earlier in manifests if earlier.serial <= manifest.serial])
        passes_over = len(history.manifests) < len(paths)
        abandoned = _abandoned(folder, history, History(manifests)) if passes_over else []
        return Choice(
            SavedRun(read_manifest(paths[manifest.serial])[1], behaviors), history, abandoned
        )

    which = "" if step is None else f" at step {step}"
    raise CheckpointError(
        f"The run in {folder.path} has no whole save{which}. {_listed(problems)} Restore the "
        "folder from a backup, start a new run with init_path set to a checkpoint that is "
        "whole, or start over with --force."
    )


def _check_never_saved(folder: RunFolder) -> None:
    """Only an interrupted first save leaves checkpoints without any manifest."""
    for path in folder.path.glob(f"[!.]*/[!.]*/{DESCRIPTION}"):
        with contextlib.suppress(DamagedError):
            if not folder.saves.is_dir() or open_checkpoint(path.parent).serial > 1:
                raise CheckpointError(
                    f"The run in {folder.path} has checkpoints, but {folder.saves}, which lists "
                    "its saves, is missing or empty. Restore that folder, or start from the "
                    "weights under a new --run-id, with --initialize-from."
                )
    logger.warning(
        "The run in %s ended before its first save, so it starts from step 0.", folder.path
    )


def _saves_at(step: int, manifests: list[Manifest], folder: RunFolder) -> list[Manifest]:
    """Best first. A behavior that has finished stays at its step through later saves."""
    made = [
        (entry, manifest)
        for manifest in manifests
        for entry in manifest.entries.values()
        if entry.serial == manifest.serial
    ]
    matches = [(entry, manifest) for entry, manifest in made if entry.step == step]
    if not matches:
        steps = ", ".join(map(str, sorted({entry.step for entry, _ in made}))) or "none"
        raise ConfigError(
            f"--resume-step {step}: the run in {folder.path} keeps no checkpoint of that step. "
            f"The steps that it keeps: {steps}."
        )
    matches.sort(key=lambda match: (match[0].is_numbered, match[0].serial), reverse=True)
    return [manifest for _, manifest in matches]


def _open_behaviors(manifest: Manifest, folder: RunFolder) -> dict[str, SavedBehavior]:
    behaviors = {}
    for name, entry in manifest.entries.items():
        saved = open_checkpoint(entry.path(folder.path))
        if saved.checksum != entry.checksum:
            raise DamagedError(f"{saved.path} is not the checkpoint that was saved there.")
        saved.verify()
        behaviors[name] = saved
    return behaviors


def _abandoned(folder: RunFolder, history: History, everything: History) -> list[Path]:
    paths = unneeded_files(folder, history)
    for behavior in everything.current:
        if behavior not in history.current:
            paths += [*checkpoint_files(folder.behavior(behavior)), folder.model(behavior)]
        if everything.best(behavior) != history.best(behavior):
            paths.append(folder.best_model(behavior))
    return paths


def _listed(problems: list[str]) -> str:
    return " ".join(list(dict.fromkeys(problems))[:3])
