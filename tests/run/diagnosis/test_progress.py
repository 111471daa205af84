"""A collapse and a stall, beside the healthy runs that resemble them."""

import numpy as np
import pytest

from tests.run.contests import episodes
from tests.run.diagnosis.streams import Stream

LIMIT = 300  # decisions


def around(*means, spread=1.0, count=20):
    return [mean + spread * np.resize([-1, 1], count) for mean in means]


@pytest.mark.parametrize(
    "means", [(20, 300, 500, 10, 9, 9), (-1200, -600, -200, -1100, -900, -1300)]
)
def test_a_lasting_fall_names_the_best_checkpoint(means, warned):
    stream = Stream()
    stream.score(*around(*means[:-1]))
    assert not warned()

    stream.score(*around(means[-1], means[-1]))
    (text,) = warned()
    assert f"was {means[2]} at step 3000, fell at step 4000, and is {means[-1]}." in text
    assert "resume_step: 3000" in text


def test_a_fall_from_a_widely_spread_peak_is_told(warned):
    """As on CartPole, whose episodes differ more in length the better it is played."""
    stream = Stream()
    stream.score(*around(20, spread=8, count=26), *around(98, spread=63, count=18))
    stream.score(*around(9, 9, 9, count=260))

    assert "was 98 at step 2000" in warned()[0]


@pytest.mark.parametrize(
    "batches",
    [
        pytest.param(around(20, 500, 10, 10, 500, 10, 10, 480), id="dips"),
        pytest.param(around(20, 500, 300, 300, 300), id="less than half"),
        pytest.param(around(22, 24, 10, 10, 10), id="worse before it has learned anything"),
        pytest.param(around(-1, -2, -3, -4, -5), id="never rose"),
        pytest.param(around(0, 10, 2, 2, 2, spread=8), id="within the noise"),
    ],
)
def test_these_are_no_collapse(batches, warned):
    stream = Stream()
    stream.score(*batches)
    stream.diagnosis.close()

    assert not warned()


@pytest.mark.parametrize("chance", [0.02, 0.5])
def test_luck_is_no_collapse(chance, warned):
    stream = Stream(first_step=1)
    stream.score(*(np.random.default_rng(0).random((300, 12)) < chance).astype(float))

    assert not warned()


@pytest.mark.parametrize(
    "given", [{"behavior": {"self_play": {}}}, {"teams": [("A", 0), ("Hunter", 1)]}]
)
def test_opponents_that_improve_are_no_collapse(given, warned):
    Stream(**given).score(*around(0, 10, 1, 1, 1))

    assert not warned()


def test_a_harder_lesson_is_no_collapse(warned):
    stream = Stream()
    stream.score(*around(0, 10))
    stream.history.start_anew()
    stream.score(*around(1, 1, 1, 1))

    assert not warned()


def test_a_run_that_ends_in_a_fall_is_told(warned):
    stream = Stream()
    stream.score(*around(0, 10, 1))
    stream.diagnosis.close()

    assert "resume_step: 2000" in warned()[0]


def test_a_fall_at_a_new_play_is_put_down_to_an_edit(warned):
    stream = Stream()
    stream.score(*around(0, 10))
    stream.stop()
    stream.score(*around(1, 1, 1))

    (text,) = warned()
    assert "--game-changed yes" in text
    assert "learning_rate" not in text
    assert "resume_step" not in text


def test_a_checkpoint_from_after_the_fall_is_not_offered(warned):
    stream = Stream({"init_path": "elsewhere"})
    stream.score(*around(10))
    stream.best = None
    stream.score(*around(1, 1, 1))

    assert "No checkpoint is from before that" in warned()[0]


def timed_out(rewards, last=-1 / LIMIT, **columns):
    given = {"lengths": LIMIT, "truncated": True, "last_rewards": last}
    return episodes(np.resize(rewards, 4), **given | columns)


def won(reward=1.0):
    return episodes([reward] * 4, lengths=40)


@pytest.mark.parametrize(
    ("before", "ended", "step_rewards"),
    [
        pytest.param(None, timed_out([-0.999, -0.998]), 0.1, id="the same penalty"),
        pytest.param(None, timed_out([-1, -0.9, -1.04]), -1 / LIMIT, id="the cost of time"),
        pytest.param(None, timed_out(-1, truncated=False), 0.1, id="the game's own timer"),
        pytest.param(won(), timed_out(0, last=0), 0, id="a prize that it has given up"),
    ],
)
def test_waiting_out_the_clock_is_a_dead_end(before, ended, step_rewards, warned):
    stream = Stream()
    stream.play(1000, ended=before)
    stream.play(24_000, ended=ended, rewards=step_rewards)
    assert not warned()

    stream.play(3000, ended=ended, rewards=step_rewards)
    (text,) = warned()
    assert "waits out the clock" in text
    assert "AddReward" in text
    assert stream.findings.is_stuck("A")


@pytest.mark.parametrize(
    ("ended", "step_rewards"),
    [
        pytest.param(timed_out(100, last=0.1), 0.1, id="it balances to the end"),
        pytest.param(timed_out(0, last=0), 0.1, id="it never falls"),
        pytest.param(timed_out([-150, -230, -120], last=-0.01), [-0.01, -2], id="a pendulum"),
        pytest.param(timed_out([-0.4, -0.5]), -1 / LIMIT, id="it earns back some of the time"),
        pytest.param(timed_out([14, 11, 9, 12], last=[1, 0, 0, 0]), 0.1, id="it forages"),
        pytest.param(timed_out(-0.5, last=1.0), -0.005, id="a bonus for lasting"),
        pytest.param(episodes([-1] * 4, lengths=5), 0.1, id="a short game"),
    ],
)
def test_these_are_no_stall(ended, step_rewards, warned):
    stream = Stream()
    stream.play(30_000, ended=ended, rewards=step_rewards)
    stream.diagnosis.close()

    assert not warned()


@pytest.mark.parametrize("has_goals", [False, True])
def test_self_play_in_which_nobody_scores(has_goals, warned):
    stream = Stream({"self_play": {}})
    for _ in range(5):
        stream.play(1000, ended=won(-1.0) if has_goals else timed_out(0, last=0))
        stream.play(5000, ended=timed_out(0, last=0))

    assert ["Nobody scores" in text for text in warned()] == [True] * (not has_goals)


def test_a_stall_that_ends_is_withdrawn(warned, caplog):
    stream = Stream()
    stream.play(27_000, ended=timed_out(-1))
    stream.play(1000, ended=won())

    assert "no longer holds" in caplog.messages[-1]
    assert not stream.findings.is_stuck("A")


def test_a_new_play_claims_no_cure_and_the_stall_is_told_again(warned, caplog):
    stream = Stream()
    for _ in range(2):
        stream.play(27_000, ended=timed_out(-1))
        stream.stop()

    assert ["waits out the clock" in text for text in warned()] == [True, True]
    assert "no longer holds" not in caplog.text
