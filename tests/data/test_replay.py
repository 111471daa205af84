import collections
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.replay import Replay
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.store.replay_loading import restore_rows
from tests.data.tables import SEGMENTS, SPEC, Segment, make_table, with_rows
from tests.data.test_replay_model import saved_rows

TABLES = st.lists(SEGMENTS, min_size=1, max_size=5)
CAPACITIES = st.integers(1, 60)
LENGTHS = st.integers(1, 4)


class History:
    """Every segment that was ever added, as its rows' numbers and whether it ends for good."""

    def __init__(self, capacity, length):
        self.capacity, self.length = max(capacity, length), length
        self.segments = []

    def chunks(self):
        """Oldest first, each as its steps' (row, next row, terminates)."""
        episodes = [
            tuple((row, row + 1, terminated and row == rows[-2]) for row in rows[:-1])
            for rows, terminated in self.segments
        ]
        return [x[at : at + self.length] for x in episodes for at in range(0, len(x), self.length)]


def feed(replay, history, segments):
    """Adds a table in which every column holds the number of its row."""
    table = make_table(segments, memory_size=2)
    start = history.segments[-1][0][-1] + 1 if history.segments else 0
    numbers = start + np.arange(len(table.rows))
    for column in numbered_columns(table.rows):
        column.T[:] = numbers
    replay.add(table)
    history.segments += [
        (numbers[rows].tolist(), x.end == "terminated") for x, rows in with_rows(segments)
    ]


def numbered_columns(rows):
    acted = rows.continuous_actions, rows.discrete_actions
    return *rows.observations, rows.memory, *acted, rows.rewards, rows.group_rewards


def draw(replay, count):
    """Counts chunks, each as its steps' (row, next row, terminates)."""
    at, rows = replay.sample(np.random.default_rng(0), 1, count), replay.rows
    for column in numbered_columns(rows):
        assert (rows.rewards[at.rows[0]] == column[at.rows[0]].T).all()
    columns = rows.rewards[at.rows], rows.rewards[at.next_rows], replay.terminates[at.rows]
    chunks = np.stack([*columns, at.valid], axis=-1).reshape(count, -1, 4)
    return collections.Counter(
        tuple(tuple(step[:3]) for step in chunk if step[3]) for chunk in chunks.tolist()
    )


def assert_holds_the_newest(replay, history):
    """Returns the number of the oldest row that can be drawn."""
    chunks, capacity = history.chunks(), history.capacity
    held = sorted(draw(replay, 20 * len(chunks)))
    lost = chunks[: -len(held)]
    assert lost + held == chunks
    if lost:
        assert sum(map(len, chunks)) > capacity
        assert history.segments[-1][0][-1] - lost[-1][0][0] > capacity
    # At worst, the ring was filled by segments of one step, which take two rows each.
    assert sum(map(len, held)) < 2 * capacity + history.length
    return held[0][0][0]


def restore(replay, saved):
    restore_rows(replay, saved_rows(saved, np.arange(saved.size)))


def new_pair(capacity, length):
    replay = Replay(SPEC, capacity=capacity, memory_size=2, length=length)
    return replay, History(capacity, length)


# Segments of 3 steps lie in the rows 0 to 3, 4 to 7, and so on. The last row of each is no step.
@pytest.mark.parametrize(
    ("capacity", "length", "segments", "expected"),
    [
        pytest.param(6, 1, 2, [[0], [1], [2], [4], [5], [6]], id="just full"),
        pytest.param(6, 1, 3, [[4], [5], [6], [8], [9], [10]], id="the oldest make room"),
        pytest.param(4, 1, 3, [[6], [8], [9], [10]], id="part of a segment stays"),
        pytest.param(4, 2, 3, [[6], [8, 9], [10]], id="a chunk goes with its first row"),
        pytest.param(1, 3, 3, [[8, 9, 10]], id="there is always room for a chunk"),
    ],
)
@pytest.mark.parametrize("restored", [False, True], ids=["added", "restored"])
def test_which_steps_it_holds(capacity, length, segments, expected, restored):
    replay, history = new_pair(capacity, length)
    first = new_pair(100, 1)[0] if restored else replay
    feed(first, history, [Segment(3)] * segments)
    if restored:
        restore(replay, first)

    assert [[row for row, *_ in chunk] for chunk in sorted(draw(replay, 200))] == expected


@pytest.mark.slow
@given(TABLES, CAPACITIES, LENGTHS)
def test_it_holds_the_newest_chunks_while_it_grows_and_wraps(tables, capacity, length):
    replay, history = new_pair(capacity, length)
    for segments in tables:
        feed(replay, history, segments)
        assert_holds_the_newest(replay, history)


@settings(max_examples=40)
@given(TABLES, CAPACITIES, LENGTHS, LENGTHS)
def test_a_resume_cuts_the_chunks_to_a_new_length(tables, capacity, length, cut):
    replay, history = new_pair(1000, length)
    for segments in tables:
        feed(replay, history, segments)
    restored, kept = new_pair(capacity, cut)

    restore(restored, replay)

    oldest = restored.rows.rewards.min()
    kept.segments = [
        ([row for row in rows if row >= oldest], terminated)
        for rows, terminated in history.segments
        if rows[-1] > oldest
    ]
    assert sorted(draw(restored, 20 * len(kept.chunks()))) == kept.chunks()
    assert restored.num_steps >= min(kept.capacity, replay.num_steps)


def test_one_usable_step_among_many_is_found():
    replay, history = new_pair(10**6, 1)
    feed(replay, history, [Segment(50_000)])
    replay.revise(0, lambda at: (np.zeros(len(at.rows)), at.rows == 7))
    assert set(replay.draw_starts(np.random.default_rng(0), 512, newest=100)) == {7}


def test_short_chunks_are_drawn_as_often_as_long_ones():
    replay, history = new_pair(100, 4)
    feed(replay, history, [Segment(1), Segment(8), Segment(2)])
    # Each of 4 has a deviation of √(4000 · ¼ · ¾) = 27.
    np.testing.assert_allclose([*draw(replay, 4000).values()], [1000] * 4, atol=110)


def test_whatever_it_has_lent_out_survives_its_growth():
    replay, history = new_pair(10**6, 1)
    feed(replay, history, [Segment(3)])
    view = replay.rows.rewards[:4]
    feed(replay, history, [Segment(50_000)])
    assert view.tolist() == [0, 1, 2, 3]
    assert replay.rows.rewards[: replay.size].tolist() == list(range(50_005))


def test_a_huge_capacity_takes_only_the_ram_of_what_it_holds():
    spec = BehaviorSpec((SensorSpec("camera", (84, 84, 3), "uint8"),), ActionSpec(0, (4,)))
    table = make_table([Segment(49)], spec)
    tracemalloc.start()
    try:
        replay = Replay(spec, capacity=10**9, memory_size=0, length=1)
        for _ in range(20):
            replay.add(table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert replay.num_steps == 20 * 49
    assert peak < 1.2 * 20 * 50 * 84 * 84 * 3
