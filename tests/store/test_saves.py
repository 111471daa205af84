import contextlib
import errno
import itertools
import json
import os
import shutil
import sys

import attrs
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.store.formats import FORMAT, read_document, write_document
from tests.store.runs import (
    SPEC,
    Crash,
    contents,
    failing_disk,
    names,
    opened,
    resumed,
    save_steps,
    state,
    value_of,
)


@pytest.mark.parametrize("results", ["plain", "résultats 結果", "[red]"])
def test_everything_comes_back(tmp_path, results):
    step = 2**40 + 1
    variables = {"policy/a.S/kernel": tf.Variable([[1.5]])}
    variables["step"] = tf.Variable(step, dtype=tf.int64)
    arrays = {
        "league/0/policy/kernel": np.arange(3),
        "pixels": np.eye(2, dtype=np.uint8)[:, ::-1],
    }
    saving = attrs.evolve(state(step, arrays=arrays, reward=np.float32(0.5)), variables=variables)
    generator = np.random.default_rng(1).bit_generator.state
    with opened(tmp_path / results) as store:
        store.save({"A": saving}, {"generator": generator, "team": np.int64(1)}, numbered=["A"])

    run = resumed(tmp_path / results)

    saved = run.behaviors["A"]
    assert run.run_state == {"generator": generator, "team": 1}
    assert (saved.step, saved.reward, saved.spec) == (step, 0.5, SPEC)
    assert saved.counters == {"updates": step}
    np.testing.assert_equal(saved.read_variables(), {"policy/a.S/kernel": [[1.5]], "step": step})
    np.testing.assert_equal(saved.read_arrays(), arrays)


def test_tensorflow_itself_restores_a_checkpoint(tmp_path):
    home = save_steps(tmp_path, [7])
    weight = tf.Variable([0.0, 0.0], dtype=tf.float64)

    checkpoint = tf.train.Checkpoint(variables={"policy/weight": weight})
    checkpoint.read(str(home / "A-7" / "variables")).assert_consumed()

    assert weight.numpy().tolist() == [7, 7]


def test_pruning_spares_the_best_and_the_users_files_and_does_not_count_autosaves(tmp_path):
    home = tmp_path / "run" / "A"
    (home / "A-10 copy").mkdir(parents=True)
    with opened(tmp_path, resume=True) as store:
        store.save({"A": state(5)}, {}, best=["A"])
        for step in (10, 20, 30):
            store.save({"A": state(step)}, {}, numbered=["A"])
            (home / f"A-{step}.onnx").touch()
        for step in (31, 32, 33):
            store.save({"A": state(step)}, {})

    assert names(home) == [
        *["A-10 copy", "A-20", "A-20.onnx", "A-30", "A-30.onnx"],
        *["autosave-32", "autosave-33", "best-5"],
    ]
    assert len(names(tmp_path / "run" / "run_logs" / "saves")) == 5


@pytest.mark.parametrize(
    ("keep", "kept"), [(1, ["A-3", "A-4"]), (0, ["A-1", "A-2", "A-3", "A-4"])], ids=["one", "all"]
)
def test_an_earlier_save_is_always_kept(tmp_path, keep, kept):
    assert names(save_steps(tmp_path, [1, 2, 3, 4], keep=keep)) == kept


def test_a_step_saved_twice_counts_once_and_the_later_wins(tmp_path):
    with opened(tmp_path) as store:
        for step, value in [(10, 1), (20, 2), (20, 3)]:
            store.save({"A": state(step, value=value)}, {}, numbered=["A"])
        assert [entry.step for entry in store.numbered("A")] == [10, 20]

    assert value_of(resumed(tmp_path).behaviors["A"]) == 3
    assert value_of(resumed(tmp_path, 20).behaviors["A"]) == 3


def test_a_behavior_that_has_not_reappeared_is_carried_forward(tmp_path):
    with opened(tmp_path) as store:
        store.save({"Late": state(3, arrays={"x": np.ones(1)})}, {})
    save_steps(tmp_path, range(10, 60, 10), resume=True)

    late = resumed(tmp_path).behaviors["Late"]
    assert (value_of(late), list(late.read_arrays())) == (3, ["x"])


@pytest.mark.slow
def test_a_crash_at_any_point_of_a_save_leaves_the_old_one_or_the_new_one(tmp_path, monkeypatch):
    def save(store, step):
        both = {"A": state(step, keep=1), "B": state(step, keep=1)}
        store.save(both, {"lesson": step}, numbered=["A"])

    with opened(tmp_path / "start") as store:
        save(store, 1)
        save(store, 2)
    outcomes = []
    for changes in itertools.count():
        results = shutil.copytree(tmp_path / "start", tmp_path / str(changes))
        with (
            opened(results, resume=True) as store,
            failing_disk(monkeypatch, after=changes, error=Crash()) as failures,
            contextlib.suppress(Crash),
        ):
            save(store, 3)
        if not failures:
            break
        with opened(results, resume=True) as store:
            run = store.resume()
            outcomes.append(run.run_state["lesson"])
            assert [value_of(saved) for saved in run.behaviors.values()] == [outcomes[-1]] * 2
            save(store, 4)
        assert names(results / "run" / "A") == [f"A-{outcomes[-1]}", "A-4"]

    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {2, 3}


def test_a_crash_in_the_first_save_resumes_from_step_0(tmp_path, caplog):
    save_steps(tmp_path, [10])
    (tmp_path / "run/run_logs/saves/save-000001.json").unlink()

    assert resumed(tmp_path).behaviors == {}
    assert "starts from step 0" in caplog.text


