"""A game of one agent as a Gymnasium environment."""

from typing import Any

import gymnasium

from kerasrl.errors import EnvError
from kerasrl.unity.views.stepping import GameAccess, SteppedGame
from kerasrl.unity.views.translation import Report


class UnityGymEnv(GameAccess, gymnasium.Env[Any, Any]):
    """Made by `kerasrl.unity.gym_env`."""

    def __init__(self, game: SteppedGame) -> None:
        self._game = game
        self._last = game.cast[0]
        self._behavior = self._last.team.behavior
        self._require_one(game.cast)
        self._translator = game.translators[self._last.team]
        self.observation_space = self._translator.observation_space()
        self.action_space = self._translator.action_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        with self._game.moving():
            reports = self._game.reset(seed, options)
            self._require_one(reports)
            self._last = report = reports[0]
        return self._translator.observation(report), self._translator.info(report)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._game.require_episode()
        choice = self._translator.choice(action, self._last)
        with self._game.moving():
            reports = self._game.step({self._last.agent_id: choice})
            while not reports:
                reports = self._game.play_on()
            report = reports[0]
            if report.has_ended:  # Whoever follows it belongs to the next episode.
                self._game.end_episode()
            else:
                self._require_one([self._last, *reports])
            self._last = report
        observation, info = self._translator.observation(report), self._translator.info(report)
        return observation, report.reward, report.terminated, report.truncated, info

    def close(self) -> None:
        self._game.close()

    def _require_one(self, reports: list[Report]) -> None:
        count = len({report.agent_id for report in reports})
        behaviors = sorted({self._behavior, *(report.team.behavior for report in reports)})
        if count > 1 or len(behaviors) > 1:
            raise EnvError(
                f"gym_env plays one agent, and the game has {max(count, len(behaviors))}, of "
                f"{' and '.join(behaviors)}. Use kerasrl.unity.vector_env for copies of one "
                "agent, or kerasrl.unity.parallel_env for any game."
            )
