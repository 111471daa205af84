import contextlib
import time
from types import SimpleNamespace

import pytest

from kerasrl.run.loop import Run
from kerasrl.run.reports import Timers
from kerasrl.system.background import Executor


def test_one_learners_error_is_raised_only_when_the_other_has_come_to_rest():
    finished = []

    def fail():
        raise MemoryError

    def dawdle():
        time.sleep(0.2)
        finished.append(True)

    trainers = {x: SimpleNamespace(learns_during_play=True, learn=x) for x in (fail, dawdle)}
    with contextlib.closing(Executor("learning")) as thread:
        registry = SimpleNamespace(trainers=trainers)
        run = SimpleNamespace(registry=registry, _learning=thread, _timers=Timers())

        with pytest.raises(MemoryError), Run._learning_meanwhile(run):
            pass

        assert finished  # The save that follows the error needs its variables to stand still.
