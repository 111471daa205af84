"""Chooses which episodes count toward a team's score.

Taking the first N episodes to end would favor short ones. So whether an episode counts is settled
when it begins, every counted episode is played out, and each agent gets an equal share of the N.
"""

from collections import deque
from collections.abc import Sequence

import attrs
import numpy as np

from kerasrl.acting.orders import Delivery
from kerasrl.experience.trajectories import Episodes
from kerasrl.spaces.specs import TeamKey


@attrs.define(eq=False)
class _Seat:
    """One agent's place in the game. It outlives the id of an agent that is respawned."""

    index: int
    agent: int
    is_warming_up: bool  # its current episode may have begun under another model
    counted: int = 0
    is_playing: bool = True
    is_counting: bool = False  # its current episode


class Scorecard:
    """One team's counted episodes, however one worker's play was divided into deliveries.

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
        """Those that count, in the order in which they ended. There must be one."""
        return Episodes.concatenate(self._parts)

    def add(self, delivery: Delivery) -> None:
        """Goes through the team's beginnings and ends in the order in which they happened."""
        under_way = delivery.under_way.get(self._key)
        if under_way is None:
            return
        ended = delivery.episodes.get(self._key.behavior) or under_way[:0]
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
        """Each exchange that was not heard of before, with the agents that began in it."""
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
        """Whether the episode counts."""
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
