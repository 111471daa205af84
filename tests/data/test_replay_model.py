"""Holds the replay to a plain model: a list of rows that point to each other."""

import collections
import itertools

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.replay import MAX_TEAMMATES, REVISED_COLUMNS, Replay
from kerasrl.data.teams import NOBODY, TeamSteps, find_teammates
from kerasrl.store.replay_files import RingShape
from kerasrl.store.replay_loading import SavedRows, restore_rows
from tests.data.tables import ENDS, SPEC, Segment, make_table, with_rows


@attrs.define(eq=False, repr=False)
class Row:
    number: int  # which its observation shows
    reward: float
    terminates: bool = False
    leads_to: "Row | None" = None  # None for a final row
    after: "Row | None" = None  # the next row of its segment
    goes_on_at: "Row | None" = None  # of a final row: the next segment's first
    teammates: list = attrs.Factory(list)
    is_stale: bool = False


class Model:
    """Does to a list of rows whatever it does to a replay."""

    def __init__(self, shape):
        self.replay, self.held, self.numbers = new_replay(*shape), [], itertools.count()
        self.episodes, self.clocks, self.ends, self.places = [0, 1, 2], [0, 0, 0], {}, {}
        self.process = 0

    def add(self, plays, is_team, random):
        segments, before = [], self.replay.size
        for agent, length, end, gap in plays:
            began = self.clocks[agent] + gap
            segments.append(Segment(length, end, self.episodes[agent], int(is_team), began))
            self.clocks[agent] = began + length
            self.episodes[agent] += 3 * (end != "horizon")
        table, rows = make_table(segments), []
        next_rows = table.next_rows
        for segment, indices in with_rows(segments):
            episode = self.process, segment.episode
            own = [Row(number := next(self.numbers), number) for _ in indices]
            for row, after in itertools.pairwise(own):
                row.leads_to = row.after = after
            if end := self.ends.pop((episode, segment.began), None):
                end.goes_on_at = own[0]
            self.ends[episode, segment.began + segment.length] = own[-1]
            own[-2].terminates = segment.end == "terminated"
            rows += own
        table.rows.observations[0].T[:] = table.rows.rewards[:] = [row.number for row in rows]

        team = None
        if is_team:
            for leaver in np.flatnonzero(table.terminates):
                next_rows[leaver] = random.choice(table.final_rows.tolist())
                rows[leaver].leads_to = rows[next_rows[leaver]]
                rows[leaver].terminates = random.random() < 0.5
            for row, mates in zip(rows, find_teammates(table), strict=True):
                row.teammates = [rows[x] for x in mates[:MAX_TEAMMATES] if x != NOBODY]
                row.reward += 0.5
            goes_on = np.array([not row.terminates for row in rows])
            team = TeamSteps(table.rows.rewards + 0.5, next_rows, goes_on)
        steps = self.replay.num_steps + table.num_steps
        self.places |= zip(rows, self.replay.add(table, team).tolist(), strict=True)

        if steps < self.replay.capacity:
            assert self.replay.size == min(before + len(rows), self.replay.ring.limit)
        assert self.replay.size >= before
        self.held = (self.held + rows)[-self.replay.size :]

    def revise(self, newest_steps, relabels):
        def relabel(at):
            numbers = self.replay.rows.observations[0][at.rows, 0]
            return -numbers, numbers % 3 == 0

        steps = [row for row in self.held[::-1] if row.after in self.held]
        for row in filter(self.is_usable, steps[newest_steps:]):
            row.is_stale = not relabels or row.number % 3 != 0
            row.reward = -row.number if relabels else row.reward
        self.replay.revise(newest_steps, relabel if relabels else None)

    def resume(self, shape, lost):
        old, kept = self.replay, [i for i in range(len(self.held)) if i not in lost]
        if not kept:
            return
        self.replay = new_replay(*shape) if shape else new_replay(old.capacity, old.length)
        restore_rows(self.replay, saved_rows(old, np.array(kept)))
        whole, self.held = self.held, [self.held[i] for i in kept][-self.replay.size :]
        self.process += 1

        # It drops rows only for lack of room, and takes no more room than a new one could.
        if len(self.held) < len(kept):
            assert self.replay.size > self.replay.capacity or self.replay.size == shape[2]
        if shape or self.held != whole or old.ring.limit > old.size or old.num_steps < old.capacity:
            self.places = dict(zip(self.held, self.numbers_by_place(), strict=True))

    def numbers_by_place(self):
        return np.argsort(self.replay.rows.observations[0][: self.replay.size, 0]).tolist()

    def is_usable(self, row):
        return not row.is_stale and all(x in self.held for x in (row, row.after, row.leads_to))

    def next_step(self, row):
        step = row.after.goes_on_at or row.after
        return step if row.leads_to is row.after and self.is_usable(step) else None

    def check(self):
        replay, held = self.replay, self.held
        usable = list(filter(self.is_usable, held))
        assert (replay.size, replay.usable_steps) == (len(held), len(usable))
        if not usable:
            with pytest.raises(ValueError, match="no usable step"):
                replay.draw_starts(np.random.default_rng(0), 1)
            return
        places = np.array([self.places[row] for row in held])
        at = dict(zip(places.tolist(), held, strict=True))
        assert replay.rows.observations[0][places, 0].tolist() == [row.number for row in held]
        assert replay.ring.ages(places).tolist() == list(range(len(held)))[::-1]

        starts = np.array([self.places[row] for row in usable])
        assert replay.rows.rewards[starts].tolist() == [row.reward for row in usable]
        assert replay.terminates[starts].tolist() == [row.terminates for row in usable]
        for row, *window in zip(usable, *replay.windows(starts, 6), strict=True):
            steps = [row]
            while len(steps) < 6 and (step := self.next_step(steps[-1])):
                steps.append(step)
            padded = steps + steps[-1:] * (6 - len(steps))
            assert [at[x] for x in window[0]] == padded
            assert [at[x] for x in window[1]] == [step.leads_to for step in padded]
            assert window[2].tolist() == [index < len(steps) for index in range(6)]

        for row, mates, is_there in zip(held, *replay.teammates(places, 7), strict=True):
            assert [at[x] for x in mates[is_there]] == [x for x in row.teammates if x in held]

        rng = np.random.default_rng(0)
        for newest in 4, len(held):
            drawn = {at[x] for x in replay.draw_starts(rng, 20 * len(held), newest=newest)}
            assert drawn == (set(usable) & set(held[-newest:]) or set(usable))
        chunks = replay.sample(rng, 1, 8)
        assert {at[x] for x in chunks.rows[0]} <= set(usable)
        assert [at[x] for x in chunks.next_rows[0]] == [at[x].leads_to for x in chunks.rows[0]]


