"""Plays fixed policies for a number of episodes. Every score outside training comes from here."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.envs.kinds import find_kind
from kerasrl.evaluation.scorecard import Scorecard
from kerasrl.experience.outcomes import Referee
from kerasrl.experience.scores import Score, Tally
from kerasrl.experience.trajectories import Episodes
from kerasrl.reporting.summaries import Statistics
from kerasrl.settings import EnvSettings
from kerasrl.spaces.specs import TeamKey

PATIENCE = 100_000
"""The decisions that others may make while no team plays that is waited for."""

MAX_DECISIONS = 512

Collect = Callable[[int], Delivery]
"""Has one worker play on, for about this many decisions at most."""

Progress = Callable[[float], None]
"""Is told the share that is done."""


class _Stretch(NamedTuple):
    """The episodes that count from between two resets. Exchanges compare only within one.

    Attributes:
        seats: How many agents each team has in one game, if the environment tells.
    """

    episodes: Mapping[TeamKey, Episodes]
    seats: Mapping[TeamKey, float]

    def tally(self, keys: list[TeamKey]) -> Tally:
        if not (keys := [key for key in keys if key in self.episodes]):
            return Tally()
        table = Episodes.concatenate([self.episodes[key] for key in keys])
        seats = math.ceil(sum(self.seats.get(key, 0) for key in keys))
        return Tally.of(table, teams=len(keys), agents_per_game=seats)


@attrs.define
class Heat:
    """The episodes that count, of one set of policies. A method given no team takes all.

    Attributes:
        cut: How many were counted before they had ended.
    """

    stretches: list[_Stretch] = attrs.Factory(list)
    cut: int = 0
    statistics: Statistics = attrs.Factory(Statistics)

    def __len__(self) -> int:
        return sum(len(x) for stretch in self.stretches for x in stretch.episodes.values())

    @property
    def teams(self) -> list[TeamKey]:
        return sorted({key for stretch in self.stretches for key in stretch.episodes})

    def episodes(self, *keys: TeamKey) -> Episodes:
        tables = (item for stretch in self.stretches for item in stretch.episodes.items())
        return Episodes.concatenate([x for key, x in tables if key in keys or not keys])

    def tally(self, *keys: TeamKey) -> Tally:
        return sum((stretch.tally([*keys] or self.teams) for stretch in self.stretches), Tally())

    def score(self) -> Score:
        return self.tally().score()

    def game_statistics(self) -> Mapping[str, float]:
        """What the game has reported, by tag."""
        return self.statistics.present_period().summarize("", 0, 0.0, False).scalars

    def sides(self, team: int) -> Iterator[tuple[Episodes, Episodes]]:
        """The episodes of this team and of all others, for each stretch."""
        for stretch in self.stretches:
            table = Episodes.concatenate(list(stretch.episodes.values()))
            yield table[table.teams == team], table[table.teams != team]

    def points(self, team: int, referee: Referee) -> tuple[float, int] | None:
        """The team's share of the points against all others, and of how many games.

        None unless both sides have seen a game decided.
        """
        own, others = [], []
        for one, other in self.sides(team):
            own += [x for x in referee.outcomes(one, other) if np.isfinite(x)]
            others += [x for x in referee.outcomes(other, one) if np.isfinite(x)]
        if not (own and others):
            return None
        return float(1 + np.mean(own) - np.mean(others)) / 2, self.tally().samples


def play_heat(
    reset: Callable[[], Collect],
    game: EnvSettings,
    *,
    is_scored: Callable[[TeamKey], bool],
    episodes: int,
    max_length: int | None,
    heat: Heat | None = None,
    is_first: bool = False,
    counts_walkovers: bool = True,
    on_progress: Progress = lambda share: None,
) -> Heat:
    """Plays until each scored team that appears has `episodes` that count. There may be none.

    Args:
        reset: Resets the game, and seats the policies.
        max_length: A longer episode counts as far as it has come.
        heat: An earlier one of the same policies, to add to.
        is_first: No other policy has played this game, so it holds nothing of theirs.
        counts_walkovers: Whether an episode counts that ends before the agent's first decision.
    """
    heat, counts = Heat() if heat is None else heat, Counter[TeamKey]()
    kind = find_kind(game.env_path)
    warms_up = kind.exports_for_unity and not is_first

    def make_card(key: TeamKey) -> Scorecard | None:
        wanted = episodes - counts[key]
        if wanted <= 0 or not is_scored(key):
            return None
        return Scorecard(
            key, wanted, counts_walkovers=counts_walkovers, warms_up=warms_up, max_length=max_length
        )

    while not counts or min(counts.values()) < episodes:
        cards: dict[TeamKey, Scorecard] = {}
        was_warm = not warms_up
        for delivery in _fill(cards, reset(), make_card, max_length or sys.maxsize):
            for statistic in delivery.statistics if was_warm else ():
                heat.statistics.add(*statistic)
            finished = sum(map(len, cards.values()))
            was_warm = was_warm or (bool(cards) and all(x.is_warm for x in cards.values()))
            teams = max(len(counts.keys() | cards.keys()), 1)
            on_progress((counts.total() + finished) / (episodes * teams))
        counts.update({key: len(card) for key, card in cards.items()})
        if scored := {key: card for key, card in cards.items() if len(card)}:
            # In PettingZoo all agents of an area are in one game. Unity does not tell who is.
            seated = scored.items() if kind.has_named_agents else ()
            seats = {key: card.num_seats / game.num_areas for key, card in seated}
            heat.stretches.append(_Stretch({key: x.episodes for key, x in scored.items()}, seats))
            heat.cut += sum(card.cut for card in scored.values())
        elif not (warms_up and cards):
            break
        warms_up = False  # From here on, what the scene holds is of these policies' making.
    return heat


def _fill(
    cards: dict[TeamKey, Scorecard],
    collect: Collect,
    make_card: Callable[[TeamKey], Scorecard | None],
    max_length: int,
) -> Iterator[Delivery]:
    """Gives each team a card as it appears. Yields each delivery, until all are done."""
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
        yield delivery
        awaited = {key for key, card in cards.items() if not card.is_done}
        waited = 0 if awaited.intersection(active) else waited + sum(delivery.decisions.values())
        if (cards and not awaited and not delivery.new_teams) or waited > PATIENCE:
            return


def _has_played(key: TeamKey, delivery: Delivery) -> bool:
    ended = delivery.episodes.get(key.behavior)
    return key in delivery.decisions or (ended is not None and key.team in ended.teams)
