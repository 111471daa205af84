"""What `auto` does for a policy's memory, and how its critics read it."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.learners.auto.update import MEMORY_GAIN
from kerasrl.networks.losses import recall_loss
from tests.data.tables import Segment, make_table
from tests.learners.auto.test_learner import SPEC, auto
from tests.learners.bench import Bench

MEMORY = {"memory": {"memory_size": 16, "sequence_length": 8}}


def test_a_new_memory_keeps_a_cue_for_thirty_steps():
    memory = {"memory": {"memory_size": 32, "sequence_length": 32}}
    lstm = Bench(auto(memory, steps=1), SPEC).learner.agent.policy.body.memory
    lstm.recurrent_kernel.assign(0 * lstm.recurrent_kernel)

    _, after = lstm(tf.zeros([30, 16]), tf.ones([1, 32]), length=30)

    # The first cell loses a half at each step, and the last one part in 128.
    np.testing.assert_allclose(after.numpy()[-1, [16, 31]], [0.5**30, (127 / 128) ** 30], atol=1e-4)


@pytest.mark.parametrize("length", [1, 2, 5, 8, 13])
def test_the_highest_value_so_far_is_to_be_recalled(length):
    seen, recalled = np.random.default_rng(0).standard_normal((2, 3, length, 4), np.float32)

    expected = np.square(recalled - np.maximum.accumulate(seen, axis=1)).mean(axis=2)
    np.testing.assert_allclose(recall_loss(recalled, tf.constant(seen)), expected, rtol=1e-5)


@pytest.mark.slow
def test_a_cue_is_kept_though_no_reward_asks_for_it():
    table = make_table([Segment(8, "terminated")] * 100, SPEC, memory_size=16)
    rows = table.rows
    rows.rewards[:] = rows.group_rewards[:] = rows.memory[:] = rows.observations[0][:] = 0
    rows.observations[0][table.first_rows[::2] + 1] = 1
    bench = Bench(auto(MEMORY, steps=10**6, steps_per_update=1), SPEC, compiled=True)

    bench.learn(table)

    policy = bench.policy
    prepared = policy.preprocessor([tf.constant(np.float32([[0], [1]] + [[0]] * 14))])
    features, _ = policy.body(prepared, memory=tf.zeros([2, 16]), length=8)
    values = bench.values()
    recalled = MEMORY_GAIN * features.numpy() @ values["recall/kernel"] + values["recall/bias"]
    np.testing.assert_allclose(recalled[:, 0], [0] + [1] * 7 + [0] * 8, atol=0.25)
