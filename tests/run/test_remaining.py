"""What a resume has left to do, and to export, once the game has changed."""

import shutil

import attrs
import pytest

from kerasrl.data.scores import Score
from kerasrl.data.specs import ExportTarget
from kerasrl.run import publishing
from kerasrl.run.remaining import find_remaining, without_outdated_targets
from kerasrl.run.same_game.watch import describe_task
from kerasrl.run.saving import Saver
from kerasrl.run.scores.best import BestTracker, Record
from kerasrl.settings import load_settings
from kerasrl.store.saves import CheckpointStore
from kerasrl.store.status import TrainingStatus
from tests.store.runs import SPEC, folder_of, opened, state


def settings_of(**sections):
    behaviors = {"A": {"target_reward": 1, "stop_on_plateau": True}}
    return load_settings({"behaviors": behaviors, "environment_parameters": {"size": 1}} | sections)


def lessons(*values):
    criteria = {"completion_criteria": {"measure": "reward", "behavior": "A", "threshold": 1}}
    each = [{"name": f"L{x}", "value": x} | ({} if x == values[-1] else criteria) for x in values]
    return {"environment_parameters": {"size": {"curriculum": each}}}


@pytest.mark.parametrize(
    ("change", "is_over"),
    [
        ({}, True),
        ({"env_settings": {"env_path": "Moved"}}, True),
        (lessons(0, 1), True),
        (lessons(1, 2), False),
        ({"environment_parameters": {"size": 2}}, False),
        ({"checkpoint_settings": {"game_changed": "yes"}}, False),
    ],
)
def test_a_target_or_plateau_of_another_task_is_open_again(tmp_path, change, is_over):
    with opened(tmp_path) as store:
        reached = attrs.evolve(state(5), counters={"reward_at_target": 1.5, "has_plateaued": True})
        store.save({"A": reached}, {"task": describe_task(settings_of(), {"size": 0})})
    with folder_of(tmp_path, resume=True) as folder:
        settings = settings_of(**change)
        saved = without_outdated_targets(settings, folder, CheckpointStore(folder).resume())
    assert find_remaining(settings, saved).is_over == is_over


def test_the_best_model_is_made_again_for_the_package_of_a_resumed_game(tmp_path, monkeypatch):
    class Converter:
        kept_versions = None

        def __init__(self, _, spec, __):
            self.target = spec.target.value

        def export(self, _, step, paths, *__):
            for path in paths:
                path.write_text(f"{step} {self.target}")

    def train_to(step, target, winners, **flags):
        present = attrs.evolve(state(step), spec=attrs.evolve(SPEC, target=target))
        with folder_of(tmp_path, **flags) as folder:
            store, tracker = CheckpointStore(folder), BestTracker()
            tracker.winners = winners
            parts = (
                folder,
                store,
                TrainingStatus(folder.logs),
                tracker,
                lambda: ({"A": present}, {}),
            )
            saver = Saver(*parts, autosave_seconds=1e6, on_saved=lambda: None)
            saver.finish(["A"], meanwhile=lambda: None)
            return folder.best_model("A").read_text(), folder.model("A").read_text()

    monkeypatch.setattr(publishing, "PolicyCopy", Converter)
    assert train_to(1, ExportTarget.UNITY, {"A": Record("training", Score(1, 0, 20, 20), 1)}) == (
        "1 unity",
        "1 unity",
    )
    assert train_to(2, ExportTarget.UNITY_2, {}, resume=True) == ("1 unity-2", "2 unity-2")


def test_a_behavior_that_had_left_the_game_may_be_removed_and_stay_listed(tmp_path, caplog):
    with opened(tmp_path) as store:
        store.save({"A": state(1), "Old": state(7)}, {})
        store.save({"A": state(2)}, {})
    shutil.rmtree(tmp_path / "run" / "Old")
    with opened(tmp_path, resume=True) as store:
        assert list(store.resume(required=["A", "Old"]).behaviors) == ["A"]
    assert "goes on without 'Old'" in caplog.text
