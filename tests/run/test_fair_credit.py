"""A policy gets no score, and a behavior no weights, that belong to another."""

import attrs
import numpy as np
import pytest
from kerasrl.training.scoring.windows import Cohorts

from kerasrl.run.same_game.watch import has_other_rewards
from kerasrl.run.scores.best import BestTracker, Score, meets_target
from kerasrl.settings import BehaviorSettings, behavior_from_dict, settings_to_dict
from tests.run.contests import episodes
from tests.store.runs import state


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    ("since", "expected"),
    [([0] * 7 + [1], 0.125), ([1] * 6 + [0] * 2, 0.9), ([1] * 8, 0.9), ([0], 0.9), ([], 0.9)],
    ids=["collapse", "bad luck", "good luck", "one episode", "none"],
)
def test_a_policy_that_has_collapsed_since_does_not_get_its_cohorts_score(since, expected, is_last):
    windows, earned = Cohorts(), episodes([1] * 90 + [0] * 10, beginnings=np.arange(100))
    windows.note_ended(earned)
    windows.close(100, is_trained=True)
    windows.note_ended(episodes(since))
    windows.add(earned)

    score = windows.take_last_score(at_least=8) if is_last else windows.take_score(100, at_least=8)
    assert score.reward == expected


def test_scores_that_differ_only_by_rounding_tie():
    candidate = type("Trainer", (), {"name": "A", "settings": BehaviorSettings()})()
    tracker = BestTracker()
    for reward in sum([0.1] * 3) / 3, 0.1:
        tracker.consider(candidate, Score(reward=reward), by_rating=False, is_last_lesson=False)
        assert tracker.winners == {"A": Score(reward=reward)}
        tracker.note_save(has_worked=True)
    assert meets_target(0.7 * 3 / 3, 0.7)
    assert not meets_target(0.6999, 0.7)


@pytest.mark.parametrize(
    ("change", "is_other"),
    [({"gamma": 0.9}, False), ({"learning_rate": 1e-3}, False), ({"strength": 0.5}, True)],
)
def test_tuning_how_a_reward_signal_learns_keeps_the_best(change, is_other):
    then, now = (behavior_from_dict({"reward_signals": {"rnd": x}}) for x in ({}, change))
    saved = attrs.evolve(state(1), settings=settings_to_dict(then))
    assert has_other_rewards(saved, now) == is_other
