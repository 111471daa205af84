"""Finds the checkpoint that `init_path` or --initialize-from means for each behavior."""

import logging
from collections.abc import Collection
from pathlib import Path

from kerasrl.checkpoints.checkpoint import DESCRIPTION, SavedBehavior
from kerasrl.checkpoints.finding import find_behaviors, find_checkpoint
from kerasrl.checkpoints.folder import RunFolder
from kerasrl.errors import ConfigError
from kerasrl.files import safe_name, user_path
from kerasrl.mlagents.importing import find_mlagents_checkpoint
from kerasrl.settings import RunSettings

logger = logging.getLogger(__name__)

WeightSource = SavedBehavior | Path
"""A checkpoint of ours, or a .pt file of ML-Agents'."""


class WeightSources:
    """Knows the other run, and which of its weights went to a behavior of another name.

    Args:
        began_from: The --initialize-from with which a resumed run began.
    """

    def __init__(self, run: RunSettings, folder: RunFolder, began_from: str | None) -> None:
        given = run.checkpoint_settings
        self._run = run
        self._folder = folder
        self._is_resumed = not given.initialize_from
        self._other: Path | None = None
        if given.initialize_from:
            self._other = folder.relocated(folder.source(given.initialize_from))
        elif began_from:
            self._other = folder.source(began_from)
        self._renamed: dict[str, str] = {}

    def find(
        self, name: str, init_path: str | None, *, expected: Collection[str]
    ) -> WeightSource | None:
        """None for a behavior that starts afresh.

        Args:
            expected: The behaviors that the environment has shown, or is configured to have.
        """
        if init_path:
            path = self._resolve(name, user_path(init_path))
            held = _behaviors_in(path)
            is_newcomer = held.isdisjoint((name, safe_name(name))) and held & {*expected}
            if is_newcomer and self._is_default(init_path):
                _warn_of_fresh_start(path, name)
                return None
            is_only_one = len(self._run.behaviors) <= 1 and len(find_behaviors(path)) == 1
            return _open(path, name, any_name=is_only_one)
        if self._other is None:
            return None
        if name in self._renamed:
            logger.warning(
                "'%s' has appeared, so '%s' was not a new name for it, and yet started from its "
                "weights. To start that one afresh, list both under behaviors and start again.",
                name,
                self._renamed[name],
            )
        held = _behaviors_in(self._other)
        if name in held or safe_name(name) in held or not (held or self._is_resumed):
            return _open(self._other, name)
        if not self._is_resumed and held.isdisjoint(expected):
            return self._under_another_name(self._other, name, held)
        _warn_of_fresh_start(self._other, name)
        return None

    def _is_default(self, init_path: str) -> bool:
        """Then it is meant for every behavior, as --initialize-from is."""
        defaults = self._run.default_settings
        return defaults is not None and defaults.init_path == init_path

    def _under_another_name(self, other: Path, name: str, held: set[str]) -> WeightSource:
        """Between two runs of one behavior each, its name is free to differ."""
        if len(self._run.behaviors) > 1 or len(find_behaviors(other)) != 1:
            raise ConfigError(
                f"The run in {other} has none of this run's behaviors, only "
                f"{', '.join(map(repr, sorted(held)))}. Check --initialize-from. To start {name!r} "
                "from one of those, set its init_path to that behavior's folder. If one of them "
                "appears later in the game, list it under behaviors."
            )
        saved = find_checkpoint(other, None)
        self._renamed[saved.behavior] = name
        logger.warning(
            "%s has no behavior '%s', which is taken to be a new name for '%s'.",
            other,
            name,
            saved.behavior,
        )
        return saved

    def _resolve(self, name: str, path: Path) -> Path:
        """As in ML-Agents, a bare file name lies in the behavior's folder of the other run."""
        if self._other and len(path.parts) == 1 and not path.exists():
            return find_behaviors(self._other).get(name, self._other / safe_name(name)) / path
        return self._folder.relocated(path)


def _warn_of_fresh_start(other: Path, name: str) -> None:
    logger.warning(
        "%s has no behavior '%s', so that one starts afresh. To give it another's weights, set "
        "its init_path to that behavior's folder.",
        other,
        name,
    )


def _open(path: Path, name: str, *, any_name: bool = False) -> WeightSource:
    """In a run that we have taken over, only a .pt file's own path means ML-Agents' weights."""
    theirs = find_mlagents_checkpoint(path, name)
    if theirs and (theirs == path or not any(theirs.parent.glob(f"[!.]*/{DESCRIPTION}"))):
        return theirs
    return find_checkpoint(path, None if any_name else name)


def _behaviors_in(run: Path) -> set[str]:
    """Empty if `run` is a behavior's folder or a checkpoint, which is meant for whoever asks."""
    return {*find_behaviors(run), *(file.parent.name for file in run.glob("*/checkpoint.pt"))}
