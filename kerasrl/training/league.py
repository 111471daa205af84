"""One behavior's past selves, and their ratings."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from kerasrl.acting.orders import TeamOrders, Weights
from kerasrl.settings import SelfPlaySettings

_PREFIX = "snapshots"


@attrs.define(eq=False)
class Player:
    """Something with a rating: a snapshot or, without `orders`, the policy that is learning."""

    elo: float
    orders: TeamOrders | None = None


def rate(player: Player, opponent: Player, result: float) -> None:
    """Elo's update with K = 1. `result` is 1 for a win, 0.5 for a draw and 0 for a loss."""
    change = result - 1 / (1 + 10 ** ((opponent.elo - player.elo) / 400))
    if player is not opponent:
        player.elo += change
        opponent.elo -= change


class League:
    """The latest policy, a window of snapshots, and who plays for each team that is not learning.

    Attributes:
        opponents: By team. A team that is missing gets the latest policy.
        ghost_steps: Decisions of those teams since they last got new opponents.
    """

    def __init__(self, settings: SelfPlaySettings) -> None:
        self.settings = settings
        self.latest = Player(settings.initial_elo)
        self.snapshots: list[Player] = []
        self.opponents: dict[int, Player] = {}
        self.steps_since_snapshot = 0
        self.ghost_steps = 0

    def take_snapshot(self, orders: TeamOrders) -> None:
        frozen = TeamOrders(weights=orders.weights, normalizer=orders.normalizer, record=False)
        self.snapshots = [*self.snapshots, Player(self.latest.elo, frozen)][-self.settings.window :]
        self.steps_since_snapshot = 0

    def draw_opponent(self, rng: np.random.Generator) -> Player:
        if rng.random() < self.settings.play_against_latest_model_ratio:
            return self.latest
        return self.snapshots[rng.integers(len(self.snapshots))]

    def save(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        # An opponent may have left the window, and still be playing.
        playing = [player for player in self.opponents.values() if player.orders]
        players = list(dict.fromkeys([*playing, *self.snapshots]))
        counters = {
            "elo": self.latest.elo,
            "ratings": [player.elo for player in players],
            "window": [players.index(player) for player in self.snapshots],
            "opponents": {
                str(team): players.index(player)
                for team, player in self.opponents.items()
                if player.orders
            },
            "steps_since_snapshot": self.steps_since_snapshot,
            "ghost_steps": self.ghost_steps,
        }
        arrays = {
            f"{_PREFIX}/{index}/{part}/{name}": array
            for index, player in enumerate(players)
            for part in ("weights", "normalizer")
            for name, array in getattr(player.orders, part).arrays.items()
        }
        return counters, arrays

    def restore(self, counters: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        def read(index: int, part: str) -> Weights:
            prefix = f"{_PREFIX}/{index}/{part}/"
            names = [name for name in arrays if name.startswith(prefix)]
            return Weights({name.removeprefix(prefix): np.array(arrays[name]) for name in names})

        players = [
            Player(
                elo,
                TeamOrders(
                    weights=read(i, "weights"), normalizer=read(i, "normalizer"), record=False
                ),
            )
            for i, elo in enumerate(counters["ratings"])
        ]
        self.latest.elo = counters["elo"]
        self.snapshots = [players[index] for index in counters["window"]][-self.settings.window :]
        self.opponents = {int(team): players[i] for team, i in counters["opponents"].items()}
        self.steps_since_snapshot = counters["steps_since_snapshot"]
        self.ghost_steps = counters["ghost_steps"]
