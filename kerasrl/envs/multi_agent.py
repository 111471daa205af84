"""Copies of a PettingZoo environment, with their agents sorted into behaviors and teams."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import attrs
import numpy as np
from gymnasium import spaces

from kerasrl.data.converters import ActionConverter, convert_action_mask, find_action_mask
from kerasrl.data.specs import BehaviorSpec, TeamKey
from kerasrl.envs.games import AgentStep, ScoredGame, as_game
from kerasrl.envs.observations import (
    InfoStatistics,
    ObservationReader,
    SensorArrays,
    agent_mask_method,
)
from kerasrl.envs.protocol import Actions, Exchange, Records
from kerasrl.envs.resets import Resets, seed_spaces
from kerasrl.envs.spaces import describe_spaces
from kerasrl.envs.wrappers import describe_source
from kerasrl.errors import ConfigError, EnvError
from kerasrl.settings import AgentAssignment, EnvSettings

_NUMBER_AT_END = re.compile(r"[\W_]*\d+\Z")

# A game may be over as it is dealt, but not this often in a row.
_MAX_RESETS = 1000


class MultiAgentAreas:
    """Steps the copies of a PettingZoo game. One that is over is reset at once."""

    def __init__(self, copies: Sequence[Any], settings: EnvSettings, resets: Resets) -> None:
        self._copies = copies
        self._games = [as_game(copy) for copy in copies]
        self._resets = resets
        self._assignments = Assignments(copies[0], settings)
        self._infos = InfoStatistics(settings.info_keys)
        self._teams: dict[TeamKey, _TeamBatch] = {}
        self._agents: dict[tuple[int, Hashable], _Agent] = {}
        self._group_ids: dict[tuple[int, int, int], int] = {}

    def start(self) -> Exchange:
        for team in self._teams.values():
            team.clear()
        for agent in self._agents.values():
            agent.is_playing = False
        self._infos.clear()
        for area in range(len(self._games)):
            self._reset(area)
        return self._exchange()

    def step(self, actions: Mapping[TeamKey, Actions]) -> Exchange:
        by_area: dict[int, dict[Hashable, Any]] = defaultdict(dict)
        for key, team in self._teams.items():
            if team.waiting:
                for agent, action in team.native_actions(actions[key]):
                    by_area[agent.area][agent.name] = action
            team.clear()
        for area, game in enumerate(self._games):
            if not self._gather(area, game.step(by_area[area])):
                self._reset(area)
        return self._exchange()

    def keep_score(self) -> list[dict[str, float]]:
        finished: list[dict[str, float]] = []
        self._games = [ScoredGame(game, finished.append) for game in self._games]
        return finished

    def _reset(self, area: int) -> None:
        for _ in range(_MAX_RESETS):
            if self._gather(area, self._games[area].reset(self._resets.arguments(area))):
                return
        raise EnvError(
            "The environment has no agent that can act after its reset. Its reset() must "
            "fill self.agents and clear the terminations."
        )

    def _gather(self, area: int, steps: Iterator[AgentStep]) -> bool:
        """Adds the steps to their teams' records. Returns False if the game is over."""
        goes_on = False
        for step in steps:
            agent = self._agents.get((area, step.agent)) or self._add_agent(area, step.agent)
            if agent.is_playing:
                agent.team.add(agent, step, step.reward + agent.unpaid_reward)
                agent.unpaid_reward = 0.0
                self._infos.add(step.info, agent.id, step.has_ended)
            elif step.has_ended:
                agent.team.add_walkover(agent, step)
                self._infos.add(step.info, agent.id, step.has_ended)
            else:
                # A reward before the first action has no step yet, and joins that action's.
                agent.team.add(agent, step, 0.0)
                agent.unpaid_reward = step.reward
            agent.is_playing = not step.has_ended
            goes_on |= agent.is_playing
        return goes_on

    def _add_agent(self, area: int, name: Hashable) -> "_Agent":
        copy = self._copies[area]
        role = self._assignments.role(name, copy)
        own_spaces = [_space_of(name, copy, kind) for kind in ("observation_space", "action_space")]
        seed_spaces(own_spaces)
        if role.team not in self._teams:
            self._teams[role.team] = _TeamBatch(role.spec, own_spaces[0], role.team.behavior)
        group_id = 0
        if role.group:
            group = (area, role.team.team, role.group)
            group_id = self._group_ids.setdefault(group, len(self._group_ids) + 1)
        team = self._teams[role.team]
        agent = _Agent(area, name, len(self._agents), group_id, team, agent_mask_method(copy))
        self._agents[area, name] = agent
        return agent

    def _exchange(self) -> Exchange:
        records = {
            key: team.records() for key, team in self._teams.items() if team.ended or team.waiting
        }
        return Exchange(records, self._infos.take())


