import errno
import logging
import os
import shutil
import tempfile
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from kerasrl.data.replay import Replay
from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.errors import CheckpointError
from kerasrl.store import replay_files
from kerasrl.store.checkpoint import open_checkpoint
from kerasrl.store.formats import compress_arrays, file_checksum, read_arrays, write_arrays
from kerasrl.store.replay_files import ReplayWriter
from kerasrl.store.replay_loading import load_replay
from tests.data.tables import SPEC, Segment, interleaved_tables, make_table
from tests.store.runs import opened, resumed, state, value_of

BLOCK_ROWS = 8
CAMERA = BehaviorSpec((SensorSpec("camera", (84, 84, 3), "uint8"),), ActionSpec(0, (4,)))


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay_files, "BLOCK_ROWS", BLOCK_ROWS)
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


def new_replay(capacity=1000, length=1, spec=SPEC):
    return Replay(spec, capacity=capacity, memory_size=0, length=length)


def table(first, segments):
    """Each row's reward and observation are its number."""
    made = make_table(segments)
    made.rows.rewards[:] = made.rows.observations[0].T[:] = first + np.arange(len(made.rows))
    return made


def contents(replay):
    return {name: column[: replay.size] for name, column in replay.ring.columns.items()}


def steps(replay):
    starts = replay.draw_starts(np.random.default_rng(0), 2000)
    (rows, next_rows, _), numbers = replay.windows(starts, 1), replay.rows.observations[0][:, 0]
    assert (numbers[next_rows] == numbers[rows] + 1).all()
    return np.unique(numbers[rows]).tolist()


class Process:
    """A behavior that plays segments of three steps, so every fourth row is no step."""

    def __init__(self, store, results, replay=None, saved=None):
        self.store, self.replay = store, replay or new_replay()
        self.writer = ReplayWriter(self.replay, results / "run/A", 1000)
        if saved:
            self.writer.blocks = load_replay(saved, self.replay)

    def play(self, segments):
        for _ in range(segments):
            self.replay.add(table(self.replay.ring.end, [Segment(3)]))
            self.writer.write_ahead()
            self.writer._executor.wait()

    def save(self, step, keep=5):
        saving = attrs.evolve(state(step, keep=keep), replay=self.writer)
        self.store.save({"A": saving}, {}, numbered=["A"])


@pytest.fixture
def run(tmp_path):
    with opened(tmp_path) as store:
        yield Process(store, tmp_path)


def loaded(results, step, replay=None):
    replay = replay or new_replay()
    load_replay(open_checkpoint(results / f"run/A/A-{step}"), replay)
    return replay


def blocks(results, step):
    """Oldest first."""
    folder = results / f"run/A/A-{step}"
    return [folder / name for name in read_arrays(folder / "replay.npz")["blocks"]["name"][:, 0]]


def all_but(rows, lost=()):
    return [row for row in range(rows) if row % 4 != 3 and row not in lost]


@given(arrays(st.sampled_from(["u1", "f4", "?"]), array_shapes(max_dims=4, min_side=0)))
@settings(max_examples=40)
def test_compression_loses_nothing(array):
    with tempfile.TemporaryDirectory() as root:
        Path(root, "file").write_bytes(compress_arrays({"a": array}))
        np.testing.assert_array_equal(read_arrays(Path(root, "file"))["a"], array, strict=True)


def test_shaded_frames_with_grain_take_less_than_a_third():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:84, :84] / 84
    phases = rng.uniform(0, 6, (16, 2, 1, 1))
    light = np.sin(5 * x + phases[:, 0]) * np.cos(7 * y + phases[:, 1]) + 1.1
    light += rng.normal(0, 0.005, light.shape)
    frames = (light[..., np.newaxis] * [110, 100, 80]).astype(np.uint8)
    assert len(compress_arrays({"frames": frames})) < frames.nbytes / 3


