"""Self-play: one team learns at a time, and the others play with rated snapshots."""

import logging
import math
from collections.abc import Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from kerasrl.data.scores import Score
from kerasrl.data.specs import TeamKey
from kerasrl.rollout.requests import TeamRequest, Weights
from kerasrl.settings import SelfPlaySettings

logger = logging.getLogger(__name__)

_PREFIX = "snapshots"
RATING_ERROR = math.sqrt(400 / math.log(10) / 2)
"""How far luck moves a rating. Between equals, Elo's settles at a variance of 200 K / ln 10."""


@attrs.define(eq=False)
class Rating:
    """An ELO, apart from its weights so that an unfinished game keeps no snapshot alive."""

    elo: float


@attrs.frozen(eq=False)
class Snapshot:
    weights: Weights
    normalizer: Weights
    rating: Rating

    def request(self) -> TeamRequest:
        return TeamRequest(weights=self.weights, normalizer=self.normalizer, record=False)


def rate(player: Rating, opponent: Rating, result: float) -> None:
    """Applies Elo's update with K = 1. `result` is 1 for a win, 0.5 for a draw and 0 for a loss."""
    change = result - 1 / (1 + 10 ** ((opponent.elo - player.elo) / 400))
    if player is not opponent:
        player.elo += change
        opponent.elo -= change


class League:
    """A window of snapshots, and who plays for each team that is not learning.

    Attributes:
        rating: Of the latest policy.
        games: How many results that rests on.
        opponents: By team. A team that is missing gets the latest policy.
        opponent_steps: Decisions of those teams since they last got new opponents.
    """

    def __init__(self, settings: SelfPlaySettings) -> None:
        self.settings = settings
        self.rating = Rating(settings.initial_elo)
        self.games = 0
        self.snapshots: list[Snapshot] = []
        self.opponents: dict[int, Snapshot] = {}
        self.steps_since_snapshot = 0
        self.opponent_steps = 0

    def add_result(self, opponent: Rating, result: float) -> None:
        rate(self.rating, opponent, result)
        self.games += opponent is not self.rating

    def score(self) -> Score:
        return Score(self.rating.elo, RATING_ERROR, max(self.games, 1), self.games)

    def take_snapshot(self, latest: TeamRequest) -> None:
        snapshot = Snapshot(latest.weights, latest.normalizer, Rating(self.rating.elo))
        self.snapshots = [*self.snapshots, snapshot][-self.settings.window :]
        self.steps_since_snapshot = 0

    def swap(self, teams: list[int], rng: np.random.Generator) -> None:
        """Draws who plays for each of these teams."""
        self.opponents = {
            team: self.snapshots[rng.integers(len(self.snapshots))]
            for team in teams
            if rng.random() >= self.settings.play_against_latest_model_ratio
        }
        self.opponent_steps = 0

    def rating_of(self, team: int) -> Rating:
        return self.opponents[team].rating if team in self.opponents else self.rating

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        # An opponent may have left the window, and still be playing.
        kept = list(dict.fromkeys([*self.opponents.values(), *self.snapshots]))
        counters = {
            "elo": self.rating.elo,
            "games": self.games,
            "ratings": [snapshot.rating.elo for snapshot in kept],
            "window": [kept.index(snapshot) for snapshot in self.snapshots],
            "opponents": {str(team): kept.index(each) for team, each in self.opponents.items()},
            "steps_since_snapshot": self.steps_since_snapshot,
            "ghost_steps": self.opponent_steps,
        }
        arrays = {
            f"{_PREFIX}/{index}/{part}/{name}": array
            for index, snapshot in enumerate(kept)
            for part, values in (("weights", snapshot.weights), ("normalizer", snapshot.normalizer))
            for name, array in values.arrays.items()
        }
        return counters, arrays

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        def read(index: int, part: str) -> Weights:
            prefix = f"{_PREFIX}/{index}/{part}/"
            names = [name for name in arrays if name.startswith(prefix)]
            return Weights({name.removeprefix(prefix): np.array(arrays[name]) for name in names})

        kept = [
            Snapshot(read(index, "weights"), read(index, "normalizer"), Rating(elo))
            for index, elo in enumerate(counters["ratings"])
        ]
        self.rating.elo, self.games = counters["elo"], counters.get("games", 0)
        self.snapshots = [kept[index] for index in counters["window"]][-self.settings.window :]
        self.opponents = {int(team): kept[index] for team, index in counters["opponents"].items()}
        self.steps_since_snapshot = counters["steps_since_snapshot"]
        self.opponent_steps = counters["ghost_steps"]


class SelfPlayTrainer(Protocol):
    """What self-play needs of a trainer."""

    @property
    def is_training(self) -> bool: ...

    def team_request(self) -> TeamRequest: ...


class SelfPlay:
    """Coordinates all behaviors that have `self_play`, whether they share a team or a name."""

    def __init__(self, seed: int) -> None:
        self.leagues: dict[str, League] = {}
        self.learning_team: int | None = None
        self._trainers: dict[str, SelfPlayTrainer] = {}
        self._keys: list[TeamKey] = []
        self._rng = np.random.default_rng(seed)
        self._steps_as_learner: dict[str, int] = {}  # by behavior, since the last team change
        self._idle_steps = 0  # opponents' decisions since the learning team last decided

    def add_behavior(self, name: str, trainer: SelfPlayTrainer, league: League) -> None:
        self._trainers[name], self.leagues[name] = trainer, league

    def add_team(self, key: TeamKey) -> None:
        league = self.leagues[key.behavior]
        if not league.snapshots:
            league.take_snapshot(self._trainers[key.behavior].team_request())
        self._keys.append(key)
        if self.learning_team is None:
            self.learning_team = key.team

    def teams_of(self, behavior: str) -> list[int]:
        """Returns a behavior's team ids, or none if it is not in self-play."""
        return sorted(key.team for key in self._keys if key.behavior == behavior)

    def is_opponent(self, key: TeamKey) -> bool:
        return key.behavior in self.leagues and key.team != self.learning_team

    def opponent_request(self, key: TeamKey) -> TeamRequest:
        if snapshot := self.leagues[key.behavior].opponents.get(key.team):
            return snapshot.request()
        return attrs.evolve(self._trainers[key.behavior].team_request(), record=False)

    def opponents(self) -> dict[str, Rating]:
        """Returns whom each behavior is rated against: an opponent of its own name, if any."""
        teams = self._opposing_teams()
        rivals = {
            name: min(teams, key=lambda key: key.behavior != name)
            for name in (self.leagues if teams else ())
        }
        return {name: self.leagues[x.behavior].rating_of(x.team) for name, x in rivals.items()}

    def decisions_until_change(self) -> int | None:
        """Returns how long a worker may play before a swap, snapshot or team change can be due."""
        swapping = [self.leagues[key.behavior] for key in self._opposing_teams()]
        limits = [league.settings.swap_steps + 1 - league.opponent_steps for league in swapping]
        # Steps come in late, by whole segments, so counting these down would only make rounds tiny.
        limits += [
            min(x.settings.save_steps, x.settings.team_change) for x in self.leagues.values()
        ]
        return min(limits, default=None)

    def count(self, steps: Mapping[str, int], decisions: Mapping[TeamKey, int]) -> None:
        """Counts one rollout's steps learned from, by behavior, and its decisions."""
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
                league.take_snapshot(self._trainers[name].team_request())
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
