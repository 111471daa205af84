import contextlib
import shutil

import pytest

from kerasrl.system.backend import start_tensorflow
from tests.player.launch import ROOT, player_executable
from tests.reliability.commands import behavior, toy, train

start_tensorflow()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def player(tmp_path):
    return player_executable(tmp_path / "build")


@pytest.fixture(scope="session")
def _trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    config = toy({"A": behavior(checkpoint_interval=80)}, pay=[[0, 1], [80, 3], [120, 2]])
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        # The pay goes by the clock, so only the ten episodes of each summary can tell a best.
        patch.setattr("kerasrl.run.scores.training.FEWEST_SAMPLES", 10)
        patch.setattr("kerasrl.run.scores.scoreboard.LARGEST_PLAY_SHARE", 0)
        return folder, train(config)


@pytest.fixture
def trained(_trained_once, tmp_path):
    """A finished run in results/run: checkpoints at 80, 160 and 200, and the best at 120."""
    folder, outcome = _trained_once
    shutil.copytree(folder / "results", tmp_path / "results")
    return outcome
