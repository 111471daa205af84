"""The rule: every reward enters each return once.

So without discounting, and with a critic that knows the future, each step's return is exactly
what its group has still to earn. The games here show that number as their observation.
"""

import itertools
import random

import attrs
import numpy as np
import pytest

from kerasrl.data.returns import lambda_returns
from kerasrl.data.teams import TeamLedger
from kerasrl.data.trajectories import Trajectories
from kerasrl.rollout.worker import Worker
from tests.data.tables import Segment, make_table
from tests.rollout.graphs import make_request
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment


def play_an_episode(rng, group, ids, *, pays_group):
    """Records by exchange. Members decide at their own pace, die, time out and arrive late.

    The group's reward reaches each member as Unity sends it: summed since its previous record.
    """
    length, pace = rng.randint(2, 25), {}
    untold = {next(ids): 0 for _ in range(rng.randint(1, 4))}
    exchanges, earned = [[Record(agent, group=group) for agent in untold]], [0]
    for now in range(1, length + 1):
        shared = rng.choice([0, 0, -2, 1, 3]) * pays_group
        records = []
        for agent in list(untold):
            untold[agent] += shared
            ends = now == length or (len(untold) > 1 and rng.random() < 0.08)
            if ends or rng.random() < pace.setdefault(agent, rng.choice([0.05, 0.3, 1, 1])):
                end = rng.choice(["terminated"] * 4 + ["truncated"]) if ends else None
                records.append(Record(agent, 0, rng.randint(-3, 3), end, group, untold[agent]))
                untold[agent] = 0
                if ends:
                    del untold[agent]
        # A newcomer's share of the group's reward is only known from a record of the same moment.
        has_witness = any(record.end is None for record in records)
        if now < length and (has_witness or not pays_group) and rng.random() < 0.15:
            agent = next(ids)
            untold[agent] = 0
            records.append(Record(agent, group=group))
        exchanges.append(records)
        earned.append(shared + sum(record.reward for record in records))
    return [
        [record._replace(value=sum(earned[now + 1 :])) for record in records]
        for now, records in enumerate(exchanges)
    ]


def play_groups(rng, **rules):
    """Two groups side by side. Each starts again in the exchange that reports its end."""
    ids, scripts = itertools.count(), []
    for group in 1, 2:
        script = [[]]
        for _ in range(3):
            first, *rest = play_an_episode(rng, group, ids, **rules)
            script[-1:] = [script[-1] + first, *rest]
        scripts.append(script)
    return [one + other for one, other in itertools.zip_longest(*scripts, fillvalue=[])]


def buffers(rng, script, horizon):
    """What a worker delivers, in collects and buffers of random sizes."""
    worker, held = Worker(ScriptedEnvironment(script)), []
    request = make_request({KEY: SPEC}, time_horizon=horizon, keep_groups_together=True)
    while worker.exchanges < len(script):
        rollout = worker.collect(attrs.evolve(request, max_decisions=rng.choice([1, 9, 99])))
        held += rollout.trajectories.values()
        if held and (rng.random() < 0.5 or worker.exchanges == len(script)):
            yield Trajectories.concatenate(held)
            held = []


def returns_of(table, values, *, lambd=1.0, ledger=None):
    rewards, next_rows, goes_on = (ledger or TeamLedger()).settle(table)
    return lambda_returns(
        rewards[:, None],
        values[:, None],
        goes_on[:, None].astype(float),
        next_rows=next_rows[:, None],
        is_step=table.is_step,
        lambd=lambd,
    )[table.is_step, 0]


