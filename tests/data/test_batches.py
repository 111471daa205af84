import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.data.batches import Chunks, Steps, Transitions
from kerasrl.data.trajectories import Trajectories
from tests.data.tables import SEGMENTS, Segment, make_table, with_rows


@given(SEGMENTS, st.integers(1, 5))
def test_chunks_hold_every_step_once_and_are_padded_at_the_end(segments, length):
    table = make_table(segments, memory_size=2)
    runs = [
        list(rows[:-1][start : start + length])
        for segment, rows in with_rows(segments)
        for start in range(0, segment.length, length)
    ]
    rows = [row for run in runs for row in run + run[-1:] * (length - len(run))]
    true_ends = {rows[-2] for segment, rows in with_rows(segments) if segment.end == "terminated"}

    chunks = Chunks.cut(table, length)
    selection = chunks.select(np.arange(len(chunks)))
    steps = Steps.gather(table.rows, selection)
    transitions = Transitions.gather(table.rows, table.terminates, selection)

    seen = table.rows.observations[0]
    assert steps.valid.tolist() == [t < len(run) for run in runs for t in range(length)]
    np.testing.assert_array_equal(steps.observations[0], seen[rows])
    np.testing.assert_array_equal(steps.discrete_actions, table.rows.discrete_actions[rows])
    np.testing.assert_array_equal(steps.memory, table.rows.memory[[run[0] for run in runs]])
    np.testing.assert_array_equal(transitions.next_observations[0], seen[np.add(rows, 1)])
    assert transitions.terminated.tolist() == [row in true_ends for row in rows]


@pytest.mark.parametrize(("limit", "minibatches"), [(None, 3), (99, 3), (15, 2), (1, 1)])
def test_each_epoch_is_a_new_order_without_its_remainder(limit, minibatches):
    chunks = Chunks.cut(make_table([Segment(23)]), 1)
    order = chunks.shuffle(np.random.default_rng(0), per_minibatch=7, epochs=2, limit=limit)
    assert order.shape == (2 * minibatches, 7)
    first, second = order.reshape(2, -1).tolist()
    assert len(set(first)) == len(set(second)) == 7 * minibatches
    assert first != second


def test_too_few_chunks_repeat_to_fill_a_minibatch():
    chunks = Chunks.cut(make_table([Segment(3)]), 1)
    order = chunks.shuffle(np.random.default_rng(0), per_minibatch=6, epochs=1)
    assert sorted(order[0]) == [0, 0, 1, 1, 2, 2]


def test_joined_tables_link_the_segments_of_an_episode_and_can_be_parted_again():
    first = make_table([Segment(2, episode=7), Segment(1, episode=4)], seed=1)
    second = make_table(
        [Segment(3, episode=4), Segment(1, episode=7), Segment(1, episode=4)], seed=2
    )
    joined = Trajectories.concatenate([first, second])
    assert joined.num_steps == 8
    assert joined.previous_segments.tolist() == [-1, -1, 1, 0, 2]
    parted = joined.select(np.arange(5) >= 2)
    np.testing.assert_array_equal(parted.rows.observations[0], second.rows.observations[0])
    assert parted.first_rows.tolist() == [0, 4, 6]
