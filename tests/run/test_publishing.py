import itertools
import json
import sys
import threading
import types

import attrs
import pytest

from kerasrl.errors import ExportError
from kerasrl.run import publishing
from kerasrl.run.publishing import Export
from kerasrl.run.saving import Saver
from kerasrl.run.scores.best import BestTracker, Record
from kerasrl.store.finding import find_checkpoint
from kerasrl.store.saves import CheckpointStore
from kerasrl.store.status import TrainingStatus
from tests.store.runs import folder_of, names, state


class ByHand:
    """A background whose jobs run when the test says, or else at the end."""

    pending = ()

    def __init__(self):
        self.jobs = []

    def submit(self, function, *args):
        self.jobs.append(lambda: function(*args))

    def close(self):
        while self.jobs:
            self.jobs.pop(0)()


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run whose converter writes a weight as its model, and notes each version in `served`."""
    run = types.SimpleNamespace(steps=[], served=[], fail=(), built=[], meanwhile=lambda: None)

    class Converter:
        kept_versions = None

        def __init__(self, _, __, settings):
            run.built.append(settings)

        def export(self, weights, step, paths, serving, _):
            run.meanwhile()
            if step in run.fail:
                raise ExportError("it disagrees")
            run.steps.append(step)
            run.served += [step] * (serving is not None)
            for path in paths:
                path.write_text(str(int(weights["policy/weight"][0])))

    def save(step, *, keep=20, value=None, numbered=False, best=False):
        saving = state(step, keep=keep, value=value, reward=step / 10)
        run.store.save({"A": saving}, {}, numbered=["A"] * numbered, best=["A"] * best)
        run.publisher.publish([Export("A", run.store.newest("A"), is_served=numbered)])

    def start_publisher():
        run.background, status = ByHand(), TrainingStatus(folder.logs)
        run.publisher = publishing.Publisher(folder, run.store, status, run.background)

    monkeypatch.setattr(publishing, "PolicyCopy", Converter)
    with folder_of(tmp_path) as folder:
        run.folder, run.path, run.store = folder, folder.path, CheckpointStore(folder)
        run.save, run.start_publisher = save, start_publisher
        start_publisher()
        yield run


def models(run):
    return {path.name: int(path.read_text()) for path in run.path.rglob("*.onnx")}


def finish(run):
    assert run.publisher.close()
    return models(run)


def status(run):
    return json.loads((run.path / "run_logs/training_status.json").read_bytes())["A"]


def test_whatever_the_order_of_exports_the_newest_is_served_and_the_best_is_the_best(run):
    exports = []
    for step, numbered, best in [(1, True, True), (2, True, True), (3, True, False)]:
        run.save(step, numbered=numbered, best=best)
        exports.append(Export("A", run.store.newest("A"), is_served=True))
    exports.append(Export("A", run.store.best("A")))

    for order in itertools.permutations(range(4)):
        for path in list(run.path.rglob("*.onnx")):
            path.unlink()
        run.start_publisher()
        run.served = []
        for export in exports:
            run.publisher.publish([export])
        run.background.jobs = [run.background.jobs[index] for index in order]

        numbered = {"A-1.onnx": 1, "A-2.onnx": 2, "A-3.onnx": 3}
        assert finish(run) == {**numbered, "A.onnx": 3, "A-best.onnx": 2}
        assert run.served[-1] == 3
        listed = status(run)
        assert [entry["steps"] for entry in listed["checkpoints"]] == [1, 2, 3]
        assert (listed["final_checkpoint"]["steps"], listed["best_checkpoint"]["steps"]) == (3, 2)


@pytest.mark.parametrize("is_first_done", [False, True])
def test_the_same_weights_are_served_once(run, is_first_done):
    run.save(10, numbered=True, best=True)
    if is_first_done:
        run.background.close()
    run.save(10, numbered=True)

    assert finish(run) == {"A-10.onnx": 10, "A-best.onnx": 10, "A.onnx": 10}
    assert run.served == [10]
    final = status(run)["final_checkpoint"]
    assert (final["steps"], final["reward"]) == (10, 1.0)
    assert final["file_path"] == str(run.path / "A.onnx")
    assert final["auxillary_file_paths"] == [str(next((run.path / "A").glob("A-10.[0-9]")))]


@pytest.mark.parametrize(("value", "keep"), [(11, 20), (10, 30)])
def test_new_weights_or_settings_at_the_same_step_are_converted_again(run, value, keep):
    run.save(10, numbered=True)
    run.background.close()
    run.save(10, value=value, keep=keep, numbered=True)

    assert finish(run) == {"A-10.onnx": value, "A.onnx": value}
    assert run.steps == [10, 10]
    assert run.built[-1] == {"keep_checkpoints": keep}


def test_a_best_that_was_beaten_while_it_waited_is_not_converted(run):
    run.save(2, best=True)
    run.save(3, numbered=True, best=True)
    run.save(4, best=True)

    assert finish(run) == {"A-3.onnx": 3, "A.onnx": 3, "A-best.onnx": 4}
    assert run.steps == [3, 4]


def test_an_export_that_outlives_its_checkpoint_leaves_nothing(run, caplog):
    def save_two_more():
        run.meanwhile = lambda: None
        run.save(2, keep=1, numbered=True)
        run.save(3, keep=1, numbered=True)

    run.save(1, keep=1, numbered=True)
    run.meanwhile = save_two_more

    assert finish(run) == {"A-3.onnx": 3, "A.onnx": 3}
    assert [entry["steps"] for entry in status(run)["checkpoints"]] == [3]
    assert "NOT exported" not in caplog.text


@pytest.mark.parametrize(("failing", "succeeds"), [(1, True), (2, False)])
def test_a_failed_export_is_loud_and_costs_no_checkpoint(run, caplog, failing, succeeds):
    run.fail = [failing]
    run.save(1, numbered=True)
    run.save(2, numbered=True)

    assert run.publisher.close() == succeeds
    assert f"step {failing} was NOT exported: it disagrees" in caplog.text
    assert {"A-1", "A-2"} < set(names(run.path / "A"))
    assert [entry["steps"] for entry in status(run)["checkpoints"]] == [3 - failing]


def saver_of(run, tracker, states):
    status = TrainingStatus(run.folder.logs)
    arguments = run.folder, run.store, status, tracker, lambda: (states(), {})
    return Saver(*arguments, autosave_seconds=1e6, on_saved=lambda: None)


def test_one_save_serves_every_behavior_and_interval_and_the_best_keeps_its_score(run):
    tracker, present = BestTracker(), state(7, reward=0.25)
    saver = saver_of(run, tracker, lambda: {"A": present, "B": attrs.evolve(present, step=9)})
    for name in "AABB":
        saver.ask_for_checkpoint(name)
    tracker.winners["A"] = Record.from_json({"reward": 0.5}, 7)

    saver.save_if_asked()
    saver.save_if_asked()
    saver.finish([], meanwhile=lambda: None)

    assert len(names(run.folder.saves)) == 1
    assert set(models(run)) == {"A-7.onnx", "A.onnx", "A-best.onnx", "B-9.onnx", "B.onnx"}
    assert [status(run)[f"{key}_checkpoint"]["reward"] for key in ("final", "best")] == [0.25, 0.5]


def test_an_earlier_best_and_a_passed_lesson_keep_their_models_for_good(run):
    run.save(1, keep=1, best=True)
    saver = saver_of(run, BestTracker(), lambda: {"A": state(2, keep=1)})
    for _ in range(2):
        saver.keep_best("A")
    saver.keep_passed(["A"], "../Wide gaps")
    saver.finish([], meanwhile=lambda: None)
    for step in 3, 4, 5:
        run.save(step, keep=1, numbered=True, best=True)

    kept = {"A-earlier-best-1.onnx": 1, "A-passed-Wide-gaps-2.onnx": 2}
    assert finish(run) == kept | {"A-5.onnx": 5, "A.onnx": 5, "A-best.onnx": 5}
    assert [find_checkpoint(run.path / "A" / name, None).step for name in kept] == [1, 2]


def test_saves_at_the_editors_stop_push_out_no_checkpoint_of_the_interval(run):
    steps = iter([10, 20, 21, 22, 23])
    saver = saver_of(run, BestTracker(), lambda: {"A": state(next(steps), keep=2)})
    for step in 10, 20:
        saver.ask_for_checkpoint("A", step)
        saver.save_if_asked()
    for _ in range(3):
        saver.save_numbered(["A"])
    saver.finish([], meanwhile=lambda: None)

    assert models(run) == {f"A-{step}.onnx": step for step in (10, 20, 22, 23)} | {"A.onnx": 23}


def test_a_resume_makes_missing_models_again_and_serves_none_of_the_old_ones(run):
    for step in 1, 2, 3:
        run.save(step, numbered=True, best=step == 2)
    finish(run)
    (run.path / "A" / "A-1.onnx").unlink()
    (run.path / "A-best.onnx").unlink()
    run.folder.is_resumed, run.served = True, []

    saver = saver_of(run, BestTracker(), lambda: {"A": state(4, keep=20)})
    saver.finish(["A"], meanwhile=lambda: None)

    numbered = {f"A-{step}.onnx": step for step in (1, 2, 3, 4)}
    assert models(run) == {**numbered, "A.onnx": 4, "A-best.onnx": 2}
    assert run.served == [4]


def test_training_waits_when_many_exports_are_pending_and_none_is_lost(run, monkeypatch):
    monkeypatch.setattr(publishing, "MAX_PENDING", 1)
    run.publisher = publishing.Publisher(run.folder, run.store, TrainingStatus(run.folder.logs))
    gate = threading.Event()
    run.meanwhile = lambda: gate.wait(60)
    for step in (1, 2):
        run.save(step, numbered=True)
    third = threading.Thread(target=run.save, args=[3], kwargs={"numbered": True})
    third.start()
    third.join(0.3)
    assert third.is_alive()

    gate.set()
    third.join()
    assert finish(run) == {"A-1.onnx": 1, "A-2.onnx": 2, "A-3.onnx": 3, "A.onnx": 3}


@pytest.mark.parametrize("failing", ["conversion", "status"])
def test_a_failed_export_ends_no_later_one(run, monkeypatch, caplog, failing):
    status = TrainingStatus(run.folder.logs)
    run.publisher = publishing.Publisher(run.folder, run.store, status)
    if failing == "conversion":
        failures = [sys.exit]
        run.meanwhile = lambda: failures and failures.pop()()
    else:
        monkeypatch.setattr(status, "write", lambda: 1 / 0)
    for step in (1, 2):
        run.save(step, numbered=True)

    assert finish(run)["A.onnx"] == 2
    assert ("NOT exported" if failing == "conversion" else "not updated") in caplog.text
