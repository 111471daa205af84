import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.errors import EnvError
from kerasrl.unity.views.translation import AgentRecord, Translator

STATE = SensorSpec("state", (2,))


def translator(continuous=0, branches=(), sensors=(STATE,)):
    return Translator("A", BehaviorSpec(sensors, ActionSpec(continuous, branches)))


def report(allowed=(), observations=()):
    return AgentRecord(
        TeamKey("A"), 1, 0, observations, np.array(allowed, bool), 0, 0, False, False
    )


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["eye", "none", "arm"], ["eye", "arm"]),
        (["eye", "none", "eye"], ["obs_0", "obs_2"]),
        (["", "none", "arm"], ["obs_0", "obs_2"]),
        (["eye", "none", "action_mask"], ["obs_0", "obs_2"]),
    ],
)
def test_sensors_are_keyed_by_name_where_names_tell_them_apart(names, keys):
    layouts = [((4, 6, 3), "uint8"), ((0,), "float32"), ((5, 2), "float32")]
    sensors = tuple(SensorSpec(name, *layout) for name, layout in zip(names, layouts, strict=True))
    arrays = tuple(np.ones(*layout) for layout in layouts)
    behavior = translator(sensors=sensors)

    space = behavior.observation_space()

    assert list(space) == keys
    assert space[keys[0]] == spaces.Box(0, 255, (4, 6, 3), np.uint8)
    assert behavior.observation(report(observations=arrays)) in space


@pytest.mark.parametrize(
    ("continuous", "branches", "allowed", "expected"),
    [(0, (3,), [0, 0, 1], [2]), (0, (2, 2), [0, 1, 1, 0], [1, 0]), (2, (2,), [0, 1], [1])],
)
def test_the_space_samples_within_the_mask(continuous, branches, allowed, expected, caplog):
    behavior, last = translator(continuous, branches), report(allowed)

    action = behavior.action_space().sample(mask=behavior.info(last)["action_mask"])

    assert behavior.read_action(action, last).discrete.tolist() == expected
    assert behavior.idle_action(last).discrete.tolist() == expected
    assert not caplog.records


def test_actions_are_clipped_and_masked_ones_replaced_with_one_warning(caplog):
    behavior, last = translator(2, (3, 2)), report([0, 1, 1, 1, 1])

    for _ in range(2):
        choice = behavior.read_action({"continuous": [-4, 0.5], "discrete": [0, 1]}, last)

    assert (choice.continuous.tolist(), choice.discrete.tolist()) == ([-1, 0.5], [1, 1])
    assert caplog.text.count("choice 0 of branch 0 is masked") == 1


@pytest.mark.parametrize(
    ("continuous", "branches", "action"),
    [
        (2, (), [0.0]),
        (1, (), [np.nan]),
        (1, (), None),
        (0, (3,), 3),
        (0, (3,), -1),
        (0, (3,), 0.5),
        (0, (3,), "left"),
        (1, (3,), np.zeros(2)),
        (1, (3,), {"discrete": 0}),
    ],
)
def test_an_action_outside_the_space_is_refused(continuous, branches, action):
    with pytest.raises(EnvError, match=r"cannot be played\. Give one from"):
        translator(continuous, branches).read_action(action, report([1] * sum(branches)))
