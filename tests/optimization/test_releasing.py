import ctypes
import gc
import platform
import threading
import weakref

import numpy as np
import psutil
import pytest
import tensorflow as tf

from kerasrl.networks.memory import Memory
from kerasrl.optimization import releasing
from kerasrl.optimization.compiled import MinibatchLoop


def compiled():
    function = tf.function(lambda x: 2 * x, jit_compile=True, autograph=False)
    return function.get_concrete_function(tf.TensorSpec([2]))


def cache_threads():
    """XLA's cache owns a pool of threads, which shows from outside whether it exists."""
    return psutil.Process().num_threads()


def test_xlas_cache_and_frozen_garbage_go_and_what_is_still_used_works_on(monkeypatch):
    class Run:
        pass

    function, run = compiled(), Run()
    function(tf.ones(2))
    run.itself, alive = run, weakref.ref(run)
    gc.freeze()
    del run
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    before = cache_threads()

    releasing.release_memory()

    assert alive() is None
    assert cache_threads() < before
    np.testing.assert_array_equal(function(tf.ones(2)), [2, 2])


def test_the_cache_stays_while_another_thread_could_be_running_its_code(monkeypatch):
    function, emptied = compiled(), []
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    monkeypatch.setattr(releasing, "_empty_xla_cache", lambda: emptied.append(function))

    releasing.release_memory()

    assert not emptied


def test_an_lstms_graph_keeps_its_gradient_and_then_goes():
    lstm, inputs = Memory(1, 2, seed=0), tf.ones((2, 1))

    def forward(x):
        return lstm(x, tf.zeros((1, 2)), 2)[0]

    def slope(function):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = function(inputs)
        return tape.gradient(outputs, inputs)

    traced = tf.function(forward, autograph=False).get_concrete_function(inputs)
    np.testing.assert_allclose(slope(traced), slope(forward), rtol=1e-5)
    graph = weakref.ref(traced.graph)
    del traced
    gc.collect()

    assert graph() is None


def heap_in_use():
    class Mallinfo(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    return mallinfo().counts[7]  # uordblks


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's count of its heap")
def test_a_loop_leaves_no_graph_behind(monkeypatch):
    """The ordinary call of a compiled function keeps its graphs, and XLA its code."""
    monkeypatch.setattr(threading, "active_count", lambda: 1)

    def heap_after_a_loop():
        total = tf.Variable(0.0)

        def step(x, _):
            for _ in range(150):
                x = x + 1
            return {"total": total.assign_add(x)}

        loop = MinibatchLoop(step, use_xla=True, max_block=2, should_stop=lambda: False)
        assert loop.run(1, lambda _: np.float32([2]), ()).metrics == {"total": 152}
        del loop
        gc.collect()
        releasing.release_memory()
        return heap_in_use()

    first = heap_after_a_loop()
    assert heap_after_a_loop() - first < 300_000