@settings(max_examples=15)
@given(interleaved_tables(), st.data(), st.integers(1, 40), st.integers(1, 4))
def test_saves_and_resumes_change_nothing_however_the_ring_wraps(tables, data, capacity, length):
    replay, never_saved = new_replay(capacity, length), new_replay(capacity, length)
    with tempfile.TemporaryDirectory() as root, opened(results := Path(root)) as store:
        run = Process(store, results, replay)
        for step, segments in enumerate(tables * 2):
            # A resume cuts the episodes under way, so here they all lie within one table.
            own = [attrs.evolve(x, episode=100 * step + x.episode, pace=0) for x in segments]
            then = data.draw(st.sampled_from(["play", "revise", "save", "resume", "resume"]))
            for each in run.replay, never_saved:
                each.add(table(1000 * step, own))
                if then == "revise":
                    each.revise(3, lambda at: (-at.rows, at.rows % 2 == 0))
            run.writer.write_ahead()
            if then in ("save", "resume"):
                run.save(step)
            if then == "resume":
                saved = open_checkpoint(results / f"run/A/A-{step}")
                run = Process(store, results, new_replay(capacity, length), saved)
                np.testing.assert_equal(contents(run.replay), contents(never_saved))
        run.writer._executor.close()


def test_an_empty_replay_is_saved(run, tmp_path, caplog):
    run.save(1)
    assert (loaded(tmp_path, 1).size, caplog.text) == (0, "")


def test_a_save_compresses_only_the_last_block_also_after_a_resume(tmp_path, monkeypatch):
    compressed, by_saves = [], []

    def save(step):
        compressed.clear()
        run.save(step)
        by_saves.extend(compressed)

    def compress(columns):
        if "is_step" in columns:
            compressed.append(columns["rewards"].tolist())
        return compress_arrays(columns)

    monkeypatch.setattr(replay_files, "compress_arrays", compress)
    with opened(tmp_path) as store:
        run = Process(store, tmp_path)
        run.play(7)
        save(1)
    with opened(tmp_path, resume=True) as store:
        run = Process(store, tmp_path, new_replay(500), store.resume().behaviors["A"])
        run.play(4)
        run.replay.revise(2)
        save(2)

    assert by_saves == [[24, 25, 26, 27], [40, 41, 42, 43]]
    shared = [a.samefile(b) for a, b in zip(blocks(tmp_path, 1), blocks(tmp_path, 2), strict=False)]
    assert shared == [True, True, True, False]
    assert steps(loaded(tmp_path, 2)) == [41, 42]
    assert not (tmp_path / "run/A/.replay").exists()


def test_rows_that_come_after_a_failed_save_are_in_the_next(run, tmp_path):
    run.play(1)
    run.writer.write_ahead(is_saving=True)
    run.play(1)
    run.save(1)
    assert steps(loaded(tmp_path, 1)) == all_but(8)


