import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.converters import ActionConverter, ObservationConverter, convert_action_mask
from kerasrl.data.specs import BehaviorSpec
from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import EnvError

VECTOR = spaces.Box(-1, 1, (3,))
CHOICE = spaces.Discrete(2)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def convert(space, observation):
    sensors = describe_spaces(space, CHOICE).sensors
    return [rows[0] for rows in ObservationConverter(sensors).batch([observation])]


@pytest.mark.parametrize(
    ("space", "shape", "dtype"),
    [
        pytest.param(pixels(30, 40, 3), (30, 40, 3), "uint8", id="channels last"),
        pytest.param(pixels(3, 30, 40), (30, 40, 3), "uint8", id="channels first"),
        pytest.param(pixels(30, 40), (30, 40, 1), "uint8", id="grey"),
        pytest.param(pixels(4, 30, 40), (30, 40, 4), "uint8", id="stacked grey"),
        pytest.param(pixels(4, 30, 40, 3), (30, 40, 12), "uint8", id="stacked"),
        pytest.param(pixels(4, 3, 30, 40), (30, 40, 12), "uint8", id="stacked, channels first"),
        pytest.param(spaces.Box(0, 1, (3, 30, 40)), (30, 40, 3), "float32", id="float image"),
        pytest.param(pixels(4, 128), (512,), "float32", id="stacked bytes"),
        pytest.param(pixels(7, 7, 3), (147,), "float32", id="small grid"),
        pytest.param(spaces.Box(0, 1, (30, 40)), (1200,), "float32", id="table"),
        pytest.param(spaces.Box(0, 1, ()), (1,), "float32", id="scalar"),
        pytest.param(spaces.MultiBinary((2, 3)), (6,), "float32", id="bits"),
    ],
)
def test_each_array_becomes_an_image_or_a_vector(space, shape, dtype):
    (value,) = convert(space, np.zeros(space.shape, space.dtype))
    assert (value.shape, value.dtype) == (shape, dtype)


def test_image_order_settles_an_ambiguous_shape():
    spec = describe_spaces(pixels(32, 20, 24), CHOICE, image_order="channels_first")
    assert spec.sensors[0].shape == (20, 24, 32)


@pytest.mark.parametrize(
    ("shape", "place"), [((2, 30, 40, 3), (1, 5, 7, 2)), ((2, 3, 30, 40), (1, 2, 5, 7))]
)
def test_stacked_frames_follow_one_another_in_the_channels(shape, place):
    frames = np.zeros(shape, np.uint8)
    frames[place] = 200
    (image,) = convert(pixels(*shape), frames)
    assert np.argwhere(image).tolist() == [[5, 7, 1 * 3 + 2]]
    assert image.max() == 200


def test_categories_are_one_hot_from_their_start():
    space = spaces.Dict(
        a=spaces.Discrete(3, start=-1), b=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[5, 0])])
    )
    first, second = convert(space, {"a": 0, "b": (np.array([6, 2]),)})
    assert first.tolist() == [0, 1, 0]
    assert second.tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("space", "observation", "complaint"),
    [
        (VECTOR, np.zeros(1), r"shape \(1,\), not \(3,\)"),
        (VECTOR, None, "not numbers"),
        (pixels(30, 40, 3), np.zeros((3, 30, 40)), "has shape"),
        (spaces.Dict(position=VECTOR), {}, r"\['position'\] is missing"),
    ],
)
def test_an_observation_outside_its_space_is_named(space, observation, complaint):
    with pytest.raises(EnvError, match=complaint):
        convert(space, observation)


def test_an_unusable_space_is_named():
    with pytest.raises(EnvError, match=r"observation_space\['mission'\] is Text"):
        describe_spaces(spaces.Dict(mission=spaces.Text(5)), CHOICE)


def test_mixed_actions_keep_their_nesting_and_starts():
    space = spaces.Dict(
        aim=spaces.Box(-2, 2, (1, 2)),
        keys=spaces.Tuple([spaces.Discrete(3, start=10), spaces.Box(-1, 1, (1,), np.int8)]),
    )
    spec = describe_spaces(VECTOR, space).actions
    assert (spec.continuous_size, spec.branches, spec.low) == (2, (3, 3), (-2, -2))
    (action,) = ActionConverter(spec).to_native(np.float32([[0.5, -2]]), np.array([[2, 0]]))
    assert action["aim"].tolist() == [[0.5, -2]]
    assert (action["keys"][0], action["keys"][1].tolist()) == (12, [-1])