class Role(NamedTuple):
    team: TeamKey
    group: int  # 0 for none
    spec: BehaviorSpec


class Assignments:
    """Gives each agent its behavior, team and group, by `env_settings.agents` or its name."""

    def __init__(self, environment: Any, settings: EnvSettings) -> None:
        self._settings = settings
        self._behaviors: dict[str, tuple[Hashable, BehaviorSpec]] = {}
        self._roles: dict[Hashable, Role] = {}
        self._has_met_all = False
        self._check_patterns(environment)

    def role(self, agent: Hashable, environment: Any) -> Role:
        """Returns an agent's role. Call it after a reset: before, a game may lack spaces."""
        if not self._has_met_all:
            self._has_met_all = True
            self._check_patterns(environment)
            # In their listed order, so that behaviors are named alike whoever moves first.
            for possible in getattr(environment, "possible_agents", ()):
                with contextlib.suppress(LookupError):  # It gets its spaces when it joins.
                    self._meet(possible, environment)
        return self._meet(agent, environment)

    def _check_patterns(self, environment: Any) -> None:
        names = [str(agent) for agent in getattr(environment, "possible_agents", ())]
        for pattern in self._settings.agents:
            if names and not any(_matches(name, pattern) for name in names):
                raise ConfigError(
                    f"env_settings.agents: {pattern!r} matches no agent. The environment has "
                    f"{', '.join(names)}. Write one of these, or a pattern with * or ?."
                )

    def _meet(self, agent: Hashable, environment: Any) -> Role:
        if agent not in self._roles:
            spec = describe_spaces(
                _space_of(agent, environment, "observation_space"),
                _space_of(agent, environment, "action_space"),
                image_order=self._settings.image_order,
                source=describe_source(environment, self._settings),
            )
            assignment = self._assignment(str(agent))
            behavior = assignment.behavior or self._default_behavior(str(agent), spec)
            first_agent, shared_spec = self._behaviors.setdefault(behavior, (agent, spec))
            if shared_spec != spec:
                raise ConfigError(
                    f"env_settings.agents: {first_agent!r} ({shared_spec.describe()}) and "
                    f"{agent!r} ({spec.describe()}) differ in their spaces, so they cannot share "
                    f"the behavior {behavior!r}. Give each a behavior of its own."
                )
            team = TeamKey(behavior, assignment.team)
            self._roles[agent] = Role(team, assignment.group, shared_spec)
        return self._roles[agent]

    def _assignment(self, name: str) -> AgentAssignment:
        rules = self._settings.agents
        if name in rules:
            return rules[name]
        return next((rules[key] for key in rules if _matches(name, key)), AgentAssignment())

    def _default_behavior(self, name: str, spec: BehaviorSpec) -> str:
        """Returns the name less its number, or all of it if its spaces differ."""
        prefix = _prefix(name)
        for behavior, (_, known_spec) in self._behaviors.items():
            if _prefix(behavior) == prefix and known_spec == spec and self._is_default(behavior):
                return behavior
        return name if prefix in self._behaviors else prefix

    def _is_default(self, behavior: str) -> bool:
        first_agent, _ = self._behaviors[behavior]
        name = str(first_agent)
        return behavior == _prefix(name) or self._assignment(name).behavior is None


