"""Works out who was in a group with whom, and what each member's steps earn.

Members report at moments of their own. Each record tells an agent's own reward since its previous
record, and the group's reward over that same time, which every member is told. So both are kept
as running totals, and a step earns what they have grown by when its return goes on.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerasrl.data.trajectories import Trajectories

NOBODY = -1

# A group that a reset cuts off never comes back for its history, so the oldest expire.
_MAX_GROUPS = 2**12
_MAX_HISTORY = 2**10  # records, besides the latest of each living member


def find_teammates(trajectories: Trajectories) -> np.ndarray:
    """Returns [R, most teammates] each teammate's latest row then, padded with NOBODY."""
    segments, exchanges = trajectories.segments, trajectories.rows.exchanges
    own_segments = trajectories.per_row(np.arange(len(segments)))
    rows, others = _pair_with_group(segments.groups, own_segments)

    now = exchanges[rows]
    began, ended = exchanges[trajectories.first_rows], exchanges[trajectories.final_rows]
    is_over = segments.terminated | segments.truncated
    is_last_look = is_over[own_segments[rows]] & ~trajectories.is_step[rows]
    # Ends come first in an exchange: an agent's last look misses whoever only starts then, and
    # includes whoever is stopped by the same time limit.
    has_begun = np.where(is_last_look, began[others] < now, began[others] <= now)
    stopped_together = is_last_look & segments.truncated[others] & (ended[others] == now)
    present = has_begun & (~is_over[others] | (now < ended[others]) | stopped_together)
    rows, others, now = rows[present], others[present], now[present]

    # Rows are sorted by (segment, exchange), so one search finds every latest row.
    span = exchanges.max() + 1
    latest = np.searchsorted(own_segments * span + exchanges, others * span + now, side="right") - 1
    counts = np.bincount(rows, minlength=len(exchanges))
    teammates = np.full((len(exchanges), counts.max()), NOBODY)
    teammates[rows, _count_within(counts)] = latest
    return teammates