def test_a_run_that_lost_its_manifests_never_starts_afresh(tmp_path):
    save_steps(tmp_path, [10, 20])
    shutil.rmtree(tmp_path / "run/run_logs")

    with pytest.raises(CheckpointError, match="--initialize-from"):
        resumed(tmp_path)


# Windows syncs no folders, so a save has fewer syncs there.
@pytest.mark.parametrize("after", [0, 3, 5] if sys.platform == "win32" else [0, 3, 7, 12])
def test_a_full_disk_changes_nothing_and_the_next_save_works(tmp_path, monkeypatch, after):
    save_steps(tmp_path, [10, 20], keep=1)
    before = contents(tmp_path)
    full = OSError(errno.ENOSPC, "No space left on device")
    with opened(tmp_path, resume=True) as store:
        with (
            failing_disk(monkeypatch, after=after, error=full),
            pytest.raises(CheckpointError, match="No space left on device"),
        ):
            store.save({"A": state(30), "B": state(30)}, {}, numbered=["A"])
        assert contents(tmp_path) == before
        store.save({"A": state(40)}, {})

    assert resumed(tmp_path).behaviors["A"].step == 40


def test_briefly_locked_files_are_waited_for(tmp_path, monkeypatch):
    def locked_at_first(operation):
        attempts = itertools.count()

        def attempt(*args):
            if next(attempts) % 2 == 0:
                raise PermissionError
            operation(*args)

        return attempt

    monkeypatch.setattr(os, "replace", locked_at_first(os.replace))
    monkeypatch.setattr(shutil, "rmtree", locked_at_first(shutil.rmtree))

    assert names(save_steps(tmp_path, [1, 2, 3])) == ["A-2", "A-3"]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.find(b"content") + 17 if path.suffix == ".json" else len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    "file",
    [
        "A/A-20/variables.index",
        "A/A-20/variables.data-00000-of-00001",
        "A/A-20/checkpoint.json",
        "A/A-20/arrays.npz",
        "run_logs/saves/save-000002.json",
    ],
)
def test_damage_falls_back_and_says_so(tmp_path, caplog, file, damage):
    with opened(tmp_path) as store:
        for step in (10, 20):
            saving = state(step, keep=1, arrays={"x": np.ones(9)})
            store.save({"A": saving}, {"lesson": step}, numbered=["A"])
    damage(tmp_path / "run" / file)

    with opened(tmp_path, resume=True) as store:
        run = store.resume()
        assert (run.run_state, value_of(run.behaviors["A"])) == ({"lesson": 10}, 10)
        store.save({"A": state(15)}, {})

    assert f"{tmp_path / 'run' / file} is damaged. Falling back to save 1" in caplog.text
    assert resumed(tmp_path).behaviors["A"].step == 15
    assert (tmp_path / "run/.abandoned/1" / file).exists()


def test_a_run_with_no_whole_save_is_an_error(tmp_path):
    shutil.rmtree(save_steps(tmp_path, [10, 20]))
    with pytest.raises(CheckpointError, match="no whole save"):
        resumed(tmp_path)


def test_going_back_sets_the_abandoned_future_aside(tmp_path):
    home = save_steps(tmp_path, [10, 20, 30], keep=5)
    with opened(tmp_path, resume=True) as store:
        store.save({"A": state(35, keep=5), "Late": state(1)}, {}, best=["A"])
    for model in ["A/A-10.onnx", "A/A-20.onnx", "A-best.onnx"]:
        (tmp_path / "run" / model).touch()
    before = contents(tmp_path)

    with opened(tmp_path, resume=True) as store:
        assert store.resume(10).run_state == {"lesson": 10}
        assert contents(tmp_path) == before
        store.save({"A": state(20, keep=5, value=-1)}, {}, numbered=["A"])
        assert store.best("A") is None

    assert names(home) == ["A-10", "A-10.onnx", "A-20.5"]
    assert names(tmp_path / "run/.abandoned/1/A") == ["A-20", "A-20.onnx", "A-30", "best-35"]
    assert not (tmp_path / "run/A-best.onnx").exists()
    assert [value_of(saved) for saved in resumed(tmp_path).behaviors.values()] == [-1]
    with pytest.raises(ConfigError, match=r"--resume-step 30.*10, 20\."):
        resumed(tmp_path, 30)


def test_going_back_takes_every_behavior_to_the_same_moment(tmp_path):
    with opened(tmp_path) as store:
        store.save({"A": state(100), "B": state(7)}, {"lesson": 1}, numbered=["A"])
        for step in (8, 9, 10):
            store.save({"A": state(100), "B": state(step)}, {"lesson": 2})

    run = resumed(tmp_path, 100)
    assert (run.run_state, run.behaviors["B"].step) == ({"lesson": 1}, 7)


def edit_headers(results, **header):
    for path in results.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | header), encoding="utf-8")


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    edit_headers(save_steps(tmp_path, [10, 20]) / "A-20", format=FORMAT + 1)
    with pytest.raises(CheckpointError, match=rf"format {FORMAT + 1}.*Upgrade"):
        resumed(tmp_path)


def test_an_altered_document_gives_its_content_or_our_error(tmp_path):
    path, content = tmp_path / "document.json", {"step": 12345, "names": ["é", 0.1]}
    write_document(path, content)
    whole = path.read_bytes()

    @given(st.integers(0, len(whole)), st.integers(0, len(whole)), st.binary(max_size=3))
    def check(start, length, junk):
        path.write_bytes(whole[:start] + junk + whole[start + length :])
        with contextlib.suppress(CheckpointError):
            assert read_document(path).content == content

    check()
