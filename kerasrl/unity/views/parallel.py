"""A game as a PettingZoo parallel environment."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from kerasrl.data.specs import TeamKey
from kerasrl.errors import EnvError
from kerasrl.unity.views.stepping import GameAccess, SteppedGame
from kerasrl.unity.views.translation import (
    AgentAction,
    AgentRecord,
    Slot,
    Slots,
)

_Infos = dict[str, dict[str, Any]]


class UnityParallelEnv(GameAccess, ParallelEnv[str, Any, Any]):
    """A Unity game as a `ParallelEnv`, made by `kerasrl.unity.parallel_env`.

    A step lasts until one of `agents` is asked to decide. The others repeat their observation,
    and earn nothing until their own next record.
    """

    def __init__(self, game: SteppedGame, *, endless: bool) -> None:
        self.metadata = {"name": "unity", "render_modes": []}
        self.render_mode = None
        self.agents: list[str] = []
        self._game, self._is_endless = game, endless
        self._admission: EveryEpisode | OneEpisodeEach = (
            EveryEpisode() if endless else OneEpisodeEach()
        )
        self._team_spaces: dict[str, tuple[Space[Any], Space[Any]]] = {}
        self._names: dict[int, str] = {}  # of the live agents, by Unity's id
        self._latest: dict[str, AgentRecord] = {}  # of the live agents
        self._asking: set[str] = set()
        # PettingZoo lets an environment whose names never run out do without these.
        if not endless:
            self.possible_agents: list[str] = []
            self.observation_spaces: dict[str, Space[Any]] = {}
            self.action_spaces: dict[str, Space[Any]] = {}
        self._name_agents(self._admission.admit(game.first_records, ()))

    def observation_space(self, agent: str) -> Space[Any]:
        return self._spaces(agent)[0]

    def action_space(self, agent: str) -> Space[Any]:
        return self._spaces(agent)[1]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], _Infos]:
        with self._game.moving():
            records = self._game.reset(seed, options)
            self._admission.clear()
            self._names, self._latest, self._asking = {}, {}, set()
            return self._show(self._follow(records))

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        self._game.require_episode()
        if not self.agents:
            return {}, {}, {}, {}, {}
        chosen = self._read_actions(actions)
        with self._game.moving():
            self._asking = set()
            shown = {name: record.unpaid() for name, record in self._latest.items()}
            shown |= self._follow(self._game.step(chosen))
            while not self._asking and (self._latest or self._is_endless):
                shown |= self._follow(self._game.play_on())
            observations, infos = self._show(shown)
        return (
            observations,
            {name: record.reward for name, record in shown.items()},
            {name: record.terminated for name, record in shown.items()},
            {name: record.truncated for name, record in shown.items()},
            infos,
        )

    def render(self) -> None:
        """Does nothing, since the game draws its own window."""

    def close(self) -> None:
        self._game.close()

    def _read_actions(self, actions: Mapping[str, Any]) -> dict[int, AgentAction]:
        if missing := sorted(
            self._asking.difference(actions if isinstance(actions, Mapping) else ())
        ):
            raise EnvError(
                f"There is no action for {', '.join(missing)}. Give a dict with one for each "
                "agent whose info has needs_action."
            )
        return {
            record.agent_id: self._game.translators[record.team].read_action(actions[name], record)
            for name, record in self._latest.items()
            if name in self._asking
        }

    def _follow(self, records: list[AgentRecord]) -> dict[str, AgentRecord]:
        """Takes in one exchange, and returns the records of those who take part."""
        named, beginners = {}, []
        for record in records:
            if name := self._names.get(record.agent_id):
                named[name] = record
                if record.has_ended:
                    del self._names[record.agent_id], self._latest[name]
            elif record.is_first:
                beginners.append(record)
        ends = [record for record in records if record.has_ended]
        named |= self._name_agents(self._admission.admit(beginners, ends))
        for name, record in named.items():
            if not record.has_ended:
                self._names[record.agent_id], self._latest[name] = name, record
                self._asking.add(name)
        return named

    def _name_agents(self, placed: Mapping[Slot, AgentRecord]) -> dict[str, AgentRecord]:
        named = {}
        for (team, number), record in placed.items():
            name, translator = f"{_label(team)}_{number}", self._game.translators[team]
            named[name] = record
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

    def _show(self, records: Mapping[str, AgentRecord]) -> tuple[dict[str, Any], _Infos]:
        self.agents = list(self._latest)
        observations, infos = {}, {}
        for name, record in records.items():
            translator = self._game.translators[record.team]
            observations[name] = translator.observation(record)
            infos[name] = translator.info(record)
            infos[name] |= {"behavior": record.team.behavior, "needs_action": name in self._asking}
        return observations, infos


def _label(team: TeamKey) -> str:
    return f"{team.behavior}_team{team.team}"


class OneEpisodeEach:
    """Admits each agent for one episode, and none that replaces an agent that ended.

    In PettingZoo an agent that has finished never returns, while in Unity it begins again at once.
    """

    def __init__(self) -> None:
        self._slots = Slots()
        self._vacancies: Counter[TeamKey] = Counter()
        self._ended: set[int] = set()

    def clear(self) -> None:
        self._slots.free_all_but(())
        self._vacancies.clear()
        self._ended.clear()

    def admit(
        self, beginners: Sequence[AgentRecord], ends: Sequence[AgentRecord]
    ) -> dict[Slot, AgentRecord]:
        self._vacancies.update(record.team for record in ends)
        self._ended.update(record.agent_id for record in ends)
        newcomers = []
        # Those who return come first, since each vacancy may be their own.
        for record in sorted(beginners, key=lambda record: record.agent_id not in self._ended):
            if self._vacancies[record.team]:
                self._vacancies[record.team] -= 1
            elif record.agent_id not in self._ended:
                newcomers.append(record)
        return self._slots.take(newcomers) if newcomers else {}


class EveryEpisode:
    """Admits each episode of each agent, in a slot of its own."""

    def __init__(self) -> None:
        self._numbers: defaultdict[TeamKey, itertools.count[int]] = defaultdict(itertools.count)

    def clear(self) -> None:
        self._numbers.clear()

    def admit(
        self, beginners: Sequence[AgentRecord], ends: Sequence[AgentRecord]
    ) -> dict[Slot, AgentRecord]:
        return {Slot(record.team, next(self._numbers[record.team])): record for record in beginners}
