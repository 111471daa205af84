import contextlib
import logging
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kerasrl.system.backend import prefer_onednn
from kerasrl.system.files import scratch_folder

# What kerasrl sets, here before any test module can import TensorFlow or onnxruntime.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
prefer_onednn()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REAL = Path(__file__).resolve().parents[2] / "shared" / "real"

# The tests in release/ stay as they were released, so theirs are marked from here.
SLOW_IN_RELEASE = {
    "test_a_faulty_file_is_flagged_and_mended_by_an_export",
    "test_a_checkpoint_exports_to_a_model_that_acts_the_same",
    "test_a_resume_keeps_weights_optimizers_signals_snapshots_and_the_replay",
}


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Tests hand `tmp_path` to TensorFlow, which on Windows fails on a user called Zoë."""
    if not (config.option.basetemp or tempfile.gettempdir().isascii()):
        held = contextlib.ExitStack()
        config.add_cleanup(held.close)
        config.option.basetemp = held.enter_context(scratch_folder())


def pytest_itemcollected(item):
    if item.path.parent.name == "release" and item.originalname in SLOW_IN_RELEASE:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def default_log_level():
    """A command sets the level for its whole process, which is here that of the later tests."""
    logging.getLogger("kerasrl").setLevel(logging.NOTSET)


@pytest.fixture
def real():
    """The folder of files made by Unity and its users. They are not ours to redistribute."""
    if not REAL.is_dir():
        pytest.skip("../shared/real, which holds files made by Unity and its users, is absent")
    return REAL


@pytest.fixture
def without_xla(monkeypatch):
    """Compiling is more than half of a short run's cost, and most runs are about something else."""
    monkeypatch.setattr("kerasrl.learners.protocol.prefers_xla", lambda *_: False)
