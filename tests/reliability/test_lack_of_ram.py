"""When RAM runs out, wherever that is noticed, the run is saved and says so."""

import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.trajectories import Trajectories
from kerasrl.errors import UserCodeError
from kerasrl.learners.ppo.learner import PPO
from kerasrl.networks.compiled import MinibatchLoop
from kerasrl.run.saving import Saver
from kerasrl.system.machine import describe_lack_of_memory
from kerasrl.system.plugins import user_code
from tests.reliability.commands import RUN, behavior, checkpoint_steps, toy, train

EXABYTE = 10**18  # No machine has the addresses, so nothing is taken.


def assert_saved_and_explained(config, detail, *flags):
    output = train(config, *flags, code=1).output
    assert "It is saved, and --resume goes on" in output
    assert "Memory ran out" in output.splitlines()[-1]
    assert detail in output.splitlines()[-1]
    assert "hyperparameters.buffer_size" in output.splitlines()[-1]
    assert checkpoint_steps(RUN / "A")
    assert (RUN / "A.onnx").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_buffer_that_cannot_be_joined_is_let_go_before_the_save(monkeypatch):
    held, alive_at_the_save = weakref.WeakSet(), []
    store, finish, concatenate = PPO.store, Saver.finish, Trajectories.concatenate
    monkeypatch.setattr(PPO, "store", lambda ppo, table: held.add(table) or store(ppo, table))
    monkeypatch.setattr(PPO, "_start_compiling", lambda *_: None)

    def join(tables):
        is_buffer = sum(table.num_steps for table in tables) > 150
        return np.empty(EXABYTE, np.uint8) if is_buffer else concatenate(tables)

    def note_and_finish(saver, *arguments, **options):
        alive_at_the_save.append(len(held))
        finish(saver, *arguments, **options)

    monkeypatch.setattr(Trajectories, "concatenate", join)
    monkeypatch.setattr(Saver, "finish", note_and_finish)
    hyperparameters = {"batch_size": 16, "buffer_size": 150}

    assert_saved_and_explained(toy({"A": behavior(hyperparameters=hyperparameters)}), "888. PiB")
    assert alive_at_the_save[0] <= 1  # the rollout at hand, of five or more


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_tensorflow_runs_out_on_the_threads_that_compile_and_learn(monkeypatch):
    call = MinibatchLoop._call

    def call_or_fail(loop, *arguments):
        if threading.current_thread() is not threading.main_thread():
            tf.fill([EXABYTE // 4], 1.0)
        return call(loop, *arguments)

    monkeypatch.setattr(MinibatchLoop, "_call", call_or_fail)

    assert_saved_and_explained(toy({"A": behavior()}), "OOM when allocating tensor")


@pytest.mark.slow
@pytest.mark.usefixtures("without_xla")
def test_a_worker_runs_out():
    settings = behavior(threaded=True, hyperparameters={"batch_size": 16, "buffer_size": 1000})
    config = toy({"A": settings}, faults=[[100, "memory"]])

    assert_saved_and_explained(config, "games.py, in a worker")


@pytest.mark.parametrize(("kind", "is_lack"), [(MemoryError, True), (ValueError, False)])
def test_only_a_lack_of_memory_is_taken_for_one(kind, is_lack):
    with pytest.raises(UserCodeError) as caught, user_code("Stepping"):
        raise kind

    assert bool(describe_lack_of_memory(caught.value)) is is_lack
