"""Numbers for agents, whose ids in Unity change, and who takes part in a PettingZoo episode.

In PettingZoo an agent that has finished never returns, while in Unity it begins again at once.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from kerasrl.spaces.specs import TeamKey
from kerasrl.unity.views.translation import Report


class Seat(NamedTuple):
    team: TeamKey
    number: int


class Seats:
    """Gives an agent the seat that it had last, if that is free, or else its team's lowest."""

    def __init__(self) -> None:
        self._last_holders: dict[Seat, int] = {}
        self._taken: set[Seat] = set()

    def take(self, reports: Iterable[Report]) -> dict[Seat, Report]:
        former = {(seat.team, holder): seat for seat, holder in self._last_holders.items()}
        seated, newcomers = {}, []
        for report in sorted(reports, key=lambda report: (report.group_id, report.agent_id)):
            seat = former.get((report.team, report.agent_id))
            if seat is None or seat in self._taken:
                newcomers.append(report)
            else:
                self._taken.add(seat)
                seated[seat] = report
        for report in newcomers:
            seats = (Seat(report.team, number) for number in itertools.count())
            seat = next(seat for seat in seats if seat not in self._taken)
            self._taken.add(seat)
            seated[seat] = report
        self._last_holders |= {seat: report.agent_id for seat, report in seated.items()}
        return dict(sorted(seated.items()))

    def free_all_but(self, kept: Iterable[Seat]) -> None:
        self._taken = set(kept)


class Roster(Protocol):
    def clear(self) -> None:
        """The game has been reset."""

    def admit(self, beginners: Sequence[Report], ends: Sequence[Report]) -> dict[Seat, Report]:
        """Seats those who take part, of the agents that begin an episode in one exchange."""


class OneEpisodeEach:
    """An agent that begins again stays out, and so does one that replaces an agent that ended."""

    def __init__(self) -> None:
        self._seats = Seats()
        self._vacancies: Counter[TeamKey] = Counter()
        self._ended: set[int] = set()

    def clear(self) -> None:
        self._seats.free_all_but(())
        self._vacancies.clear()
        self._ended.clear()

    def admit(self, beginners: Sequence[Report], ends: Sequence[Report]) -> dict[Seat, Report]:
        self._vacancies.update(report.team for report in ends)
        self._ended.update(report.agent_id for report in ends)
        newcomers = []
        # Those who return come first, since each vacancy may be their own.
        for report in sorted(beginners, key=lambda report: report.agent_id not in self._ended):
            if self._vacancies[report.team]:
                self._vacancies[report.team] -= 1
            elif report.agent_id not in self._ended:
                newcomers.append(report)
        return self._seats.take(newcomers) if newcomers else {}


class EveryEpisode:
    """Each episode of each agent has a seat of its own."""

    def __init__(self) -> None:
        self._numbers: defaultdict[TeamKey, itertools.count[int]] = defaultdict(itertools.count)

    def clear(self) -> None:
        self._numbers.clear()

    def admit(self, beginners: Sequence[Report], ends: Sequence[Report]) -> dict[Seat, Report]:
        return {Seat(report.team, next(self._numbers[report.team])): report for report in beginners}
