"""Says which exported model plays for which team."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kerasrl.errors import ModelError
from kerasrl.inference.models import ExportedModel, find_model, load_model, on_disk
from kerasrl.spaces.specs import TeamKey

logger = logging.getLogger(__name__)


class Lineup:
    """Loads a team's model when it is asked for, since only the game knows its behaviors.

    Args:
        default: Plays wherever `chosen` names nothing. A run folder gives each behavior its own.
        chosen: Paths by `Behavior`, or by `Behavior:team`, which takes precedence.
        seed: Fixes the sampled actions of ONNX models.
    """

    def __init__(
        self, default: Path, chosen: Mapping[str, Path] | None = None, seed: int | None = None
    ) -> None:
        self._rng = np.random.default_rng(None if seed is None else seed % 2**64)
        self._default = default
        self._chosen = dict(chosen or {})
        self._used: set[str] = set()
        self._players: dict[Path, set[str]] = {}  # The behaviors that each path plays for.
        self._borrowed: set[Path] = set()  # Runs whose only model plays under another name.
        for path in (default, *self._chosen.values()):
            if not on_disk(path).exists():
                raise ModelError(
                    f"There is no model at {path}. Give an .onnx file, a SavedModel's folder, or "
                    "a run's folder such as results/RUN_ID."
                )

    def __call__(self, team: TeamKey) -> ExportedModel:
        seed = int(self._rng.integers(2**63))  # Teams that share a model must not draw alike.
        return load_model(self.locate(team), seed=seed)

    def locate(self, team: TeamKey) -> Path:
        """The ONNX file or SavedModel that plays for the team."""
        names = self._names(team)
        self._used.update(names)
        path = self._chosen[names[0]] if names else self._default
        try:
            model = find_model(path, team.behavior)
        except ModelError as error:
            # A run with a single behavior serves whatever that is called here.
            try:
                model = find_model(path)
            except ModelError:
                raise error from None
            self._borrowed.add(path)
        self._warn_if_shared(path, team.behavior)
        return model

    def has_chosen(self, team: TeamKey) -> bool:
        return bool(self._names(team))

    @property
    def is_one_file(self) -> bool:
        return self._default.is_file()

    @property
    def unused(self) -> list[str]:
        """The names in `chosen` that no team has matched."""
        return [name for name in self._chosen if name not in self._used]

    def _names(self, team: TeamKey) -> list[str]:
        return [name for name in (team_label(team), team.behavior) if name in self._chosen]

    def _warn_if_shared(self, path: Path, behavior: str) -> None:
        players = self._players.setdefault(path, set())
        if players and behavior not in players and path in self._borrowed:
            logger.warning(
                "%s has only one model, which plays for all of %s. --model-for names another.",
                path,
                ", ".join(map(repr, sorted({*players, behavior}))),
            )
        players.add(behavior)


def team_label(team: TeamKey) -> str:
    return f"{team.behavior}:{team.team}"
