import itertools
import pickle
import tracemalloc

import attrs
import numpy as np
import pytest

from kerasrl.data.specs import ActionSpec, BehaviorSpec, SensorSpec, TeamKey
from kerasrl.data.trajectories import first_beginning
from kerasrl.envs.protocol import Exchange
from kerasrl.errors import EnvError
from kerasrl.rollout import agent_table, choices, graph_policy
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.rollout.worker import Worker
from kerasrl.settings import ConstantSampler
from kerasrl.system.statistics import Aggregation, Statistic
from tests.rollout.graphs import make_request, make_team_request
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment, make_records

NAME = KEY.behavior


def play(script, *, launch=0, seed=0, worker_id=0, **options):
    environment = ScriptedEnvironment(script)
    worker = Worker(environment, launch=launch, seed=seed, worker_id=worker_id)
    request = make_request({KEY: SPEC}, max_decisions=10**6, **options)
    return worker.collect(request), environment


def values(rollout):
    return rollout.trajectories[NAME].rows.observations[0][:, 0].tolist()


def test_a_member_that_dies_as_its_group_loses_shares_the_result():
    groups = [1, 1, 2, 0, 0]
    ends = zip(groups, [0, -2, 1, 0, 5], strict=True)
    script = [
        [Record(agent, group=group) for agent, group in enumerate(groups)],
        [Record(i, end="terminated", group=g, group_reward=r) for i, (g, r) in enumerate(ends)],
    ]
    rollout, _ = play(script)
    assert rollout.episodes[NAME].group_rewards.tolist() == [-2, -2, 1, 0, 5]


def test_a_member_that_decides_more_often_takes_a_group_reward_once():
    end = {"end": "terminated", "group": 1}
    script = [
        [Record(0, group=1), Record(1, group=1)],
        [Record(0, group=1, group_reward=1)],
        [Record(0, **end), Record(1, group_reward=1, **end)],
    ]
    rollout, _ = play(script)
    assert rollout.episodes[NAME].group_rewards.tolist() == [1, 1]


def test_a_horizon_cut_shares_its_row_with_the_next_segment():
    script = [
        [Record(7, 1.0, reward=99.0)],
        [Record(7, 2.0, reward=0.5)],
        [Record(7, 3.0, reward=1.5, mask=(False, True, True))],
        [Record(7, 4.0, reward=2.5, end="truncated", mask=(False, False, True))],
    ]
    rollout, environment = play(script, time_horizon=2, memory_size=1, deterministic=True)

    table = rollout.trajectories[NAME]
    assert values(rollout) == [1, 2, 3, 3, 4]
    assert table.rows.rewards.tolist() == [0.5, 1.5, 0, 2.5, 0]
    assert table.rows.memory[:, 0].tolist() == [0, 1, 1 + 2, 1 + 2, 1 + 2 + 3]
    assert table.rows.action_masks[:, 0].tolist() == [True, True, False, False, True]
    assert table.segments.truncated.tolist() == [False, True]
    assert rollout.episodes[NAME].rewards.tolist() == [0.5 + 1.5 + 2.5]
    assert rollout.entropies == {KEY: (1 + 2 + 3) / 3}
    assert [answer[KEY].continuous.item() for answer in environment.answers[:3]] == [2, 4, 6]


def test_an_episode_begins_in_the_round_of_its_first_decision():
    again = [Record(0, end="terminated"), Record(0), Record(1, reward=2.0)]
    script = [[Record(0), Record(1)], again, [Record(0), Record(1, reward=3.0)]]
    worker, request = (
        Worker(ScriptedEnvironment(script)),
        make_request({KEY: SPEC}, max_decisions=2),
    )

    one = worker.collect(attrs.evolve(request, context=1))
    two = worker.collect(attrs.evolve(request, context=2))

    assert one.episodes[NAME].beginnings.tolist() == [first_beginning(1)]
    assert one.under_way[KEY].beginnings.tolist() == [first_beginning(1) + 1]
    playing = two.under_way[KEY]
    assert playing.beginnings.tolist() == [first_beginning(2), first_beginning(1) + 1]
    assert playing.contexts.tolist() == [1, 1]  # The game was reset under the earlier lesson.
    assert (playing.rewards.tolist(), playing.lengths.tolist()) == ([0, 5], [1, 2])


