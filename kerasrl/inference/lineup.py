"""Says which exported model plays for which team."""

from collections.abc import Mapping
from pathlib import Path

from kerasrl.errors import ModelError
from kerasrl.experience.specs import TeamKey
from kerasrl.inference.models import ExportedModel, load_model


class Lineup:
    """Loads a team's model when it is asked for, since only the game knows its behaviors.

    Args:
        default: Plays wherever `chosen` names nothing. A run folder gives each behavior its own.
        chosen: Paths by `Behavior`, or by `Behavior:team`, which takes precedence.
    """

    def __init__(self, default: Path, chosen: Mapping[str, Path] | None = None) -> None:
        self._default = default
        self._chosen = dict(chosen or {})
        self._used: set[str] = set()
        for path in (default, *self._chosen.values()):
            if not path.exists():
                raise ModelError(
                    f"There is no model at {path}. Give an .onnx file, a SavedModel's folder, or "
                    "a run's folder such as results/RUN_ID."
                )

    def __call__(self, team: TeamKey) -> ExportedModel:
        names = [name for name in (team_label(team), team.behavior) if name in self._chosen]
        self._used.update(names)
        path = self._chosen[names[0]] if names else self._default
        try:
            return load_model(path, behavior=team.behavior)
        except ModelError as error:
            # A run with a single behavior serves whatever that is called here.
            try:
                return load_model(path)
            except ModelError:
                raise error from None

    @property
    def unused(self) -> list[str]:
        """The names in `chosen` that no team has matched."""
        return [name for name in self._chosen if name not in self._used]


def team_label(team: TeamKey) -> str:
    return f"{team.behavior}:{team.team}"
