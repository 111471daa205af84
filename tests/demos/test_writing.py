import io

import gymnasium
import numpy as np
import pytest
from google.protobuf import proto
from gymnasium import spaces
from PIL import Image

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.demos import DemoWriter, load_demonstrations
from kerasrl.demos.container import ContainerWriter
from kerasrl.demos.writer import TeamRecorder
from kerasrl.envs.protocol import Actions, Exchange, Records
from kerasrl.envs.spaces import describe_spaces
from kerasrl.errors import DemoError
from kerasrl.unity.wire.generated.unity_pb2 import (
    AgentInfoActionPairProto,
    BrainParametersProto,
    DemonstrationMetaProto,
)
from tests.demos.made_by_hand import record
from tests.unity.wire.made_by_hand import noise

SPEC = BehaviorSpec((SensorSpec("position", (1,)),), ActionSpec(1, (3,)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "Ex_pert.demo"


def test_the_file_is_laid_out_as_unity_writes_it(path):
    spec = BehaviorSpec((SensorSpec("camera", (4, 5, 3), "uint8"),), SPEC.actions)
    image = noise(4, 5, 3)
    with DemoWriter(path, spec, behavior_name="Walker") as demo:
        demo.begin_episode([image], action_mask=[0, 1, 1])
        demo.add_step([0.5, 2], [image], 3.0, truncated=True)

    with path.open("rb") as file:
        metadata = proto.parse_length_prefixed(DemonstrationMetaProto, file)
        file.seek(33)
        brain = proto.parse_length_prefixed(BrainParametersProto, file)
        first, last = (proto.parse_length_prefixed(AgentInfoActionPairProto, file) for _ in "12")
        assert file.read() == metadata.SerializeToString()
    assert [value for _, value in metadata.ListFields()] == [1, "Expert", 2, 2, 1.5]
    assert brain.brain_name == "Walker?team=0"
    assert [value for _, value in brain.action_spec.ListFields()] == [1, 1, [3]]
    assert (first.action_info.continuous_actions, first.action_info.discrete_actions) == ([0], [0])
    assert (last.action_info.continuous_actions, last.action_info.discrete_actions) == ([0.5], [2])
    assert first.agent_info.action_mask == [True, False, False]
    assert (last.agent_info.done, last.agent_info.max_step_reached) == (True, True)
    [camera] = first.agent_info.observations
    assert (camera.shape, camera.dimension_properties) == ([3, 4, 5], [1, 2, 2])
    np.testing.assert_array_equal(Image.open(io.BytesIO(camera.compressed_data)), image)


def test_large_counts_shorten_the_name_and_spare_the_behavior(tmp_path):
    path = tmp_path / "SixteenLettersXY.demo"
    file = ContainerWriter(path, BrainParametersProto(brain_name="B"), overwrite=False)
    for _ in range(2**14):
        file.write(record(0, reward=1, done=True))
    file.close()
    assert path.read_bytes()[33:37] == b"\x03\x3a\x01B"


def test_a_gymnasium_episode_loads_with_its_bounds(path):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=3)
    with DemoWriter.for_spaces(path, env.observation_space, env.action_space) as demo:
        seen = [env.reset(seed=0)[0]]
        demo.begin_episode(seen[0])
        while demo.in_episode:
            action = 2 * seen[-1][:1]
            observation, reward, terminated, truncated, _ = env.step(action)
            demo.add_step(action, observation, reward, terminated, truncated)
            seen.append(observation)

    loaded = load_demonstrations(str(path))
    rows = loaded.trajectories.rows
    assert (loaded.spec.actions.low, loaded.spec.actions.high) == ((-2,), (2,))
    np.testing.assert_array_equal(rows.observations[0], seen)
    np.testing.assert_array_equal(rows.continuous_actions[:3], 2 * rows.observations[0][:3, :1])
    assert loaded.trajectories.segments.truncated.tolist() == [True]


def test_nested_spaces_and_images_load_against_the_live_spec(path):
    parts = {
        "action_mask": spaces.MultiBinary(3),
        "depth": spaces.Box(0, 1, (20, 24, 2)),
        "frames": spaces.Box(0, 255, (4, 20, 24), np.uint8),
        "grey": spaces.Box(0, 255, (20, 24), np.uint8),
        "room": spaces.Discrete(3),
    }
    observation_space = spaces.Dict(parts, seed=0)
    action_space = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-np.inf, np.inf, (2,))])
    seen = observation_space.sample() | {"room": 1, "action_mask": np.array([0, 1, 1])}
    with DemoWriter.for_spaces(path, observation_space, action_space) as demo:
        demo.begin_episode(seen)
        demo.add_step((1, np.array([5, -7])), seen, terminated=True)

    live = describe_spaces(observation_space, action_space)
    rows = load_demonstrations(
        str(path), expected=live, image_order="channels_first"
    ).trajectories.rows

    depth, frames, grey, room = (column[0] for column in rows.observations)
    np.testing.assert_array_equal(depth, seen["depth"], strict=True)
    np.testing.assert_array_equal(frames, seen["frames"].transpose(1, 2, 0), strict=True)
    np.testing.assert_array_equal(grey[..., 0], seen["grey"], strict=True)
    assert room.tolist() == [0, 1, 0]
    assert rows.action_masks[0].tolist() == [False, True, True]
    assert (rows.continuous_actions[0].tolist(), rows.discrete_actions[0, 0]) == ([5, -7], 2)
    assert load_demonstrations(str(path)).spec == live


