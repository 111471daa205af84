"""Numbers for agents, since Unity's ids change whenever it disables or replaces one."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from kerasrl.spaces.specs import TeamKey
from kerasrl.unity.views.reports import Report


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
