import json
import threading
import types

import pytest

from kerasrl.checkpoints import publishing
from kerasrl.checkpoints.store import CheckpointStore
from kerasrl.errors import ExportError
from tests.checkpoints.runs import folder_of, names, state


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run whose converter writes a weight as its model, and waits while `gate` is clear."""
    run = types.SimpleNamespace(gate=threading.Event(), busy=threading.Event(), steps=[], fail=())
    run.gate.set()

    class Converter:
        kept_versions = None

        def __init__(self, *_):
            pass

        def export(self, weights, step, paths, *_):
            run.busy.set()
            run.gate.wait()
            if step in run.fail:
                raise ExportError("it disagrees")
            run.steps.append(step)
            for path in paths:
                path.write_text(str(int(weights["policy/weight"][0])))

    def save(step, *, keep=20, value=None, numbered=False, best=False, final=False):
        saving = state(step, keep=keep, value=value, reward=step / 10)
        store.save({"A": saving}, {}, numbered=["A"] * numbered, best=["A"] * best)
        run.publisher.publish("A", saving, numbered=numbered, best=best, final=final)

    monkeypatch.setattr(publishing, "PolicyCopy", Converter)
    with folder_of(tmp_path) as folder:
        store = CheckpointStore(folder)
        run.path, run.save, run.publisher = folder.path, save, publishing.Publisher(folder, store)
        yield run
        run.gate.set()
        run.publisher.close()


def finish(run):
    """What each model holds."""
    run.gate.set()
    assert run.publisher.close()
    return {path.name: int(path.read_text()) for path in run.path.rglob("*.onnx")}


def status(run):
    return json.loads((run.path / "run_logs/training_status.json").read_bytes())["A"]


@pytest.mark.parametrize("is_under_way", [False, True])
def test_one_conversion_serves_every_model_of_a_step(run, is_under_way):
    run.gate.clear()
    if not is_under_way:
        run.save(5, best=True)
        run.busy.wait()
    run.save(10, numbered=True)
    run.busy.wait()
    run.save(10, best=True)
    run.save(10, numbered=True, final=True)

    assert finish(run) == {"A-10.onnx": 10, "A-best.onnx": 10, "A.onnx": 10}
    assert run.steps.count(10) == 1
    final = status(run)["final_checkpoint"]
    assert (final["steps"], final["reward"]) == (10, 1.0)
    assert final["file_path"] == str(run.path / "A.onnx")
    assert final["auxillary_file_paths"] == [str(next((run.path / "A").glob("A-10.[0-9]")))]


def test_new_weights_at_the_same_step_are_converted_again(run):
    run.save(10, numbered=True)
    run.busy.wait()
    run.save(10, value=11, numbered=True, final=True)
    assert finish(run) == {"A-10.onnx": 11, "A.onnx": 11}


def test_a_newer_best_replaces_a_waiting_one(run):
    run.gate.clear()
    run.save(1, numbered=True)
    run.busy.wait()
    run.save(2, best=True)
    run.save(3, numbered=True, best=True)
    run.save(4, best=True)

    assert finish(run) == {"A-1.onnx": 1, "A-3.onnx": 3, "A.onnx": 3, "A-best.onnx": 4}
    assert run.steps == [1, 3, 4]
    assert status(run)["best_checkpoint"]["steps"] == 4


def test_a_full_queue_waits_and_loses_nothing(run, monkeypatch):
    monkeypatch.setattr(publishing, "MAX_WAITING", 1)
    run.gate.clear()
    run.save(1, numbered=True)
    run.save(2, numbered=True)
    third = threading.Thread(target=run.save, args=[3], kwargs={"numbered": True})
    third.start()
    third.join(0.3)
    assert third.is_alive()
    run.gate.set()
    third.join()

    assert finish(run) == {"A-1.onnx": 1, "A-2.onnx": 2, "A-3.onnx": 3, "A.onnx": 3}


def test_an_export_that_outlives_its_checkpoint_leaves_nothing(run):
    run.gate.clear()
    for step in (1, 2, 3):
        run.save(step, keep=1, numbered=True)
        run.busy.wait()

    assert finish(run) == {"A-3.onnx": 3, "A.onnx": 3}
    assert [entry["steps"] for entry in status(run)["checkpoints"]] == [3]


@pytest.mark.parametrize(("failing", "succeeds"), [(1, True), (2, False)])
def test_a_failed_export_is_loud_and_costs_no_checkpoint(run, caplog, failing, succeeds):
    run.fail = [failing]
    run.save(1, numbered=True)
    run.save(2, numbered=True, final=True)

    assert run.publisher.close() == succeeds
    assert f"step {failing} was NOT exported: it disagrees" in caplog.text
    assert {"A-1", "A-2"} < set(names(run.path / "A"))
    assert [entry["steps"] for entry in status(run)["checkpoints"]] == [3 - failing]
