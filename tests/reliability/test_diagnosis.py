import re
import shlex
from pathlib import Path

import pytest

from tests.reliability.commands import RUN, behavior, contents, curves, stopping_at, toy, train

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]


def test_a_failed_run_ends_on_its_collapse_and_the_printed_command_goes_back():
    every = {"summary_freq": 80, "checkpoint_interval": 80}  # A score needs 20 episodes of 4 steps.
    settings = {"A": behavior(max_steps=800, keep_checkpoints=1, **every)}
    config = toy(settings, pay=[[0, 1], [80, 10], [240, 0]], faults=[[660, "raise"]])

    output = train(config, "--force", code=None, may_show_traceback=True).output

    assert "'A' has 1 agent. Sensors: 'observation' [3]. Actions: 2 continuous." in output
    assert output.count("[WARNING] 'A' has collapsed") == 1
    last_lines = output.partition("Found during this run:")[2]
    command = shlex.split(re.search("resume with: (.*)", last_lines)[1])
    assert command == ["kerasrl-train", "config.yaml", "--seed", "1", "--resume-step", "240"]

    again = train(toy(settings, pay=[[0, 10]], faults=stopping_at(100)), *command[-2:]).output
    assert "Resuming 'A' from step 240" in again
    assert "collapsed" not in again


def test_inference_under_a_new_id_writes_curves_of_each_summarys_own_episodes(trained):
    config = toy({"A": behavior()}, pay=[[0, 1], [40, 2], [80, 3]], faults=stopping_at(130))
    before = contents(RUN)

    train(config, "--run-id", "watch", "--initialize-from", "run", "--inference")
    train(config, "--force", "--inference")

    watch = Path("results", "watch")
    # An episode has four steps.
    assert curves(watch / "A")["Environment/Cumulative Reward"] == [(40, 4), (80, 8), (120, 12)]
    assert [x.name[:6] for x in contents(watch) if x.name != ".lock"] == ["events"]
    assert contents(RUN) == before
