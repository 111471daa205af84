"""A heat: fixed policies play a number of episodes, in a game that others have played before."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.evaluation.scorecard import Scorecard
from kerasrl.experience.scores import Score, estimate_mean
from kerasrl.experience.trajectories import Episodes
from kerasrl.settings.env_kinds import EnvKind
from kerasrl.spaces.specs import TeamKey

PATIENCE = 100_000
"""The decisions that others may make while no team plays that is waited for."""

MAX_DECISIONS = 512

Collect = Callable[[int], Delivery]
"""Has one worker play on, for about this many decisions at most."""


@attrs.frozen
class Heat:
    """The episodes that count. Adding two heats pools them.

    Attributes:
        stretches: A table for each reset of the game, since exchanges compare only within one.
        cut: How many were counted before they had ended.
        players: How many of these may be in one game, and so share their luck. A player is a
            group, or an agent that has none.
    """

    stretches: Sequence[Episodes] = ()
    cut: int = 0
    players: int = 1

    def __len__(self) -> int:
        return sum(map(len, self.stretches))

    def __add__(self, other: "Heat") -> "Heat":
        stretches = [*self.stretches, *other.stretches]
        return Heat(stretches, self.cut + other.cut, max(self.players, other.players))

    @property
    def episodes(self) -> Episodes:
        return Episodes.concatenate(self.stretches)

    def score(self) -> Score:
        """Own plus group reward per episode, as training scores it.

        Only the members that finish with their group have seen all of its reward, so they stand
        for the rest. The error assumes the worst of a game's players: that they always fare alike.
        """
        episodes = self.episodes
        finishers = episodes.in_group & episodes.ended_group
        weight = len(episodes) / max(finishers.sum(), 1)
        values = episodes.rewards + weight * finishers * episodes.group_rewards
        mean, error, samples, _ = estimate_mean(values, self._samples())
        return Score(
            mean, error * math.sqrt(self.players), math.ceil(samples / self.players), len(self)
        )

    def points(self, team: int) -> tuple[float, int] | None:
        """The team's share of the points against all others, and of how many games.

        An agent wins or loses by the sign of its last reward, as in self-play. Both sides are
        heard, so a penalty for all is a draw. None unless both have finished a game.
        """
        episodes = self.episodes
        signs, is_own = np.sign(episodes.last_rewards), episodes.teams == team
        own, others = (signs[episodes.ended_group & side] for side in (is_own, ~is_own))
        if not (len(own) and len(others)):
            return None
        samples = len(np.unique(self._samples()[episodes.ended_group]))
        return float(2 + own.mean() - others.mean()) / 4, math.ceil(samples / self.players)

    def _samples(self) -> np.ndarray:
        """A number for each episode, which the members of a group share if they began together."""
        episodes, sizes = self.episodes, list(map(len, self.stretches))
        stretches = np.repeat(np.arange(len(sizes)), sizes)
        loners = np.where(episodes.groups == 0, np.arange(len(episodes)), -1)
        keys = np.stack([stretches, episodes.first_exchanges, episodes.groups, loners], axis=1)
        return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def play_heat(
    reset: Callable[[], Collect],
    *,
    kind: EnvKind,
    num_areas: int,
    is_scored: Callable[[TeamKey], bool],
    episodes: int,
    max_length: int,
    is_first: bool = False,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Heat:
    """Plays until each scored team that appears has `episodes` that count. There may be none.

    Args:
        reset: Resets the game, and seats the policies.
        is_first: No other policy has played this game, so it holds nothing of theirs.
    """
    heat, counts = Heat(), Counter[TeamKey]()
    warms_up = kind.exports_for_unity and not is_first

    def make_card(key: TeamKey) -> Scorecard | None:
        wanted = episodes - counts[key]
        if wanted <= 0 or not is_scored(key):
            return None
        return Scorecard(key, wanted, warms_up=warms_up, max_length=max_length)

    while not counts or min(counts.values()) < episodes:
        cards: dict[TeamKey, Scorecard] = {}
        for _ in _fill(cards, reset(), make_card, max_length):
            finished = counts.total() + sum(map(len, cards.values()))
            on_progress(finished / (episodes * max(len(counts.keys() | cards.keys()), 1)))
        counts.update({key: len(card) for key, card in cards.items()})
        if scored := [card for card in cards.values() if len(card)]:
            heat += _stretch(scored, kind, num_areas)
        elif not (warms_up and cards):
            break
        warms_up = False  # From here on, what the scene holds is of these policies' making.
    return heat


def _stretch(cards: Sequence[Scorecard], kind: EnvKind, num_areas: int) -> Heat:
    table = Episodes.concatenate([card.episodes for card in cards])
    cut = sum(card.cut for card in cards)
    if kind.exports_for_unity or kind.has_one_behavior:
        return Heat([table], cut, players=len(cards))  # Unity does not tell who shares an area.
    # In PettingZoo all agents of an area are in one game, in a group or not.
    ungrouped = attrs.evolve(table, groups=np.zeros_like(table.groups))
    return Heat([ungrouped], cut, math.ceil(sum(card.num_seats for card in cards) / num_areas))


def _fill(
    cards: dict[TeamKey, Scorecard],
    collect: Collect,
    make_card: Callable[[TeamKey], Scorecard | None],
    max_length: int,
) -> Iterator[None]:
    """Gives each team a card as it appears. Yields after each delivery, until all are done."""
    waited = longest = 0
    while True:
        delivery = collect(min(MAX_DECISIONS, max_length - longest))  # So that none runs over.
        lengths = (x.lengths for x in delivery.under_way.values())
        longest = max((int(x[x < max_length].max(initial=0)) for x in lengths), default=0)
        active = [key for key in delivery.under_way if _has_played(key, delivery)]
        for key in active:
            if key not in cards and (new := make_card(key)) is not None:
                cards[key] = new
        for card in cards.values():
            card.add(delivery)
        yield
        awaited = {key for key, card in cards.items() if not card.is_done}
        waited = 0 if awaited.intersection(active) else waited + sum(delivery.decisions.values())
        if (cards and not awaited and not delivery.new_teams) or waited > PATIENCE:
            return


def _has_played(key: TeamKey, delivery: Delivery) -> bool:
    ended = delivery.episodes.get(key.behavior)
    return key in delivery.decisions or (ended is not None and key.team in ended.teams)
