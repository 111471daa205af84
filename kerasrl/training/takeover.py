"""--resume on a run of `mlagents-learn`: all that can be done before the game has started.

`handover_loading.py` does the rest, for each behavior as it appears. Until a behavior has a save
of ours, every resume takes it over anew, so a switch needs no state of its own.
"""

import contextlib
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs
import yaml

from kerasrl.checkpoints.folder import RunFolder
from kerasrl.checkpoints.handovers import Handover
from kerasrl.checkpoints.originals import copy_originals, find_originals, find_torch_files
from kerasrl.checkpoints.resuming import SavedRun
from kerasrl.errors import CheckpointError
from kerasrl.mlagents.progress import LESSON, read_handovers
from kerasrl.settings import Parameter, RunSettings
from kerasrl.training.scheduling.curriculum import Curriculum
from kerasrl.training.scheduling.self_play import SelfPlay

logger = logging.getLogger(__name__)


def with_mlagents_progress(settings: RunSettings, folder: RunFolder, saved: SavedRun) -> SavedRun:
    """Adds what only ML-Agents has saved in this folder. Changes nothing on disk."""
    theirs = find_torch_files(folder.path)
    if not theirs:
        return saved
    copy = find_originals(folder.path)
    originals = copy or folder.path
    if saved.run_state and not copy:
        logger.warning(
            "Both ML-Agents and kerasrl have saved this run, and it goes on from kerasrl's save. "
            "If ML-Agents has trained it since, start a new run with init_path set to its .pt file."
        )
    handovers = read_handovers(
        folder.path,
        [name for name in theirs if name not in saved.behaviors],
        originals=originals,
        step=None if saved.run_state else settings.checkpoint_settings.resume_step,
    )
    run_state = saved.run_state or _run_state(settings, handovers.values(), originals)
    return attrs.evolve(saved, run_state=run_state, handovers=handovers)


def secure_originals(folder: RunFolder) -> None:
    """Call before anything is written to a run. It does nothing to one that is only ours."""
    if folder.is_read_only or not folder.is_resumed:
        return
    if not find_torch_files(folder.path) or find_originals(folder.path):
        return
    try:
        copy = copy_originals(folder.path)
    except OSError as error:
        raise CheckpointError(
            f"Could not copy ML-Agents' files in {folder.shown(folder.path)}: "
            f"{error.strerror or error}. None has changed. Make sure that the disk has room."
        ) from error
    logger.info(
        "This run is ML-Agents'. Its checkpoints and curves stay where they are, and the files "
        "that training replaces have been copied to %s.",
        folder.shown(copy),
    )


def _run_state(
    settings: RunSettings, handovers: Collection[Handover], originals: Path
) -> dict[str, Any]:
    lessons = {}
    for name, parameter in settings.environment_parameters.items():
        charted = [x.statistics[LESSON + name] for x in handovers if LESSON + name in x.statistics]
        if charted:
            lessons[name] = _lesson(name, parameter, max(int(max(charted)), 0), originals)
        elif len(parameter.curriculum) > 1:
            logger.warning("ML-Agents left no lesson of '%s', so it starts at its first.", name)
    return {
        "resumes": 0,
        "curriculum": Curriculum(settings.environment_parameters).save() | {"lessons": lessons},
        "self_play": SelfPlay(settings.env_settings.seed).save(),
    }


def _lesson(name: str, parameter: Parameter, number: int, originals: Path) -> Mapping[str, Any]:
    """By the name that it had then, if that is known, as lessons may have been added since."""
    title = parameter.curriculum[min(number, len(parameter.curriculum) - 1)].name
    with contextlib.suppress(OSError, yaml.YAMLError, LookupError, TypeError):
        then = yaml.load((originals / "configuration.yaml").read_bytes(), yaml.BaseLoader)
        title = then["environment_parameters"][name]["curriculum"][number]["name"]
    return {"number": number, "name": title}
