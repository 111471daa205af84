import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasrl.learners import from_replay
from kerasrl.learners.replay_feed import UpdateRatio
from kerasrl.store.replay_loading import restore_rows
from tests.data.tables import SPEC, Segment, make_table
from tests.data.test_replay_model import saved_rows
from tests.learners.bench import Bench, EagerSetup, behavior, make_setup


def updates_after(steps, steps_per_update):
    """Counts as ML-Agents does: one more update for as long as the ratio is above its target."""
    counter = 1
    while Fraction(steps, counter) > Fraction(str(steps_per_update)):
        counter += 1
    return counter - 1


def counting_bench(spec=SPEC, *, batches=None, **given):
    """Its minibatches are drawn, but no step is taken."""
    intercept = ([] if batches is None else batches).append
    return Bench(behavior("sac", **{"batch_size": 8} | given), spec, intercept=intercept)


def deliver(bench, steps):
    bench.learn(make_table([Segment(steps)], bench.policy.spec))
    return bench.learner.updates


def resume(bench, into, *, rows=slice(0)):
    """With these `rows` of the replay."""
    if len(numbers := np.arange(bench.learner.replay.size)[rows]):
        restore_rows(into.learner.replay, saved_rows(bench.learner.replay, numbers))
    counters, arrays = bench.learner.save()
    into.learner.restore(json.loads(json.dumps(counters)), arrays)
    return into


class Listener:
    """An update rule that keeps its minibatches."""

    def __init__(self, setup):
        self.state, self.optimizers, self.batches = {}, [], []

    def gradient_step(self, batch, learning_rate):
        self.batches.append(batch)
        return {}


def test_a_rule_gets_each_step_with_what_followed_and_no_discount_after_a_true_end():
    settings = behavior("sac", gamma=0.5, batch_size=64, buffer_size=4, steps_per_update=3)
    setup = make_setup(settings, kind=EagerSetup, intercept=lambda batch: batch)
    learner = from_replay(Listener)(setup)
    table = make_table([Segment(2, "terminated"), Segment(1, "truncated"), Segment(1)])
    rows, numbers = table.rows, np.arange(7)
    rows.observations[0][:, 0], rows.rewards[:], rows.group_rewards[:] = numbers, numbers, 10
    rows.action_masks[:, 0] = numbers % 2

    learner.store(table)
    learner.learn(0)

    (batch,) = learner.rule.batches
    here = batch.observations[0], batch.action_masks, batch.rewards, batch.discounts
    columns = [x[:, 0] for x in (*here, batch.next_observations[0], batch.next_action_masks)]
    assert np.unique(np.transpose(columns), axis=0).tolist() == [
        [0, 0, 10, 0.5, 1, 1],
        [1, 1, 11, 0.0, 2, 0],
        [3, 1, 13, 0.5, 4, 0],
        [5, 1, 15, 0.5, 6, 0],
    ]
    assert setup.statistics.summarize("", 0, 0.0, True).scalars == pytest.approx(
        {"Policy/Learning Rate": 3e-4}
    )


@pytest.mark.slow
@given(st.sampled_from([0.1, 0.7, 1.0, 3.0, 12.5]), st.lists(st.integers(1, 30), max_size=8))
def test_the_pace_is_exact_however_the_steps_arrive(steps_per_update, rollouts):
    pace, steps, updates = UpdateRatio(steps_per_update), 0, 0
    for size in rollouts:
        steps += size
        pace.unspent += size
        updates += pace.due
        pace.spend(pace.due)
        assert updates == updates_after(steps, steps_per_update)
        enough = steps + pace.steps_until(16)
        assert updates_after(enough, steps_per_update) >= updates + 16
        assert updates_after(enough - 1, steps_per_update) < updates + 16


@pytest.mark.parametrize(("warm_up", "steps_per_update"), [(0, 0.7), (25, 3.0)])
def test_updates_wait_for_a_batch_and_the_warm_up_and_then_keep_pace(warm_up, steps_per_update):
    bench = counting_bench(
        buffer_size=30, buffer_init_steps=warm_up, steps_per_update=steps_per_update
    )
    steps = 0
    for size in 3, 4, 1, 13, 9, 1, 1, 50, 2:
        steps += size
        expected = updates_after(steps - warm_up, steps_per_update) if steps >= 8 else 0
        assert deliver(bench, size) == expected


def test_reward_models_keep_a_pace_of_their_own():
    batches, signals = [], {"reward_signals": {"extrinsic": {}, "curiosity": {}}}
    bench = counting_bench(
        batches=batches, other=signals, steps_per_update=2, reward_signal_steps_per_update=5
    )
    deliver(bench, 12)
    assert deliver(bench, 19) == 15
    assert len(batches) == 15 + 6


@pytest.mark.parametrize("stop_at", [10, 61])
def test_with_a_saved_replay_a_resume_goes_on_as_if_it_had_never_stopped(stop_at):
    given = {"buffer_init_steps": 20, "steps_per_update": 3, "save_replay_buffer": True}
    first = counting_bench(**given)
    deliver(first, stop_at)
    second = resume(first, into=counting_bench(**given), rows=slice(None))
    for steps in range(stop_at + 1, stop_at + 20):
        assert deliver(second, 1) == updates_after(steps - 20, 3)


@pytest.mark.parametrize(
    ("given", "refill"), [({}, 10 * 8), ({"buffer_size": 30}, 30), ({"buffer_init_steps": 90}, 90)]
)
def test_without_a_saved_replay_it_refills_and_then_owes_nothing(given, refill):
    first = counting_bench(**given)
    updates = deliver(first, 100)
    second = resume(first, into=counting_bench(**given))
    assert second.learner.steps_wanted() == refill
    assert deliver(second, refill) == updates > 0
    assert deliver(second, 5) == updates + 4


def test_a_replay_that_has_lost_most_of_its_steps_is_refilled_too():
    first = counting_bench()
    deliver(first, 100)
    second = resume(first, into=counting_bench(), rows=slice(-31, None))
    assert second.learner.steps_wanted() == 10 * 8 - 30
