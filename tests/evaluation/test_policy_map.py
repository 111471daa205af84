import os

import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.evaluation.policy_map import PolicyMap, find_contestants
from kerasrl.export import runtimes
from kerasrl.store.finding import behavior_within


@pytest.mark.parametrize(
    ("behaviors", "warnings"),
    [(["New", "New"], 0), (["Old", "New", "New"], 1), (["New", "Old"], 1)],
)
def test_a_runs_only_model_plays_for_a_second_behavior_with_a_warning(
    tmp_path, monkeypatch, caplog, behaviors, warnings
):
    (tmp_path / "Old.onnx").touch()
    monkeypatch.setattr("kerasrl.evaluation.policy_map.load_model", find_only)
    policy_map = PolicyMap(tmp_path)
    for team, behavior in enumerate(behaviors):
        assert policy_map(TeamKey(behavior, team)) == tmp_path / "Old.onnx"
    assert caplog.text.count("plays for all of 'New', 'Old'") == warnings


def find_only(path, behavior=None, seed=None):
    return runtimes.find_model(path, behavior)


def test_a_model_that_was_written_beside_a_held_one_plays_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr("kerasrl.evaluation.policy_map.load_model", lambda _: None)
    run = tmp_path.resolve()
    (run / "A").mkdir()
    names = ["A/A-10.onnx", "A-best.onnx", "A-best.new.onnx", "A.onnx", "B.onnx"]
    for age, name in enumerate(names):
        (run / name).write_text(name)
        os.utime(run / name, (10**9 + age,) * 2)

    found = find_contestants([str(run)], checkpoints=True, behaviors=(), scratch=run)

    assert [x.model.name for x in found] == ["A-10.onnx", "A-best.new.onnx", "A.onnx"]
    assert [behavior_within(run, x.model) for x in found] == ["A"] * 3