@pytest.mark.parametrize("comes_back", [False, True])
def test_an_agent_seems_to_have_vanished_for_as_long_as_it_is_silent(monkeypatch, comes_back):
    monkeypatch.setattr(agent_table, "SILENCE_CHECK_INTERVAL", 4)
    script = [[Record(0), Record(1)], *[[Record(0)]] * 24, [Record(int(comes_back))]]
    rollout, _ = play(script)
    assert rollout.under_way[KEY].truncated.tolist() == [False, not comes_back]


def test_an_episode_tells_who_played_it_and_when():
    script = [[Record(7)], [], [Record(9)], [Record(7, end="terminated"), Record(9)]]
    rollout, _ = play(script)
    for episodes, expected in (
        (rollout.episodes[NAME], (7, 1, 4)),
        (rollout.under_way[KEY], (9, 3, 0)),
    ):
        assert (*episodes.agents, *episodes.first_exchanges, *episodes.last_exchanges) == expected


def test_a_graph_that_is_scored_stops_at_each_end_and_at_a_bad_number():
    again = [Record(0, reward=3.0, end="terminated"), Record(0)]
    worker = Worker(ScriptedEnvironment([[Record(0)], [Record(0)], again, [Record(0, np.nan)]]))
    teams = {KEY: make_team_request(SPEC, record=False)}
    request = attrs.evolve(make_request({KEY: SPEC}), teams=teams, scoring=True)

    rollout = worker.collect(request)
    assert (worker.exchanges, rollout.episodes[NAME].rewards.tolist()) == (3, [3])
    assert not rollout.trajectories
    with pytest.raises(EnvError, match="NaN"):
        worker.collect(request)


def test_a_new_team_waits_for_a_request_and_loses_no_step():
    environment = ScriptedEnvironment([[Record(0, 1.0)], [Record(0, 2.0, end="terminated")]])
    worker = Worker(environment)
    for _ in range(2):
        assert worker.collect(RolloutRequest()).new_teams == {KEY: SPEC}
    assert not environment.answers

    rollout = worker.collect(attrs.evolve(make_request({KEY: SPEC}), context=5))
    assert values(rollout) == [1, 2]
    assert not rollout.new_teams
    assert rollout.episodes[NAME].contexts.tolist() == [5]


def test_teams_of_one_behavior_share_a_budget_and_a_table_but_no_numbers():
    rival = TeamKey(NAME, 1)
    records = make_records([Record(0, group=1, end="terminated"), Record(0, group=1)])
    exchange = Exchange({KEY: records, rival: records})
    request = attrs.evolve(make_request({KEY: SPEC, rival: SPEC}), step_budgets={NAME: 4})

    rollouts = [
        Worker(ScriptedEnvironment(itertools.repeat(exchange)), launch=launch).collect(request)
        for launch in (0, 1)
    ]
    segments = [rollout.trajectories[NAME].segments for rollout in rollouts]
    assert [len(each) for each in segments] == [4, 4]
    assert len({number for each in segments for number in each.episodes}) == 8
    assert len({number for each in segments for number in each.groups} - {0}) == 4
    assert rollouts[0].episodes[NAME].teams.tolist() == [0, 0, 1, 1]


def test_a_repeated_terminal_record_ends_one_episode():
    ends = [Record(0, 2.0, end="terminated"), Record(0, 3.0, end="terminated")]
    rollout, _ = play([[Record(0, 1.0)], ends])
    assert values(rollout) == [1, 2]
    assert len(rollout.episodes[NAME]) == 1


def test_only_worker_zero_reports_latest_values():
    statistics = [Statistic("a", 1.0), Statistic("b", 2.0, Aggregation.LATEST)]
    for worker_id, expected in (0, statistics), (1, statistics[:1]):
        worker = Worker(ScriptedEnvironment([Exchange({}, statistics)]), worker_id=worker_id)
        assert worker.collect(RolloutRequest()).statistics == expected


def test_parameters_reach_the_game_only_when_they_change():
    environment = ScriptedEnvironment(itertools.repeat([]))
    worker = Worker(environment)
    for value in 1.0, 1.0, 2.0:
        worker.collect(
            RolloutRequest(parameters={"mass": ConstantSampler(value=value)}, max_decisions=3)
        )
    assert [each["mass"].value for each in environment.parameters] == [1.0, 2.0]


def test_the_seed_fixes_the_noise_and_the_noise_has_its_distribution():
    script = [[Record(agent) for agent in range(100)]] * 201
    first, again, other = (play(script, seed=s, time_horizon=200)[0] for s in (1, 1, 2))
    assert pickle.dumps(first.trajectories) == pickle.dumps(again.trajectories)
    assert pickle.dumps(first.trajectories) != pickle.dumps(other.trajectories)

    rows = first.trajectories[NAME].rows
    assert rows.continuous_actions.std() == pytest.approx(1, abs=0.03)
    assert np.bincount(rows.discrete_actions[:, 0]) / len(rows) == pytest.approx(1 / 3, abs=0.02)


