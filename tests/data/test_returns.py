import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.data.returns import EpisodeCarry, RunningReturns, lambda_returns
from tests.data.tables import (
    SEGMENTS,
    Segment,
    interleaved_tables,
    make_table,
    plain_advantages,
    with_rows,
)


def returns_of(table, rewards, values, gammas, lambd):
    return lambda_returns(
        rewards,
        values,
        np.array(gammas) * ~table.terminates[:, np.newaxis],
        next_rows=table.next_rows[:, np.newaxis],
        is_step=table.is_step,
        lambd=lambd,
    )


@given(SEGMENTS, st.sampled_from([0.0, 0.6, 1.0]))
def test_return_less_value_is_the_generalized_advantage(segments, lambd):
    table, gammas = make_table(segments), [0.9, 1.0, 0.0]
    rewards, values = np.random.default_rng(0).normal(size=(2, len(table.rows), 3))

    advantages = returns_of(table, rewards, values, gammas, lambd) - values

    for s, gamma in enumerate(gammas):
        expected = plain_advantages(segments, rewards[:, s], values[:, s], gamma, lambd)
        np.testing.assert_allclose(advantages[list(expected), s], [*expected.values()], atol=1e-5)


def test_only_a_true_end_is_worth_nothing():
    table = make_table([Segment(1, "terminated"), Segment(1, "truncated"), Segment(1, "horizon")])
    values = np.array([[7.0], [10], [7], [20], [7], [30]])
    returns = returns_of(table, np.ones((6, 1)), values, [0.5], 0.95)
    assert returns[::2, 0].tolist() == [1, 1 + 20 / 2, 1 + 30 / 2]


def test_a_long_undiscounted_episode_is_summed_to_its_end():
    table = make_table([Segment(4096, "terminated")])
    returns = returns_of(table, np.ones((4097, 1)), np.zeros((4097, 1)), [1.0], 1.0)
    assert returns[:-1, 0].tolist() == list(range(4096, 0, -1))


@given(interleaved_tables())
def test_running_returns_follow_each_episode_across_tables(tables):
    running, sums = RunningReturns(0.9), {}
    for seed, segments in enumerate(tables):
        table, expected = make_table(segments, seed=seed), []
        for segment, rows in with_rows(segments):
            for row in rows[:-1]:
                sums[segment.episode] = 0.9 * sums.get(segment.episode, 0) + table.rows.rewards[row]
                expected.append(sums[segment.episode])
            expected.append(sums[segment.episode])
        np.testing.assert_allclose(running.advance(table, table.rows.rewards), expected, atol=1e-5)


@given(interleaved_tables())
def test_a_carry_holds_the_latest_value_of_unfinished_episodes_only(tables):
    carry, held, rng = EpisodeCarry(2), {}, np.random.default_rng(0)
    asked = np.arange(70)[::-1]
    for segments in tables:
        values = rng.standard_normal((len(segments), 2), np.float32)
        carry.remember(make_table(segments), values)
        for segment, value in zip(segments, values, strict=True):
            held[segment.episode] = value * (segment.end == "horizon")
        np.testing.assert_array_equal(carry.recall(asked), [held.get(x, [0, 0]) for x in asked])


def test_episodes_that_never_end_expire_oldest_first(monkeypatch):
    monkeypatch.setattr(EpisodeCarry, "_CAPACITY", 2)
    carry = EpisodeCarry(1)
    for episode in 1, 2, 1, 3:
        carry.remember(make_table([Segment(1, episode=episode)]), np.array([[episode]]))
    assert carry.recall(np.array([1, 2, 3]))[:, 0].tolist() == [1, 0, 3]
