import json

from kerasrl.data.specs import TeamKey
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
