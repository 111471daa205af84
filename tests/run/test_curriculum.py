import json
import math

import numpy as np
import pytest

from kerasrl.run.curriculum import Curriculum, LessonProgress
from kerasrl.settings import UniformSampler
from kerasrl.system.statistics import Statistic
from tests.run.contests import episodes, lessons, parameters


@pytest.fixture(autouse=True)
def _windows_of_any_length_are_trusted(request, monkeypatch):
    """So that ML-Agents' rule can be followed on paper."""
    if "luck" not in request.node.name:
        monkeypatch.setattr("kerasrl.run.curriculum.TRUSTED_WINDOW", 1)


def curriculum_of(*criteria, **options):
    return Curriculum(parameters(size=lessons(*criteria, **options)))


def passes(curriculum, rewards=(), *, progress=0.0, elo=None, **columns):
    curriculum.record_episodes("A", episodes(rewards, **columns))
    return bool(curriculum.advance({"A": LessonProgress(progress, elo)}))


def resumed(curriculum, into):
    into.restore(json.loads(json.dumps(curriculum.save())))
    return into


def test_reward_is_the_mean_of_a_full_window_and_must_exceed_the_threshold():
    curriculum = curriculum_of({"threshold": 2, "min_lesson_length": 3})
    assert not passes(curriculum, [9, 9])  # too few
    assert not passes(curriculum, [-12], group_rewards=50.0)  # (9 + 9 - 12) / 3 = 2
    assert passes(curriculum, [10])  # (9 - 12 + 10) / 3
    assert curriculum.is_complete
    assert curriculum.values["size"].value == 1


def test_a_short_window_passes_only_beyond_luck():
    curriculum, rng = curriculum_of({"threshold": 0.8}), np.random.default_rng(0)
    assert not any(passes(curriculum, [win]) for win in rng.random(300) < 0.5)
    assert any(passes(curriculum, [1]) for _ in range(20))


def test_a_groups_members_share_their_luck():
    curriculum = curriculum_of({"measure": "group_reward", "threshold": 0.8})
    team = {"group_rewards": 1.0, "in_group": True, "groups": 1}
    assert [passes(curriculum, [0] * 5, **team) for _ in range(20)] == [False] * 19 + [True]


def test_a_window_of_100_passes_as_in_mlagents_luck_or_not():
    curriculum = curriculum_of({"threshold": 0.8, "min_lesson_length": 100})
    assert passes(curriculum, [1] * 81 + [0] * 19)


def test_exploring_episodes_count_toward_the_length_but_bring_no_luck_good_or_bad():
    curriculum = curriculum_of({"threshold": 0.8, "min_lesson_length": 100})
    assert not passes(curriculum, [1] * 20)
    assert passes(curriculum, [-1] * 80, explored=True)


def test_reward_needs_one_episode_even_without_a_minimum():
    curriculum = curriculum_of({"threshold": -1})
    assert not passes(curriculum)
    assert passes(curriculum, [0])


@pytest.mark.parametrize(("measure", "threshold"), [("progress", 0.5), ("elo", 1300)])
def test_progress_and_elo_also_wait_for_min_lesson_length(measure, threshold):
    criteria = {"measure": measure, "threshold": threshold, "min_lesson_length": 2}
    curriculum = curriculum_of(criteria)
    assert not passes(curriculum, [0], **{measure: threshold + 0.1})
    assert not passes(curriculum, [0], **{measure: threshold})
    assert passes(curriculum, **{measure: threshold + 0.1})


def test_a_behavior_without_a_rating_passes_no_elo_lesson():
    assert not passes(curriculum_of({"measure": "elo", "threshold": -1}), [0])


def test_group_reward_counts_only_agents_that_saw_the_end():
    criteria = {"measure": "group_reward", "threshold": 0.9, "min_lesson_length": 2}
    curriculum = curriculum_of(criteria)
    assert not passes(curriculum, [0, 0], group_rewards=[0, 1], ended_group=[False, True])
    assert passes(curriculum, [0, 0], group_rewards=[0, 1], ended_group=[False, True])


def test_a_statistic_is_the_mean_of_its_latest_finite_values():
    criteria = {"measure": "statistic", "statistic": "Hits", "threshold": 5}
    curriculum = curriculum_of(criteria | {"min_lesson_length": 2})
    curriculum.record_statistics("A", [Statistic("Hits", 4), Statistic("Misses", 99)])
    assert not passes(curriculum, [99, 99])
    curriculum.record_statistics("A", [Statistic("Hits", 7), Statistic("Hits", math.nan)])
    assert passes(curriculum)  # (4 + 7) / 2


