"""Any name works in any path, and a file that another program holds costs nothing."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import kerasrl
from kerasrl.cli.main import main
from tests.locks import held_open
from tests.reliability.commands import RUN, behavior, toy, train, weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]


def test_names_beyond_ascii_train_resume_export_and_leave_nothing_behind(tmp_path, monkeypatch):
    temporary, name = tmp_path / "Zoë [学习]", "Läufer走"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    config = toy({name: behavior(max_steps=40)}, arrivals={f"{name}_0": 0})
    flags = ["--results-dir", "résultats", "--run-id", "опыт"]
    run = Path("résultats", "опыт")

    train(config, *flags)
    output = train(config, *flags, "--resume", "--max-steps", 80).output

    assert f"'{name}' finished at step 80." in output
    observation = np.float32([1, 2, 3])
    models = map(kerasrl.load_policy, (run / f"{name}.onnx", run / name / "saved_model"))
    np.testing.assert_allclose(*(model.act(observation) for model in models), atol=1e-5)
    assert not list(temporary.iterdir())


def test_every_command_takes_names_beyond_ascii(trained, monkeypatch):
    monkeypatch.setattr("kerasrl.cli.main.show_logs", lambda debug: None)
    run = RUN.rename("опыт é")
    model = (run / "A.onnx").rename(run / "模型.onnx")
    game = ["--env", "pettingzoo:tests.reliability.games:Toy"]
    briefly = [*game, "--episodes", 2]

    for command in [
        ["init", *game, "-o", "réglages.yaml"],
        ["check", "réglages.yaml"],
        ["export", run, "--to", "服务"],
        ["inspect", "服务"],
        ["evaluate", "服务", *briefly],
        ["compare", model, run / "A" / "A-80.onnx", *briefly],
        ["demo", "record", model, *briefly, "--output", "démo 例.demo"],
        ["demo", "info", "démo 例.demo"],
    ]:
        assert main(list(map(str, command))) == 0, command
    still = {"batch_size": 16, "buffer_size": 1000}
    train(toy({"A": behavior(max_steps=8, hyperparameters=still)}), "--initialize-from", run)

    actor = {"name": "A", "prefix": "policy/"}
    first, second = weights(run, **actor), weights(RUN, **actor)
    kernels = [name for name in first if "kernel" in name]
    assert kernels
    np.testing.assert_equal([second[name] for name in kernels], [first[name] for name in kernels])


def test_a_model_that_is_held_open_gets_the_new_one_beside_it(trained):
    config, model = toy({"A": behavior(max_steps=240)}), (RUN / "A.onnx").absolute()
    old = model.read_bytes()

    with held_open(model):
        output = train(config, "--resume").output

    assert "is open in another program" in output
    assert f"Model to ship: {RUN / 'A.new.onnx'}" in output
    assert model.read_bytes() == old
    new = (RUN / "A.new.onnx").read_bytes()
    assert new == (RUN / "A" / "A-240.onnx").read_bytes()

    train(config, "--resume")  # The run is finished, so this only makes up for the model.

    assert model.read_bytes() != old
    assert not (RUN / "A.new.onnx").exists()
    status = json.loads((RUN / "run_logs" / "training_status.json").read_bytes())
    assert status["A"]["final_checkpoint"]["steps"] == 240