def test_neighbouring_run_seeds_share_no_workers_noise():
    # Both games have the seed 2: worker 1 of the run with seed 1, and worker 0 of that with 2.
    script = [[Record(0)]] * 3
    one, other = (play(script, seed=2, worker_id=n, time_horizon=2)[0] for n in (1, 0))
    first_actions = (x.trajectories[NAME].rows.continuous_actions[0, 0] for x in (one, other))
    assert len(set(first_actions)) == 2


def test_exploration_replaces_its_share_of_the_policys_actions():
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(1, (3,)))
    records = make_records([Record(agent, mask=(True, False, True)) for agent in range(4000)])
    environment = ScriptedEnvironment([Exchange({KEY: records._replace(spec=spec)})] * 2)
    request = make_request({KEY: spec}, time_horizon=1)
    request = attrs.evolve(request, teams={KEY: make_team_request(spec, exploration=0.25)})

    table = Worker(environment).collect(request).trajectories[NAME]

    steps = table.rows[table.is_step]
    is_uniform = steps.log_probs[:, 0] == np.float32(np.log(0.5))
    assert is_uniform.mean() == pytest.approx(0.25, abs=0.02)
    assert steps.discrete_actions.dtype == np.int32
    assert set(steps.discrete_actions[:, 0]) == {0, 2}


def test_acting_uniformly_keeps_to_masks_and_bounds():
    spec = BehaviorSpec(SPEC.sensors, ActionSpec(1, (3,), low=(2.0,), high=(6.0,)))
    records = make_records([Record(agent, mask=(True, False, True)) for agent in range(2000)])
    environment = ScriptedEnvironment([Exchange({KEY: records._replace(spec=spec)})] * 2)
    request = make_request({KEY: spec}, time_horizon=1)
    request = attrs.evolve(request, teams={KEY: make_team_request(spec, exploration=1.0)})

    table = Worker(environment).collect(request).trajectories[NAME]
    steps, answer = table.rows[table.is_step], environment.answers[0][KEY]
    np.testing.assert_allclose(answer.continuous, 4 + 2 * steps.continuous_actions, rtol=1e-6)
    assert steps.continuous_actions.std() == pytest.approx(3**-0.5, abs=0.02)
    assert np.bincount(answer.discrete[:, 0]) / 2000 == pytest.approx([0.5, 0, 0.5], abs=0.04)
    np.testing.assert_allclose(steps.log_probs, np.log(0.5), rtol=1e-6)


def test_weights_and_normalizer_apply_in_either_kind_of_session(monkeypatch):
    monkeypatch.setattr(graph_policy, "_calls_to_pay_back", lambda weights: 3)
    environment = ScriptedEnvironment(itertools.repeat([Record(0, 10.0)]))
    worker, request = Worker(environment), make_request({KEY: SPEC}, deterministic=True)
    for gain, calls in (1, 1), (2, 5), (3, 1), (4, 1), (5, 5):
        weights = make_team_request(SPEC, gain=gain).weights
        for mean in 1, 2:
            teams = {KEY: attrs.evolve(make_team_request(SPEC, mean=mean), weights=weights)}
            environment.answers.clear()
            worker.collect(attrs.evolve(request, teams=teams, max_decisions=calls))
            actions = [answer[KEY].continuous.item() for answer in environment.answers]
            assert actions == [2 * gain * (10 - mean)] * calls


def test_a_game_that_no_longer_fits_the_policy_is_refused():
    wider = BehaviorSpec((SensorSpec("eyes", (5,)),), SPEC.actions)
    with pytest.raises(EnvError, match=r"'Walker' now has observations \[1\].*obs_0"):
        Worker(ScriptedEnvironment([[Record(0)]])).collect(make_request({KEY: wider}))


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"value": np.nan}, "sensor 0 ('eyes') of agent 8"),
        ({"reward": np.inf}, "the reward of agent 8"),
        ({"group_reward": -np.inf}, "the group reward of agent 8"),
        ({"value": 3e38}, "action for agent 8"),  # finite, but twice as much is not
    ],
)
def test_a_bad_number_costs_that_agent_its_segment(bad, named, caplog):
    script = [[Record(7, step), Record(8, 10 + step)] for step in range(5)]
    script[2][1] = script[2][1]._replace(mask=(False, False, True), **bad)
    script[4] = [record._replace(end="terminated") for record in script[4]]
    rollout, environment = play(script, memory_size=1)

    assert values(rollout) == [0, 1, 2, 3, 4, 13, 14]
    assert "'Walker'" in caplog.text
    assert named in caplog.text
    assert np.isfinite(environment.answers[2][KEY].continuous).all()
    assert environment.answers[2][KEY].discrete[1] == 2
    for table in rollout.trajectories[NAME].rows, rollout.episodes[NAME]:
        assert all(np.isfinite(column).all() for column in table.columns().values())
    assert np.isfinite(rollout.entropies[KEY])


