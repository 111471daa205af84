"""What each view offers beyond its library's API."""

from typing import Any, Self

from kerasrl.unity.views.options import ParameterValues
from kerasrl.unity.views.stepping import SteppedGame


class GameAccess:
    _game: SteppedGame

    @property
    def statistics(self) -> dict[str, list[float]]:
        """What the game gave its StatsRecorder during the last `step` or `reset`, by key."""
        return self._game.statistics

    def set_parameters(self, parameters: ParameterValues) -> None:
        """Changes these environment parameters, from the next `step` or `reset` on."""
        self._game.set_parameters(parameters)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()  # type: ignore[attr-defined]
