"""A heat: fixed policies play a number of episodes, in a game that others have played before."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.evaluation.estimates import Estimate, estimate_mean
from kerasrl.evaluation.scorecard import Scorecard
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
        shares_games: Whether several of the agents may be in one game, and so share their luck.
    """

    stretches: Sequence[Episodes] = ()
    teams: frozenset[TeamKey] = frozenset()
    cut: int = 0
    shares_games: bool = False

    def __len__(self) -> int:
        return sum(map(len, self.stretches))

    def __add__(self, other: "Heat") -> "Heat":
        return Heat(
            [*self.stretches, *other.stretches],
            self.teams | other.teams,
            self.cut + other.cut,
            self.shares_games or other.shares_games,
        )

    @property
    def episodes(self) -> Episodes:
        return Episodes.concatenate(self.stretches)

    def score(self) -> Estimate:
        """Own plus group reward per episode, as training scores it.

        Only the members that finish with their group have seen all of its reward, so they stand
        for the rest. Agents that may share a game, and began together, are one sample.
        """
        episodes = self.episodes
        finishers = episodes.in_group & episodes.ended_group
        weight = len(episodes) / max(finishers.sum(), 1)
        values = episodes.rewards + weight * finishers * episodes.group_rewards
        if not (self.shares_games or len(self.teams) > 1):
            return estimate_mean(values)
        count = len(self.stretches)
        starts = [x.first_exchanges * count + index for index, x in enumerate(self.stretches)]
        return estimate_mean(values, np.concatenate(starts))

    def points(self, team: int) -> tuple[float, int] | None:
        """The team's share of the points against all others, and of how many games.

        An agent wins or loses by the sign of its last reward, as in self-play. Both sides are
        heard, so a penalty for all is a draw. None unless both have finished a game.
        """
        shares, games = [], []
        for is_own in True, False:
            parts = [x[x.ended_group & ((x.teams == team) == is_own)] for x in self.stretches]
            signs = np.sign(np.concatenate([part.last_rewards for part in parts]))
            if not len(signs):
                return None
            shares.append((1 + signs.mean() * (1 if is_own else -1)) / 2)
            games.append(sum(map(_count_games if self.shares_games else len, parts)))
        return float(np.mean(shares)), min(games)


def play_heat(
    reset: Callable[[], Collect],
    *,
    kind: EnvKind,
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
        if scored := {key: card for key, card in cards.items() if len(card)}:
            table = Episodes.concatenate([card.episodes for card in scored.values()])
            shares_games = kind.has_named_agents or bool(table.in_group.any())
            cut = sum(card.cut for card in scored.values())
            heat += Heat([table], frozenset(scored), cut, shares_games)
        elif not (warms_up and cards):
            break
        warms_up = False  # From here on, what the scene holds is of these policies' making.
    return heat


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


def _count_games(episodes: Episodes) -> int:
    """Agents that ended together with the same result are taken for teammates."""
    results = np.sign(episodes.last_rewards).tolist()
    return len(set(zip(episodes.last_exchanges.tolist(), results, strict=True)))
