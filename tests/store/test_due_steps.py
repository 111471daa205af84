"""A checkpoint is named for the step that it holds, and also found by the step when it was due."""

import json

import pytest

from kerasrl.errors import ConfigError, ModelError
from kerasrl.export.runtimes import find_model
from kerasrl.store.finding import find_checkpoint
from tests.store.runs import opened, resumed, state


@pytest.fixture
def home(tmp_path):
    """The checkpoint due at 100 is pruned. Stops were saved at 150, and a second time at 332."""
    with opened(tmp_path) as store:
        for step, due_at in (108, [100]), (150, []), (332, [200, 300]), (332, []), (400, [400]):
            store.save({"A": state(step, keep=3)}, {}, numbered=["A"], due_at={"A": due_at})
    return tmp_path / "run" / "A"


@pytest.mark.parametrize(("asked", "held"), [(200, 332), (300, 332), (332, 332), (400, 400)])
def test_every_way_to_name_a_step_finds_the_checkpoint_that_was_due_then(home, asked, held):
    assert resumed(home.parent.parent, asked).behaviors["A"].step == held
    assert find_checkpoint(home.parent, "A", step=asked).step == held
    for ending in "", ".onnx", ".pt", "/variables", "/checkpoint.json":
        assert find_checkpoint(home / f"A-{asked}{ending}", None).step == held


@pytest.mark.parametrize("asked", [100, 250])
def test_no_neighbor_stands_in_for_a_checkpoint_that_is_pruned_or_was_never_due(home, asked):
    with pytest.raises(ConfigError, match="150, 332, 400"):
        resumed(home.parent.parent, asked)
    with pytest.raises(ConfigError, match="150, 332, 400"):
        find_checkpoint(home, None, step=asked)


def test_a_model_is_found_by_the_step_when_it_was_due(home):
    def listing(name, steps):
        path = f"elsewhere\\{name}\\{name}-{steps}.onnx"
        return {"checkpoints": [{"steps": steps, "file_path": path, "due_at": [300]}]}

    status = {"metadata": {}, "B": listing("B", 301), "A": listing("A", 332)}
    (home.parent / "run_logs" / "training_status.json").write_text(json.dumps(status))
    (home / "A-332.onnx").touch()

    assert find_model(home / "A-300.onnx") == home / "A-332.onnx"
    with pytest.raises(ModelError, match=r"A-100\.onnx does not exist"):
        find_model(home / "A-100.onnx")
