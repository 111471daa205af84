import json
from collections import Counter

import numpy as np
import pytest

from kerasrl.rollout.requests import TeamRequest, Weights
from kerasrl.run.self_play import League, Rating, rate
from kerasrl.settings import SelfPlaySettings


def policy(number):
    return TeamRequest(
        weights=Weights({"body/kernel": np.full(2, number)}),
        normalizer=Weights({"mean": np.full(1, -number)}),
    )


def league_of(count, **settings):
    """Snapshot n has weights n, a normalizer -n and the rating 1000 + n."""
    league = League(SelfPlaySettings(**settings))
    for number in range(count):
        league.rating.elo = 1000.0 + number
        league.take_snapshot(policy(number))
    return league


def describe(snapshot):
    request = snapshot.request()
    assert not request.record
    weights, normalizer = request.weights.arrays, request.normalizer.arrays
    return weights["body/kernel"][0], normalizer["mean"][0], snapshot.rating.elo


# A lead of 400 means odds of 10 to 1, so an expected result of 10/11.
@pytest.mark.parametrize(
    ("lead", "result", "gain"),
    [
        (0, 1, 0.5),
        (0, 0.5, 0),
        (0, 0, -0.5),
        (400, 1, 1 / 11),
        (400, 0, -10 / 11),
        (-400, 0.5, 9 / 22),
    ],
)
def test_a_rating_gains_the_result_less_what_was_expected(lead, result, gain):
    player, opponent = Rating(1200 + lead), Rating(1200)
    rate(player, opponent, result)
    assert (player.elo, opponent.elo) == pytest.approx((1200 + lead + gain, 1200 - gain))


def test_beating_oneself_proves_nothing():
    player = Rating(1200)
    rate(player, player, 1)
    assert player.elo == 1200


def test_the_window_holds_the_newest_snapshots_as_they_were_rated():
    league = league_of(5, window=2)
    league.rating.elo = 2000
    assert [describe(each) for each in league.snapshots] == [(3, -3, 1003), (4, -4, 1004)]


@pytest.mark.parametrize("ratio", [0.0, 0.4, 1.0])
def test_the_latest_policy_gets_its_share_and_the_snapshots_split_the_rest(ratio):
    league = league_of(3, play_against_latest_model_ratio=ratio)
    league.rating.elo = 2000
    league.swap(list(range(3000)), np.random.default_rng(0))
    drawn = Counter(league.rating_of(team).elo for team in range(3000))
    shares = [drawn[elo] / 3000 for elo in (2000, 1000, 1001, 1002)]
    assert shares == pytest.approx([ratio, *[(1 - ratio) / 3] * 3], abs=0.03)


def test_a_save_holds_an_opponent_that_has_left_the_window():
    league = league_of(1, window=2, play_against_latest_model_ratio=0.0)
    league.swap([1], np.random.default_rng(0))
    for number in (1, 2):
        league.take_snapshot(policy(number))
    league.opponents[2] = league.snapshots[1]
    league.rating.elo, league.opponent_steps, league.steps_since_snapshot = 1234.5, 7, 9
    counters, arrays = league.save()

    restored = League(league.settings)
    restored.restore(json.loads(json.dumps(counters)), arrays)
    assert [describe(each) for each in restored.snapshots] == [(1, -1, 1000), (2, -2, 1000)]
    assert describe(restored.opponents[1]) == (0, 0, 1000)
    assert restored.opponents[2] is restored.snapshots[1]  # or its rating would fork
    assert restored.rating.elo == 1234.5
    assert (restored.opponent_steps, restored.steps_since_snapshot) == (7, 9)


def test_a_resume_with_a_smaller_window_keeps_the_newest():
    restored = League(SelfPlaySettings(window=1))
    restored.restore(*league_of(3).save())
    assert [describe(each) for each in restored.snapshots] == [(2, -2, 1002)]
