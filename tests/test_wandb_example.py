import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

# A process of its own, since wandb takes over the standard streams and starts a service.
SCRIPT = """
import sys, pathlib, numpy
from kerasrl.system.statistics import Summary, load_writer
from kerasrl.settings import Plugin

plugin = Plugin(import_path="wandb_writer:WandbWriter", options={"project": "tests"})
for run, step in [("resumed", 7002), ("resumed", 7001), ("other", 7003)]:
    writer = load_writer(plugin, pathlib.Path(sys.argv[1], run))
    writer.write(Summary("A", step, 0.0, True, {"x": step + 0.25}, {"x": numpy.arange(3.0)}))
    writer.close()
"""


@pytest.mark.skipif(not importlib.util.find_spec("wandb"), reason="wandb is not installed")
def test_a_resumed_run_logs_under_the_same_id_even_from_an_earlier_step(tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    offline |= {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    environment = {**os.environ, **offline, "PYTHONPATH": str(EXAMPLES)}

    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, check=True)

    resumed, other = (
        list(tmp_path.glob(f"{run}/run_logs/wandb/offline-run-*/*.wandb"))
        for run in ("resumed", "other")
    )
    assert len({path.name for path in resumed}) == 1
    assert resumed[0].name != other[0].name
    logged = b"".join(path.read_bytes() for path in resumed)
    assert all(text in logged for text in (b"7002.25", b"7001.25", b"A/Step", b"A/x_hist"))
