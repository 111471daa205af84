import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.scores import (
    MAX_HISTORY,
    OutcomeTracker,
    ScoreHistory,
    Tally,
    estimate_mean,
    pool,
)
from tests.run.contests import episodes

REWARDS = st.lists(st.integers(-9, 9), min_size=1, max_size=8)


@settings(max_examples=30)
@given(REWARDS, REWARDS)
def test_scores_in_parts_equal_the_score_of_the_whole(first, second):
    both = first + second
    expected = np.mean(both), np.std(both, ddof=1) / len(both) ** 0.5, len(both), len(both)
    tally = Tally.of(episodes(first)) + Tally.of(episodes(second))
    assert tally.score() == pytest.approx(expected, abs=1e-6)
    assert pool([estimate_mean(first), estimate_mean(second)]) == pytest.approx(expected)


def test_a_group_is_one_sample_and_its_finishers_stand_for_the_fallen():
    columns = {"in_group": True, "groups": [1, 1, 2, 2], "ended_group": [False, True] * 2}
    tally = Tally.of(episodes([1, 3, 1, 3], group_rewards=[0, 10, 0, 12], **columns))
    # The two games score 2 + 10 and 2 + 12.
    assert tally.score() == pytest.approx((13, 1, 2, 4))


def history_of(*batches):
    history = ScoreHistory()
    for step, rewards in enumerate(batches):
        history.add(step, estimate_mean(rewards))
    return history


def test_a_level_is_reached_only_beyond_luck():
    assert not history_of([1] * 19).reaches(0.95)
    assert history_of([1] * 20).reaches(1)
    # 18 of 20 leave 0.9 - 2.093 * 0.069 = 0.756, and 72 of 80 leave 0.9 - 1.99 * 0.034 = 0.833.
    often = [1] * 18 + [0] * 2
    assert not history_of(often).reaches(0.8)
    assert history_of([0] * 20, *[often] * 4).reaches(0.8)
    assert not history_of(*[[1] * 20] * 7, [1] * 15 + [0] * 5).reaches(0.8)


def test_a_long_history_stays_bounded_and_loses_no_episode():
    history = history_of(*([n, n] for n in range(MAX_HISTORY + 50)))
    assert len(history.steps) == len(history.scores) <= MAX_HISTORY
    assert (history.steps[0], history.scores[0].mean) == (1, 0.5)
    assert pool(history.scores).episodes == 2 * (MAX_HISTORY + 50)
    assert ScoreHistory.restore(json.loads(json.dumps(history.save()))) == history


def judged(own, rivals, own_last, rivals_last, **columns):
    sides = (
        episodes(returns, last_rewards=last, agents=np.arange(len(returns)), **columns)
        for returns, last in ((own, own_last), (rivals, rivals_last))
    )
    outcome_tracker, own, rivals = OutcomeTracker(), *sides
    outcome_tracker.observe(own, rivals)
    return outcome_tracker.outcomes(own, rivals).tolist(), outcome_tracker.goes_by_returns


def test_the_last_reward_decides_where_it_tells_the_sides_apart():
    # The loser of the second game has gathered more, and the third is a draw with some shaping.
    assert judged([1, 5, 0.2], [-1, 1, 0], [1, -1, 0], [-1, 1, 0]) == ([1, 0, 0.5], False)
    assert judged([1, 0], [0, 1], [1, 0], [0, 1]) == ([1, 0], False)


def test_the_returns_decide_where_every_game_ends_on_a_time_cost():
    assert judged([0.99, -1.01, -0.03], [-1.01, 0.99, -0.03], -0.001, -0.001) == ([1, 0, 0.5], True)


def test_rivals_are_those_that_end_in_the_same_exchange():
    own = episodes([1, 5, 3], last_rewards=0, last_exchanges=[7, 9, 8])
    rivals, outcome_tracker = (
        episodes([6, 0], last_rewards=0, last_exchanges=[9, 7]),
        OutcomeTracker(),
    )
    outcome_tracker.observe(own, rivals)
    np.testing.assert_equal(outcome_tracker.outcomes(own, rivals), [1, 0, np.nan])