def _pair_with_group(groups: np.ndarray, own_segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (row, other segment of that row's group), in order of rows."""
    order = np.argsort(groups, kind="stable")
    firsts = np.searchsorted(groups[order], groups, side="left")
    sizes = np.where(groups == 0, 0, np.searchsorted(groups[order], groups, side="right") - firsts)
    rows = np.repeat(np.arange(len(own_segments)), sizes[own_segments])
    others = order[firsts[own_segments[rows]] + _count_within(sizes[own_segments])]
    is_other = others != own_segments[rows]
    return rows[is_other], others[is_other]


def _count_within(counts: np.ndarray) -> np.ndarray:
    """Counts up to each of `counts`: [2, 0, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


class TeamSteps(NamedTuple):
    """Each step's reward and next row, where a dead agent's return goes on in a teammate's.

    The return thus holds the team's real later rewards, and is bootstrapped only from groups of
    living agents, which are all that the critic is ever trained on.
    """

    rewards: np.ndarray  # [R] the members' own and the group's, up to the next row
    next_rows: np.ndarray  # [R]
    goes_on: np.ndarray  # [R] False if nobody is left


class _MemberRecords(NamedTuple):
    """One entry per row, with the rewards that came with it: those of the step before."""

    rows: np.ndarray
    episodes: np.ndarray
    exchanges: np.ndarray
    rewards: np.ndarray
    group_rewards: np.ndarray
    is_first: np.ndarray
    is_death: np.ndarray
    is_cut: np.ndarray

    @staticmethod
    def of(table: Trajectories) -> "_MemberRecords":
        rows, segments, is_final = table.rows, table.segments, ~table.is_step
        return _MemberRecords(
            rows=np.arange(len(rows)),
            episodes=table.per_row(segments.episodes),
            exchanges=rows.exchanges,
            rewards=np.roll(rows.rewards, 1).astype(np.float64),
            group_rewards=np.roll(rows.group_rewards, 1).astype(np.float64),
            is_first=np.roll(is_final, 1),
            is_death=is_final & table.per_row(segments.terminated),
            is_cut=is_final & ~table.per_row(segments.terminated | segments.truncated),
        )


class _History(NamedTuple):
    """A group's recent records, in order of time, with the totals up to each.

    A member is told only how the group's total grows, so it counts from a zero of its own. Members
    who report in the same exchange learn each other's zero, and from then on share an origin.
    """

    episodes: np.ndarray = np.zeros(0, np.int64)
    exchanges: np.ndarray = np.zeros(0, np.int64)
    own_totals: np.ndarray = np.zeros(0)  # of all members' own rewards
    group_totals: np.ndarray = np.zeros(0)
    origins: np.ndarray = np.zeros(0, np.int64)  # earlier ones have lower numbers
    is_alive: np.ndarray = np.zeros(0, bool)
    is_told: np.ndarray = np.zeros(0, bool)  # it came with a group reward
    is_open: np.ndarray = np.zeros(0, bool)  # its member's next segment will begin here

    def select(self, at: np.ndarray) -> "_History":
        return _History._make(column[at] for column in self)


class TeamLedger:
    """Works out the rewards of groups' members, table after table, which it must see in order."""

    def __init__(self) -> None:
        self._histories: dict[int, _History] = {}

    def settle(self, table: Trajectories) -> TeamSteps:
        rows, everyone = table.rows, _MemberRecords.of(table)
        steps = TeamSteps(rows.rewards + rows.group_rewards, table.next_rows, ~table.terminates)
        for group, previous, at in _rows_of_each_group(table):
            records = _MemberRecords._make(column[at] for column in everyone)
            own_totals, group_totals = self._totals(records, group, previous)
            totals = own_totals + group_totals
            after = np.flatnonzero(~records.is_first)
            reached = _follow_survivors(records, group_totals)[after]
            taken = records.rows[after - 1]
            steps.rewards[taken] = totals[reached] - totals[after - 1]
            steps.next_rows[taken] = records.rows[reached]
            steps.goes_on[taken] = ~records.is_death[reached]
        return steps

    def _totals(
        self, records: _MemberRecords, group: int, previous: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The members' own rewards up to each record, and the group's."""
        history, places = _extend(self._histories.pop(previous, _History()), records)
        _share_origins(history)
        if records.is_cut.any():
            is_kept = history.is_open.copy()
            is_kept[-_MAX_HISTORY:] = True
            self._histories[group] = history.select(is_kept)
            if len(self._histories) > _MAX_GROUPS:
                del self._histories[next(iter(self._histories))]
        return history.own_totals[places], _on_one_origin(history)[places]


def _rows_of_each_group(table: Trajectories) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each group's number, its number before the last cut, and its members' rows by arrival."""
    segments, first_rows, final_rows = table.segments, table.first_rows, table.final_rows
    for group in dict.fromkeys(segments.groups[segments.groups != 0].tolist()):
        members = np.flatnonzero(segments.groups == group)
        members = members[np.argsort(table.rows.exchanges[first_rows[members]], kind="stable")]
        rows = np.concatenate([np.arange(first_rows[x], final_rows[x] + 1) for x in members])
        yield group, int(segments.previous_groups[members[0]]), rows


def _extend(past: _History, records: _MemberRecords) -> tuple[_History, np.ndarray]:
    """Returns the history with these records, and the place of each in it."""
    firsts, members = np.flatnonzero(records.is_first), records.is_first.cumsum() - 1
    starts = np.zeros(len(firsts))
    origins = past.origins.max(initial=0) + 1 + np.arange(len(firsts))
    ends = np.flatnonzero(past.is_open)
    resumed, at = np.nonzero(
        (records.episodes[firsts, np.newaxis] == past.episodes[ends])
        & (records.exchanges[firsts, np.newaxis] == past.exchanges[ends])
    )
    starts[resumed], origins[resumed] = past.group_totals[ends[at]], past.origins[ends[at]]
    past.is_open[ends[at]] = False
    told = records.group_rewards.cumsum()

    # A slow member's segment begins before the last cut, so its totals begin within the past.
    order = np.argsort(records.exchanges, kind="stable")
    own_totals = _total_at(
        records.exchanges, records.exchanges[order], records.rewards[order].cumsum()
    )
    own_totals += _total_at(records.exchanges, past.exchanges, past.own_totals)

    new = _History(
        episodes=records.episodes,
        exchanges=records.exchanges,
        own_totals=own_totals,
        group_totals=told + (starts - told[firsts])[members],
        origins=origins[members],
        is_alive=~records.is_death,
        is_told=records.group_rewards != 0,
        is_open=records.is_cut,
    )
    both = _History._make(map(np.concatenate, zip(past, new, strict=True)))
    order = np.argsort(both.exchanges, kind="stable")
    return both.select(order), np.argsort(order)[len(past.exchanges) :]


def _total_at(exchanges: np.ndarray, times: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The latest of the running `totals` at each exchange, or the first, or 0 without any."""
    if not len(totals):
        return np.zeros(len(exchanges))
    return totals[(times.searchsorted(exchanges, "right") - 1).clip(min=0)]


def _share_origins(history: _History) -> None:
    """Gives members who have reported in the same exchange one origin, in place."""
    exchanges, totals, origins = history.exchanges, history.group_totals, history.origins
    # Records of one exchange agree, though one who dies may be reported too early to be told.
    for is_sure in history.is_alive, history.is_alive | history.is_told:
        sure = np.flatnonzero(is_sure)
        pairs = np.stack([sure[:-1], sure[1:]])[:, np.diff(exchanges[sure]) == 0]
        while (pairs := pairs[:, origins[pairs[0]] != origins[pairs[1]]]).size:
            older, newer = sorted(pairs[:, 0], key=origins.__getitem__)
            is_moved = origins == origins[newer]
            totals[is_moved] += totals[older] - totals[newer]
            origins[is_moved] = origins[older]


def _on_one_origin(history: _History) -> np.ndarray:
    """Returns the group's totals, with the distances between remaining origins estimated.

    The records leave those open. The median explains them with the least reward.
    """
    totals, origins = history.group_totals.copy(), history.origins
    for origin in np.unique(origins)[1:] if totals.any() else ():
        merged = np.flatnonzero(origins <= origin)
        turns = np.diff((origins[merged] < origin).astype(int))
        totals[origins == origin] += np.median((np.diff(totals[merged]) * turns)[turns != 0])
    return totals


def _follow_survivors(records: _MemberRecords, group_totals: np.ndarray) -> np.ndarray:
    """Returns the record that stands for each one: itself, or for a death, a survivor's next."""
    exchanges, reached = records.exchanges, np.arange(len(group_totals))
    deaths = np.flatnonzero(records.is_death)
    if not len(deaths):
        return reached
    living = np.flatnonzero(~records.is_death & ~records.is_first)
    living = living[np.argsort(exchanges[living], kind="stable")]
    survivors = np.append(living, _last_record(records, group_totals))
    reached[deaths] = survivors[exchanges[living].searchsorted(exchanges[deaths])]
    return reached


def _last_record(records: _MemberRecords, group_totals: np.ndarray) -> int:
    """Returns the record that stands for a death after which no survivor reports."""
    exchanges = records.exchanges
    if records.is_cut.any():
        # Its value covers all that came after it, that death's rewards too.
        return int(np.where(records.is_cut, exchanges, -1).argmax())
    # An agent that leaves is reported before the rest of that moment's group reward is given,
    # which may be the very reward that it died for. Those who stayed were told all of it.
    is_last = exchanges == exchanges.max()
    before = np.where(records.is_death, -1, exchanges).argmax()
    return int(np.where(is_last, np.abs(group_totals - group_totals[before]), -1).argmax())
