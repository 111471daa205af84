import shutil

import pytest

from kerasrl.errors import CheckpointError, ConfigError
from kerasrl.store.finding import find_checkpoint
from tests.store.runs import opened, save_steps, state, value_of


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    results = tmp_path_factory.mktemp("[results]")
    with opened(results) as store:
        store.save({"A": state(5)}, {}, best=["A"])
        store.save({"A": state(10)}, {}, numbered=["A"])
        store.save({"A": state(20)}, {}, numbered=["A"])
        store.save({"A": state(25)}, {})
        store.save({"b/c": state(3)}, {})
    return results / "run"


@pytest.mark.parametrize(
    ("path", "behavior", "options", "step"),
    [
        ("", "A", {}, 25),
        ("", "b/c", {}, 3),
        ("", "A", {"step": 10}, 10),
        ("", "A", {"best": True}, 5),
        ("A", "Renamed", {}, 25),
        ("A.onnx", None, {}, 25),
        ("A-best.onnx", None, {}, 5),
        ("A/A-10", None, {}, 10),
        ("A/A-10.onnx", None, {}, 10),
        ("A/A-10.pt", None, {}, 10),
        ("A/A-10/variables", None, {}, 10),
        ("A/checkpoint.pt", None, {}, 25),
    ],
)
def test_every_way_to_name_a_checkpoint(run, path, behavior, options, step):
    assert value_of(find_checkpoint(run / path, behavior, **options)) == step


@pytest.mark.parametrize(
    ("path", "behavior", "options", "message"),
    [
        ("", None, {}, "several behaviors: 'A', 'b/c'"),
        ("", "Z", {}, "no behavior 'Z', only 'A', 'b/c'"),
        ("A/A-11.onnx", None, {}, "step 11.*5, 10, 20, 25"),
        ("", "b/c", {"best": True}, "no best checkpoint"),
        ("run_logs", None, {}, "holds no kerasrl checkpoint"),
        ("nowhere/A-10", None, {}, "does not exist"),
    ],
)
def test_what_is_not_there_is_explained(run, path, behavior, options, message):
    with pytest.raises(ConfigError, match=message):
        find_checkpoint(run / path, behavior, **options)


def test_a_behavior_that_is_escaped_on_disk_is_found_by_its_name(tmp_path):
    with opened(tmp_path) as store:
        store.save({"A": state(1)}, {}, best=["A"])
        store.save({"A-best": state(2)}, {}, best=["A-best"])
        store.save({"A-best": state(3)}, {})
        store.save({"A": state(4)}, {})
    run = tmp_path / "run"
    (run / "A-best.onnx").touch()
    steps = {"A-best": 3, "A%2Dbest.onnx": 3, "A-best-best.onnx": 2, "A-best.onnx": 1}

    assert {name: find_checkpoint(run / name, None).step for name in steps} == steps
    assert find_checkpoint(run, "A-best").step == 3


def test_a_copy_of_a_behaviors_folder_does_not_take_its_place(tmp_path):
    home = save_steps(tmp_path, [10])
    shutil.copytree(home, home.with_name("A (conflicted copy)"))
    save_steps(tmp_path, [20], resume=True)
    assert find_checkpoint(home.parent, "A").step == 20


def test_a_checkpoint_needs_nothing_around_it(run, tmp_path):
    copy = shutil.copytree(run / "A" / "A-10", tmp_path / "my favourite")
    assert value_of(find_checkpoint(copy, None)) == 10


def test_damage_falls_back_unless_that_very_checkpoint_was_asked_for(tmp_path, caplog):
    home = save_steps(tmp_path, [10, 20])
    (home / "A-20" / "variables.index").write_bytes(b"")

    assert find_checkpoint(home, None).step == 10
    assert "is damaged" in caplog.text
    with pytest.raises(CheckpointError, match="is damaged"):
        find_checkpoint(home / "A-20.onnx", None)
