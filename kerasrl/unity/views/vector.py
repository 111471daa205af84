"""A game as a Gymnasium environment: a vector of its agents, or its only agent."""

from collections.abc import Collection
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from kerasrl.errors import EnvError
from kerasrl.unity.views.stepping import GameAccess, SteppedGame
from kerasrl.unity.views.translation import AgentAction, AgentRecord, Seat, Seats

_Info = dict[str, Any]


class UnityVectorEnv(GameAccess, VectorEnv[Any, Any, np.ndarray]):
    """Made by `kerasrl.unity.vector_env`.

    Unity begins an agent's next episode at once, and does not wait for one agent while the others
    play. So a copy can only be reset in the step that ends it.
    """

    def __init__(self, game: SteppedGame) -> None:
        self._game, self._seats = game, Seats()
        self._first_team = game.cast[0].team
        self._translator = game.translators[self._first_team]
        self._require_one_behavior(game.cast)
        self._waiting = self._seats.take(game.cast)  # in the order of the copies
        self.num_envs = len(self._waiting)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self._translator.observation_space()
        self.single_action_space = self._translator.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, _Info]:
        if "reset_mask" in (options or {}):
            raise EnvError("Unity resets all of its agents or none. Leave out reset_mask.")
        if not isinstance(seed, int | None):
            raise EnvError(f"A Unity game has one seed, and got {seed!r}. Give a single int.")
        super().reset(seed=seed)
        with self._game.moving():
            self._seat(self._game.reset(seed, options), vacated=self._waiting.keys())
        return self._observations(), self._infos({})

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, _Info]:
        self._game.require_episode()
        seats = {report.agent_id: seat for seat, report in self._waiting.items()}
        choices = self._choices(actions)
        with self._game.moving():
            reports = self._game.step(choices)
            # Episodes also end between decisions.
            while all(report.has_ended for report in reports):
                reports += self._game.play_on()
            ends = {seats[report.agent_id]: report for report in reports if report.has_ended}
            self._seat([report for report in reports if not report.has_ended], vacated=ends.keys())
        outcomes = (self._waiting | ends).values()
        return (
            self._observations(),
            np.array([report.reward for report in outcomes]),
            np.array([report.terminated for report in outcomes]),
            np.array([report.truncated for report in outcomes]),
            self._infos(ends),
        )

    def close_extras(self, **_: Any) -> None:
        self._game.close()

    def _choices(self, actions: Any) -> dict[int, AgentAction]:
        try:
            pairs = list(
                zip(iterate(self.action_space, actions), self._waiting.values(), strict=True)
            )
        except (LookupError, TypeError, ValueError):
            raise EnvError(
                f"The actions {actions!r} cannot be played. Give one for each of the "
                f"{self.num_envs} agents, as in {self.action_space}."
            ) from None
        return {last.agent_id: self._translator.choice(action, last) for action, last in pairs}

    def _seat(self, reports: list[AgentRecord], *, vacated: Collection[Seat]) -> None:
        """An agent that plays on keeps its copy. Those that begin take the `vacated` ones."""
        self._require_one_behavior(reports)
        if len(reports) != self.num_envs:
            self._refuse(
                f"{len(reports)} of its agents asked for a decision where {self.num_envs} did "
                "before, so they come and go, or decide at different times"
            )
        staying = {
            last.agent_id: seat for seat, last in self._waiting.items() if seat not in vacated
        }
        self._seats.free_all_but(staying.values())
        seated = self._seats.take(report for report in reports if report.agent_id not in staying)
        seated |= {
            staying[report.agent_id]: report for report in reports if report.agent_id in staying
        }
        if seated.keys() != self._waiting.keys():
            self._refuse("its agents take turns, or the sizes of its teams change")
        self._waiting = {seat: seated[seat] for seat in self._waiting}

    def _observations(self) -> Any:
        space = self.single_observation_space
        rows = [self._translator.observation(report) for report in self._waiting.values()]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, rows, batch)

    def _infos(self, ends: dict[Seat, AgentRecord]) -> _Info:
        infos: _Info = {}
        for index, (seat, report) in enumerate(self._waiting.items()):
            info = self._translator.info(report, flat_mask=True)
            if end := ends.get(seat):
                info["final_obs"] = self._translator.observation(end)
                info["final_info"] = self._translator.info(end, flat_mask=True)
            infos = self._add_info(infos, info, index)
        return infos

    def _require_one_behavior(self, reports: list[AgentRecord]) -> None:
        first = self._first_team
        for team in {report.team for report in reports} - {first}:
            if team.behavior != first.behavior:
                self._refuse(f"it has the behaviors {first.behavior!r} and {team.behavior!r}")
            if self._game.translators[team].spec != self._translator.spec:
                self._refuse(f"its teams {first.team} and {team.team} differ in their spaces")

    def _refuse(self, reason: str) -> NoReturn:
        raise EnvError(
            f"The game is no vector environment: {reason}. vector_env needs a fixed number of "
            "agents of one behavior that all decide together. Use kerasrl.unity.parallel_env."
        )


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

    def _require_one(self, reports: list[AgentRecord]) -> None:
        count = len({report.agent_id for report in reports})
        behaviors = sorted({self._behavior, *(report.team.behavior for report in reports)})
        if count > 1 or len(behaviors) > 1:
            raise EnvError(
                f"gym_env plays one agent, and the game has {max(count, len(behaviors))}, of "
                f"{' and '.join(behaviors)}. Use kerasrl.unity.vector_env for copies of one "
                "agent, or kerasrl.unity.parallel_env for any game."
            )
