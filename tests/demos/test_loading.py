import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.demos import DemoWriter, load_demonstrations
from kerasrl.demos.summary import summarize_demonstrations
from kerasrl.errors import DemoError
from kerasrl.unity.wire.observations import ObservationDecoder
from tests.demos.made_by_hand import counting, record, write_demo
from tests.unity.wire.made_by_hand import damaged, floats, noise, pngs

ONE_NUMBER = (SensorSpec("live", (1,)),)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.demo"


def steps(demonstrations):
    """(observation, action, next observation) of each step."""
    rows = demonstrations.trajectories.rows
    seen = rows.observations[0][:, 0]
    actions = np.hstack([rows.continuous_actions, rows.discrete_actions])[:, 0]
    return [
        (seen[i], actions[i], seen[i + 1]) for i in demonstrations.trajectories.is_step.nonzero()[0]
    ]


def test_an_observation_gets_the_action_and_reward_of_the_next_record(path):
    records = [
        record(-1, [5], done=True),  # Recording began just as an episode ended.
        record(0, [0], reward=99),
        record(1, [10], reward=1),
        record(2, [11], reward=2, group_reward=7, done=True),
        record(3, [0]),
        record(4, [13], reward=3, done=True, max_step_reached=True),
        record(5, [0]),
        record(6, [15], reward=4),
    ]
    loaded = load_demonstrations(write_demo(path, records))
    rows, segments = loaded.trajectories.rows, loaded.trajectories.segments

    assert loaded.behavior_name == "B"
    assert steps(loaded) == [(0, 10, 1), (1, 11, 2), (3, 13, 4), (5, 15, 6)]
    assert rows.rewards.tolist() == [1, 2, 0, 3, 0, 4, 0]
    assert rows.group_rewards.tolist() == [0, 7, 0, 0, 0, 0, 0]
    assert segments.terminated.tolist() == [True, False, False]
    assert segments.truncated.tolist() == [False, True, False]
    assert rows.memory.shape == rows.log_probs.shape == (7, 0)


def test_a_last_record_without_an_action_marks_the_older_pairing(path):
    file = write_demo(path, [record(0, [10]), record(1, [11]), record(2)])
    assert steps(load_demonstrations(file)) == [(0, 10, 1), (1, 11, 2)]
    assert steps(load_demonstrations(file, pairing="next")) == [(0, 11, 1)]


def test_the_older_pairing_can_be_forced(path):
    loaded = load_demonstrations(write_demo(path, counting(3)), pairing="same")
    assert steps(loaded) == [(0, 0, 1), (1, 10, 2)]


