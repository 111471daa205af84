import gc
import weakref

import numpy as np
import tensorflow as tf

from kerasrl.networks.body import Memory
from kerasrl.system.backend import release_memory


def test_garbage_that_was_frozen_goes():
    class Run:
        pass

    run = Run()
    run.itself, alive = run, weakref.ref(run)
    gc.freeze()
    del run

    release_memory()

    assert alive() is None


def test_an_lstms_graph_keeps_its_gradient_and_then_goes():
    lstm, inputs = Memory(1, 2, seed=0), tf.ones((2, 1))

    def forward(x):
        return lstm(x, tf.zeros((1, 2)), length=2)[0]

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
