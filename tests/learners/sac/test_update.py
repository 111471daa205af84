from math import log, pi, tanh

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.learners import ReplayBatch
from tests.data.tables import Segment, make_table
from tests.learners.bench import ONE_UNIT, PLACE, Bench, assert_close, behavior, set_layer

LN2 = log(2)


def take_step(bench, *, places, next_places, discrete_actions, **columns):
    """The metrics of one gradient step on a minibatch that is written out."""
    floats = {name: tf.constant(np.float32(column)) for name, column in columns.items()}
    batch = ReplayBatch(
        observations=(tf.constant(places, tf.float32),),
        next_observations=(tf.constant(next_places, tf.float32),),
        discrete_actions=tf.constant(discrete_actions, tf.int32),
        valid=tf.ones(len(places)),
        **floats,
    )
    return bench.learner.rule.gradient_step(batch, tf.constant(0.01))


def test_one_step_by_hand():
    spec = BehaviorSpec((PLACE,), ActionSpec(1, (3,)))
    bench = Bench(behavior("sac", ONE_UNIT, tau=0.25), spec)
    sac, head = bench.learner.rule, bench.policy.head
    sac.log_temperatures.assign(np.log([0.5, 0.2]))
    # At the place x, the actor has μ = −x ln 2 and σ = 1, and its choices weigh 1 : 3 : 3.
    set_layer(bench.policy.body.hidden[0], 1, 10)
    set_layer(head.mean, -LN2, 10 * LN2)
    set_layer(head.log_std, 0, 0)
    set_layer(head.choices, 0, np.log([1, 3, 3]))
    # Q of the action a and a choice is slope · (x + 2a) + the choice's worth.
    lines = (1, [1, 3, 50]), (2, [2, 0, 50]), (1, [50, 4, 9]), (1, [50, 7, 6])
    for network, (slope, worths) in zip([*sac.critics, *sac.targets], lines, strict=True):
        set_layer(network.body.hidden[0], [[1], [2]], 10)
        set_layer(network.heads.heads[0], slope, np.array(worths) - 10 * slope)
    before = bench.values()

    # Two steps from 0 to 1, of which the second ends its episode.
    metrics = take_step(
        bench,
        places=[[0], [0]],
        action_masks=[[1, 1, 0]] * 2,
        memory=[[], []],
        continuous_actions=[[0.5], [-0.5]],
        discrete_actions=[[0], [1]],
        rewards=[[1], [3]],
        discounts=[[0.9], [0]],
        next_places=[[1], [1]],
        next_action_masks=[[0, 1, 1]] * 2,
        noise=[[[LN2]] * 2, [[0]] * 2],
    )

    # tanh(ln 2) = 0.6, where tanh has the slope 0.64. So the fresh actions are 0.6 and then −0.6.
    next_log_density = -log(2 * pi) / 2 - log(0.64)
    log_density = next_log_density - LN2**2 / 2
    # At 1, x + 2a = −0.2, the two allowed choices are even, and their lower worths are 4 and 6.
    next_value = -0.2 + (4 + 6) / 2 + 0.2 * LN2 - 0.5 * next_log_density
    targets = np.array([1 + 0.9 * next_value, 3])
    first_errors, second_errors = [1 + 1, -1 + 3] - targets, [2 + 2, -2 + 0] - targets
    # At 0, Q1 is (2.2, 4.2) and Q2 is (4.4, 2.4), and the choices have the chances ¼ and ¾.
    entropy = log(4) / 4 + 3 * log(4 / 3) / 4
    value = 2.2 / 4 + 3 * 2.4 / 4 + 0.2 * entropy - 0.5 * log_density
    q_losses = np.sum(first_errors**2) / 4, np.sum(second_errors**2) / 4
    assert_close(
        metrics,
        {
            "Losses/Q1 Loss": q_losses[0],
            "Losses/Q2 Loss": q_losses[1],
            "Losses/Value Loss": np.mean(q_losses),
            "Losses/Policy Loss": -value,
            "Policy/Extrinsic Value": value,
            "Policy/Continuous Entropy Coeff": 0.5,
            "Policy/Discrete Entropy Coeff": 0.2,
        },
    )

    # The lower Q has the slopes 2 and 4 in a, and the log-density has the slope 2a in μ.
    by_mean = 0.5 * 1.2 - (2 / 4 + 3 * 4 / 4) * 0.64
    by_logit = 1 / 4 * 3 / 4 * (2.4 - 2.2 - 0.2 * log(3))
    bench.assert_first_gradients(
        {
            "q_optimizer/q1/heads/extrinsic/bias": [*first_errors / 2, 0],
            "q_optimizer/q2/heads/extrinsic/bias": [*second_errors / 2, 0],
            "q_optimizer/q2/body/dense_0/bias": 2 * second_errors.mean(),
            "actor_optimizer/policy/head/mean/bias": by_mean,
            "actor_optimizer/policy/head/log_std/bias": LN2 * by_mean - 0.5,
            "actor_optimizer/policy/head/choices/bias": [by_logit, -by_logit, 0],
            "actor_optimizer/policy/body/dense_0/bias": -LN2 * by_mean,
            "temperature_optimizer/log_temperatures": [1 - log_density, entropy - 0.2 * LN2],
        }
    )
    after = bench.values()
    moved = {name: value for name, value in after.items() if name.startswith("target_")}
    averaged = {x: 0.75 * before[x] + 0.25 * after[x.removeprefix("target_")] for x in moved}
    assert_close(moved, averaged)
    # Adam's first step is as long as its rate, and takes Q1's worths to 1.01, 3.01 and 50.
    worths = after["target_q1/heads/extrinsic/bias"] + 10
    np.testing.assert_allclose(worths, [37.7525, 3.7525, 19.25], atol=1e-4)