def test_the_largest_float_is_no_bound():
    largest = np.finfo(np.float32).max
    spec = describe_spaces(VECTOR, spaces.Box(-largest, largest, (1,))).actions
    assert (spec.low, spec.high) == ((-np.inf,), (np.inf,))


SHAPES = st.sampled_from([(), (1,), (2, 3)])
SPACES = st.recursive(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3))
    | st.builds(spaces.Box, st.just(-0.1), st.just(0.3), SHAPES, st.just(np.float64))
    | st.builds(spaces.Box, st.just(2), st.just(5), SHAPES, st.just(np.uint8))
    | st.just(spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]))
    | st.just(spaces.MultiBinary(2)),
    lambda parts: (
        st.builds(spaces.Tuple, st.lists(parts, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("ab0"), parts, min_size=1))
    ),
    max_leaves=5,
)


@pytest.mark.filterwarnings("ignore:.*Casting input x")  # A Box without axes gets a scalar.
@settings(max_examples=60)
@given(SPACES)
def test_a_stored_spec_converts_any_space(space):
    stored = json.dumps(describe_spaces(space, space).to_json())
    spec = BehaviorSpec.from_json(json.loads(stored))
    space.seed(0)
    rows = ObservationConverter(spec.sensors).batch([space.sample()])
    assert [part.shape[1:] for part in rows] == [sensor.shape for sensor in spec.sensors]

    continuous = np.float32([spec.actions.low, spec.actions.high])
    last_choices = np.array(spec.actions.branches, int) - 1
    extremes = ActionConverter(spec.actions).to_native(
        continuous, np.stack([0 * last_choices, last_choices])
    )
    assert len(extremes) == 2
    assert all(space.contains(action) for action in extremes)


@pytest.mark.parametrize(
    "mask",
    [
        np.int8([0, 1, 0, 0, 0]),
        [False, True, False, False, False],
        (np.int8([0, 1]), None, np.int8([0, 0, 0])),
        {"c": [0, 0, 0], "a": [0, 1]},
    ],
)
def test_masks_come_flat_or_nested_and_never_forbid_a_whole_branch(mask):
    space = spaces.Dict(a=spaces.Discrete(2), b=VECTOR, c=spaces.Discrete(3))
    spec = describe_spaces(VECTOR, space).actions
    assert convert_action_mask(mask, spec).tolist() == [False, True, True, True, True]


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(EnvError, match="2 in all"):
        convert_action_mask([1, 1, 1], describe_spaces(VECTOR, CHOICE).actions)


SWITCHES = spaces.MultiBinary(3)
CODES = np.int8([2, 0, 1])
FREE_OFF_ON = [1, 1, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (SWITCHES, CODES, FREE_OFF_ON),
        (SWITCHES, np.array(FREE_OFF_ON, bool), FREE_OFF_ON),
        (spaces.MultiBinary((3, 1)), CODES.reshape(3, 1), FREE_OFF_ON),
        (spaces.Tuple([VECTOR, CHOICE, SWITCHES]), (None, None, CODES), [1, 1, *FREE_OFF_ON]),
        (spaces.Dict(a=SWITCHES, b=CHOICE), {"a": CODES, "b": [0, 1]}, [*FREE_OFF_ON, 0, 1]),
        (spaces.Tuple([spaces.Dict(a=CHOICE), CHOICE]), ({"a": [1, 0]}, [0, 1]), [1, 0, 0, 1]),
        (spaces.MultiDiscrete([[2], [3]]), (([0, 1],), ([1, 0, 0],)), [0, 1, 1, 0, 0]),
    ],
)
def test_a_mask_may_have_the_form_that_gymnasiums_sample_takes(space, mask, allowed):
    assert convert_action_mask(mask, describe_spaces(VECTOR, space).actions).tolist() == allowed


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (SWITCHES, CODES > 0),
        (SWITCHES, [3, 0, 0]),
        (spaces.MultiDiscrete([2] * 3), CODES),
    ],
)
def test_one_value_for_each_branch_is_refused_unless_it_is_multibinarys_code(space, mask):
    with pytest.raises(EnvError, match="6 in all"):
        convert_action_mask(mask, describe_spaces(VECTOR, space).actions)
