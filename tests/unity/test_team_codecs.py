"""What Unity sends beyond its protocol: Grid Sensors, and the step that follows a RESET."""

import numpy as np
import pytest

from kerasrl.data.alignment import align, as_fed_by, as_mlagents_read, in_order_of
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import EnvError
from kerasrl.unity.team_codecs import Peer, TeamCodecs
from kerasrl.unity.wire.generated.unity_pb2 import UnityMessageProto
from tests.player.wire import Sensor, number
from tests.unity.support import agent, step

A = "A?team=0"
GRID, STACK = "GridSensor-OneHot", "StackingSensor_size2_GridSensor-OneHot"


def read(*agents, codecs=None):
    request = UnityMessageProto.FromString(step({A: list(agents)}, announce=[A]))
    codecs = codecs or TeamCodecs(Peer("2.0.1", False), "auto")
    return next(iter(codecs.read(request.unity_output).values()), None)


def grid(sensor):
    cells = np.zeros(sensor.shape, np.uint8)
    cells[0, 1, -1] = 255
    return cells, read(number(10, 1) + sensor.encoder(channels_last=True)(cells))


def stored_before_divisors(*sensors):
    stored = BehaviorSpec(sensors, ActionSpec(1)).to_json()
    for sensor in stored["sensors"]:
        del sensor["divisor"], sensor["divisor_is_assumed"]
    return BehaviorSpec.from_json(stored)


@pytest.mark.parametrize("sensor", [Sensor(GRID, (3, 3, 1)), Sensor(STACK, (3, 3, 2), frames=2)])
def test_one_tag_is_read_whole_and_older_policies_get_the_third_that_they_know(sensor):
    cells, records = grid(sensor)
    np.testing.assert_array_equal(records.observations[0][0], cells, strict=True)
    assert align(records.spec, BehaviorSpec.from_json(records.spec.to_json())) is None

    ours = stored_before_divisors(SensorSpec(sensor.name, sensor.shape))
    for trained in (in_order_of(ours, records.spec), as_mlagents_read(records.spec)):
        resumed = BehaviorSpec.from_json(trained.to_json())
        (seen,) = align(records.spec, resumed).observations(records.observations)
        np.testing.assert_array_equal(seen[0], (cells > 0) / np.float32(3), strict=True)


def test_a_grid_keeps_its_divisor_in_a_scene_that_has_grown():
    old = stored_before_divisors(SensorSpec(GRID, (3, 3, 1)))
    sensors = SensorSpec("Ears", (2,)), SensorSpec(GRID, (3, 3, 1), "uint8")
    grown = in_order_of(old, BehaviorSpec(sensors, ActionSpec(1)))
    assert [sensor.divisor for sensor in grown.sensors] == [1, 3]


def test_an_uncompressed_grid_and_other_images_were_never_divided():
    others = SensorSpec("Gray", (3, 3, 1)), SensorSpec(GRID, (3, 3, 2))
    assert [sensor.divisor for sensor in stored_before_divisors(*others).sensors] == [1, 1]

    game = BehaviorSpec((SensorSpec(GRID, (3, 3, 1)),), ActionSpec(1))
    old = stored_before_divisors(*game.sensors)
    assert as_fed_by(in_order_of(old, game), old) == as_mlagents_read(game) == game


def test_a_grid_that_is_not_square_is_put_down_to_unity():
    with pytest.raises(EnvError, match=r"fault of Unity's Grid Sensor.*same X and Z"):
        grid(Sensor(GRID, (3, 4, 1)))


def test_an_end_in_the_step_that_unity_finishes_after_a_reset_is_no_episode():
    codecs = TeamCodecs(Peer("2.0.1", False), "auto")
    ending = agent(1, reward=-1, done=True), agent(1)
    codecs.note_reset()
    assert [read(*ending, codecs=codecs).num_ended for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(("sees", "is_blank"), [([0, 0], True), ([0, 0.5], False)])
def test_the_spec_tells_whether_an_episode_began_on_zeros(sees, is_blank):
    assert read(agent(1), agent(2, sees=sees)).spec.begins_blank is is_blank
