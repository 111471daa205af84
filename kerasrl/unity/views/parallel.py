"""A game as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from kerasrl.data.specs import TeamKey
from kerasrl.errors import EnvError
from kerasrl.unity.views.stepping import GameAccess, SteppedGame
from kerasrl.unity.views.translation import (
    AgentAction,
    AgentRecord,
    EveryEpisode,
    OneEpisodeEach,
    Roster,
    Seat,
)

_Infos = dict[str, dict[str, Any]]


class UnityParallelEnv(GameAccess, ParallelEnv[str, Any, Any]):
    """Made by `kerasrl.unity.parallel_env`.

    A step lasts until one of `agents` is asked to decide. The others repeat their observation,
    and earn nothing until their own next report.
    """

    def __init__(self, game: SteppedGame, *, endless: bool) -> None:
        self.metadata = {"name": "unity", "render_modes": []}
        self.render_mode = None
        self.agents: list[str] = []
        self._game, self._is_endless = game, endless
        self._roster: Roster = EveryEpisode() if endless else OneEpisodeEach()
        self._team_spaces: dict[str, tuple[Space[Any], Space[Any]]] = {}
        self._names: dict[int, str] = {}  # of the live agents, by Unity's id
        self._latest: dict[str, AgentRecord] = {}  # of the live agents
        self._asking: set[str] = set()
        # PettingZoo lets an environment whose names never run out do without these.
        if not endless:
            self.possible_agents: list[str] = []
            self.observation_spaces: dict[str, Space[Any]] = {}
            self.action_spaces: dict[str, Space[Any]] = {}
        self._enroll(self._roster.admit(game.cast, ()))

    def observation_space(self, agent: str) -> Space[Any]:
        return self._spaces(agent)[0]

    def action_space(self, agent: str) -> Space[Any]:
        return self._spaces(agent)[1]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], _Infos]:
        with self._game.moving():
            reports = self._game.reset(seed, options)
            self._roster.clear()
            self._names, self._latest, self._asking = {}, {}, set()
            return self._show(self._follow(reports))

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        self._game.require_episode()
        if not self.agents:
            return {}, {}, {}, {}, {}
        choices = self._choices(actions)
        with self._game.moving():
            self._asking = set()
            shown = {name: report.unpaid() for name, report in self._latest.items()}
            shown |= self._follow(self._game.step(choices))
            while not self._asking and (self._latest or self._is_endless):
                shown |= self._follow(self._game.play_on())
            observations, infos = self._show(shown)
        return (
            observations,
            {name: report.reward for name, report in shown.items()},
            {name: report.terminated for name, report in shown.items()},
            {name: report.truncated for name, report in shown.items()},
            infos,
        )

    def render(self) -> None:
        """The game draws its own window."""

    def close(self) -> None:
        self._game.close()

    def _choices(self, actions: Mapping[str, Any]) -> dict[int, AgentAction]:
        if missing := sorted(
            self._asking.difference(actions if isinstance(actions, Mapping) else ())
        ):
            raise EnvError(
                f"There is no action for {', '.join(missing)}. Give a dict with one for each "
                "agent whose info has needs_action."
            )
        return {
            report.agent_id: self._game.translators[report.team].choice(actions[name], report)
            for name, report in self._latest.items()
            if name in self._asking
        }

    def _follow(self, reports: list[AgentRecord]) -> dict[str, AgentRecord]:
        """Takes in one exchange, and returns the reports of those who take part."""
        named, beginners = {}, []
        for report in reports:
            if name := self._names.get(report.agent_id):
                named[name] = report
                if report.has_ended:
                    del self._names[report.agent_id], self._latest[name]
            elif report.is_first:
                beginners.append(report)
        ends = [report for report in reports if report.has_ended]
        named |= self._enroll(self._roster.admit(beginners, ends))
        for name, report in named.items():
            if not report.has_ended:
                self._names[report.agent_id], self._latest[name] = name, report
                self._asking.add(name)
        return named

    def _enroll(self, seated: Mapping[Seat, AgentRecord]) -> dict[str, AgentRecord]:
        named = {}
        for (team, number), report in seated.items():
            name, translator = f"{_label(team)}_{number}", self._game.translators[team]
            named[name] = report
            if self._is_endless:
                if _label(team) not in self._team_spaces:
                    spaces = translator.observation_space(), translator.action_space()
                    self._team_spaces[_label(team)] = spaces
            elif name not in self.action_spaces:
                self.possible_agents.append(name)
                self.observation_spaces[name] = translator.observation_space()
                self.action_spaces[name] = translator.action_space()
        return named

    def _spaces(self, agent: str) -> tuple[Space[Any], Space[Any]]:
        if self._is_endless:
            return self._team_spaces[agent.rpartition("_")[0]]
        return self.observation_spaces[agent], self.action_spaces[agent]

    def _show(self, reports: Mapping[str, AgentRecord]) -> tuple[dict[str, Any], _Infos]:
        self.agents = list(self._latest)
        observations, infos = {}, {}
        for name, report in reports.items():
            translator = self._game.translators[report.team]
            observations[name] = translator.observation(report)
            infos[name] = translator.info(report)
            infos[name] |= {"behavior": report.team.behavior, "needs_action": name in self._asking}
        return observations, infos


def _label(team: TeamKey) -> str:
    return f"{team.behavior}_team{team.team}"
