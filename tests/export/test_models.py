import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from kerasrl.cli.main import main
from kerasrl.errors import ModelError
from kerasrl.export.runtimes import find_model, load_model
from tests.export.onnx_files import doubling_model

FILES = [
    "ended/A.onnx",
    "ended/A-best.onnx",
    "ended/A/A-10.onnx",
    "ended/A/saved_model/9/saved_model.pb",
    "ended/A/saved_model/10/saved_model.pb",
    "ended/run_logs/timers.json",
    "killed/A[1]/A[1]-900.onnx",
    "killed/A[1]/A[1]-1000.onnx",
    "killed/A[1]-best.onnx",
    "two/A.onnx",
    "two/ALE%2FPong.onnx",
    "new/run_logs/timers.json",
    "odd/A.onnx",
    "odd/A-best.onnx",
    "odd/A%2Dbest.onnx",
    "odd/A%2Dbest-best.onnx",
    "odd/A%252Dbest.onnx",
    "odd/a%~2.onnx",
    "odd/run%5Flogs/run%5Flogs-5.onnx",
    "odd/B/events",
    "odd/B-best.onnx",
    "copied/A.onnx",
    "copied/A-best.onnx",
]


@pytest.fixture
def results(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("path", "behavior", "found"),
    [
        ("ended/A-best.onnx", "B", "ended/A-best.onnx"),
        ("ended", None, "ended/A.onnx"),
        ("ended/A", None, "ended/A.onnx"),
        ("ended/A/saved_model", None, "ended/A/saved_model/10"),
        ("ended/A/saved_model/9", None, "ended/A/saved_model/9"),
        ("ended/A/saved_model/9/saved_model.pb", None, "ended/A/saved_model/9"),
        ("killed", None, "killed/A[1]/A[1]-1000.onnx"),
        ("two", "ALE/Pong", "two/ALE%2FPong.onnx"),
        ("odd", "A", "odd/A.onnx"),
        ("odd", "a", "odd/a%~2.onnx"),
        ("odd", "A-best", "odd/A%2Dbest.onnx"),
        ("odd", "A%2Dbest", "odd/A%252Dbest.onnx"),
        ("odd", "run_logs", "odd/run%5Flogs/run%5Flogs-5.onnx"),
        ("odd", "B", "odd/B-best.onnx"),
        ("two/ALE%2FPong.onnx", None, "two/ALE%2FPong.onnx"),
        ("odd/run_logs", None, "odd/run%5Flogs/run%5Flogs-5.onnx"),
        ("copied", None, "copied/A.onnx"),
    ],
)
def test_a_path_stands_for_its_newest_model(results, path, behavior, found):
    assert find_model(results / path, behavior) == results / found


@pytest.mark.parametrize(
    ("path", "behavior", "complaint"),
    [
        ("nowhere", None, "does not exist"),
        ("new", None, "holds no exported model"),
        ("two", None, "models of A, ALE"),
        ("ended", "B", "none of 'B'"),
        ("ended/A.onnx", None, "is no ONNX model"),
    ],
)
def test_a_path_without_one_model_is_explained(results, path, behavior, complaint):
    with pytest.raises(ModelError, match=complaint):
        load_model(results / path, behavior)


def test_a_file_in_another_format_is_refused_but_inspected(tmp_path, capsys):
    model = doubling_model()
    model.graph.input[0].name = "vector_observation"
    onnx.save(model, tmp_path / "old.onnx")

    with pytest.raises(ModelError, match="no policy in the format"):
        load_model(tmp_path / "old.onnx")
    assert main(["inspect", str(tmp_path / "old.onnx")]) == 1
    assert "nothing to feed to the input vector_observation" in capsys.readouterr().out


@pytest.mark.slow
def test_onnx_is_run_and_inspected_without_tensorflow(tmp_path):
    onnx.save(doubling_model(), tmp_path / "A.onnx")
    script = """
import pathlib, sys, numpy as np
from kerasrl.cli.main import main
from kerasrl.export.runtimes import load_model
model = load_model(pathlib.Path(sys.argv[1]))
actions, _ = model.act([np.array([[0.25, -0.5]])], None, np.zeros((1, 0)), sample=False)
assert actions.continuous.tolist() == [[0.5, -1.0]]
assert main(["inspect", sys.argv[1]]) == 0
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_the_models_of_ml_agents_users_load_act_and_pass_inspection(real, capsys):
    interfaces = json.loads((real / "onnx" / "interfaces.json").read_text(encoding="utf-8"))
    for name, interface in interfaces.items():
        constants = interface["constant_outputs"]
        [size] = constants.get("continuous_action_output_shape", [0])
        [branches] = constants.get("discrete_action_output_shape", [[]])
        [memory_size] = constants["memory_size"]
        model = load_model(real / "onnx" / name)
        observations = [np.ones((3, *sensor.shape), np.float32) for sensor in model.spec.sensors]
        last_only = np.isin(np.arange(sum(branches)), np.cumsum(branches) - 1)

        for sample in (False, True):
            masks, memory = np.tile(last_only, (3, 1)), np.zeros((3, model.memory_size))
            actions, memory = model.act(observations, masks, memory, sample=sample)
            assert (actions.continuous.shape, memory.shape) == ((3, size), (3, memory_size))
            assert actions.discrete.shape == (3, len(branches))
            if not sample and name != "Hallway.onnx":  # That one can only sample.
                assert (actions.discrete == np.array(branches) - 1).all()

        assert main(["inspect", str(real / "onnx" / name)]) == 0
        assert f"= {constants['memory_size']}" in capsys.readouterr().out