def test_a_bad_terminal_record_spares_the_next_episode():
    restart = [Record(0, np.nan, end="terminated"), Record(0, 2.0)]
    rollout, _ = play([[Record(0, 1.0)], restart, [Record(0, 3.0, end="terminated")]])
    assert values(rollout) == [2, 3]


def test_a_huge_finite_number_is_no_fault(caplog):
    rollout, _ = play([[Record(0, 2.0**100)], [Record(0, 1.0, end="terminated")]])
    assert values(rollout) == [2.0**100, 1]
    assert not caplog.records


def test_bad_numbers_stop_the_run_only_if_they_keep_coming(caplog):
    play(([[Record(0, np.nan)]] + [[Record(0)]] * 11) * 110)
    assert len(caplog.records) == 7  # times 1, 2, 4 ... 64
    with pytest.raises(EnvError, match=r"'eyes'.*keeps happening"):
        play(itertools.repeat([Record(0, np.nan)]))


@pytest.mark.parametrize("together", [False, True])
def test_ever_new_ids_cause_no_growth_and_a_slow_agent_is_kept(together, monkeypatch):
    monkeypatch.setattr(agent_table, "SILENCE_CHECK_INTERVAL", 4)
    monkeypatch.setattr(agent_table, "CHECKS_UNTIL_EVICTED", 2)
    monkeypatch.setattr(agent_table, "MAX_SILENT_AGENTS", 64)

    def script():
        for step in itertools.count(1):
            # Half of the newcomers end their episode, and the others just vanish.
            ids = range(8 * step, 8 * step + 8)
            ends = [Record(agent - 8, end="terminated", group=step - 1) for agent in ids[:4]]
            slow = [Record(0, 1.0)] if step % 16 == 0 else []
            yield ends + [Record(agent, group=step) for agent in ids] + slow

    environment = ScriptedEnvironment(script())
    worker = Worker(environment)
    request = make_request({KEY: SPEC}, time_horizon=5, keep_groups_together=together)
    sizes, slow_steps = [], 0
    tracemalloc.start()
    try:
        for _ in range(60):
            if table := worker.collect(request).trajectories.get(NAME):
                slow_steps += table.segments.lengths[table.segments.groups == 0].sum()
            environment.answers.clear()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    # 2,000 agents vanish in between, and would take over 200 bytes each.
    assert min(sizes[-5:]) - min(sizes[15:20]) < 100_000
    assert slow_steps == (worker.exchanges // 16 - 1) // 5 * 5


def test_steps_booked_behind_their_answers_are_those_booked_before(monkeypatch):
    script = [[Record(agent, 10 * t + agent, reward=t) for agent in (0, 1)] for t in range(12)]
    script[7].append(Record(1, end="terminated"))
    late, answered = play(script, time_horizon=5, memory_size=2)
    monkeypatch.setattr(agent_table.EpisodeTracker, "is_routine", lambda *_: False)
    early, expected = play(script, time_horizon=5, memory_size=2)

    np.testing.assert_equal(answered.answers, expected.answers)
    for part in ("trajectories", "episodes"):
        np.testing.assert_equal(*(attrs.astuple(getattr(x, part)[NAME]) for x in (late, early)))


def test_noise_that_is_drawn_ahead_is_the_same_and_leaves_no_draw_to_its_decision(monkeypatch):
    monkeypatch.setattr(choices, "NOISE_BLOCK", 10)
    rng = np.random.default_rng(0)
    ahead, plain = choices.Noise(rng.gumbel, 2), choices.Noise(np.random.default_rng(0).gumbel, 2)
    for expected, count in [(2, 2), (2, 2), (2, 1), (1, 1), (3, 3), (3, 3), (9, 9)]:
        ahead.stock_up(expected)
        state = rng.bit_generator.state
        np.testing.assert_array_equal(ahead.take(count), plain.take(count))
        assert rng.bit_generator.state == state
