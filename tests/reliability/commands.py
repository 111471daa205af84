"""Runs `kerasrl-train`, in this process or in one of its own, and reads what it leaves."""

import contextlib
import io
import logging
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import yaml
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from kerasrl.cli.main import train_main
from kerasrl.store.finding import find_checkpoint
from tests.player.launch import ROOT

PATIENCE_SECONDS = 240
RUN = Path("results", "run")


def behavior(**changes):
    """PPO at its smallest."""
    return {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 16, "buffer_size": 32, "num_epoch": 1},
        "network_settings": {"hidden_units": 4, "num_layers": 1, "normalize": True},
        "time_horizon": 4,
        "max_steps": 200,
        "summary_freq": 40,
        **changes,
    }


def toy(behaviors, **game):
    """A configuration for `games.Toy`."""
    path = "pettingzoo:tests.reliability.games:Toy"
    return {"behaviors": behaviors, "env_settings": {"env_path": path, "env_kwargs": game}}


def stopping_at(clock):
    return [[clock, "ctrl-c"]]


class Outcome(NamedTuple):
    code: int
    output: str

    def steps(self, name):
        """Of the summary lines."""
        return [int(step) for step in re.findall(rf"{re.escape(name)}\. Step: (\d+)", self.output)]


def train(config, *flags, code=0, may_show_traceback=False):
    """The command, in this process and its working directory."""
    output, logger = io.StringIO(), logging.getLogger("kerasrl")
    before = logger.handlers[:], logger.level, logger.propagate
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            outcome = Outcome(train_main(_arguments(config, flags)), output.getvalue())
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
    return _checked(outcome, code, may_show_traceback)


class Process:
    """The command, in a process of its own. Leaving the context kills what is left of it."""

    def __init__(self, config, *flags, program=("-m", "kerasrl", "train"), variables=None):
        self.output = ""
        self._process = psutil.Popen(
            [sys.executable, *program, *_arguments(config, flags)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", **(variables or {})},
        )
        self.pid = self._process.pid
        self._children = set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in {self._process, *self.children()}:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def children(self):
        """All that it has been seen to start."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._children.update(self._process.children(recursive=True))
        return self._children

    def wait_until(self, condition):
        def holds():
            has_ended = not self._reader.is_alive()
            if condition():
                return True
            assert not has_ended, self.output
            return False

        wait_until(holds, lambda: self.output)

    def wait_for(self, text, times=1):
        self.wait_until(lambda: self.output.count(text) >= times)

    def signal(self, send):
        """Takes a function of `tests.signals`."""
        self.children()
        send(self.pid)

    def finish(self, code=0):
        """Waits until neither it nor anything that it started is left. None allows any code."""
        wait_until(lambda: self._process.poll() is not None, lambda: self.output)
        wait_until(lambda: not any(map(_is_alive, self._children)), lambda: self._children)
        self._reader.join(PATIENCE_SECONDS)
        return _checked(Outcome(self._process.returncode, self.output), code, False)

    def _read(self):
        with self._process.stdout as lines:
            for line in lines:
                self.output += line


def wait_until(condition, explain):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def curves(folder):
    """{tag: [(step, value)]}, less what a later file's restart mark makes TensorBoard drop."""
    points = []
    for path in sorted(folder.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            if event.session_log.status == event.session_log.START:
                points = [point for point in points if point[1] < event.step]
            points += [(x.tag, event.step, x.simple_value) for x in event.summary.value]
    by_tag = defaultdict(list)
    for tag, step, value in points:
        by_tag[tag].append((step, value))
    return dict(by_tag)


def checkpoint_steps(folder):
    """Of the numbered checkpoints."""
    names = (re.fullmatch(r".+-(\d+)(\.\d+)?", x.name) for x in folder.glob(f"{folder.name}-*"))
    return sorted({int(name[1]) for name in names if name})


def weights(path, name=None, prefix="", **which):
    values = find_checkpoint(path, name, **which).read_variables()
    return {key: value for key, value in values.items() if key.startswith(prefix)}


def are_finite(values):
    return all(np.isfinite(value).all() for value in values.values())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _arguments(config, flags):
    config = {
        **config,
        "checkpoint_settings": {"run_id": "run", **config.get("checkpoint_settings", {})},
    }
    Path("config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return ["config.yaml", "--seed", "1", *map(str, flags)]


def _checked(outcome, code, may_show_traceback):
    assert code in (None, outcome.code), outcome.output
    assert may_show_traceback or "Traceback" not in outcome.output, outcome.output
    return outcome


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
