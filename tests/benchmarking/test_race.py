import sys

import psutil
import pytest

from scripts.benchmarking import race
from scripts.benchmarking.processes import measure
from scripts.benchmarking.results import Job, Results


def test_the_table_has_each_seed_and_the_ratio_of_the_medians(tmp_path):
    results = Results(tmp_path / "results.jsonl")
    for seed, seconds in enumerate([20, 50, 30]):
        results.add(Job("Kart", "kerasrl", seed), {"goal_seconds": seconds})
    results.add(Job("Kart", "mlagents", 0), {"goal_seconds": 450})
    results.add(Job("Kart", "mlagents", 1), {})

    assert race.table(results, ["Kart"]).endswith("| Kart | 20, 50, 30 | 450, never | 15.0× |")


@pytest.mark.slow
def test_a_run_is_ended_once_it_has_done_enough(tmp_path, monkeypatch):
    monkeypatch.setattr("scripts.benchmarking.processes._ASKING_SECONDS", 0.05)
    log = tmp_path / "run.log"
    program = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"

    measure([sys.executable, "-c", program], log, timeout=60, until=lambda: bool(log.read_bytes()))

    assert not psutil.pid_exists(int(log.read_bytes()))
