import sys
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


def test_a_sequel_that_exits_does_not_keep_a_save_from_waiting():
    backlog, done = Backlog(threaded=True), []
    backlog.add(lambda: None)
    backlog.then(sys.exit)
    backlog.then(lambda: done.append("next"))
    backlog.wait()
    assert done == ["next"]
    with pytest.raises(SystemExit):
        backlog.raise_if_failed()


def test_polling_calls_a_sequel_whose_jobs_are_done_while_later_ones_are_not():
    backlog, done = Backlog(threaded=True), []
    first, has_begun, second = (threading.Event() for _ in range(3))
    backlog.add(lambda: first.wait(60))
    backlog.after_sequels(lambda: done.append("at once"))
    backlog.then(lambda: done.append("sequel"))
    backlog.add(lambda: (has_begun.set(), second.wait(60)))
    backlog.after_sequels(lambda: done.append("behind it"))
    backlog.then(lambda: done.append("last"))
    backlog.poll()
    assert done == ["at once"]

    first.set()
    has_begun.wait(60)
    backlog.poll()
    assert done[1:] == ["sequel", "behind it"]
    second.set()
    backlog.wait()
    assert done[3:] == ["last"]
