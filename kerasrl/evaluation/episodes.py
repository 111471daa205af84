"""Plays fixed policies for a number of episodes, and chooses which episodes count.

Taking the first N episodes to end would favor short ones. So whether an episode counts is settled
when it begins, every counted episode is played out, and each agent gets an equal share of the N.
"""

import math
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from kerasrl.data.scores import OutcomeTracker, Score, Tally
from kerasrl.data.specs import TeamKey
from kerasrl.data.trajectories import Episodes
from kerasrl.envs.kinds import find_kind
from kerasrl.rollout.requests import Rollout
from kerasrl.settings import EnvSettings
from kerasrl.system.statistics import Statistics

PATIENCE = 100_000
"""How many decisions other teams may make before a silent team is given up."""

MAX_DECISIONS = 512

Collect = Callable[[int], Rollout]
"""Has one worker play on, for about this many decisions at most."""

Progress = Callable[[float], None]
"""Takes the share of the work that is done."""


@attrs.define(eq=False)
class _Seat:
    """One agent's place in the game. It outlives the id of an agent that is respawned."""

    index: int
    agent: int
    is_warming_up: bool  # its current episode may have begun under another model
    counted: int = 0
    is_playing: bool = True
    is_counting: bool = False  # its current episode


class CountedEpisodes:
    """One team's counted episodes, however one worker's play was divided into rollouts.

    Args:
        counts_walkovers: Whether an episode counts that ends before the agent's first decision.
        warms_up: Each agent's first episode does not count. A Unity scene that is told to reset
            often leaves its ball or its board as the model before had left them.
        max_length: An episode counts as far as it has come, once it is seen to be this long.

    Attributes:
        cut: How many episodes were counted so.
        is_stuck: Every agent is in such an episode, so only a reset can bring more.
    """

    def __init__(
        self,
        key: TeamKey,
        wanted: int,
        *,
        counts_walkovers: bool = True,
        warms_up: bool = False,
        max_length: int | None = None,
    ) -> None:
        self.cut = 0
        self.is_stuck = False
        self._warms_up = warms_up
        self._max_length = max_length
        self._key = key
        self._wanted = wanted
        self._counts_walkovers = counts_walkovers
        self._parts: list[Episodes] = []
        self._begun = self._finished = 0  # of the episodes that count
        self._latest_beginning = 0  # an exchange
        self._seats: dict[int, _Seat] = {}  # by agent, in the order in which they were vacated

    def __len__(self) -> int:
        return self._finished

    @property
    def num_seats(self) -> int:
        """The most agents that have played at once."""
        return len(self._seats)

    @property
    def is_warm(self) -> bool:
        """Whether no agent is in an episode that another model may have begun."""
        return not (self._warms_up and any(x.is_warming_up for x in self._seats.values()))

    @property
    def is_done(self) -> bool:
        return self._finished >= self._wanted or self.is_stuck

    @property
    def episodes(self) -> Episodes:
        """The episodes that count, in the order in which they ended. There must be one."""
        return Episodes.concatenate(self._parts)

    def add(self, rollout: Rollout) -> None:
        """Goes through the team's beginnings and ends in the order in which they happened."""
        under_way = rollout.under_way.get(self._key)
        if under_way is None:
            return
        ended = rollout.episodes.get(self._key.behavior) or under_way[:0]
        is_own = ended.teams == self._key.team
        beginners = self._new_beginners(ended[is_own & (ended.lengths > 0)], under_way)
        counts = np.zeros(len(ended), bool)
        for row in np.flatnonzero(is_own):
            while beginners and beginners[0][0] < ended.last_exchanges[row]:
                self._begin(beginners.popleft()[1])
            agent = int(ended.agents[row])
            if ended.lengths[row] == 0:
                if not self._counts_walkovers:
                    continue
                self._begin([agent])
            counts[row] = self._end(agent)
        for _, agents in beginners:
            self._begin(agents)
        if counts.any():
            self._parts.append(ended[counts])
        if self._max_length:
            is_endless = (under_way.lengths >= self._max_length) | under_way.truncated
            self._cut(under_way[is_endless])
            # An agent whose episode has just ended is not under way yet.
            self.is_stuck = bool(len(under_way) and is_endless.all() and not is_own.any())

    def _cut(self, endless: Episodes) -> None:
        seats = [self._seats[agent] for agent in endless.agents.tolist()]
        counts = np.array([seat.is_counting for seat in seats], bool)
        for seat in seats:
            seat.is_counting = seat.is_warming_up = False
        if counts.any():
            # No member of a group knows more of its reward than these do.
            self._parts.append(attrs.evolve(endless, ended_group=counts)[counts])
            self._finished += int(counts.sum())
            self.cut += int(counts.sum())

    def _new_beginners(self, *tables: Episodes) -> deque[tuple[int, list[int]]]:
        """Returns each new exchange in which episodes began, with the agents that began them."""
        episodes = Episodes.concatenate(tables)
        rows = np.flatnonzero(episodes.first_exchanges > self._latest_beginning)
        beginners: dict[int, list[int]] = {}
        for row in rows[episodes.beginnings[rows].argsort()]:
            self._latest_beginning = exchange = int(episodes.first_exchanges[row])
            beginners.setdefault(exchange, []).append(int(episodes.agents[row]))
        return deque(beginners.items())

    def _begin(self, agents: Sequence[int]) -> None:
        for agent in agents:
            if agent in self._seats:
                self._seats[agent].is_playing = True
        seats = [self._seats.get(agent) or self._seat_newcomer(agent) for agent in agents]
        is_warm = self.is_warm
        for seat in sorted(seats, key=self._owed, reverse=True):
            if seat.is_warming_up:
                continue
            if seat.is_counting:
                continue  # It was silent for so long that the worker took it for a new agent.
            # With nothing counted under way, the seats that are still owed may never fill again.
            is_stalled = self._begun == self._finished and is_warm
            if self._begun < self._wanted and (self._owed(seat) > 0 or is_stalled):
                seat.is_counting = True
                seat.counted += 1
                self._begun += 1

    def _end(self, agent: int) -> bool:
        """Ends an agent's episode, and returns whether it counts."""
        self._seats[agent] = seat = self._seats.pop(agent)
        counts, seat.is_counting, seat.is_playing = seat.is_counting, False, False
        seat.is_warming_up = False
        self._finished += counts
        return counts

    def _seat_newcomer(self, agent: int) -> _Seat:
        seat = next((seat for seat in self._seats.values() if not seat.is_playing), None)
        if seat:
            del self._seats[seat.agent]
            seat.agent, seat.is_playing = agent, True
        else:
            seat = _Seat(len(self._seats), agent, self._warms_up)
        self._seats[agent] = seat
        return seat

    def _owed(self, seat: _Seat) -> int:
        share, remainder = divmod(self._wanted, len(self._seats))
        return share + (seat.index < remainder) - seat.counted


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
class EvaluationRun:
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
        """Returns what the game has reported, by tag."""
        return self.statistics.present_period().summarize("", 0, 0.0, False).scalars

    def sides(self, team: int) -> Iterator[tuple[Episodes, Episodes]]:
        """Yields the episodes of this team and of all others, for each stretch."""
        for stretch in self.stretches:
            table = Episodes.concatenate(list(stretch.episodes.values()))
            yield table[table.teams == team], table[table.teams != team]

    def points(self, team: int, tracker: OutcomeTracker) -> tuple[float, int] | None:
        """Returns the team's share of the points against all others, and the count of games.

        None unless both sides have seen a game decided.
        """
        own, others = [], []
        for one, other in self.sides(team):
            own += [x for x in tracker.outcomes(one, other) if np.isfinite(x)]
            others += [x for x in tracker.outcomes(other, one) if np.isfinite(x)]
        if not (own and others):
            return None
        return float(1 + np.mean(own) - np.mean(others)) / 2, self.tally().samples