def test_an_abandoned_episode_is_not_joined_to_the_next(path):
    with DemoWriter(path, SPEC) as demo:
        for _ in range(2):
            demo.begin_episode([[0]])
            demo.add_step([0, 0], [[1]])
    segments = load_demonstrations(str(path)).trajectories.segments
    assert (segments.lengths.tolist(), segments.truncated.tolist()) == ([1, 1], [True, False])


def test_finished_episodes_survive_a_crash(path, caplog):
    with DemoWriter(path, SPEC) as demo:
        demo.begin_episode([[0]])
        demo.add_step([0, 0], [[1]], terminated=True)
        assert load_demonstrations(str(path)).trajectories.num_steps == 1
    assert "cut short" in caplog.text


def test_misuse_is_explained(path):
    with DemoWriter(path, SPEC) as demo:
        with pytest.raises(DemoError, match="begin_episode"):
            demo.add_step([0, 0], [[1]])
        with pytest.raises(DemoError, match="list of 1"):
            demo.begin_episode(np.zeros(1))
        with pytest.raises(DemoError, match=r"'position'.*\(2,\).*\(1,\)"):
            demo.begin_episode([[0, 0]])
        demo.begin_episode([[0]])
        for action in ([0], [0, 3], [0, 0.5], [np.nan, 0], "left"):
            with pytest.raises(DemoError, match="does not fit"):
                demo.add_step(action, [[1]])
    with pytest.raises(DemoError, match="closed"):
        demo.begin_episode([[0]])
    with pytest.raises(DemoError, match="exists already"):
        DemoWriter(path, SPEC)
    with pytest.raises(DemoError, match=r"ends in \.demo"):
        DemoWriter(path.with_suffix(".bin"), SPEC)
    with pytest.raises(DemoError, match="Cannot write"):
        DemoWriter(path / "below a file.demo", SPEC)
    DemoWriter(path, SPEC, overwrite=True).close()


def test_agents_that_play_at_once_are_recorded_in_the_order_they_began(path):
    recorder = TeamRecorder(path, episodes=2, team="B:1")
    # Agent 1 plays one long episode. Agent 2 ends two short ones first. Agent 3 never ends.
    exchanges = [([], [1, 2, 3]), ([2], [2, 1]), ([2], [1, 2]), ([1], [3])]
    for time, (ended, waiting) in enumerate(exchanges):
        agents = np.array(ended + waiting)
        seen = np.float32(10 * agents + time)[:, None]
        flags = np.zeros(len(ended), bool)
        records = Records(SPEC, len(ended), agents, (seen,), np.ones(len(agents)), flags)
        answer = Actions(-seen[len(ended) :], np.zeros((len(waiting), 1), int))
        teams = {TeamKey("B", 0): records._replace(rewards=0 * agents), TeamKey("B", 1): records}
        recorder.watch(Exchange(teams), dict.fromkeys(teams, answer))
    recorder.close()

    rows = load_demonstrations(str(path)).trajectories.rows
    assert rows.observations[0][:, 0].tolist() == [10, 11, 12, 13, 20, 21]
    assert rows.continuous_actions[:, 0].tolist() == [-10, -11, -12, 0, -20, 0]
    assert recorder.returns == [3, 1]


def test_sensors_are_matched_by_name_between_files_and_with_the_environment(tmp_path):
    left, right = SensorSpec("left", (1,)), SensorSpec("right", (1,))
    readings = {left: [1.0], right: [2.0]}
    for name, sensors in ("a", (left, right)), ("b", (right, left)):
        with DemoWriter(tmp_path / f"{name}.demo", BehaviorSpec(sensors, SPEC.actions)) as demo:
            observation = [readings[sensor] for sensor in sensors]
            demo.begin_episode(observation)
            demo.add_step([0.5, 2], observation, 0.0, terminated=True)

    live = BehaviorSpec((right, left), SPEC.actions)
    for expected, values in (None, [1, 2]), (live, [2, 1]):
        rows = load_demonstrations(str(tmp_path), expected=expected).trajectories.rows
        assert np.hstack(rows.observations).tolist() == [values] * 4
