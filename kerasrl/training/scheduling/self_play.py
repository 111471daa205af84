"""Self-play: one team learns at a time, and the others play with present or past weights."""

import logging
from collections.abc import Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from kerasrl.acting.orders import TeamOrders
from kerasrl.spaces.specs import TeamKey
from kerasrl.training.scheduling.league import League, Rating

logger = logging.getLogger(__name__)


class Contestant(Protocol):
    """What self-play needs of a trainer."""

    @property
    def is_training(self) -> bool: ...

    def team_orders(self) -> TeamOrders: ...


class SelfPlay:
    """Coordinates all behaviors that have `self_play`, whether they share a team or a name."""

    def __init__(self, seed: int) -> None:
        self.leagues: dict[str, League] = {}
        self.learning_team: int | None = None
        self._trainers: dict[str, Contestant] = {}
        self._keys: list[TeamKey] = []
        self._rng = np.random.default_rng(seed)
        self._steps_as_learner: dict[str, int] = {}  # by behavior, since the last team change
        self._idle_steps = 0  # opponents' decisions since the learning team last decided

    def add_behavior(self, name: str, trainer: Contestant, league: League) -> None:
        self._trainers[name], self.leagues[name] = trainer, league

    def add_team(self, key: TeamKey) -> None:
        league = self.leagues[key.behavior]
        if not league.snapshots:
            league.take_snapshot(self._trainers[key.behavior].team_orders())
        self._keys.append(key)
        if self.learning_team is None:
            self.learning_team = key.team

    def teams_of(self, behavior: str) -> list[int]:
        """Empty if it is not in self-play."""
        return sorted(key.team for key in self._keys if key.behavior == behavior)

    def is_opponent(self, key: TeamKey) -> bool:
        return key.behavior in self.leagues and key.team != self.learning_team

    def opponent_orders(self, key: TeamKey) -> TeamOrders:
        if snapshot := self.leagues[key.behavior].opponents.get(key.team):
            return snapshot.orders()
        return attrs.evolve(self._trainers[key.behavior].team_orders(), record=False)

    def opponents(self) -> dict[str, Rating]:
        """Whom each behavior is rated against: an opponent of its own name, if it has one."""
        teams = self._opposing_teams()
        rivals = {
            name: min(teams, key=lambda key: key.behavior != name)
            for name in (self.leagues if teams else ())
        }
        return {name: self.leagues[x.behavior].rating_of(x.team) for name, x in rivals.items()}

    def decisions_until_change(self) -> int | None:
        """How long a worker may play before a swap, a snapshot or a team change could be due."""
        swapping = [self.leagues[key.behavior] for key in self._opposing_teams()]
        limits = [league.settings.swap_steps + 1 - league.opponent_steps for league in swapping]
        # Steps come in late, by whole segments, so counting these down would only make rounds tiny.
        limits += [
            min(x.settings.save_steps, x.settings.team_change) for x in self.leagues.values()
        ]
        return min(limits, default=None)

    def count(self, steps: Mapping[str, int], decisions: Mapping[TeamKey, int]) -> None:
        """Takes one delivery's steps learned from, by behavior, and its decisions."""
        for key in filter(self.is_opponent, decisions):
            self.leagues[key.behavior].opponent_steps += decisions[key]
            self._idle_steps += decisions[key]
        if any(key.behavior in self.leagues and not self.is_opponent(key) for key in decisions):
            self._idle_steps = 0
        for name in steps.keys() & self.leagues.keys():
            self.leagues[name].steps_since_snapshot += steps[name]
            self._steps_as_learner[name] = self._steps_as_learner.get(name, 0) + steps[name]

    def advance(self) -> bool:
        """Takes the snapshots and makes the swaps that are due. True if another team now learns."""
        for name, league in self.leagues.items():
            if league.steps_since_snapshot > league.settings.save_steps:
                league.take_snapshot(self._trainers[name].team_orders())
        has_changed = self._is_change_due() and self._change_team()
        for name, league in self.leagues.items():
            if has_changed or league.opponent_steps > league.settings.swap_steps:
                teams = [key.team for key in self._opposing_teams() if key.behavior == name]
                league.swap(teams, self._rng)
        return has_changed

    def save(self) -> dict[str, Any]:
        return {
            "learning_team": self.learning_team,
            "steps_as_learner": dict(self._steps_as_learner),
            "idle_steps": self._idle_steps,
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.learning_team = saved["learning_team"]
        self._steps_as_learner = dict(saved["steps_as_learner"])
        self._idle_steps = saved["idle_steps"]
        self._rng.bit_generator.state = saved["rng"]

    def _opposing_teams(self) -> list[TeamKey]:
        return [key for key in self._keys if self.is_opponent(key)]

    def _is_change_due(self) -> bool:
        learners = [self._trainers[key.behavior] for key in self._keys if not self.is_opponent(key)]
        if learners and not any(trainer.is_training for trainer in learners):
            return True
        # A learning team that has left the game must not hold up the others for ever.
        return any(
            max(self._steps_as_learner.get(name, 0), self._idle_steps) > league.settings.team_change
            for name, league in self.leagues.items()
        )

    def _change_team(self) -> bool:
        """Passes the turn to the next team that has something left to learn."""
        self._steps_as_learner, self._idle_steps = {}, 0
        current = self.learning_team or 0
        others = {key.team for key in self._keys if self._trainers[key.behavior].is_training}
        others.discard(current)
        if others:
            self.learning_team = min(others, key=lambda team: (team < current, team))
            logger.debug("Team %d learns now.", self.learning_team)
        return bool(others)
