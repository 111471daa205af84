"""What the workers record must be what the learner computes."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.data.batches import Chunks, Steps
from tests.learners.bench import behavior
from tests.learners.sessions import Session
from tests.tasks import Drift

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_xla")]


def test_after_an_update_fresh_sequences_have_the_recorded_log_probabilities():
    memory = {"memory": {"memory_size": 8, "sequence_length": 4}}
    given = {"batch_size": 32, "buffer_size": 128, "learning_rate": 0.01}
    session = Session(Drift, behavior("ppo", memory, other={"time_horizon": 10}, **given))
    learner, policy = session.trainer.learner, session.trainer.policy
    while learner.updates < 2:
        session.collect()
    # Unfinished segments hold steps of the old policy, so let those pass without learning.
    session.trainer.learn = lambda: None
    passed = session.trainer.step + 8 * 10 * 2
    while session.trainer.step < passed:
        session.collect()
    session.trainer.step_budget = lambda *_, **__: 200
    (table,) = session.collect()

    chunks = Chunks.cut(table, 4)
    at = chunks.select(np.arange(len(chunks)))
    steps = tf.nest.map_structure(tf.constant, Steps.gather(table.rows, at))

    def errors(memory):
        features, _ = policy.body(policy.preprocessor(steps.observations), memory=memory, length=4)
        distribution = policy.head(features, steps.action_masks)
        log_probs = distribution.log_probs(steps.continuous_actions, steps.discrete_actions)
        return abs(log_probs.numpy() - table.rows.log_probs[at.rows])[at.valid > 0]

    starts_blank = ~table.rows.memory[table.first_rows].any(axis=1)
    assert 0 < starts_blank.mean() < 1
    assert errors(steps.memory).max() < 1e-5
    assert errors(0 * steps.memory).max() > 1e-3


def test_with_normalize_the_first_minibatch_of_each_update_has_ratios_near_one():
    # One minibatch and one epoch, so that the metrics are the first minibatch's.
    given = {"batch_size": 1024, "buffer_size": 1024, "num_epoch": 1}
    settings = behavior("ppo", {"normalize": True, "hidden_units": 64}, **given)
    session = Session(lambda: Drift(offset=300.0, scale=50.0), settings)
    # The run's first steps were taken before there were any statistics to normalize with.
    for update, most_clipped in (1, 0.15), (2, 0.01), (3, 0.01):
        while session.trainer.learner.updates < update:
            session.collect()
        metrics = session.metrics()
        assert metrics["Policy/Clip Fraction"] < most_clipped
    assert metrics["Policy/Approx KL"] < 1e-3


def test_a_uniform_warm_up_ignores_the_policy_until_it_is_over():
    given = {"uniform_warmup": True, "buffer_init_steps": 600}
    settings = behavior("sac", {"initial_log_std": -9.0}, other={"time_horizon": 1}, **given)
    session = Session(lambda: Drift(scale=0.0), settings)
    session.trainer.learn = lambda: None
    during, after = (table.rows[table.is_step] for _ in range(2) for table in session.collect())
    assert len(during) == 600
    assert during.continuous_actions.std() == pytest.approx(3**-0.5, abs=0.03)
    assert during.action_masks[np.arange(600), during.discrete_actions[:, 0]].all()
    assert after.continuous_actions.std() < 0.01
