import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest

from kerasrl.data.scores import Score
from kerasrl.run.remaining import find_remaining
from kerasrl.run.scores.best import BestTracker, has_levelled_off
from kerasrl.settings import BehaviorSettings, RunSettings, SelfPlaySettings

TIMES = np.arange(1.0, 101.0)
LEARNED_BY_10 = np.minimum(TIMES / 10, 1)
SEEDS = range(10)


def first_plateau(scores):
    """The number of scores after which it is found."""
    found = (n for n in range(1, len(scores) + 1) if has_levelled_off(TIMES[:n], scores[:n]))
    return next(found, None)


def noisy(scores, deviation, seed):
    return scores + np.random.default_rng(seed).normal(0, deviation, len(scores))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (100, -5000)])
def test_a_plateau_is_found_once_it_is_about_as_long_as_the_rise(scale, offset):
    # After 17 scores the later half is 0.9, 1, 1, ...: its line rises by 0.053 of a gain of 0.89.
    assert first_plateau(scale * LEARNED_BY_10 + offset) == 18


@pytest.mark.parametrize("seed", SEEDS)
def test_noise_only_delays_it(seed):
    assert 16 <= first_plateau(noisy(LEARNED_BY_10, 0.04, seed)) <= 80


def test_a_slower_learner_is_given_longer():
    assert 70 <= first_plateau(np.minimum(TIMES / 40, 1)) <= 80


@pytest.mark.parametrize(
    "curve",
    [TIMES / 100, np.sqrt(TIMES) / 10, np.log(TIMES) / 4.6, np.maximum(TIMES - 60, 0) / 40],
    ids=["straight", "root", "logarithm", "late start"],
)
@pytest.mark.parametrize("deviation", [0, 0.02, 0.2])
def test_a_rising_score_has_no_plateau(curve, deviation):
    assert {first_plateau(noisy(curve, deviation, seed)) for seed in range(4)} == {None}


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_learned_is_no_plateau(seed):
    rng, level = np.random.default_rng(seed), np.full(100, -1.0)
    rounding = np.append(-1 - 1e-7, level[1:])
    for scores in level, 0 * level, rounding, rng.poisson(0.2, 100) / 50, rng.normal(3, 1, 100):
        assert first_plateau(scores) is None


def test_a_collapse_is_no_plateau():
    assert first_plateau(np.where(TIMES < 15, LEARNED_BY_10, 0.1)) is None


@pytest.fixture
def said(caplog, monkeypatch):
    logger = logging.getLogger(BestTracker.__module__)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)
    return caplog


def behavior(**given):
    settings = BehaviorSettings(**given)
    return SimpleNamespace(
        name="A", settings=settings, step=0, is_training=True, has_plateaued=False
    )


def play(tracker, trainer, scores):
    for reward in scores.tolist():
        if not trainer.has_plateaued:
            trainer.step += 5000
            tracker.histories["A"].add(trainer.step, Score(reward, 0, 20, 20))
            tracker.consider_plateau(trainer)


@pytest.mark.parametrize(
    ("given", "lines", "last_step"),
    [
        ({"trainer_type": "auto"}, 1, 500_000),
        ({}, 0, 500_000),
        ({"stop_on_plateau": True}, 1, 90_000),
        ({"stop_on_plateau": True, "self_play": SelfPlaySettings()}, 0, 500_000),
    ],
)
def test_who_is_told_and_who_is_stopped(said, given, lines, last_step):
    trainer = behavior(**given)
    play(BestTracker(), trainer, LEARNED_BY_10)
    assert (len(said.messages), trainer.step) == (lines, last_step)
    assert all("has been about 1 since step 50000" in line for line in said.messages)


def resumed(tracker):
    other = BestTracker()
    other.restore(json.loads(json.dumps(tracker.save())), {}, None, None)
    return other


def test_a_resume_keeps_the_scores_and_does_not_say_it_again(said):
    tracker, trainer = BestTracker(), behavior(trainer_type="auto")
    for scores, lines in (LEARNED_BY_10[:17], 0), (np.ones(1), 1), (np.ones(30), 1):
        play(tracker := resumed(tracker), trainer, scores)
        assert len(said.messages) == lines
    trainer.settings = BehaviorSettings(trainer_type="auto", stop_on_plateau=True)
    play(tracker, trainer, np.ones(1))
    assert trainer.has_plateaued


def test_scores_of_another_task_do_not_count():
    tracker, trainer = BestTracker(), behavior(stop_on_plateau=True)
    play(tracker, trainer, LEARNED_BY_10[:17])
    tracker.start_anew("A")
    play(tracker, trainer, np.ones(50))
    assert not trainer.has_plateaued


def test_the_curve_of_an_earlier_release_counts():
    tracker, trainer = BestTracker(), behavior(stop_on_plateau=True)
    curve = [[5000 * n, score] for n, score in enumerate(LEARNED_BY_10[:17].tolist(), 1)]
    tracker.restore({"plateaus": {"curves": {"A": curve}}}, {}, None, None)
    trainer.step = 85_000
    play(tracker, trainer, np.ones(1))
    assert trainer.has_plateaued


@pytest.mark.parametrize("is_on", [True, False])
def test_a_run_that_ended_there_is_over_until_the_setting_is_turned_off(is_on):
    stopped = SimpleNamespace(step=9, counters={"has_plateaued": True})
    saved = SimpleNamespace(behaviors={"A": stopped}, run_state={})
    settings = RunSettings(behaviors={"A": BehaviorSettings(stop_on_plateau=is_on)})
    assert find_remaining(settings, saved).is_over == is_on