def play_evaluation(
    reset: Callable[[], Collect],
    game: EnvSettings,
    *,
    is_scored: Callable[[TeamKey], bool],
    episodes: int,
    max_length: int | None,
    evaluation: EvaluationRun | None = None,
    is_first: bool = False,
    counts_walkovers: bool = True,
    on_progress: Progress = lambda share: None,
) -> EvaluationRun:
    """Plays until each scored team that appears has `episodes` that count. There may be none.

    Args:
        reset: Resets the game, and seats the policies.
        max_length: A longer episode counts as far as it has come.
        evaluation: An earlier one of the same policies, to add to.
        is_first: No other policy has played this game, so it holds nothing of theirs.
        counts_walkovers: Whether an episode counts that ends before the agent's first decision.
    """
    evaluation = EvaluationRun() if evaluation is None else evaluation
    kind, counts = find_kind(game.env_path), Counter[TeamKey]()
    warms_up = kind.exports_for_unity and not is_first

    def make_counter(key: TeamKey) -> CountedEpisodes | None:
        wanted = episodes - counts[key]
        if wanted <= 0 or not is_scored(key):
            return None
        return CountedEpisodes(
            key, wanted, counts_walkovers=counts_walkovers, warms_up=warms_up, max_length=max_length
        )

    while not counts or min(counts.values()) < episodes:
        counters: dict[TeamKey, CountedEpisodes] = {}
        was_warm = not warms_up
        for rollout in _play_until_counted(
            counters, reset(), make_counter, max_length or sys.maxsize
        ):
            for statistic in rollout.statistics if was_warm else ():
                evaluation.statistics.add(*statistic)
            finished = sum(map(len, counters.values()))
            was_warm = was_warm or (bool(counters) and all(x.is_warm for x in counters.values()))
            teams = max(len(counts.keys() | counters.keys()), 1)
            on_progress((counts.total() + finished) / (episodes * teams))
        counts.update({key: len(counter) for key, counter in counters.items()})
        if scored := {key: counter for key, counter in counters.items() if len(counter)}:
            # In PettingZoo all agents of an area are in one game. Unity does not tell who is.
            seated = scored.items() if kind.has_named_agents else ()
            seats = {key: counter.num_seats / game.num_areas for key, counter in seated}
            evaluation.stretches.append(
                _Stretch({key: x.episodes for key, x in scored.items()}, seats)
            )
            evaluation.cut += sum(counter.cut for counter in scored.values())
        elif not (warms_up and counters):
            break
        warms_up = False  # From here on, what the scene holds is of these policies' making.
    return evaluation


