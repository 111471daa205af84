"""Run folders that were copied in part, synced, committed to Git or tidied by hand."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kerasrl.errors import CheckpointError
from tests.store.runs import contents, names, opened, resumed, save_steps, state, value_of

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def exported_run(results, steps=(10, 20, 30, 40)):
    """Step 20 is the best. Each model's bytes are its own."""
    with opened(results) as store:
        for step in steps:
            store.save({"A": state(step, keep=0)}, {}, numbered=["A"], best=["A"] * (step == 20))
            for model in [f"A/A-{step}.onnx", "A.onnx", *["A-best.onnx"] * (step == 20)]:
                (results / "run" / model).write_text(f"{model} at {step}")
    return results / "run"


def train_on(results, step):
    """Saves, and exports over whatever is there. Returns the step that it resumed from."""
    with opened(results, resume=True) as store:
        saved = store.resume().behaviors.get("A")
        store.save({"A": state(step, keep=0, value=-1)}, {}, numbered=["A"])
    (results / "run" / "A" / f"A-{step}.onnx").write_text("new")
    return saved.step if saved else 0


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_text("<<<")])
def test_checkpoints_without_a_manifest_are_named_and_moved_aside(tmp_path, caplog, lose):
    run = exported_run(tmp_path)
    for serial in (1, 2):
        lose(run / f"run_logs/saves/save-00000{serial}.json")

    assert train_on(tmp_path, 50) == 40

    strays = ["A-10", "A-10.onnx", "A-20", "A-20.onnx"]
    assert names(run / ".abandoned/1/A") == strays
    assert ", ".join(f"A/{name}" for name in strays) + ", A-best.onnx" in caplog.text
    assert "Falling back" not in caplog.text
    assert names(run / "A") == [f"A-{step}{end}" for step in (30, 40, 50) for end in ("", ".onnx")]


@pytest.mark.slow
def test_no_weights_are_lost_whatever_part_of_a_run_arrives(tmp_path, tmp_path_factory):
    whole = exported_run(tmp_path)
    parts = sorted(path.relative_to(whole) for path in whole.rglob("*"))

    @settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=HealthCheck)
    @given(st.sets(st.sampled_from(parts), min_size=1, max_size=8), st.sampled_from([20, 40, 50]))
    def check(missing, step):
        run = shutil.copytree(whole, tmp_path_factory.mktemp("part") / "run")
        for path in (run / part for part in missing):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        before = contents(run)
        try:
            start = resumed(run.parent).behaviors.get("A")
        except CheckpointError:
            assert contents(run) == before
            return
        train_on(run.parent, max(step, start.step + 10) if start else step)
        weights = {data for path, data in before.items() if "saves" not in path.parts}
        assert weights <= set(contents(run).values())
        assert value_of(resumed(run.parent).behaviors["A"]) == -1

    check()


def test_models_alone_are_not_overwritten(tmp_path, caplog):
    run = exported_run(tmp_path, [10, 20])
    for folder in ("run_logs", "A/A-10", "A/A-20"):
        shutil.rmtree(run / folder)

    assert train_on(tmp_path, 10) == 0

    assert "A/A-10.onnx, A/A-20.onnx, A-best.onnx, A.onnx" in caplog.text
    assert (run / ".abandoned/1/A/A-10.onnx").read_text() == "A/A-10.onnx at 10"
    assert (run / ".abandoned/1/A.onnx").read_text() == "A.onnx at 20"


def test_a_sync_tools_conflict_copies_are_never_deleted(tmp_path):
    home = save_steps(tmp_path, [10, 20])
    other = save_steps(tmp_path / "other", [10, 15, 20])
    shutil.copytree(other / "A-20", home / "A-20 (conflict)")
    shutil.copytree(home / "A-10", home / "favourite")
    (home / "A-10" / "variables (conflict).index").write_text("weights")
    (home.parent / "run_logs/saves/save-000002 (conflict).json").touch()

    save_steps(tmp_path, [30], resume=True)

    assert names(home) == ["A-20", "A-30", "favourite"]
    aside = home.parent / ".abandoned"
    assert names(aside / "1/A") == ["A-20 (conflict)"]
    assert names(aside / "1/run_logs/saves") == ["save-000002 (conflict).json"]
    assert names(aside / "2/A/A-10") == ["variables (conflict).index"]


def test_another_runs_checkpoint_under_our_name_is_not_pruned(tmp_path):
    home = save_steps(tmp_path, [10, 20])
    shutil.rmtree(home / "A-10")
    shutil.copytree(save_steps(tmp_path / "other", [5, 10]) / "A-10", home / "A-10")

    save_steps(tmp_path, [30, 40], resume=True)

    assert names(home.parent / ".abandoned/1/A") == ["A-10"]


def test_windows_line_endings_do_no_harm(tmp_path, caplog):
    for path in exported_run(tmp_path).rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert (train_on(tmp_path, 50), caplog.text) == (40, "")


def test_lfs_pointers_are_explained(tmp_path):
    for path in exported_run(tmp_path).rglob("variables.data*"):
        path.write_bytes(POINTER)
    with pytest.raises(CheckpointError, match="git lfs pull"):
        resumed(tmp_path)


@pytest.mark.parametrize("saves_without_it", [0, 3])
def test_a_retired_behaviors_folder_may_be_removed(tmp_path, caplog, saves_without_it):
    with opened(tmp_path) as store:
        store.save({"A": state(1)}, {}, numbered=["A"])
        store.save({"A": state(2), "Old": state(7)}, {}, numbered=["Old"])
        for step in range(saves_without_it):
            store.save({"A": state(3 + step)}, {})
    shutil.rmtree(tmp_path / "run" / "Old")

    with opened(tmp_path, resume=True) as store:
        if not saves_without_it:
            with pytest.raises(CheckpointError, match=r"Restore .*Old, or take 'Old' out"):
                store.resume(required=["A", "Old"])
        run = store.resume(required=["A"])
        store.save({"A": state(10)}, {})

    assert {name: saved.step for name, saved in run.behaviors.items()} == {
        "A": 2 + saves_without_it
    }
    assert list(resumed(tmp_path).behaviors) == ["A"]
    assert caplog.text.count("goes on without 'Old'") == 1


def test_damage_to_a_retired_behavior_costs_the_others_nothing(tmp_path):
    with opened(tmp_path) as store:
        for step in (1, 2):
            store.save({"A": state(step), "Old": state(step)}, {})
    save_steps(tmp_path, [10, 20, 30], resume=True)
    (tmp_path / "run/Old/autosave-2/variables.index").write_bytes(b"")

    steps = {name: value_of(saved) for name, saved in resumed(tmp_path).behaviors.items()}
    assert steps == {"A": 30, "Old": 1}
