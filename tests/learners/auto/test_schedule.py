"""How `auto`'s rates, targets and costs follow what a run has shown."""

import numpy as np
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec
from kerasrl.learners.auto.schedule import Surprises, waiting_cost
from tests.data.tables import Segment, make_table
from tests.learners.auto.test_learner import SPEC, auto, minibatch, warming_up


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize(
    ("rewards", "ends", "expected"),
    [
        pytest.param([0] * 100, [], 0, id="no reward"),
        pytest.param([-0.005] * 100, [], 0, id="a steady penalty"),
        pytest.param([1, -1, 1, -1] + [0] * 96, [], 4, id="four equal prizes"),
        pytest.param([2, -1, -1] + [0] * 97, [], 6**2 / 18, id="unequal prizes"),
        pytest.param([1] * 100, [9, 49, 99], 3, id="three falls"),
    ],
)
def test_surprises_are_counted_in_any_units(rewards, ends, expected, unit):
    surprises = Surprises(0.9)

    surprises.update(np.float32(rewards) * unit, np.isin(np.arange(100), ends))

    assert surprises.count.numpy() == pytest.approx(expected, rel=1e-4)


def test_one_great_prize_takes_no_surprise_back():
    surprises = Surprises(0.9)

    surprises.update(np.float32([1, -1] * 50), np.zeros(100, bool))
    surprises.update(np.float32([1000]), np.zeros(1, bool))

    assert surprises.count.numpy() == 100


@pytest.mark.parametrize("steps_per_update", [1, 4, 16])
def test_schedules_go_by_the_steps_played(steps_per_update):
    settings = auto(steps=10**6, steps_per_update=steps_per_update)
    bench = warming_up(settings, make_table([Segment(2)], SPEC), step=60_000)

    # The rate falls as 1 / √(1 + steps / 20,000).
    assert bench.learner._schedule().learning_rate == pytest.approx(1e-3 / 2)


@pytest.mark.parametrize(("step", "share"), [(60_000, 1), (70_000, 0.5), (80_000, 0.05)])
def test_the_rate_cools_down_over_the_last_quarter_of_the_run(step, share):
    bench = warming_up(auto(steps=80_000), make_table([Segment(2)], SPEC), step=step)

    settled = 1e-3 / (1 + step / 20_000) ** 0.5
    assert bench.learner._schedule().learning_rate == pytest.approx(share * settled)


@pytest.mark.parametrize(
    ("period", "lambd", "gap_share"), [(1, 0, 0), (6, 0.5, 0), (40, 0.9, 0.5), (200, 0.9, 0.7)]
)
def test_returns_reach_further_and_gaps_widen_as_rewards_get_rarer(period, lambd, gap_share):
    table = make_table([Segment(12_000)], SPEC)
    table.rows.rewards[:], table.rows.group_rewards[:] = np.arange(12_001) // period % 2, 0

    schedule = warming_up(auto(steps=1), table).learner._schedule()

    assert (schedule.lambd, schedule.gap_share) == pytest.approx((lambd, gap_share), abs=2e-3)


def test_when_a_far_larger_prize_appears_the_old_values_shrink_with_the_scale():
    small, large = (make_table([Segment(1, "terminated")] * n, SPEC) for n in (1000, 1))
    for table, prize in (small, 1.0), (large, 10.0):
        table.rows.rewards[:], table.rows.group_rewards[:] = prize * table.is_step, 0
    bench = warming_up(auto(steps=1), small)
    bench.learner.updates = 1

    bench.learn(large)

    assert bench.learner._schedule().value_share == pytest.approx(0.1)


@pytest.mark.parametrize(("joints", "last"), [(1, 0.1), (4, 0.2)])
@pytest.mark.parametrize(("step", "share"), [(0, 1), (10_000, 1 / np.e), (10**6, 0)])
def test_continuous_actions_grow_precise_unless_they_are_joints(joints, last, step, share):
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(joints, ()))
    table = make_table([Segment(1000)], spec)  # So many random rewards end the wide start.

    bench = warming_up(auto(steps=10**7), table, spec=spec, step=step)

    assert bench.learner._schedule().deviation == pytest.approx(last + share * (0.2 - last), 1e-3)


@pytest.mark.parametrize(
    ("rewards", "time_limit", "largest", "worth_of_waiting"),
    [
        pytest.param([-0.002] * 9 + [1], 400, 1.0, -0.8, id="what it scores"),
        pytest.param([-0.002] * 9 + [1], 5000, 1.0, -1.0, id="no worse than the largest reward"),
        pytest.param([-0.002] * 9 + [1], 30, 1.0, -0.2, id="never better than it was"),
        pytest.param([-0.002] * 9 + [1], 0, 1.0, -0.2, id="no time limit yet"),
        pytest.param([0.002] * 9 + [1], 400, 1.0, 0.2, id="paid for staying alive"),
        pytest.param([-0.001, -0.002, -0.003], 400, 1.0, -0.2, id="no steady penalty"),
    ],
)
def test_the_worth_of_waiting_forever(rewards, time_limit, largest, worth_of_waiting):
    cost = waiting_cost(np.float32(rewards), time_limit, largest, gamma=0.99)

    assert (np.median(rewards) - cost) / 0.01 == pytest.approx(worth_of_waiting, rel=1e-5)


@pytest.mark.parametrize(("is_on", "share"), [(True, 0.04), (False, 0.02)])
def test_the_critics_are_charged_for_waiting(is_on, share):
    table = make_table([Segment(20, "truncated"), Segment(1, "terminated")], SPEC)
    table.rows.rewards[:], table.rows.group_rewards[:] = -0.02 * table.is_step, 0
    table.rows.rewards[table.terminates] = -1
    learner = warming_up(auto(steps=1, penalize_waiting=is_on), table).learner

    rewards = learner._scaled_rewards(minibatch(learner)) * learner._scale()

    # Twenty steps score −0.4, and under γ = 0.9 so does −0.04 a step forever.
    assert np.median(rewards) == pytest.approx(-share, rel=1e-4)
