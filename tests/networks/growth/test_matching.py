"""Which part of a changed scene is taken for which."""

import textwrap

import pytest
import yaml

from kerasrl.data.specs import ActionSpec, BehaviorSpec, NativeAction, NativeObservation, SensorSpec
from kerasrl.errors import ConfigError
from kerasrl.networks.growth.labels import MappingNeeded
from kerasrl.networks.growth.matching import match_scene
from kerasrl.settings import behavior_from_dict

N = None


def scene(*sensors, actions=(1,)):
    """A sensor is a size, which has no name, or a name and then a shape."""
    specs = [
        SensorSpec("", (x,)) if isinstance(x, int) else SensorSpec(x[0], x[1:]) for x in sensors
    ]
    return BehaviorSpec(tuple(specs), ActionSpec(*actions))


def stack(frames, size):
    return f"StackingSensor_size{frames}_VectorSensor_size{size}", frames * size


def mapping(**given):
    return behavior_from_dict({"init_mapping": given}).init_mapping


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param([("b", 3)], [("a", 3), ("b", 3)], (N, 0), id="by name"),
        pytest.param([("a", 3), ("b", 3)], [("b", 5)], (1,), id="removed"),
        pytest.param([("a", 3), ("b", 2)], [("b", 2), ("c", 3)], (1, 0), id="renamed"),
        pytest.param([("a", 3), ("b", 2)], [("b", 2), ("c", 4)], (1, N), id="replaced"),
        pytest.param([("VectorSensor_size2", 2)], [("a", 2), stack(2, 3)], (N, 0), id="Unity's"),
        pytest.param(
            [("VectorSensor_size8", 8)],
            [("VectorSensor", 3), ("VectorSensor_size9", 9)],
            (N, 0),
            id="a component that shares its stem",
        ),
        pytest.param([8], [("rays", 6), ("state", 8)], (N, 0), id="nameless, by size"),
        pytest.param([8], [("rays", 6), ("state", 10)], (N, 0), id="nameless, grown"),
        pytest.param([8, 8], [("a", 8), ("b", 10)], (0, 1), id="nameless, in order"),
    ],
)
def test_sensors(old, new, expected):
    assert match_scene(scene(*new), scene(*old)).sensors == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param(("a", 2), ("a", 3), (0, 1, N), id="appended"),
        pytest.param(("a", 3), ("a", 2), (0, 1), id="cut"),
        pytest.param(stack(2, 2), stack(2, 3), (0, 1, N, 2, 3, N), id="to each frame"),
        pytest.param(stack(2, 2), stack(3, 2), (N, N, 0, 1, 2, 3), id="an older frame"),
        pytest.param(stack(3, 2), stack(2, 3), (2, 3, N, 4, 5, N), id="of the same total"),
        pytest.param(4, stack(2, 3), (0, 1, N, 2, 3, N), id="nameless, to each frame"),
        pytest.param(3, stack(2, 3), (N, N, N, 0, 1, 2), id="nameless, newly stacked"),
    ],
)
def test_readings(old, new, expected):
    assert match_scene(scene(new), scene(old)).readings == (expected,)


def test_gymnasiums_stacked_frames_and_action_keys():
    def spec(width, keys):
        native = NativeObservation(path=(), shape=(2, width), dtype="float32")
        parts = [NativeAction(path=(x,), shape=(1,), dtype="f", is_continuous=True) for x in keys]
        sensor = SensorSpec("observation", (2 * width,), native=native)
        return BehaviorSpec((sensor,), ActionSpec(len(keys), native=tuple(parts)))

    match = match_scene(spec(2, ["brake", "gas"]), spec(1, ["gas"]))
    assert (match.readings, match.continuous) == (((0, N, 1, N),), (N, 0))


@pytest.mark.parametrize(
    ("old", "new", "field", "expected"),
    [
        (scene(3), scene(("a b", 3), ("no", 3)), "sensors", (0, N)),
        (scene(("a", 3)), scene(("b", 4)), "sensors", (0,)),
        (scene(stack(2, 3)), scene(stack(2, 4), stack(3, 3)), "sensors", (0, N)),
        (scene(4), scene(stack(4, 2)), "readings", ((N, N, N, N, 0, 1, 2, 3),)),
        (
            scene(("RayPerceptionSensor", 9)),
            scene(("RayPerceptionSensor", 12)),
            "readings",
            ((0, N, 1, 2, 3, N, 4, 5, 6, N, 7, 8),),
        ),
        (scene(1, actions=(0, (3,))), scene(1, actions=(0, (2, 3))), "branches", (N, 0)),
    ],
)
def test_a_doubt_is_a_question_whose_yaml_answers_it(old, new, field, expected):
    with pytest.raises(MappingNeeded) as asked:
        match_scene(new, old)
    pasted = yaml.safe_load(textwrap.dedent(str(asked.value).split("\n", 1)[1]))

    match = match_scene(new, old, behavior_from_dict(pasted).init_mapping)

    assert getattr(match, field) == expected


def test_a_mapping_outweighs_names_and_places():
    given = mapping(
        sensors={"a": "b", "b": "new"},
        readings={"a": ["2 new", "0-1"]},
        continuous_actions=[1, 0],
        choices={0: [0, "new", 1]},
    )
    old, new = scene(("b", 2), actions=(2, (2,))), scene(("a", 4), ("b", 2), actions=(2, (3,)))

    match = match_scene(new, old, given)

    assert match.readings == ((N, N, 0, 1), (N, N))
    assert (match.sensors, match.continuous, match.choices) == ((0, N), (1, 0), ((0, N, 1),))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sensors": {"c": "a"}}, "has no sensor 'c'"),
        ({"sensors": {"a": 1}}, r"The old ones are a \[2\]"),
        ({"readings": {"a": [0, 1]}}, "describes 2 places, but there are 3"),
        ({"readings": {"a": []}}, "describes 0 places"),
        ({"readings": {"a": ["0-2"]}}, "old place 2, but there were only 2"),
        ({"readings": {"a": [0, 0, 1]}}, "twice"),
        ({"branches": ["3-1"]}, "has '3-1'"),
        ({"choices": {4: [0]}}, "not the number of a branch"),
    ],
)
def test_a_wrong_mapping_is_refused(given, message):
    with pytest.raises(ConfigError, match=message):
        match_scene(scene(("a", 3)), scene(("a", 2)), mapping(**given))
