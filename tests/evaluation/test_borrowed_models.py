import pytest

from kerasrl.data.specs import TeamKey
from kerasrl.evaluation.policy_map import PolicyMap
from kerasrl.export import runtimes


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
