"""Against NumPy, one branch at a time."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.networks.distributions import Branches

ROWS = 6
FEW_RUNS, PADDED = (20, 20, 3, 2, 2, 5), (3, 2, 4) * 3
OUT_OF_ORDER = (2, 40, 1, 2, 9, 2, 2, 2, 33, 2, 2, 2, 2, 2, 2, 2, 1, 1)
SIZES = [(4,), (3, 3, 3), FEW_RUNS, PADDED, OUT_OF_ORDER]


def random_logits(sizes):
    logits = np.random.default_rng(0).standard_normal((ROWS, sum(sizes)), np.float32)
    logits[0] = -1e8  # Even where all is forbidden, padding must not be chosen.
    return logits, np.split(logits, np.cumsum(sizes)[:-1], axis=1)


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("sizes", SIZES)
def test_each_branch_is_by_itself(sizes):
    branches, (values, parts) = Branches(sizes), random_logits(sizes)
    logits, probabilities = tf.constant(values), [softmax(part) for part in parts]
    shares = np.random.default_rng(1).random((ROWS, len(sizes)), np.float32)

    np.testing.assert_allclose(branches.softmax(logits), np.hstack(probabilities), rtol=1e-5)
    expected = np.log(np.hstack(probabilities))
    np.testing.assert_allclose(branches.log_softmax(logits), expected, atol=1e-5)
    sums = np.transpose([part.sum(axis=1) for part in parts])
    np.testing.assert_allclose(branches.sum(logits), sums, rtol=1e-5, atol=1e-5)
    best = np.transpose([part.argmax(axis=1) for part in parts])
    np.testing.assert_array_equal(branches.argmax(logits), best)
    marked = [np.eye(size)[best[:, index]] for index, size in enumerate(sizes)]
    np.testing.assert_array_equal(branches.one_hot(tf.constant(best)), np.hstack(marked))
    below = [(x.cumsum(axis=1) <= shares[:, [i]]).sum(axis=1) for i, x in enumerate(probabilities)]
    np.testing.assert_array_equal(
        branches.quantile(logits, tf.constant(shares)), np.transpose(below)
    )


@pytest.mark.parametrize("sizes", SIZES)
def test_the_slope_of_a_log_probability_is_its_mark_less_the_probabilities(sizes):
    branches, (values, parts) = Branches(sizes), random_logits(sizes)
    logits, firsts = tf.constant(values), np.hstack([np.eye(size)[0] for size in sizes])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        chosen = branches.sum(branches.log_softmax(logits) * firsts)
    expected = firsts - np.hstack([softmax(part) for part in parts])
    np.testing.assert_allclose(tape.gradient(chosen, logits), expected, atol=1e-5)


def test_padding_at_most_doubles_the_work_and_the_graph_stays_small():
    sizes = (1000, *range(1, 100), *[2] * 400)
    logits = tf.TensorSpec([1, sum(sizes)])
    graph = (
        tf.function(Branches(sizes).softmax, autograph=False).get_concrete_function(logits).graph
    )

    grids = [op.outputs[0] for op in graph.get_operations() if op.type == "Softmax"]
    assert sum(grid.shape.num_elements() for grid in grids) <= 2 * sum(sizes)
    assert len(grids) <= np.log2(1000) + 1


def test_a_few_branches_are_neither_padded_nor_gathered():
    softmax = tf.function(Branches(FEW_RUNS).softmax, autograph=False)
    operations = softmax.get_concrete_function(tf.TensorSpec([1, 52])).graph.get_operations()

    assert sum(x.outputs[0].shape.num_elements() for x in operations if x.type == "Softmax") == 52
    assert "GatherV2" not in {operation.type for operation in operations}
