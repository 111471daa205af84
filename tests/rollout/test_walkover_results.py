"""An episode that ends before an agent's first decision has a result, and no step."""

import pytest

from kerasrl.rollout.requests import RolloutRequest
from kerasrl.rollout.worker import Worker
from tests.rollout.graphs import make_request
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment

END = "terminated"


@pytest.mark.parametrize("together", [False, True])
def test_it_is_delivered_among_the_others(together):
    script = [
        [Record(0, 1.0, group=1), Record(1, 9.0, reward=-1, end=END, group=1)],
        [Record(0, 2.0, reward=3, end=END, group=1)],
        [Record(0, 9.0, end=END)],  # Unity disables the agent.
        [Record(0, 9.0, reward=5, end=END), Record(0, 3.0)],
        [Record(0, 4.0, reward=7, end=END)],
    ]
    request = make_request({KEY: SPEC}, max_decisions=100, keep_groups_together=together)
    rollout = Worker(ScriptedEnvironment(script)).collect(request)

    episodes, table = rollout.episodes[KEY.behavior], rollout.trajectories[KEY.behavior]
    assert episodes.rewards.tolist() == [-1, 3, 5, 7]
    assert episodes.lengths.tolist() == [0, 1, 0, 1]
    assert episodes.in_group.tolist() == [True, True, False, False]
    assert table.rows.observations[0][:, 0].tolist() == [1, 2, 3, 4]
    assert table.rows.rewards.tolist() == [3, 0, 7, 0]


def test_a_team_is_announced_when_it_first_decides_and_keeps_its_earlier_results():
    script = [[Record(0, reward=1, end=END)], [Record(0, reward=2, end=END)], [Record(0)]]
    worker = Worker(ScriptedEnvironment(script))

    assert not worker.collect(RolloutRequest(max_decisions=1)).new_teams
    assert KEY in worker.collect(RolloutRequest(max_decisions=100)).new_teams
    rollout = worker.collect(make_request({KEY: SPEC}, max_decisions=100))

    assert rollout.episodes[KEY.behavior].rewards.tolist() == [1, 2]
