import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.alignment import align, in_order_of
from kerasrl.data.converters import ActionConverter, ObservationConverter, convert_action_mask
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.envs.spaces import describe_spaces

READINGS = {
    "goal": spaces.Box(0, 1, (2,)),
    "position": spaces.Box(0, 1, (2,)),
    "tool": spaces.Discrete(3),
}
CONTROLS = {
    "aim": spaces.Box(-1, 1, (2,)),
    "gear": spaces.Discrete(3, start=1),
    "lights": spaces.MultiBinary(2),
    "throttle": spaces.Box(0, 5, (1,)),
}


def spec_of(readings, controls):
    return describe_spaces(
        spaces.Dict([(key, READINGS[key]) for key in readings]),
        spaces.Dict([(key, CONTROLS[key]) for key in controls]),
    )


def unity(*names):
    return BehaviorSpec(tuple(SensorSpec(name, (2,)) for name in names), ActionSpec(1, (2, 3)))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.permutations(list(READINGS)), st.permutations(list(CONTROLS)))
def test_a_policy_cannot_tell_in_which_order_the_keys_came(readings, controls):
    trained, live = spec_of(READINGS, CONTROLS), spec_of(readings, controls)
    alignment = align(live, trained)

    assert in_order_of(trained, live) == trained
    if live == trained:
        assert alignment is None
        return
    observation = {"goal": [0.0, 0.25], "position": [0.5, 0.75], "tool": 2}
    seen = alignment.observations(ObservationConverter(live.sensors).batch([observation]))
    assert [x.tolist() for x in seen] == [[[0, 0.25]], [[0.5, 0.75]], [[0, 0, 1]]]

    mask = convert_action_mask({"gear": [0, 1, 1], "lights": [[1, 0], [0, 1]]}, live.actions)
    assert alignment.action_masks(mask[np.newaxis]).tolist() == [[0, 1, 1, 1, 0, 0, 1]]

    chosen = alignment.environment_actions(np.array([[-0.5, 0.5, 4.0]]), np.array([[2, 0, 1]]))
    (action,) = ActionConverter(live.actions).to_native(*chosen)
    assert {key: np.ravel(value).tolist() for key, value in action.items()} == {
        "aim": [-0.5, 0.5],
        "gear": [3],
        "lights": [0, 1],
        "throttle": [4.0],
    }


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        pytest.param("abc", None, id="the same"),
        pytest.param("xyz", None, id="no name in common goes by position"),
        pytest.param("bcz", [2, 0, 1], id="a renamed sensor takes the place that is left"),
        pytest.param("cb", None, id="another count is left to the check of shapes"),
    ],
)
def test_names_come_before_positions(live, expected):
    alignment = align(unity(*live), unity(*"abc"))

    assert (alignment and alignment.sensors) == expected


def test_sensors_of_one_name_keep_their_order():
    assert align(unity("ray", "eye", "ray"), unity("eye", "ray", "ray")).sensors == [1, 0, 2]
