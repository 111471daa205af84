import contextlib
import os
import signal
import subprocess
import sys

import pytest

from kerasrl.system.stopping import StopRequest, stopping_on_signals
from tests import signals
from tests.player.launch import ROOT

NAMES = [name for name in ("SIGTERM", "SIGHUP", "SIGINT", "SIGBREAK") if hasattr(signal, name)]


@contextlib.contextmanager
def handled_by(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("name", NAMES)
def test_the_programs_own_handler_runs_after_the_save(name):
    number, stop, events = getattr(signal, name), StopRequest(), []
    with (
        handled_by(number, lambda *_: events.append("handled")),
        stopping_on_signals(stop, pytest.fail, pass_on=True),
    ):
        signal.raise_signal(number)
        events.append("saved")
    assert stop.is_set()
    assert events == ["saved", "handled"]


def test_an_ignored_signal_stops_nothing():
    stop = StopRequest()
    with handled_by(signal.SIGTERM, signal.SIG_IGN), stopping_on_signals(stop, pytest.fail):
        signal.raise_signal(signal.SIGTERM)
    assert not stop.is_set()


def test_only_the_second_ctrl_c_aborts_though_a_callback_has_asked_to_stop():
    stop, aborts = StopRequest(), []
    with stopping_on_signals(stop, lambda: aborts.append(1), pass_on=True):
        stop.set()
        signal.raise_signal(signal.SIGINT)
        assert not aborts
        signal.raise_signal(signal.SIGINT)
    assert aborts == [1]


# A game prints while other threads log, and neither stream is ever read.
CHATTY = """
import logging, os, pathlib, select, signal, sys, threading, time
from kerasrl.system.console import show_logs
from kerasrl.system.stopping import StopRequest, stopping_on_signals

def flood(say):
    while not stop.is_set():
        say("x" * 5000)

def wait_until_full(*descriptors):
    while select.select([], descriptors, [], 0)[1]:
        time.sleep(0.01)

def log_behind_the_game():
    wait_until_full(1)
    flood(logging.getLogger("kerasrl").info)

def terminate():
    wait_until_full(1, 2)
    time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)

show_logs()
stop = StopRequest()
with stopping_on_signals(stop, sys.exit, pass_on=sys.argv[1] == "True"):
    threading.Thread(target=flood, args=[sys.stderr.write]).start()
    threading.Thread(target=terminate).start()
    if sys.argv[2] == "game":
        threading.Thread(target=log_behind_the_game).start()
    else:
        threading.Thread(target=flood, args=[logging.getLogger("kerasrl").info]).start()
        wait_until_full(1)
    flood(print)
    pathlib.Path("saved").touch()
    print("left in the buffer")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot tell that a pipe is full")
@pytest.mark.parametrize(
    ("first_stuck", "pass_on", "code"), [("game", False, 0), ("log", True, -signal.SIGTERM)]
)
def test_a_stop_gets_through_full_pipes_and_ends_the_process(tmp_path, first_stuck, pass_on, code):
    with subprocess.Popen(
        [sys.executable, "-c", CHATTY, str(pass_on), first_stuck],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""},
    ) as process:
        try:
            assert process.wait(120) == code
        finally:
            process.kill()
    assert (tmp_path / "saved").exists()


# It says more than a pipe holds, or else a word, and then takes its time to save.
SAVER = """
import contextlib, logging, pathlib, sys, time
from kerasrl.system.console import show_logs
from kerasrl.system.stopping import StopRequest, stopping_on_signals

show_logs()
stop = StopRequest()
with stopping_on_signals(stop, sys.exit):
    say = {"print": print, "log": logging.getLogger("kerasrl").info}[sys.argv[1]]
    with contextlib.suppress(*[OSError] * (sys.platform == "win32" and say is print)):
        say("x" * int(sys.argv[2]))
    while not stop.is_set():
        time.sleep(0.01)
    time.sleep(0.3)
    pathlib.Path("saved").touch()
"""


def exit_code_of_saver(folder, send, *arguments):
    with subprocess.Popen(
        [sys.executable, "-c", SAVER, *arguments],
        stdout=subprocess.PIPE,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""},
    ) as process:
        try:
            process.stdout.read(1)
            send(process.pid)
            return process.wait(120)
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(("say", "send"), [("print", signals.ctrl_c), ("log", signals.terminate)])
def test_a_stop_gets_past_a_write_that_nobody_reads(tmp_path, say, send):
    assert exit_code_of_saver(tmp_path, send, say, "1000000") == 0
    assert (tmp_path / "saved").exists()


@pytest.mark.slow
def test_a_closing_window_waits_for_the_save(tmp_path):
    with handled_by(getattr(signal, "SIGHUP", signal.SIGTERM), signal.SIG_DFL):  # Under `nohup`.
        exit_code_of_saver(tmp_path, signals.close_window, "log", "1")
    assert (tmp_path / "saved").exists()
