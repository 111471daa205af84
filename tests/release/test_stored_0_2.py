"""What 0.2.0 wrote opens whole and trains on: `auto` and SAC with their replays, and `.keras`."""

import importlib
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import yaml

import kerasrl
from kerasrl.cli.main import main
from tests.release.answers import ask_yard, checkpoints, read_variables
from tests.release.conftest import unpack

RUN = Path("runs/yard")
BEHAVIORS = ["Walker", "Recaller", "Looker", "Pupil", "Glider"]


@pytest.fixture(autouse=True)
def yard(monkeypatch, tmp_path):
    """The project's own module, imported anew."""
    unpack("project_0_2", tmp_path, monkeypatch)
    yield importlib.import_module("yard")
    del sys.modules["yard"]


def assert_as_recorded(found, name):
    with np.load("outputs.npz") as outputs:
        np.testing.assert_allclose(found, outputs[name], rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_a_policy_and_its_critic_answer_as_they_did(behavior):
    policy = kerasrl.load_policy(RUN, behavior=behavior)
    assert_as_recorded(ask_yard(policy, behavior), behavior)
    assert_as_recorded(ask_yard(policy, behavior, values=True), f"{behavior}/values")


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_resume_keeps_every_variable_and_exports_the_same_policy(yard, capsys):
    before = checkpoints(RUN)
    released = {name: read_variables(RUN / name / f"{name}-{yard.STEPS}") for name in BEHAVIORS}
    yard.stops_at_once = True
    for name in BEHAVIORS:
        (RUN / f"{name}.onnx").unlink()

    main(["train", str(RUN / "configuration.yaml"), "--resume", "--max-steps", "1000"])

    assert "ERROR" not in capsys.readouterr().err
    written = {path.parent.name: path for path in checkpoints(RUN) - before}
    for name, arrays in released.items():
        kept = set(read_variables(written[name]).values())
        for key in [key for key in arrays if "cloning_updates" in key]:  # It counts steps today.
            arrays[key] = (4 * np.frombuffer(arrays[key], np.float32)).tobytes()
        assert [key for key, array in arrays.items() if array not in kept] == []
        assert_as_recorded(ask_yard(kerasrl.load_policy(RUN / f"{name}.onnx"), name), name)


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_resume_learns_on_from_the_steps_in_the_stored_replay(yard):
    config = yaml.safe_load((RUN / "configuration.yaml").read_bytes())
    for behavior in config["behaviors"].values():  # So that the witnesses see more of the replay.
        behavior["hyperparameters"]["reward_signal_steps_per_update"] = 2

    result = kerasrl.train(config, resume=True, max_steps=yard.STEPS + 128)

    for name in BEHAVIORS:
        assert result.behaviors[name].step >= yard.STEPS + 128
        with np.load("outputs.npz") as outputs:
            answers = ask_yard(kerasrl.load_policy(result.behaviors[name].onnx), name)
            assert np.isfinite(answers).all()
            assert not np.allclose(answers, outputs[name]), f"{name} has not learned"
    assert yard.witnesses.keys() == {*BEHAVIORS} - {"Pupil"}
    for name, counts in yard.witnesses.items():
        intact, damaged = counts.numpy()[1:].T  # Only the stored steps have stamps above 0.
        assert np.count_nonzero(intact) > 0.95 * yard.STEPS, name
        assert not damaged.any(), name


@pytest.mark.parametrize("behavior", ["Walker", "Recaller"])
def test_a_keras_file_acts_as_it_did(behavior):
    assert_as_recorded(ask_yard(kerasrl.load_policy(f"runs/{behavior}.keras"), behavior), behavior)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")  # The loss is of one output.
def test_a_keras_file_trains_on():
    importlib.import_module("kerasrl.models")
    model = keras.saving.load_model("runs/Walker.keras")
    readings, choices = np.float32([[40, 1, 2], [200, 3, 0]]), np.array([0, 1])
    model.compile(keras.optimizers.SGD(0.01), {"probabilities": "sparse_categorical_crossentropy"})

    history = model.fit(readings, {"probabilities": choices}, epochs=2, verbose=0).history

    assert history["loss"][1] < history["loss"][0]