def test_a_folder_is_read_in_order_and_no_step_joins_two_files(tmp_path, caplog):
    write_demo(tmp_path / "b.demo", [record(7, [0]), record(8, [17])])
    write_demo(tmp_path / "a.demo", counting(2))
    write_demo(tmp_path / "closed at once.demo", [])
    (tmp_path / "no bytes.demo").touch()
    (tmp_path / "a.demo.meta").write_text("guid: 1")
    (tmp_path / "._a.demo").write_bytes(b"\0\5\x16\7" * 20)

    loaded = load_demonstrations(str(tmp_path).replace("/", "\\") + "\\")

    assert steps(loaded) == [(0, 10, 1), (7, 17, 8)]
    assert loaded.trajectories.segments.episodes.tolist() == [0, 1]
    assert ["Skipping" in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize("closed", [True, False])
def test_a_file_cut_anywhere_loads_up_to_its_last_whole_record(path, caplog, closed):
    records = counting(4)
    data = Path(write_demo(path, records, closed=closed)).read_bytes()
    ends = [data.index(r.SerializeToString()) + r.ByteSize() for r in records]
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        whole = sum(end <= size for end in ends)
        caplog.clear()
        if whole < 2:
            with pytest.raises(DemoError, match="no whole step" if whole else "is empty"):
                load_demonstrations(str(path))
        else:
            assert load_demonstrations(str(path)).trajectories.num_steps == whole - 1
            assert ("cut short" in caplog.text) == (whole < 4 or not closed)


def test_zeros_left_by_a_power_cut_end_the_file(path):
    write_demo(path, counting(3), closed=False)
    path.write_bytes(path.read_bytes() + bytes(4096))
    assert steps(load_demonstrations(str(path))) == [(0, 10, 1), (1, 11, 2)]


@pytest.mark.parametrize(
    ("spoiled", "expected"),
    [
        (record(np.nan, discrete=[1]), [(0, 1, 1), (3, 1, 4)]),
        (record(2, discrete=[2]), [(0, 1, 1), (2, 1, 3), (3, 1, 4)]),
        (record(2, discrete=[-1]), [(0, 1, 1), (2, 1, 3), (3, 1, 4)]),
    ],
)
def test_steps_that_cannot_be_learned_from_are_left_out(path, caplog, spoiled, expected):
    records = [spoiled if t == 2 else record(t, discrete=[1]) for t in range(5)]
    loaded = load_demonstrations(write_demo(path, records, continuous=0, branches=[2]))
    assert steps(loaded) == expected
    assert f"leaving out {4 - len(expected)} of its steps, the first at record 1" in caplog.text


def test_a_demonstrated_choice_is_never_masked(path):
    records = [record(0, discrete=[0], action_mask=[False, True, True]), record(1, discrete=[2])]
    loaded = load_demonstrations(write_demo(path, records, continuous=0, branches=[3]))
    assert loaded.trajectories.rows.action_masks[0].tolist() == [True, False, True]


def test_actions_that_the_header_leaves_out_are_taken_from_the_environment(path):
    file = write_demo(path, [record(0, [0], [0]), record(1, [0.5], [2])], continuous=0)
    live = BehaviorSpec(ONE_NUMBER, ActionSpec(1, (3,)))

    rows = load_demonstrations(file, expected=live).trajectories.rows

    assert (rows.continuous_actions[0, 0], rows.discrete_actions[0, 0]) == (0.5, 2)
    assert summarize_demonstrations(file).discrete_branches == [0]
    with pytest.raises(DemoError, match="actuator"):
        load_demonstrations(file)


def test_a_mismatch_shows_both_sides(tmp_path, path):
    write_demo(path, counting(2))
    live = BehaviorSpec((SensorSpec("live", (4,)),), ActionSpec(0, (3,)))
    with pytest.raises(DemoError, match=r"(?s)\[1\]; 1 continuous.*environment.*\[4\].*\[3\]"):
        load_demonstrations(str(path), expected=live)

    write_demo(tmp_path / "b.demo", [record(floats([1, 2]), [0])])
    for read in (load_demonstrations, summarize_demonstrations):
        with pytest.raises(DemoError, match=r"(?s)b\.demo does not fit .*a\.demo.*\[2\].*\[1\]"):
            read(str(tmp_path))


@pytest.mark.parametrize("dtype", [None, "float32", "uint8"])
def test_images_of_any_package_and_compression_mix(tmp_path, dtype):
    image = noise(4, 5, 3)
    write_demo(tmp_path / "a.demo", [record(pngs([image], (3, 4, 5), (1, 2, 2)), [0])] * 2)
    write_demo(tmp_path / "b.demo", [record(floats(image / 255), [0])] * 2)
    live = dtype and BehaviorSpec((SensorSpec("camera", (4, 5, 3), dtype),), ActionSpec(1))

    loaded = load_demonstrations(str(tmp_path), expected=live)

    [images] = loaded.trajectories.rows.observations
    assert images.dtype == loaded.spec.sensors[0].dtype == (dtype or "float32")
    np.testing.assert_allclose(images, [image if dtype == "uint8" else image / 255] * 4, rtol=1e-6)


def test_the_order_of_uncompressed_images_can_be_set(path, caplog):
    image = noise(4, 5, 3)
    file = write_demo(path, [record(floats(image.transpose(2, 0, 1), axes=(1, 2, 2)), [0])] * 2)

    loaded = load_demonstrations(file, image_order="channels_first")
    np.testing.assert_array_equal(loaded.trajectories.rows.observations[0][0], image)
    assert not caplog.text

    load_demonstrations(file)
    assert "image_order" in caplog.text


@pytest.mark.parametrize(("package", "sent_axes"), [("4.0.0", (0, 1, 2)), ("4.1.0", (2, 0, 1))])
def test_uncompressed_images_follow_the_live_game(path, caplog, package, sent_axes):
    image = noise(4, 5, 3)
    sent = floats(image.transpose(sent_axes).reshape(3, 4, 5), axes=(1, 2, 2))
    file = write_demo(path, [record(sent, [0])] * 2)
    game = ObservationDecoder(record(sent, [0]).agent_info, package_version=package)
    actions = load_demonstrations(file, image_order="channels_last").spec.actions
    # A resume without the game has only the checkpoint's spec.
    saved = BehaviorSpec.from_json(BehaviorSpec(game.sensors, actions).to_json())

    loaded = load_demonstrations(file, expected=saved)

    np.testing.assert_array_equal(loaded.trajectories.rows.observations[0][0], image)
    assert not caplog.text


def test_wrong_paths_are_explained(tmp_path):
    (tmp_path / "notes.txt").touch()
    for name, cause in [
        ("gone.demo", "no demonstration at"),
        ("notes.txt", "not a"),
        ("", "no .demo"),
    ]:
        with pytest.raises(DemoError, match=cause):
            load_demonstrations(str(tmp_path / name))
    (tmp_path / "a.demo").touch()
    with pytest.raises(DemoError, match=r"Every \.demo file"):
        load_demonstrations(str(tmp_path))


def test_wrong_files_are_explained(path):
    unfinished = Path(write_demo(path, counting(2), closed=False)).read_bytes()
    for data, cause in [
        (Path(write_demo(path, counting(2), version=2)).read_bytes(), "format version 2"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\3\4" * 20, "is no demonstration"),
        (unfinished + b"\xff\xff\xff\xff\x07", "the limit is 268,435,456"),
        (unfinished + b"\2\xff\xff", "record 2 cannot be decoded"),
    ]:
        path.write_bytes(data)
        with pytest.raises(DemoError, match=cause):
            load_demonstrations(str(path))


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    camera = pngs([noise(2, 2, 3)], (2, 2, 3))
    records = [record(camera, [0.5], [1], action_mask=[True, False], reward=1)] * 3
    write_demo(folder / "unity.demo", records, branches=[2])
    with DemoWriter(folder / "ours.demo", BehaviorSpec(ONE_NUMBER, ActionSpec(1, (2,)))) as demo:
        demo.begin_episode([[0]])
        demo.add_step([0.5, 1], [[1]], terminated=True)
    return [file.read_bytes() for file in sorted(folder.iterdir())]


@pytest.mark.slow
@settings(max_examples=500)
@given(data=st.data())
def test_damage_gives_a_value_or_our_error(whole_files, path, data):
    path.write_bytes(data.draw(st.sampled_from(whole_files).flatmap(damaged)))
    with contextlib.suppress(DemoError):
        summarize_demonstrations(str(path))
        table = load_demonstrations(str(path)).trajectories
        assert len(table.rows) == (table.segments.lengths + 1).sum()
