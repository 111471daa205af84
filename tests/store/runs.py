"""Small runs for the tests. A state's values tell its step, so a mix-up cannot go unseen."""

import contextlib
import os

import numpy as np
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec
from kerasrl.settings import CheckpointSettings
from kerasrl.store.checkpoint import BehaviorState
from kerasrl.store.open_run import OpenRun
from kerasrl.store.saves import CheckpointStore

SPEC = BehaviorSpec((SensorSpec("vector", (3,)),), ActionSpec(2, (3,)))
_WEIGHT = tf.Variable([0.0, 0.0], dtype=tf.float64)


def state(step, *, keep=2, value=None, arrays=None, reward=None):
    _WEIGHT.assign([step if value is None else value] * 2)
    variables = {"policy/weight": _WEIGHT}
    return BehaviorState(
        step, variables, {"updates": step}, arrays or {}, SPEC, {"keep_checkpoints": keep}, reward
    )


def value_of(saved):
    return np.mean(saved.read_variables()["policy/weight"])


def folder_of(results, run_id="run", **flags):
    return OpenRun(CheckpointSettings(results_dir=str(results), run_id=run_id, **flags))


@contextlib.contextmanager
def opened(results, **flags):
    with folder_of(results, **flags) as folder:
        yield CheckpointStore(folder)


def save_steps(results, steps, *, keep=2, **flags):
    """A numbered checkpoint of the behavior A at each step. Returns A's folder."""
    with opened(results, **flags) as store:
        for step in steps:
            store.save({"A": state(step, keep=keep)}, {"lesson": step}, numbered=["A"])
    return results / "run" / "A"


def resumed(results, step=None):
    with opened(results, resume=True) as store:
        return store.resume(step)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


class Crash(BaseException):
    """Stands for kill -9."""


@contextlib.contextmanager
def failing_disk(monkeypatch, *, after, error):
    """Lets `after` changes reach the disk. From then on all fail or, with an OSError, the syncs.

    Yields a list that is empty unless a failure happened.
    """
    calls, failures = iter(range(after)), []

    def failing(operation):
        def attempt(*args, **kwargs):
            if next(calls, None) is None:
                failures.append(operation)
                raise error
            return operation(*args, **kwargs)

        return attempt

    changes = ["fsync", "replace", "mkdir", "unlink", "rmdir"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        for name in ["fsync"] if isinstance(error, OSError) else changes:
            patch.setattr(os, name, failing(getattr(os, name)))
        yield failures
