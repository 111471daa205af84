import io
import logging
import os
import subprocess
import sys

import pytest

from kerasrl.system.console import ConsoleWriter, ProgressBar, print_line, show_logs
from kerasrl.system.statistics import Summary

REWARD = "Environment/Cumulative Reward"


@pytest.mark.parametrize(
    ("scalars", "is_training", "ending"),
    [
        ({REWARD: 2}, True, "Mean Reward: 2.000. Std of Reward: 0.500. Training."),
        ({}, False, "No episode ended since the last summary. Not Training."),
        ({"Losses/Cloning Loss": 0.25}, True, "Cloning Loss: 0.2500. Training."),
        (
            {REWARD: 0, "Environment/Group Cumulative Reward": -1, "Self-play/ELO": 1200},
            True,
            "Mean Reward: 0.000. Mean Group Reward: -1.000. Training. ELO: 1200.000.",
        ),
    ],
)
def test_the_summary_line(capsys, scalars, is_training, ending):
    summary = Summary("[red]", 2**33, 1.25, is_training, scalars, deviations={REWARD: 0.5})
    ConsoleWriter().write(summary)
    start = "[INFO] [red]. Step: 8589934592. Time Elapsed: 1.250 s."
    assert capsys.readouterr() == (f"{start} {ending}\n", "")


def test_the_summary_line_counts_its_episodes_and_tells_how_they_ended(capsys):
    scalars = {REWARD: 0, "Environment/Time Limit Reached": 0.125}
    scalars |= {"Self-play/Won": 0.5, "Self-play/Drawn": 0.25, "Self-play/Lost": 0.25}
    ConsoleWriter().write(Summary("A", 1, 1, True, scalars, counts={REWARD: 8}))
    ending = "Training. Episodes: 8 (50% won, 25% drawn, 25% lost, 12% at the time limit).\n"
    assert capsys.readouterr().out.endswith(ending)


def test_each_message_appears_once_on_its_stream(capsys, monkeypatch):
    logger = logging.getLogger("kerasrl")
    for name, value in [("handlers", []), ("propagate", True), ("level", logger.level)]:
        monkeypatch.setattr(logger, name, value)
    show_logs(False)
    show_logs(False)
    for level in (logging.DEBUG, logging.INFO, logging.WARNING):
        logging.getLogger("kerasrl.part").log(level, "%s", "100%")
    assert capsys.readouterr() == ("[INFO] 100%\n", "[WARNING] 100%\n")


def test_any_text_can_be_printed_and_none_controls_the_terminal():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="")
    print_line("é球\udc80\x1b[2J\r\x07", stream)
    assert stream.buffer.getvalue() == b"\xe9\\u7403\\udc80\\x1b[2J\\r\\x07\n"


@pytest.mark.slow
def test_a_closed_output_does_not_change_the_exit_code():
    script = (
        "import sys; from kerasrl.system.console import print_line\n"
        "import kerasrl.store.events, kerasrl.run.reports\n"
        "print_line('one', sys.stdout); print_line('two', sys.stdout)\n"
        "assert 'tensorflow' not in sys.modules"
    )
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        assert subprocess.run([sys.executable, "-c", script], stdout=pipe).returncode == 0


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_bar_appears_only_on_a_terminal_and_below_messages(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "100"})
    bar = ProgressBar()
    bar.update("[red]:smile:", 1000, 5000)
    print_line("message", screen)
    bar.close()

    if is_terminal:
        assert "[red]:smile:" in screen.getvalue().partition("message\n")[2]
        assert "1,000/5,000" in screen.getvalue()
    else:
        assert screen.getvalue() == "message\n"
