"""Decides the behavior, team and group of each PettingZoo agent."""

import contextlib
import re
from collections.abc import Hashable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from kerasrl.envs.python.wrapping import describe_source
from kerasrl.errors import ConfigError
from kerasrl.settings import AgentAssignment, EnvSettings
from kerasrl.spaces.describing import describe_spaces
from kerasrl.spaces.specs import BehaviorSpec, TeamKey

_NUMBER_AT_END = re.compile(r"[\W_]*\d+\Z")


class Role(NamedTuple):
    team: TeamKey
    group: int  # 0 for none
    spec: BehaviorSpec


class Assignments:
    """Meets the `possible_agents` after the first reset, and any others as they appear."""

    def __init__(self, environment: Any, settings: EnvSettings) -> None:
        self._settings = settings
        self._behaviors: dict[str, tuple[Hashable, BehaviorSpec]] = {}
        self._roles: dict[Hashable, Role] = {}
        self._has_met_all = False
        self._check_patterns(environment)

    def role(self, agent: Hashable, environment: Any) -> Role:
        """Call it only after a reset, before which a game may have no spaces."""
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
                space_of(agent, environment, "observation_space"),
                space_of(agent, environment, "action_space"),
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
        """The name less its number. An agent whose spaces differ lends its whole name."""
        prefix = _prefix(name)
        for behavior, (_, known_spec) in self._behaviors.items():
            if _prefix(behavior) == prefix and known_spec == spec and self._is_default(behavior):
                return behavior
        return name if prefix in self._behaviors else prefix

    def _is_default(self, behavior: str) -> bool:
        first_agent, _ = self._behaviors[behavior]
        name = str(first_agent)
        return behavior == _prefix(name) or self._assignment(name).behavior is None


def space_of(agent: Hashable, environment: Any, name: str) -> Any:
    """Some games set one space for all, or a dict by agent, in the place of the method."""
    source = getattr(environment, name)
    if callable(source):
        return source(agent)
    return source[agent] if isinstance(source, dict) else source


def _prefix(name: str) -> str:
    return _NUMBER_AT_END.sub("", name) or "agent"


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
