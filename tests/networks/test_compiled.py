import threading

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.compiled import BulkFunction, MinibatchLoop, StoppedWhileCompiling, Varying


class Tally:
    """A step whose result depends on every minibatch, and on their order."""

    def __init__(self, *, use_xla=False, should_stop=lambda: False, **options):
        self.total = tf.Variable(1.0)
        self.traces = 0
        self.loop = MinibatchLoop(
            self._step, use_xla=use_xla, max_block=4, should_stop=should_stop, **options
        )

    def run(self, own, others, decay=0.5):
        return self.loop.run(
            len(own), lambda part: (own[part], Varying((others[part],))), np.float32(decay)
        )

    def _step(self, batch, decay):
        self.traces += 1
        own, others = batch
        gain = tf.reduce_sum(own) + tf.reduce_sum(others.arrays[0])
        return {"total": self.total.assign(decay * self.total + gain), "inverse": 1 / own[0]}


def minibatches(count, group_size=1):
    rng = np.random.default_rng(count)
    return 1 + rng.random((count, 2), np.float32), rng.random((count, 2, group_size), np.float32)


@pytest.mark.parametrize("use_xla", [False, True])
def test_any_count_and_group_size_gives_plain_steps_from_one_trace(use_xla):
    tally, total = Tally(use_xla=use_xla), 1.0
    for count, group_size, decay in (1, 0, 0.5), (4, 2, 0.9), (11, 2, 0.7), (3, 5, 0.5):
        own, others = minibatches(count, group_size)
        totals = [total := decay * total + own[i].sum() + others[i].sum() for i in range(count)]

        steps, metrics = tally.run(own, others, decay)

        assert steps == count
        assert tally.total.numpy() == pytest.approx(total, rel=1e-5)
        expected = {"total": np.mean(totals), "inverse": np.mean(1 / own[:, 0])}
        assert metrics == pytest.approx(expected, rel=1e-5)
    assert tally.traces == 1


@pytest.mark.parametrize(("grace_seconds", "steps"), [(0, 4), (3600, 10)])
def test_a_stop_is_heeded_after_the_first_block_and_its_grace(grace_seconds, steps):
    tally = Tally(should_stop=lambda: tally.total.numpy() > 1, grace_seconds=grace_seconds)
    assert tally.run(np.ones((10, 2), np.float32), minibatches(10, 0)[1], decay=1).steps == steps
    assert tally.total.numpy() == 1 + steps * 2


@pytest.mark.parametrize("group_sizes", [[1], [1, 2]], ids=["first", "for a new group size"])
def test_a_stop_does_not_wait_for_the_compiler(monkeypatch, group_sizes):
    compiling, compiled = threading.Event(), threading.Event()
    tally = Tally(use_xla=True, should_stop=compiling.is_set)
    for group_size in group_sizes[:-1]:
        tally.run(*minibatches(2, group_size))

    def compile_slowly(*_):
        compiling.set()
        compiled.wait(120)

    monkeypatch.setattr(tally.loop, "_call", compile_slowly)
    with pytest.raises(StoppedWhileCompiling):
        tally.run(*minibatches(2, group_sizes[-1]))
    compiled.set()


@pytest.mark.parametrize("use_xla", [False, True])
@pytest.mark.parametrize(("divisor", "mean"), [(0, np.inf), (np.nan, np.nan)])
def test_a_metric_that_is_not_finite_is_not_hidden(use_xla, divisor, mean):
    own = np.array([[divisor, 0], [0.25, 0]], np.float32)
    found = Tally(use_xla=use_xla).run(own, minibatches(2)[1]).metrics["inverse"]
    np.testing.assert_equal(found, mean)


def test_a_bulk_function_joins_its_blocks_and_is_traced_once():
    traces = []

    def function(inputs):
        traces.append(1)
        return {"sums": inputs[0] + tf.reduce_sum(inputs[1].arrays[0], axis=1)}

    bulk = BulkFunction(function)
    for count, group_size in (3, 0), (5000, 2), (1, 4):
        own, others = np.arange(count, dtype=np.float32), np.ones((count, group_size), np.float32)
        found = bulk(count, lambda part, x=own, y=others: (x[part], Varying((y[part],))))
        np.testing.assert_array_equal(found["sums"], own + group_size)
    assert len(traces) == 1