def _space_of(agent: Hashable, environment: Any, name: str) -> Any:
    """Returns an agent's space from a method, a dict by agent, or one space for all."""
    source = getattr(environment, name)
    if callable(source):
        return source(agent)
    return source[agent] if isinstance(source, dict) else source


def _prefix(name: str) -> str:
    return _NUMBER_AT_END.sub("", name) or "agent"


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


@attrs.define(eq=False)
class _Agent:
    """One agent of one copy."""

    area: int
    name: Hashable
    id: int
    group_id: int
    team: "_TeamBatch"
    mask_method: Callable[[Hashable], Any] | None
    is_playing: bool = False
    latest: SensorArrays = ()  # its observation, per sensor [1, *shape]
    unpaid_reward: float = 0.0


class _Row(NamedTuple):
    agent: _Agent
    id: int
    observations: tuple[np.ndarray, ...]  # per sensor [1, *shape]
    reward: float
    is_truncated: bool
    mask: np.ndarray | None


class _TeamBatch:
    """Gathers one team's records of an exchange, and converts the actions for them."""

    def __init__(self, spec: BehaviorSpec, observation_space: spaces.Space, behavior: str) -> None:
        self._spec = spec
        self._observations = ObservationReader(observation_space, spec.sensors, f"{behavior}: ")
        self._actions = ActionConverter(spec.actions)
        self.ended: list[_Row] = []
        self.waiting: list[_Row] = []

    def add(self, agent: _Agent, step: AgentStep, reward: float) -> None:
        observations = self._observations.allocate(1)
        if step.has_ended:
            self._observations.write_final(
                observations,
                0,
                step.observation,
                before=agent.latest,
                is_truncated=step.is_truncated,
            )
            rows, mask = self.ended, None
        else:
            try:
                self._observations.write(observations, 0, step.observation)
                rows, mask = self.waiting, self._mask(agent, step)
            except EnvError as error:
                raise EnvError(f"{agent.name}: {error}") from None
        agent.latest = observations
        rows.append(_Row(agent, agent.id, observations, reward, step.is_truncated, mask))

    def _mask(self, agent: _Agent, step: AgentStep) -> np.ndarray | None:
        if not self._spec.actions.branches:
            return None
        mask = find_action_mask(step.observation, step.info)
        if mask is None and agent.mask_method:
            mask = agent.mask_method(agent.name)
        return None if mask is None else convert_action_mask(mask, self._spec.actions)

    def add_walkover(self, agent: _Agent, step: AgentStep) -> None:
        """Adds an end before the first decision. Its observation is left blank."""
        blank = tuple(np.zeros_like(sensor) for sensor in self._observations.allocate(1))
        # An id ends once in an exchange. Those below 0 are free for an agent that ends again.
        has_ended = any(row.agent is agent for row in self.ended)
        agent_id = -len(self.ended) if has_ended else agent.id
        self.ended.append(_Row(agent, agent_id, blank, step.reward, step.is_truncated, None))

    def records(self) -> Records:
        rows = self.ended + self.waiting
        masks = None
        if any(row.mask is not None for row in rows):
            everything = np.ones(self._spec.actions.num_choices, bool)
            masks = np.array([everything if row.mask is None else row.mask for row in rows])
        group_ids = [row.agent.group_id for row in rows]
        sensors = zip(*(row.observations for row in rows), strict=True)
        return Records(
            spec=self._spec,
            num_ended=len(self.ended),
            agent_ids=np.array([row.id for row in rows], np.int64),
            observations=tuple(np.concatenate(sensor) for sensor in sensors),
            rewards=np.array([row.reward for row in rows], np.float32),
            truncated=np.array([row.is_truncated for row in self.ended], bool),
            action_masks=masks,
            group_ids=np.array(group_ids, np.int64) if any(group_ids) else None,
            group_rewards=np.zeros(len(rows), np.float32) if any(group_ids) else None,
            has_stray_ends=False,
        )

    def native_actions(self, actions: Actions) -> Iterator[tuple[_Agent, Any]]:
        agents = (row.agent for row in self.waiting)
        return zip(agents, self._actions.to_native(*actions), strict=True)

    def clear(self) -> None:
        self.ended, self.waiting = [], []