def test_without_hard_links_blocks_are_copied(run, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("Incorrect function")

    monkeypatch.setattr(os, "link", refuse)
    run.play(8)
    run.save(1)
    blocks(tmp_path, 1)[1].write_bytes(b"damaged")
    run.save(2)
    shutil.rmtree(tmp_path / "run/A/A-1")
    assert steps(loaded(tmp_path, 2)) == all_but(32)


def test_pruning_takes_the_blocks_and_spares_a_stranger(run, tmp_path, caplog):
    run.play(8)
    run.save(1, keep=3)
    stranger = tmp_path / "run/A/A-1/replay-0 (conflicted copy).npz"
    stranger.touch()
    for step in 2, 3, 4:
        run.save(step, keep=3)
    caplog.clear()

    assert [len(list(tmp_path.glob(f"run/A/A-{x}/replay*"))) for x in (1, 2, 3, 4)] == [0, 0, 5, 5]
    assert [path.name for path in tmp_path.glob("run/.abandoned/**/*.npz")] == [stranger.name]
    assert (loaded(tmp_path, 2).size, caplog.text) == (0, "")


def test_a_resume_reads_only_what_it_keeps_and_a_block_at_a_time(tmp_path, caplog):
    with opened(tmp_path) as store:
        run = Process(store, tmp_path, new_replay(spec=CAMERA))
        run.replay.add(make_table([Segment(3)] * 100, CAMERA))
        run.save(1)
    for path in blocks(tmp_path, 1)[:35]:
        path.write_bytes(b"never read")

    tracemalloc.start()
    replay = loaded(tmp_path, 1, new_replay(90, spec=CAMERA))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    np.testing.assert_equal(replay.rows.observations[0], run.replay.rows.observations[0][280:400])
    assert peak < (120 + 8 * BLOCK_ROWS) * replay.bytes_per_row
    assert not caplog.text


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_block_costs_only_its_rows(run, tmp_path, caplog, damage):
    run.replay.add(table(0, [Segment(5)] * 5))  # The rows 5, 11, 17, 23 and 29 end a segment.
    run.save(1)
    damage(blocks(tmp_path, 1)[1])

    again = Process(run.store, tmp_path, saved=open_checkpoint(tmp_path / "run/A/A-1"))
    again.save(2)

    assert "without 26.7% of the replay" in caplog.text
    # Rows 8 to 15 are lost, so step 7 leads nowhere.
    expected = [*range(5), 6, 16, *range(18, 23), *range(24, 29)]
    assert steps(again.replay) == steps(loaded(tmp_path, 2)) == expected


@pytest.mark.parametrize(
    ("missing", "rows", "said"),
    [
        ("replay-*", 28, "without 22.2% of the replay"),
        ("replay.npz", 28, "with the replay of step 1"),
        ("replay*", 28, "with the replay of step 1"),
    ],
)
def test_what_a_half_copied_checkpoint_lacks_is_taken_from_the_one_before(
    run, tmp_path, caplog, missing, rows, said
):
    for step, segments in (1, 7), (2, 2):
        run.play(segments)
        run.save(step)
    for path in tmp_path.glob(f"run/A/A-2/{missing}"):
        path.unlink()

    again = Process(run.store, tmp_path, saved=open_checkpoint(tmp_path / "run/A/A-2"))
    for step in 3, 4:
        again.save(step)

    assert said in caplog.text
    assert steps(loaded(tmp_path, 4)) == all_but(rows)


def test_a_block_that_is_damaged_in_one_copy_is_not_passed_on(run, tmp_path, caplog):
    run.play(8)
    for step in 1, 2:
        run.save(step)
    (path := blocks(tmp_path, 2)[1]).unlink()
    path.write_bytes(b"damaged")

    again = Process(run.store, tmp_path, saved=open_checkpoint(tmp_path / "run/A/A-2"))
    again.save(3)

    assert (steps(loaded(tmp_path, 3)), caplog.text) == (all_but(32), "")


def test_a_missing_index_is_warned_of(run, tmp_path, caplog):
    run.play(2)
    run.save(1)
    (tmp_path / "run/A/A-1/replay.npz").unlink()
    assert loaded(tmp_path, 1).size == 0
    assert "replay.npz cannot be read" in caplog.text


def test_a_replay_of_other_observations_is_left_behind(run, tmp_path, caplog):
    run.play(2)
    run.save(1)
    with caplog.at_level(logging.INFO, "kerasrl"):
        assert loaded(tmp_path, 1, new_replay(spec=CAMERA)).size == 0
    assert "other types of observation" in caplog.text


def test_a_later_version_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(replay_files, "VERSION", 4)
    run.save(1)
    with pytest.raises(CheckpointError, match=r"version 4.*Upgrade"):
        loaded(tmp_path, 1)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Has room for the reserve, and `room` bytes of replay."""
    disk = SimpleNamespace(room=10**9)

    def usage(_):
        files = {x.stat().st_ino: x.stat().st_size for x in tmp_path.rglob("replay*")}
        return SimpleNamespace(free=2 * (8 * 2**20 + 3000) + disk.room - sum(files.values()))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return disk


def test_a_replay_that_outgrows_the_disk_is_left_out_until_there_is_room(tmp_path, disk, caplog):
    disk.room = 30_000
    with opened(tmp_path) as store:
        run = Process(store, tmp_path)
        for step in range(1, 6):
            run.play(6)
            run.save(step)
        has_replay = ["replay.npz" in open_checkpoint(x).files for x in tmp_path.glob("run/A/A-*")]
        assert sorted(has_replay) == [False, False, False, False, True]
        assert not list(tmp_path.rglob("replay*"))
        disk.room = 10**9
        run.play(1)
        run.save(6)

    assert caplog.text.count("does not fit on the disk") == len(caplog.records) == 1
    assert steps(loaded(tmp_path, 6)) == all_but(124)


@pytest.mark.parametrize("error", [OSError(errno.EDQUOT, "Disk quota exceeded"), MemoryError()])
def test_a_replay_that_cannot_be_written_costs_no_save(tmp_path, monkeypatch, caplog, error):
    def compress(columns):
        if 20 in columns["rewards"]:
            raise error
        return compress_arrays(columns)

    monkeypatch.setattr(replay_files, "compress_arrays", compress)
    with opened(tmp_path) as store:
        run = Process(store, tmp_path)
        for step in 1, 2:
            run.play(8)
            run.save(step)

    assert value_of(resumed(tmp_path).behaviors["A"]) == 2
    assert caplog.text.count("without the replay") == len(caplog.records) == 1
    assert not list(tmp_path.rglob("replay*"))


def test_saved_replays_give_way_when_something_else_fills_the_disk(run, tmp_path, disk):
    run.play(8)
    run.save(1)
    disk.room = -10 * 2**20
    run.save(2)
    assert not list(tmp_path.rglob("replay*"))


def test_saved_replays_give_way_to_weights_that_a_quota_refuses(run, tmp_path, monkeypatch):
    def fsync(_):
        if any(tmp_path.rglob("replay*")):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    run.play(8)
    run.save(1)
    run.play(8)
    monkeypatch.setattr(os, "fsync", fsync)
    run.save(2)
    assert value_of(open_checkpoint(tmp_path / "run/A/A-2")) == 2


def as_released(replay, folder, version):
    """Saves a replay as kerasrl 0.1 or 0.2 did. tests/release has files that they wrote."""
    names = list(replay.ring.columns)
    columns = {f"replay/{x}": contents(replay)[x] for x in names[: names.index("is_step")]}
    index = {"replay/oldest": np.array(replay.ring.start % replay.size)}
    if version == 2:
        starts = range(0, replay.size, 7)
        for start in starts:
            block = {name: column[start : start + 7] for name, column in columns.items()}
            write_arrays(folder / f"replay-{start:024}.npz", block)
        columns = {
            "replay/ring": np.array([replay.capacity, replay.length, replay.num_steps]),
            "replay/blocks/ends": np.array([*starts[1:], replay.size]),
            "replay/blocks/digests": np.array([f"{start:024}" for start in starts]),
        }
    write_arrays(folder / "replay.npz", index | columns)
    files = {path.name: file_checksum(path) for path in folder.glob("replay*")}
    return SimpleNamespace(path=folder, files=files, serial=1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("capacity", "length", "first"), [(21, 1, 12), (99, 3, 12), (6, 2, 32)])
def test_a_released_replay_keeps_its_newest_steps_and_its_windows_end_with_their_segments(
    tmp_path, version, capacity, length, first
):
    old = new_replay(21)  # which keeps seven segments of three steps
    for start in range(0, 40, 4):
        old.add(table(start, [Segment(3)]))

    replay = new_replay(capacity, length)
    load_replay(as_released(old, tmp_path, version), replay)

    assert steps(replay) == all_but(40, lost=range(first))
    numbers = replay.rows.observations[0][: replay.size, 0]
    window = replay.windows(np.flatnonzero(numbers == first), 5)
    assert numbers[window.rows[window.valid]].tolist() == [first, first + 1, first + 2]