def make_adder(body, gain):
    """With open gates and inputs so small that tanh is straight, an LSTM adds them up."""
    set_layer(body.hidden[0], gain, 0)
    body.memory.set_weights([np.array([[0, 0, 1e-4, 0]]), np.zeros((1, 4)), np.r_[30, 30, 0, 30]])


def test_each_network_remembers_what_really_happened_in_its_sequence():
    network = ONE_UNIT | {"memory": {"memory_size": 2, "sequence_length": 2}}
    spec = BehaviorSpec((PLACE,), ActionSpec(1))
    bench = Bench(behavior("sac", network, init_entcoef=0.0), spec)
    sac = bench.learner.rule
    # μ is a tenth of the sum of places so far. Q is the sum of places and actions so far for the
    # critics, and twice that for their targets.
    make_adder(bench.policy.body, 1)
    set_layer(bench.policy.head.mean, 1e3, 0)
    for twins, gain in (sac.critics, 1), (sac.targets, 2):
        for twin in twins:
            make_adder(twin.body, gain)
            set_layer(twin.heads.heads[0], 1e4, 0)

    # The same sequence twice. The actor had added up 4 before it, and the critics start from 0.
    metrics = take_step(
        bench,
        places=[[1], [2]] * 2,
        action_masks=[[]] * 4,
        memory=[[4e-4, 4e-4]] * 2,
        continuous_actions=[[0.1], [0.2]] * 2,
        discrete_actions=[[]] * 4,
        rewards=[[0]] * 4,
        discounts=[[1]] * 4,
        next_places=[[2], [3]] * 2,
        next_action_masks=[[]] * 4,
        noise=np.zeros((2, 4, 1)),
    )

    # At the places 1, 2 and 3, the actor has the sums 5, 7 and 10.
    first, second, third = tanh(0.5), tanh(0.7), tanh(1.0)
    errors = np.array([1.1 - 2 * (1.1 + 2 + second), 3.3 - 2 * (3.3 + 3 + third)])
    values = [1 + first, 1.1 + 2 + second]
    assert float(metrics["Losses/Q1 Loss"]) == pytest.approx(np.mean(errors**2) / 2, rel=1e-4)
    assert float(metrics["Policy/Extrinsic Value"]) == pytest.approx(np.mean(values), rel=1e-4)
    # By the second step, a hidden unit's bias has been added twice.
    by_bias = 0.1 * (1 - first**2) + 0.2 * (1 - second**2)
    bench.assert_first_gradients(
        {
            "q_optimizer/q1/body/dense_0/bias": errors @ [1, 2] / 2,
            "actor_optimizer/policy/body/dense_0/bias": -by_bias / 2,
        }
    )


def test_the_twins_differ_and_each_target_starts_as_a_copy():
    values = Bench(behavior("sac")).values()
    kernels = [name for name in values if name.startswith("q1/") and name.endswith("kernel")]
    assert kernels
    for name in kernels:
        other = name.replace("q1", "q2")
        assert not np.allclose(values[name], values[other])
        np.testing.assert_array_equal(values[name], values[f"target_{name}"])
        np.testing.assert_array_equal(values[other], values[f"target_{other}"])


def test_a_temperature_of_zero_stays_zero_and_skips_no_step():
    bench = Bench(behavior("sac", init_entcoef=0.0, batch_size=4, steps_per_update=2))
    metrics = bench.learn(make_table([Segment(9)]))
    assert bench.learner.updates == 4
    assert [optimizer.take_skips() for optimizer in bench.learner.optimizers] == [(0, 0)] * 3
    assert metrics["Policy/Continuous Entropy Coeff"] == 0
    assert metrics["Policy/Discrete Entropy Coeff"] == 0
