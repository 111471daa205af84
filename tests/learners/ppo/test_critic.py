import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

from kerasrl.data.batches import Chunks
from kerasrl.data.returns import EpisodeCarry
from kerasrl.learners.ppo.critic import StateValues, describe_values
from kerasrl.networks.compiled import Unroll
from kerasrl.networks.critics import Critic
from kerasrl.networks.variables import named_variables
from tests.data.tables import (
    SPEC,
    Segment,
    interleaved_tables,
    make_table,
    plain_advantages,
    with_rows,
)
from tests.learners.bench import MEMORY, behavior, make_setup, make_streams


def step_by_hand(step, segments, memories, blank):
    """Each row's output and the memory before it. A final row leaves the memory as it is."""
    outputs, before = [], []
    for segment, rows in with_rows(segments):
        for row in rows:
            before.append(memories.get(segment.episode, blank))
            output, after = step(row, before[-1])
            outputs.append(output)
            if row != rows[-1]:
                memories[segment.episode] = after
    return np.array(outputs), np.array(before)


def leaky_sum(inputs, memory, length):
    sums = [memory]
    for x in tf.unstack(tf.reshape(inputs, [-1, length, 1]), axis=1):
        sums.append(0.9 * sums[-1] + x)
    return (tf.reshape(tf.stack(sums[1:], axis=1), [-1, 1]),) * 2


@pytest.mark.slow
@pytest.mark.parametrize("length", [1, 3])
def test_an_unroll_carries_each_agents_memory_across_chunks_segments_and_tables(length):
    unroll = Unroll(leaky_sum, width=1, memory_size=1, length=length)

    @settings(max_examples=40)
    @given(interleaved_tables())
    def check(tables):
        carry, memories = EpisodeCarry(1), {}
        for seed, segments in enumerate(tables):
            table = make_table(segments, seed=seed)
            inputs, chunks = table.rows.log_probs[:, 0], Chunks.cut(table, length)
            expected, before = step_by_hand(
                lambda row, held, x=inputs: (0.9 * held + x[row],) * 2, segments, memories, 0.0
            )
            outputs, memory = unroll(table, chunks, inputs.take, carry)
            starts = chunks.first_rows
            np.testing.assert_allclose(outputs[:, 0], expected, atol=1e-5)
            np.testing.assert_allclose(memory[starts, 0], before[starts], atol=1e-5)

    check()


@pytest.mark.parametrize("shared", [False, True])
def test_advantages_and_loss_match_a_recurrent_critic_stepped_by_hand(shared):
    signals = {"extrinsic": {"gamma": 0.9}, "curiosity": {"gamma": 0.5}}
    setup = make_setup(behavior("ppo", MEMORY, other={"reward_signals": signals}))
    critic = StateValues(setup, make_streams(setup), lambd=0.8, shared=shared)
    twin = Critic(SPEC.sensors, setup.policy.settings, list(signals), seed=0)
    weights = named_variables(setup.policy.body, "critic/body") | critic.variables()
    for name, variable in named_variables(twin, "critic").items():
        variable.assign(weights[name])
    assert any("body" in name for name in critic.variables()) != shared

    carry, memories = EpisodeCarry(4), {}
    for segments in (
        [Segment(4, episode=1), Segment(3, episode=2), Segment(2, episode=1)],
        [Segment(4, "terminated", 2), Segment(2, "truncated", 1), Segment(1, episode=3)],
    ):
        table = make_table(segments, memory_size=4)
        rows, chunks = table.rows, Chunks.cut(table, 3)
        rewards = np.stack([rows.rewards + rows.group_rewards, rows.log_probs[:, 0]], axis=1)

        def step(row, memory, seen=rows.observations[0]):
            values, memory = twin([tf.constant(seen[[row]])], tf.constant(memory))
            return values.numpy()[0], memory.numpy()

        def score(table, extrinsic):
            return np.stack([extrinsic, table.rows.log_probs[:, 0]], axis=1)

        values, _ = step_by_hand(step, segments, memories, np.zeros((1, 4), np.float32))
        assessment = critic.assess(table, critic.estimate(table, carry), score)

        # Curiosity goes on through a true end.
        extrinsic = plain_advantages(segments, rewards[:, 0], values[:, 0], 0.9, 0.8)
        curious = plain_advantages(segments, rewards[:, 1], values[:, 1], 0.5, 0.8, episodic=False)
        expected = np.transpose([list(extrinsic.values()), list(curious.values())])
        np.testing.assert_allclose(assessment.advantages[table.is_step], expected, atol=1e-5)
        estimate = assessment.metrics["Policy/Curiosity Value Estimate"]
        assert estimate == pytest.approx(values[table.is_step, 1].mean(), abs=1e-5)

        # Until the weights move, a value's error is its advantage.
        at = chunks.select(np.arange(len(chunks)))
        seen, targets = [tf.constant(rows.observations[0][at.rows])], assessment.gather_targets(at)
        targets = tf.nest.map_structure(tf.constant, targets)
        features, _ = setup.policy.body(seen, memory=targets.memory, length=3)
        loss, _ = critic.loss(targets, seen, features, at.valid, 0.2, list)
        assert loss.numpy() == pytest.approx(np.mean(expected**2), rel=1e-4)


def test_explained_variance_is_of_steps_and_of_returns_that_vary():
    returns = np.array([[0.0, 1], [4, 1], [99, 99]])
    values = np.array([[1.0, 0], [3, 2], [-99, -99]])
    is_step = np.array([True, True, False])
    assert describe_values(["a", "b"], values, returns, is_step) == {
        "Policy/A Value Estimate": 2,
        "Policy/B Value Estimate": 1,
        "Policy/Explained Variance": 1 - 1 / 4,
    }
    assert len(describe_values(["b"], values[:, 1:], returns[:, 1:], is_step)) == 1
