"""One behavior's past selves, and their ratings."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from kerasrl.acting.orders import TeamOrders, Weights
from kerasrl.experience.scores import Score
from kerasrl.settings import SelfPlaySettings

_PREFIX = "snapshots"
RATING_ERROR = math.sqrt(400 / math.log(10) / 2)
"""How far luck moves a rating. Between equals, Elo's settles at a variance of 200 K / ln 10."""


@attrs.define(eq=False)
class Rating:
    """Kept apart from the weights, so that waiting for a game's result holds no snapshot alive."""

    elo: float


@attrs.frozen(eq=False)
class Snapshot:
    weights: Weights
    normalizer: Weights
    rating: Rating

    def orders(self) -> TeamOrders:
        return TeamOrders(weights=self.weights, normalizer=self.normalizer, record=False)


def rate(player: Rating, opponent: Rating, result: float) -> None:
    """Elo's update with K = 1. `result` is 1 for a win, 0.5 for a draw and 0 for a loss."""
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
        return Score(self.rating.elo, RATING_ERROR, self.games, self.games)

    def take_snapshot(self, latest: TeamOrders) -> None:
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