def test_smoothing_keeps_a_quarter_of_the_previous_measure():
    curriculum = curriculum_of({"threshold": 7, "signal_smoothing": True})
    # 0, then 0.75 * 8 = 6, then 0.25 * 6 + 0.75 * 8 = 7.5
    assert [passes(curriculum, [reward]) for reward in (0, 8, 8)] == [False, False, True]


def test_smoothing_passes_no_lesson_that_was_not_earned():
    smooth = {"threshold": -10, "signal_smoothing": True}
    curriculum = curriculum_of(smooth, smooth)
    assert not passes(curriculum, [-12])  # from 0, it would be -9
    assert passes(curriculum, [100])
    assert not passes(curriculum, [-12])  # from the last lesson's 72, it would be 9


def test_a_parameter_moves_one_lesson_at_a_time():
    curriculum = curriculum_of(*[{"measure": "progress", "threshold": 0.1}] * 2)
    for expected in (1, 2, 2):
        passes(curriculum, progress=1.0)
        assert curriculum.lessons == {"size": expected}


def test_parameters_share_the_longest_window_and_any_advance_empties_it():
    short, long = {"threshold": 1, "min_lesson_length": 1}, {"threshold": 0, "min_lesson_length": 4}
    curriculum = Curriculum(parameters(size=lessons(short), wind=lessons(long), fixed=3))
    assert not passes(curriculum, [0, 2])  # the mean of both, not the last alone
    assert passes(curriculum, [2])
    assert not passes(curriculum, [5, 5, 5])
    assert curriculum.lessons == {"size": 1, "wind": 0, "fixed": 0}


def test_only_the_named_behavior_counts():
    curriculum = curriculum_of({"threshold": 0}, behavior="B")
    assert not passes(curriculum, [1])
    assert not curriculum.advance({"A": LessonProgress(1.0), "B": LessonProgress(1.0)})


def test_a_lesson_may_be_a_sampler():
    entry = lessons({"threshold": 0})
    bounds = {"min_value": 6, "max_value": 10}
    entry["curriculum"][1]["value"] = {"sampler_type": "uniform", "sampler_parameters": bounds}
    curriculum = Curriculum(parameters(size=entry))
    passes(curriculum, [1])
    assert curriculum.values == {"size": UniformSampler(**bounds)}


def test_a_resume_keeps_the_lesson_its_rewards_and_its_smoothing():
    criteria = {"threshold": 0}, {"threshold": 5, "min_lesson_length": 2, "signal_smoothing": True}
    curriculum = curriculum_of(*criteria)
    passes(curriculum, [1])
    passes(curriculum, [-4, 4])
    restored = resumed(curriculum, curriculum_of(*criteria))
    assert restored.values["size"].value == 1
    # The mean is now (4 + 8) / 2 = 6. Smoothed from 0, it is 4.5 and then 5.625.
    assert [passes(restored, [8]), passes(restored)] == [False, True]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        pytest.param(["new", "first", "second", "third"], "second", id="one added before"),
        pytest.param(["second", "third"], "second", id="one removed before"),
        pytest.param(["first", "third", "fourth"], "third", id="itself removed"),
        pytest.param(["zeroth", "first"], "first", id="the end cut off"),
    ],
)
def test_a_resume_finds_its_lesson_by_name(names, expected, caplog):
    criteria = {"threshold": 0, "min_lesson_length": 2}
    curriculum = curriculum_of(criteria, criteria)
    passes(curriculum, [1, 1])
    passes(curriculum, [1])
    restored = resumed(curriculum, curriculum_of(*[criteria] * (len(names) - 1), names=names))
    assert names[restored.lessons["size"]] == expected
    assert ("'second', which is gone" in caplog.text) == (expected != "second")
    assert passes(restored, [1]) == (expected == "second")  # Its one reward goes with it.


def test_a_resume_may_add_and_remove_parameters():
    curriculum = curriculum_of({"threshold": 0})
    passes(curriculum, [1])
    restored = resumed(curriculum, Curriculum(parameters(wind=lessons({"threshold": 0}))))
    assert restored.lessons == {"wind": 0}
