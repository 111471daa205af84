import threading

import pytest

from kerasrl.optimization.backlog import Backlog


def test_jobs_run_in_order_behind_the_caller_and_sequels_on_the_thread_that_waits():
    backlog, go, done = Backlog(threaded=True), threading.Event(), []
    backlog.add(lambda: done.append(go.wait(60)))
    backlog.add(lambda: done.append("second"))
    backlog.then(lambda: done.append(threading.current_thread()))
    assert done == []

    go.set()
    backlog.wait()
    backlog.then(lambda: done.append("at once"))

    assert done == [True, "second", threading.current_thread(), "at once"]


def test_a_failure_drops_later_jobs_and_does_not_keep_a_save_from_waiting():
    backlog, done = Backlog(threaded=True), []
    backlog.add(lambda: 1 / 0)
    backlog.add(lambda: done.append(1))
    backlog.wait()
    assert done == []
    with pytest.raises(ZeroDivisionError):
        backlog.finish()