@pytest.mark.parametrize("pays_group", [False, True], ids=["PettingZoo", "Unity"])
@pytest.mark.parametrize("seed", range(40))
def test_every_reward_enters_each_return_once(pays_group, seed):
    rng, ledger, checked = random.Random(seed), TeamLedger(), 0
    horizon = rng.choice([1, 1, 2, 3, 6, 1000])
    script = play_groups(rng, pays_group=pays_group)
    for table in buffers(rng, script, horizon):
        to_come = table.rows.observations[0][:, 0]
        returns = returns_of(table, to_come, lambd=rng.choice([0, 0.5, 1]), ledger=ledger)
        np.testing.assert_allclose(returns, to_come[table.is_step])
        checked += table.num_steps
    records = [record for exchange in script for record in exchange]
    assert checked == len(records) - len({record.agent for record in records})


def test_a_member_that_is_silent_for_a_thousand_steps_earns_all_that_came_meanwhile():
    # The quick one earns 1 in each of 1,200 steps. The slow one reports at 1, and at the end.
    script = [[Record(0, 1200 - now, now > 0, group=1)] for now in range(1200)]
    script[0].append(Record(1, 1200, group=1))
    script[1].append(Record(1, 1199, group=1))
    script.append([Record(agent, 0, 1 - agent, "terminated", 1) for agent in (0, 1)])
    ledger = TeamLedger()
    for table in buffers(random.Random(0), script, horizon=50):
        to_come = table.rows.observations[0][:, 0]
        assert returns_of(table, to_come, ledger=ledger).tolist() == to_come[table.is_step].tolist()


def told(*members):
    """A group of which each member is ({exchange: group reward in that record}, how it ends)."""
    table = make_table([Segment(len(records) - 1, end, group=1) for records, end in members])
    table.rows.exchanges[:] = [exchange for records, _ in members for exchange in records]
    table.rows.rewards[:] = 0
    table.rows.group_rewards[:] = np.roll([x for each, _ in members for x in each.values()], -1)
    return table


END = "terminated"


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        pytest.param(
            [({0: 0, 3: 0, 6: 1}, END), ({1: 0, 4: 0, 6: 1}, END), ({2: 0, 5: 0, 6: 1}, END)],
            [1] * 6,
            id="three take turns and win",
        ),
        pytest.param(
            [({0: 0, 3: 1}, END), ({1: 0, 4: 1}, END), ({2: 0, 5: 1}, END)],
            [1] * 3,
            id="each hears of the end at its own turn",
        ),
        pytest.param(
            [({0: 0, 2: 0}, END), ({0: 0, 1: 0, 2: 1}, END)],
            [1] * 3,
            id="a volunteer is reported just before the win",
        ),
        pytest.param(
            [({0: 0, 2: 0, 4: 0}, END), ({1: 0, 3: 0, 4: 1}, END)],
            [1] * 4,
            id="the same, taking turns",
        ),
        pytest.param(
            [({0: 0, 2: 0, 4: 0}, END), ({1: 0, 4: -1, 7: 0}, END)],
            [-1, -1, -1, 0],
            id="a death is reported just before its penalty",
        ),
        pytest.param(
            [({0: 0, 4: 1}, END), ({0: 0, 2: 1, 4: 0}, END)],
            [1, 1, 0],
            id="a slow member hears late what a quick one has had",
        ),
        pytest.param(
            [({0: 0, 2: 0, 4: 5}, END), ({1: 0, 3: 0, 5: 5, 7: 2}, END)],
            [7, 7, 7, 7, 2],
            id="the survivor hears again what the dead has had",
        ),
        pytest.param(
            [({0: 0, 2: 5, 4: 0}, END), ({3: 0, 5: 0, 7: 2}, END)],
            [7, 2, 2, 2],
            id="the survivor arrives after a reward",
        ),
    ],
)
def test_a_group_reward_counts_once_whenever_each_member_hears_of_it(members, expected):
    table = told(*members)
    assert returns_of(table, np.zeros(len(table.rows))).tolist() == expected


def test_a_table_that_was_rehearsed_is_settled_alike():
    ledger, table = TeamLedger(), make_table([Segment(4, group=1), Segment(1, group=1, pace=3)])
    np.testing.assert_array_equal(ledger.settle(table), ledger.settle(table))