def _play_until_counted(
    counters: dict[TeamKey, CountedEpisodes],
    collect: Collect,
    make_counter: Callable[[TeamKey], CountedEpisodes | None],
    max_length: int,
) -> Iterator[Rollout]:
    """Gives each team a counter as it appears. Yields each rollout, until all are done."""
    waited = longest = 0
    while True:
        rollout = collect(min(MAX_DECISIONS, max_length - longest))  # So that none runs over.
        lengths = (x.lengths for x in rollout.under_way.values())
        longest = max((int(x[x < max_length].max(initial=0)) for x in lengths), default=0)
        active = [key for key in rollout.under_way if _has_played(key, rollout)]
        for key in active:
            if key not in counters and (new := make_counter(key)) is not None:
                counters[key] = new
        for counter in counters.values():
            counter.add(rollout)
        yield rollout
        awaited = {key for key, counter in counters.items() if not counter.is_done}
        waited = 0 if awaited.intersection(active) else waited + sum(rollout.decisions.values())
        if (counters and not awaited and not rollout.new_teams) or waited > PATIENCE:
            return


def _has_played(key: TeamKey, rollout: Rollout) -> bool:
    ended = rollout.episodes.get(key.behavior)
    return key in rollout.decisions or (ended is not None and key.team in ended.teams)
