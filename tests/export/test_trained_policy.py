from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import ModelError
from kerasrl.export.trained_policy import TrainedPolicy
from kerasrl.loading import load_policy
from tests.envs.toys import Counter
from tests.export.linear_models import CountingModel, write_linear_model


def test_it_takes_native_observations_and_obeys_masks_wherever_they_are(tmp_path):
    space = spaces.Dict(cell=spaces.Discrete(2, start=1), action_mask=spaces.MultiBinary(3))
    spec = describe_spaces(space, spaces.Discrete(3))
    path = write_linear_model(tmp_path / "Board.onnx", [[3, 2, 1], [1, 2, 3]], spec=spec)
    policy = load_policy(str(path))
    assert policy.act({"cell": 1}) == 0
    assert policy.act({"cell": 1}, {"action_mask": [0, 1, 1]}) == 1
    assert policy.act({"cell": 2, "action_mask": [1, 0, 0]}, sample=True) == 0
    actions = policy.act_many(
        {"a": {"cell": 2}, "b": {"cell": 2}}, {"b": {"action_mask": [1, 1, 0]}}
    )
    assert actions == {"a": 2, "b": 1}


def test_each_agent_has_its_own_memory_until_it_is_reset():
    spec = describe_spaces(Counter.observation_space, Counter.action_space)
    policy, view = TrainedPolicy(CountingModel(spec)), np.zeros(2)
    # The space starts at 5.
    assert policy.act(view, agent="a") == 5
    assert policy.act_many({"b": view, "a": view}) == {"a": 6, "b": 5}
    policy.reset("b")
    assert policy.act_many({"a": view, "b": view}) == {"a": 7, "b": 5}
    policy.reset()
    assert policy.act(view, agent="a") == 5


def test_a_unity_behavior_takes_one_array_per_sensor():
    sensors = (SensorSpec("camera", (2, 2, 1), "uint8"), SensorSpec("rays", (3,)))
    model = CountingModel(BehaviorSpec(sensors, ActionSpec(branches=(2,))))
    policy = TrainedPolicy(model)
    continuous, discrete = policy.act([np.full((2, 2, 1), 51, np.uint8), [1, 2, 3]])
    assert (continuous.tolist(), discrete.tolist()) == ([], [0])
    np.testing.assert_allclose(model.seen[0][0], np.full((1, 2, 2, 1), 0.2))
    with pytest.raises(ModelError, match=r"shapes \[\(3,\)\]"):
        policy.act([1, 2, 3])


@pytest.mark.parametrize("observation", [np.array([0, 1]), [0, 1], [[0, 1]]])
def test_a_single_sensor_needs_no_list(tmp_path, observation):
    policy = load_policy(write_linear_model(tmp_path / "Plain.onnx", np.eye(2)))
    assert policy.act(observation).discrete.tolist() == [1]


def test_a_batch_and_its_masks_are_taken_as_a_vector_environment_gives_them(tmp_path):
    spec = describe_spaces(spaces.Dict(cell=spaces.Discrete(2, start=1)), spaces.Discrete(3))
    path = write_linear_model(tmp_path / "Board.onnx", [[3, 2, 1], [1, 2, 3]], spec=spec)
    policy, batch = load_policy(path), {"cell": np.array([1, 2, 2])}
    assert policy.act(batch).tolist() == [0, 2, 2]
    # The last copy gave no mask, so its row means nothing.
    info = {"action_mask": np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]]), "_action_mask": [1, 1, 0]}
    assert policy.act(batch, info).tolist() == [1, 0, 2]
    assert np.shape(policy.act({"cell": [2]})) == ()
    assert policy.act({"cell": [2]}, batched=True).tolist() == [2]
    with pytest.raises(ModelError, match="call act_many"):
        policy.act(batch, agent="a")


def test_masks_are_obeyed_in_a_list_of_infos_too(tmp_path):
    spec = describe_spaces(spaces.Discrete(2), spaces.Discrete(3))
    path = write_linear_model(tmp_path / "Board.onnx", [[3, 2, 1], [1, 2, 3]], spec=spec)
    policy, infos = load_policy(path), [{"action_mask": [0, 1, 1]}, {}]
    assert policy.act([0, 0], infos).tolist() == [1, 0]
    assert policy.act([0], infos[:1]) == 1
    with pytest.raises(ModelError, match="2 infos for 3 rows"):
        policy.act([0, 0, 0], infos)


@pytest.mark.parametrize("arguments", [{}, {"agent": "a"}, {"batched": True}])
def test_a_single_rows_value_and_distribution_read_the_memory_that_act_left(arguments):
    def remembered(observations, masks, memory):
        return memory.tolist()

    spec = describe_spaces(Counter.observation_space, Counter.action_space)
    networks = SimpleNamespace(values=remembered, distribution=remembered)
    policy, row = TrainedPolicy(CountingModel(spec), lambda: networks), np.zeros((1, 2))
    policy.act(row, **arguments)
    assert policy.values(row, **arguments) == policy.distribution(row, **arguments) == [[1]]
    with pytest.raises(ModelError, match="Leave out agent="):
        policy.values(np.zeros((2, 2)), agent="a")


def test_each_row_of_a_batch_has_its_own_memory():
    spec = describe_spaces(Counter.observation_space, Counter.action_space)
    policy, batch = TrainedPolicy(CountingModel(spec)), np.zeros((2, 2))
    assert policy.act(batch).tolist() == [5, 5]
    policy.reset(1)
    assert policy.act(batch).tolist() == [6, 5]


def test_a_unity_batch_has_an_axis_more_in_each_sensor(tmp_path):
    policy = load_policy(write_linear_model(tmp_path / "Plain.onnx", np.eye(2)))
    batch = np.array([[0, 1], [1, 0], [0, 1]])
    assert policy.act([batch]).discrete.tolist() == [[1], [0], [1]]
    assert policy.act(batch).discrete.tolist() == [[1], [0], [1]]
