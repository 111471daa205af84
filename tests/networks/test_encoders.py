import random

import numpy as np
import pytest

from kerasrl.errors import ConfigError, UserCodeError
from kerasrl.networks.encoders import ObservationEncoder
from kerasrl.networks.variables import named_variables, prefers_xla
from kerasrl.settings import NetworkSettings, Plugin
from tests.networks.examples import CAMERA, ENTITIES, GOAL, VECTOR, random_observations


def plugin(name, **options):
    return Plugin(import_path=f"tests.networks.examples:{name}", options=options)


def make_encoder(sensors, encoders, seed=0):
    return ObservationEncoder(sensors, NetworkSettings(encoders=encoders), seed=seed)


def test_a_sensors_name_wins_over_its_kind():
    sensors = (VECTOR, GOAL, ENTITIES)
    encoders = {"vector": plugin("Gated"), "goal": plugin("Gated", width=1)}
    encoder = make_encoder(sensors, encoders | {"others": plugin("Gated", width=2)})
    assert encoder(random_observations(sensors, 3)).shape == (3, 6 + 1 + 2)
    assert encoder.goal_width == 1
    assert not prefers_xla(sensors, NetworkSettings(encoders=encoders))


def test_names_and_values_do_not_depend_on_what_was_built_before():
    encoders = {"vector": plugin("Gated"), "image": plugin("convolutional")}
    built = [make_encoder((VECTOR, CAMERA), encoders, seed) for seed in (0, 0, 1)]
    first, again, other = (
        {name: variable.numpy() for name, variable in named_variables(encoder, "e").items()}
        for encoder in built
    )
    assert len(first) == len(built[0].variables)
    np.testing.assert_equal(first, again)
    assert "e/sensor_0/gated_0/variable_0" in first
    for name in ("e/sensor_0/gated_0/dense_1/kernel", "e/sensor_1/sequential_0/conv2d_0/kernel"):
        assert (first[name] != other[name]).all()


def test_building_leaves_pythons_generator_to_a_game_that_plays_meanwhile():
    state, drawn = random.getstate(), []
    expected = [random.random() for _ in range(3)]
    random.setstate(state)

    def play():
        drawn.append(random.random())

    play()
    disturbed = make_encoder((VECTOR,), {"vector": plugin("interrupted", by=play)})
    play()

    assert drawn == expected
    alone = make_encoder((VECTOR,), {"vector": plugin("interrupted", by=lambda: None)})
    np.testing.assert_equal(disturbed.get_weights(), alone.get_weights())


def test_a_frozen_layer_is_frozen_for_optimizers_too():
    variables = named_variables(make_encoder((VECTOR,), {"vector": plugin("frozen")}), "e")
    assert {name for name, variable in variables.items() if variable.trainable} == {
        "e/sensor_0/sequential_0/dense_1/kernel",
        "e/sensor_0/sequential_0/dense_1/bias",
    }


@pytest.mark.parametrize(
    ("encoders", "error", "message"),
    [
        ({"camra": plugin("Gated")}, ConfigError, "no sensor 'camra'.*'camera'"),
        ({"image": plugin("Missing")}, ConfigError, "has no 'Missing'"),
        ({"image": plugin("no_layer")}, ConfigError, "Make it a Keras layer"),
        ({"image": plugin("unflattened")}, ConfigError, r"gave \[2, 20, 28, 3\].*Flatten"),
        ({"image": plugin("failing")}, UserCodeError, r"(?s)examples\.py.*my own bug"),
        ({"image": plugin("Gated", depth=2)}, UserCodeError, "depth"),
    ],
)
def test_mistakes_are_named(encoders, error, message):
    with pytest.raises(error, match=message):
        make_encoder((CAMERA,), encoders)
