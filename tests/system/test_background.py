import sys
import threading

import pytest

from kerasrl.system.background import Executor, wait_for


def test_jobs_run_in_order_behind_the_caller_and_callbacks_on_the_thread_that_waits():
    executor, go, done = Executor("test"), threading.Event(), []
    executor.submit(lambda: done.append(go.wait(60)))
    second = executor.submit(done.append, "second")
    executor.add_callback(lambda: done.append(threading.current_thread()), after=second)
    assert (done, len(executor.pending)) == ([], 2)

    go.set()
    executor.wait()
    executor.add_callback(lambda: done.append("at once"))

    assert done == [True, "second", threading.current_thread(), "at once"]


@pytest.mark.parametrize("fail", [lambda: 1 / 0, sys.exit])
def test_a_failed_job_keeps_its_error_and_ends_no_later_job(fail):
    executor = Executor("test")
    failed, later = executor.submit(fail), executor.submit(abs, -1)
    executor.close()
    assert isinstance(failed.exception(), ZeroDivisionError | SystemExit)
    assert later.result() == 1


def test_a_callback_that_exits_does_not_keep_a_save_from_waiting():
    executor, done = Executor("test"), []
    executor.add_callback(sys.exit, after=executor.submit(abs, 1))
    executor.add_callback(lambda: done.append("next"))
    executor.wait()
    assert done == ["next"]
    with pytest.raises(SystemExit):
        executor.raise_if_failed()


def test_a_callback_waits_for_its_own_job_and_earlier_callbacks_but_for_no_other_job():
    executor, done = Executor("test"), []
    gates = threading.Event(), threading.Event()
    first, second = (executor.submit(gate.wait, 60) for gate in gates)
    executor.add_callback(lambda: done.append("at once"))
    executor.add_callback(lambda: done.append("first"), after=first)
    executor.add_callback(lambda: done.append("behind it"))
    executor.add_callback(lambda: done.append("second"), after=second)
    executor.run_callbacks()
    assert done == ["at once"]

    gates[0].set()
    assert wait_for([first])
    assert not wait_for([second], should_stop=lambda: True)
    executor.run_callbacks()
    assert done[1:] == ["first", "behind it"]
    gates[1].set()
    executor.wait()
    assert done[3:] == ["second"]


def test_closing_ends_the_thread_and_a_later_job_starts_another():
    executor = Executor("test")
    for _ in range(2):
        job = executor.submit(threading.current_thread)
        executor.close()
        assert not job.result().is_alive()


def test_an_interrupted_close_drops_the_jobs_that_have_not_started(monkeypatch):
    executor, gate = Executor("test"), threading.Event()
    executor.submit(gate.wait, 60)
    waiting = executor.submit(abs, 1)
    monkeypatch.setattr(executor, "wait", sys.exit)
    with pytest.raises(SystemExit):
        executor.close()
    gate.set()
    assert waiting.cancelled()
