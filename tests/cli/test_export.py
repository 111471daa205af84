"""From saved weights to real models, by the command and by the publisher that training uses."""

import shutil

import numpy as np
import pytest

from kerasrl.cli.main import main
from kerasrl.export.runtimes import load_model
from kerasrl.networks.policy import Policy
from kerasrl.networks.variables import named_variables
from kerasrl.run.publishing import Export, Publisher
from kerasrl.settings import behavior_from_dict, settings_to_dict
from kerasrl.store.checkpoint import BehaviorState
from kerasrl.store.saves import CheckpointStore
from kerasrl.store.status import TrainingStatus
from tests.store.runs import SPEC, contents, folder_of, names

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A SAC run, in which every weight is 0 and every bias is step / 100. Step 10 is the best."""
    results = tmp_path_factory.mktemp("trained")
    settings = behavior_from_dict({"trainer_type": "sac", "network_settings": {"hidden_units": 4}})
    policy = Policy(SPEC, settings.network_settings, head="squashed", seed=0)
    variables = named_variables(policy, "policy")
    with folder_of(results) as folder:
        store = CheckpointStore(folder)
        publisher = Publisher(folder, store, TrainingStatus(folder.logs))
        for step in (10, 20, 30):
            for name, variable in variables.items():
                variable.assign(np.full(variable.shape, step / 100 * name.endswith("bias")))
            state = BehaviorState(step, variables, {}, {}, SPEC, settings_to_dict(settings), None)
            numbered, best = step > 10, step == 10
            store.save({"A": state, "B": state}, {}, numbered=["A"] * numbered, best=["A"] * best)
            publisher.publish([Export("A", store.newest("A"), is_served=numbered)])
        assert publisher.close()
    return results


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained, tmp_path / "results") / "run"


def step_of(path, sample=False):
    """The model's action is tanh(bias)."""
    model = load_model(path)
    observations, memory = [np.zeros((1, 3), np.float32)], np.zeros((1, 0), np.float32)
    actions, _ = model.act(observations, None, memory, sample=sample)
    return round(100 * float(np.arctanh(actions.continuous[0, 0])))


def test_training_publishes_each_model_with_its_own_weights(run):
    models = ["A-best.onnx", "A/A-20.onnx", "A/A-30.onnx", "A.onnx", "A/saved_model"]
    assert [step_of(run / model) for model in models] == [10, 20, 30, 30, 30]
    assert names(run / "A/saved_model") == ["1", "2"]


@pytest.mark.parametrize(
    ("flags", "expected", "served"),
    [
        ([], {"A.onnx": 30, "A-30.onnx": 30}, 30),
        (["--best"], {"A-best.onnx": 10}, 30),
        (["--step", "20", "--serve"], {"A-20.onnx": 20}, 20),
    ],
)
def test_a_checkpoint_is_exported_and_an_old_one_served_if_asked(run, flags, expected, served):
    for model in list(run.rglob("*.onnx")):
        model.unlink()

    assert main(["export", "run", "--behavior", "A", *flags]) == 0

    assert {model.name: step_of(model) for model in run.rglob("*.onnx")} == expected
    assert step_of(run / "A/saved_model") == served


def test_an_old_checkpoint_in_a_copied_folder_is_not_served_either(run, tmp_path):
    copy = shutil.copytree(run / "A", tmp_path / "server" / "A")
    assert main(["export", str(copy), "--step", "20"]) == 0
    assert step_of(copy / "saved_model") == 30


def test_the_best_models_file_gets_a_deterministic_one_of_its_own(run):
    assert main(["export", str(run / "A-best.onnx"), "--deterministic"]) == 0
    assert step_of(run / "A-best-deterministic.onnx", sample=True) == 10


def test_to_adds_a_version_and_leaves_a_running_run_alone(run, tmp_path, capsys):
    (tmp_path / "served" / "41").mkdir(parents=True)
    before = contents(run)

    with folder_of(run.parent, resume=True):
        assert main(["export", str(run / "A")]) == 2
        assert main(["export", str(run / "A"), "--step", "20", "--to", "served"]) == 0

    assert "--to DIR" in capsys.readouterr().err
    assert names(tmp_path / "served") == ["41", "42"]
    assert step_of(tmp_path / "served" / "42") == 20
    assert contents(run) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "does not exist"),
        (["run", "--to", "served"], "Choose one with --behavior"),
        (["run", "--best"], "'B' has no best checkpoint"),
        (["run", "--behavior", "A", "--step", "25"], "10, 20, 30"),
        (["results/run/A", "--behavior", "B"], "holds 'A', not 'B'"),
    ],
)
def test_a_wrong_choice_is_explained(run, capsys, arguments, message):
    assert main(["export", *arguments]) == 2
    assert message in capsys.readouterr().err
