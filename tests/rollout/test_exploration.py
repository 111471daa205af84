import attrs
import numpy as np
import pytest

from kerasrl.rollout.requests import Exploration
from kerasrl.rollout.worker import Worker
from tests.rollout.graphs import make_request, make_team_request
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment


def play(script, **exploration):
    environment = ScriptedEnvironment(script)
    request = make_request({KEY: SPEC}, max_decisions=10**6)
    team = make_team_request(SPEC, explorer=Exploration(**exploration))
    rollout = Worker(environment).collect(attrs.evolve(request, teams={KEY: team}))
    return rollout, environment


def episodes_of(agents, *, length, count, group_size=1, value=0.0):
    def records(end=None):
        groups = [agent // group_size + 1 if group_size > 1 else 0 for agent in range(agents)]
        return [Record(agent, value, end=end, group=groups[agent]) for agent in range(agents)]

    return ([records()] * length + [records("terminated")]) * count


@pytest.mark.parametrize(
    "turns",
    [
        pytest.param([range(8)] * 600, id="together"),
        pytest.param([range(3), range(3, 8)] * 600, id="three and five in turn"),
        pytest.param([range(4), range(4, 8)] * 600, id="four and four in turn"),
        pytest.param(
            [np.flatnonzero(x) for x in np.random.default_rng(0).random((2000, 8)) < 0.3],
            id="on demand",
        ),
    ],
)
def test_each_agent_keeps_its_own_noise(turns):
    turns = [agents for agents in turns if len(agents)]
    script = [[Record(agent) for agent in agents] for agents in turns]

    _, environment = play(script, scored_share=0.0, longest_hold=16)

    last, kept = {}, []
    for agents, answer in zip(turns, environment.answers, strict=True):
        for agent, action in zip(agents, answer[KEY].continuous[:, 0], strict=True):
            kept.append(last.get(agent) == action)
            last[agent] = action
    # Σ 1/k and Σ 1/k² up to 16 are 3.381 and 1.584, so a hold lasts 2.13 decisions.
    assert np.mean(kept) == pytest.approx(1 - 1.584 / 3.381, abs=0.04)


@pytest.mark.parametrize(("agents", "group_size"), [(1, 1), (8, 1), (3, 3), (8, 2)])
def test_a_share_of_the_episodes_plays_with_the_models_own_noise(agents, group_size):
    script = episodes_of(agents, length=10, count=80, group_size=group_size)

    rollout, _ = play(script, scored_share=0.25, noise_scales=(5.0, 1.0))

    table, episodes = rollout.trajectories[KEY.behavior], rollout.episodes[KEY.behavior]
    assert episodes.explored.mean() == pytest.approx(0.75, abs=0.03)
    assert np.ptp(episodes.explored.reshape(-1, group_size).astype(int), axis=1).max() == 0
    explored = table.per_row(table.segments.explored)[table.is_step]
    actions = table.rows.continuous_actions[table.is_step, 0]
    np.testing.assert_allclose([actions[~explored].std(), actions[explored].std()], [1, 5], 0.15)


def test_another_policy_plays_only_the_exploring_episodes():
    searcher = make_team_request(SPEC, gain=-1.0).weights

    rollout, _ = play(
        episodes_of(4, length=3, count=4, value=100.0), scored_share=0.5, weights=searcher
    )

    table = rollout.trajectories[KEY.behavior]
    went_left = table.rows.continuous_actions[table.first_rows, 0] < 0
    assert went_left.tolist() == table.segments.explored.tolist()
    assert went_left.mean() == 0.5
