import json
from collections import Counter

import numpy as np
import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.rollout.requests import TeamRequest, Weights
from kerasrl.run.self_play import League, Rating, rate
from kerasrl.settings import SelfPlaySettings
from tests.run.contests import self_play_of

A0, A1, A2, B1 = TeamKey("A", 0), TeamKey("A", 1), TeamKey("A", 2), TeamKey("B", 1)


def play(self_play, steps=None, decisions=None):
    self_play.count(steps or {}, decisions or {})
    return self_play.advance()


def versions(league):
    return [snapshot.weights.version for snapshot in league.snapshots]


def test_the_first_team_learns_and_the_other_plays_the_latest_policy_unrecorded():
    self_play, trainers = self_play_of(A0, A1)
    trainers["A"].version = 5
    assert [self_play.is_opponent(key) for key in (A0, A1, B1)] == [False, True, False]
    request = self_play.opponent_request(A1)
    assert (request.weights.version, request.record) == (5, False)


def test_a_snapshot_is_taken_after_more_than_save_steps():
    self_play, trainers = self_play_of(A0, A1, save_steps=100, window=3)
    seen = []
    for version, steps in enumerate([100, 1, 60, 60, 101], start=1):
        trainers["A"].version = version
        play(self_play, {"A": steps}, {A0: 1, A1: 500})
        seen.append(versions(self_play.leagues["A"]))
    assert seen == [[0], [0, 2], [0, 2], [0, 2, 4], [2, 4, 5]]


def test_a_swap_comes_after_more_than_swap_steps_of_the_opponent_alone():
    self_play, trainers = self_play_of(A0, A1, swap_steps=50)
    trainers["A"].version = 9
    play(self_play, {"A": 999}, {A0: 999, A1: 50})
    assert self_play.opponent_request(A1).weights.version == 9
    assert self_play.decisions_until_change() == 1
    play(self_play, decisions={A1: 1})
    assert self_play.opponent_request(A1).weights.version == 0
    assert self_play.decisions_until_change() == 51


def test_no_round_is_longer_than_a_turn():
    assert self_play_of(A0, A1, team_change=70)[0].decisions_until_change() == 70


def test_teams_take_turns_after_more_than_team_change_steps():
    self_play, _ = self_play_of(A0, A1, A2, team_change=100)
    turns = [(play(self_play, {"A": n}), self_play.learning_team) for n in (100, 1, 150, 99, 2)]
    assert turns == [(False, 0), (True, 1), (True, 2), (False, 2), (True, 0)]
    assert set(self_play.leagues["A"].opponents) == {1, 2}


def test_different_behaviors_have_their_own_snapshots_and_rate_each_other():
    self_play, trainers = self_play_of(A0, B1, save_steps=10, team_change=20, window=1)
    a, b = self_play.leagues["A"], self_play.leagues["B"]
    trainers["A"].version, trainers["B"].version = 3, 7
    assert self_play.opponents()["A"] is b.rating

    assert play(self_play, {"A": 21}, {A0: 21, B1: 21})
    assert (versions(a), versions(b)) == ([3], [0])
    assert self_play.is_opponent(A0)
    assert self_play.opponent_request(A0).weights.version == 3
    assert self_play.opponents()["B"] is a.snapshots[0].rating


def test_a_behavior_that_is_done_hands_over_for_good():
    self_play, trainers = self_play_of(A0, B1, team_change=100)
    trainers["A"].is_training = False
    assert play(self_play)
    assert not play(self_play, {"B": 500})
    assert self_play.learning_team == 1


def test_a_single_team_is_never_reset_or_rated():
    self_play, _ = self_play_of(A0, team_change=10)
    assert not play(self_play, {"A": 500}, {A0: 500})
    assert self_play.opponents() == {}


def test_a_learning_team_that_has_left_the_game_loses_its_turn():
    self_play, _ = self_play_of(A0, B1, team_change=100)
    for _ in range(3):  # Outnumbered, and with no segment finished yet, but there.
        assert not play(self_play, decisions={A0: 1, B1: 500})
    assert not play(self_play, decisions={B1: 100})
    assert play(self_play, decisions={B1: 1})


def test_a_restored_run_changes_teams_and_draws_as_the_original_does():
    original, _ = self_play_of(A0, A1, team_change=100, play_against_latest_model_ratio=0.5)
    play(original, {"A": 101})
    play(original, {"A": 60})
    restored, _ = self_play_of(A0, A1, seed=1, team_change=100, play_against_latest_model_ratio=0.5)
    restored.restore(json.loads(json.dumps(original.save())))

    assert restored.learning_team == 1
    for self_play in (original, restored):
        assert [play(self_play, {"A": steps}) for steps in (40, 1)] == [False, True]
    for _ in range(20):
        for self_play in (original, restored):
            play(self_play, {"A": 101})
        assert restored.leagues["A"].opponents.keys() == original.leagues["A"].opponents.keys()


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
