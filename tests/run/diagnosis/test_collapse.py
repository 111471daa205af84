import json

import numpy as np
import pytest

from tests.run.diagnosis.streams import Stream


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
        pytest.param(around(0, 1, 0, 0, 0, spread=0, count=1), id="single episodes"),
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
    stream.diagnosis.start_anew()
    stream.score(*around(1, 1, 1, 1))

    assert not warned()


def test_a_run_that_ends_in_a_fall_is_told(warned):
    stream = Stream()
    stream.score(*around(0, 10, 1))
    stream.diagnosis.close()

    assert "resume_step: 2000" in warned()[0]


@pytest.mark.parametrize("is_same_task", [True, False])
def test_a_resume_remembers_the_peak_of_the_same_task(is_same_task, warned):
    earlier = Stream()
    earlier.score(*around(0, 10))
    stream = Stream(first_step=2000, saved=json.loads(json.dumps(earlier.diagnosis.save())))
    stream.best = earlier.best
    if not is_same_task:
        stream.diagnosis.start_anew()
    stream.score(*around(1, 1, 1))

    assert ["resume_step: 2000" in text for text in warned()] == [True] * is_same_task


def test_a_checkpoint_from_after_the_fall_is_not_offered(warned):
    stream = Stream({"init_path": "elsewhere"})
    stream.score(*around(10))
    stream.best = None
    stream.score(*around(1, 1, 1))

    assert "No checkpoint is from before that" in warned()[0]