def new_replay(capacity, length, max_rows=10**6):
    replay = Replay(SPEC, capacity=capacity, memory_size=0, length=length, max_rows=max_rows)
    replay.ring.reserve(20)
    return replay


def saved_rows(replay, numbers):
    ring = replay.ring
    rows = ring.read(ring.columns.keys() - {"links"}, ring.start, ring.end)
    thirds = np.array_split(numbers, 3)
    return SavedRows(
        layout=RingShape.of(replay),
        numbers=numbers,
        chunk_sizes=rows["chunk_sizes"][numbers],
        parts=[{name: column[part] for name, column in rows.items()} for part in thirds],
        revisions=ring.read(REVISED_COLUMNS, ring.start, replay.revised_until),
        has_links=True,
    )


SHAPES = st.tuples(st.integers(1, 50), st.integers(1, 4), st.just(10**6) | st.integers(5, 40))
PLAYS = st.tuples(
    st.integers(0, 2), st.integers(1, 5), st.just("horizon") | ENDS, st.sampled_from([0, 0, 0, 2])
)
ADDS = st.tuples(
    st.just(Model.add),
    st.lists(PLAYS, min_size=1, max_size=6),
    st.booleans(),
    st.randoms(use_true_random=True),
)
REVISIONS = st.tuples(st.just(Model.revise), st.integers(0, 12), st.booleans())
RESUMES = st.tuples(st.just(Model.resume), st.none() | SHAPES, st.sets(st.integers(0, 30)))


@settings(max_examples=80)
@given(SHAPES, st.lists(st.tuples(ADDS, st.none() | REVISIONS | RESUMES), min_size=1, max_size=7))
def test_a_replay_behaves_as_the_plain_model(shape, rounds):
    model = Model(shape)
    for act, *arguments in filter(None, itertools.chain(*rounds)):
        act(model, *arguments)
        model.check()


@pytest.mark.parametrize("length", [2, 4])
def test_windows_lie_end_to_end_from_an_episodes_start_and_cover_its_steps_evenly(length):
    replay = new_replay(99, 4)
    ends = [(4, "horizon", 0, 0, 0), (1, "terminated", 1, 0, 0), (3, "terminated", 0, 0, 4)]
    replay.add(make_table([Segment(*end) for end in ends]))  # in the rows 0-4, 5-6 and 7-10

    starts = replay.draw_starts(np.random.default_rng(0), 30_000, length=length)

    assert set(starts.tolist()) == ({0, 5, 7} if length == 4 else {0, 2, 5, 7, 9})
    windows = replay.windows(starts, length)
    counts = collections.Counter(windows.rows[windows.valid].tolist())
    assert counts.keys() == {0, 1, 2, 3, 5, 7, 8, 9}
    # Each is drawn 6,000 times or more, so its count has a deviation below 1.3 %.
    np.testing.assert_allclose(list(counts.values()), np.mean(list(counts.values())), rtol=0.05)
