import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.data.converters import ObservationConverter
from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import ConfigError
from kerasrl.networks.encoders import ObservationEncoder
from kerasrl.networks.images import PlainEncoder, find_grid
from kerasrl.networks.normalizer import prepare
from kerasrl.networks.variables import named_variables
from kerasrl.settings import NetworkSettings

GRID = NetworkSettings(vis_encode_type="grid", hidden_units=1)


def sensors_of(space):
    return describe_spaces(space, spaces.Discrete(2)).sensors


def codes(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        pytest.param(codes(7, 7, 3), (7, 7, 3), id="MiniGrid"),
        pytest.param(codes(3, 7, 7), (7, 7, 3), id="channels first"),
        pytest.param(spaces.Box(0, 1, (6, 7, 2), np.int8), (6, 7, 2), id="connect four"),
        pytest.param(spaces.Box(0, 1, (8, 8, 111), bool), (8, 8, 111), id="chess"),
        pytest.param(spaces.Box(0, 9, (4, 5)), (4, 5, 1), id="no channels"),
        pytest.param(spaces.MultiDiscrete(np.full((3, 4), 5)), (3, 4, 5), id="choices"),
        pytest.param(codes(49), None, id="a vector"),
        pytest.param(codes(2, 9), None, id="too narrow"),
    ],
)
def test_a_board_is_a_grid_only_when_asked(space, shape):
    (sensor,) = sensors_of(space)
    grid = find_grid(sensor, GRID)
    assert (grid and grid.shape) == shape
    assert find_grid(sensor, NetworkSettings(vis_encode_type="match3")) is None


@pytest.mark.parametrize(
    ("shape", "cell"),
    [
        pytest.param((7, 7, 3), (3, 4, 1), id="read as a vector"),
        pytest.param((3, 7, 7), (1, 3, 4), id="channels first"),
        pytest.param((9, 9, 3), (3, 4, 1), id="read as a picture"),
    ],
)
def test_a_code_reaches_the_convolutions_unscaled_and_in_its_place(shape, cell):
    sensors = sensors_of(codes(*shape))
    encoder = ObservationEncoder(sensors, GRID, seed=0)
    weights = named_variables(encoder, "e")
    picks = {
        "conv_0/kernel": (1, 1, 1, 0),  # channel 1, one cell down and one to the right
        "conv_1/kernel": (1, 1, 0, 0),  # and as far again, so row 3, column 4 moves to 1, 2
        "dense/kernel": ((1 * (max(shape) - 2) + 2) * 32, 0),
    }
    for name, variable in weights.items():
        values = np.zeros(variable.shape, np.float32)
        if index := picks.get(name.removeprefix("e/sensor_0/cells/")):
            values[index] = 1
        variable.assign(values)

    board = np.ones(shape, np.uint8)
    board[cell] = 5
    rows = ObservationConverter(sensors).batch([board])
    encoded = encoder(prepare([tf.constant(x) for x in rows], {}))
    np.testing.assert_allclose(encoded, [[5.0]], rtol=1e-6)


def test_a_flattened_grid_is_refused():
    with pytest.raises(ConfigError, match=r"grid, but none of the observations \[\[147\]\]"):
        ObservationEncoder(sensors_of(codes(147)), GRID, seed=0)


def test_fitting_lets_a_small_thing_in_a_bright_scene_through():
    images, rng = np.full((64, 36, 36, 3), 0.6, np.float32), np.random.default_rng(0)
    for image, (row, column) in zip(images, rng.integers(30, size=(64, 2)), strict=True):
        image[row : row + 6, column : column + 6] = 0, 1, 0
    encoder = PlainEncoder(images.shape[1:], NetworkSettings(), seed=0, name="camera")
    before = encoder(images).numpy().std(axis=0).mean()

    encoder.fit_to(tf.constant(images))

    # What passes a ReLU, of a standard normal, has a deviation of 0.58.
    assert before < 0.05
    assert encoder(images).numpy().std(axis=0).mean() == pytest.approx(0.58, abs=0.15)


def test_fitting_to_images_that_never_vary_leaves_the_weights_finite():
    encoder = PlainEncoder((20, 20, 1), NetworkSettings(), seed=0, name="camera")

    encoder.fit_to(tf.zeros([4, 20, 20, 1]))

    assert np.isfinite(encoder(tf.ones([1, 20, 20, 1]))).all()
