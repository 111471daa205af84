import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.errors import ConfigError
from kerasrl.system.internals import borrowed_generators
from tests.learners.rewards.examples import (
    SEED,
    changed,
    every_signal,
    experience,
    make_streams,
    transitions,
    values_of,
    write_demo,
)


class Distance(keras.Model):
    """A user's signal, with layers that build lazily and one that is frozen."""

    def __init__(self, spec, axis=1):
        super().__init__()
        self.axis = axis
        self.learned = keras.layers.Dense(2, name="learned")
        self.fixed = keras.layers.Dense(2, name="fixed")

    def rewards(self, batch):
        seen = batch.observations[0]
        distances = tf.reduce_sum(tf.square(self.learned(seen) - self.fixed(seen)), self.axis)
        self.fixed.trainable = False
        return distances

    def training_loss(self, batch, seed):
        loss = tf.reduce_mean(self.rewards(batch))
        return loss, {"Losses/Distance": loss}


def draw_from_every_generator():
    numbers = random.random(), np.random.random(), tf.random.uniform([]), keras.random.uniform([])  # noqa: NPY002
    return [float(number) for number in numbers]


class Drawn(Distance):
    def __init__(self, spec):
        super().__init__(spec)
        self.drawn = keras.Variable(draw_from_every_generator(), name="drawn")


@pytest.fixture
def signals(tmp_path):
    return every_signal(write_demo(tmp_path / "expert.demo", experience(around=1.0)))


def test_computing_rewards_changes_no_state(signals):
    streams, _ = make_streams(signals)
    table, batch = experience(), transitions(experience(around=3.0))
    streams.gradient_step(transitions(table), SEED)
    streams.score(table, table.rows.rewards)
    before = values_of(streams.variables())

    first, second = (streams.rewards(batch, batch.valid).numpy() for _ in range(2))

    assert (first > 0).all()
    np.testing.assert_array_equal(first, second)
    assert not changed(before, streams.variables())


def test_padding_stays_out_of_every_loss(signals):
    is_padding = np.float32(np.arange(32) >= 20)
    batch = transitions(experience())._replace(valid=tf.constant(1 - is_padding))
    spoiled = batch._replace(observations=(batch.observations[0] + is_padding[:, np.newaxis],))

    metrics = [
        values_of(make_streams(signals)[0].gradient_step(each, SEED)) for each in (batch, spoiled)
    ]

    assert metrics[0] == metrics[1]


def test_only_curiosity_and_rnd_look_past_an_episodes_end(signals):
    streams, _ = make_streams(signals)

    assert dict(zip(streams.names, streams.is_episodic, strict=True)) == {
        "extrinsic": True,
        "gail": True,
        "curiosity": False,
        "rnd": False,
    }


def test_a_users_frozen_layer_is_not_trained():
    streams, _ = make_streams({"distance": {"import_path": f"{__name__}:Distance"}})
    before = values_of(streams.variables())

    streams.gradient_step(transitions(experience()), SEED)

    assert {name for name in changed(before, streams.variables()) if "optimizer" not in name} == {
        "rewards/distance/model/learned/kernel",
        "rewards/distance/model/learned/bias",
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"import_path": "builtins:str"}, "must be a keras.Model"),
        ({"import_path": f"{__name__}:Distance", "options": {"axis": None}}, "one number per step"),
    ],
)
def test_a_users_signal_is_checked_before_training(given, message):
    with pytest.raises(ConfigError, match=message):
        make_streams({"mine": given})


def test_a_users_signal_follows_the_runs_seed_and_leaves_the_programs_generators_alone():
    def build(seed):
        streams, _ = make_streams({"mine": {"import_path": f"{__name__}:Drawn"}}, seed=seed)
        return streams.signals["mine"].model.drawn.numpy()

    with borrowed_generators(5):
        undisturbed = [draw_from_every_generator() for _ in range(2)]
    with borrowed_generators(5):
        before, first, after = draw_from_every_generator(), build(1), draw_from_every_generator()

    assert [before, after] == undisturbed
    assert (first == build(1)).all()
    assert (first != build(2)).all()
