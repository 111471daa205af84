import pytest
from gymnasium import spaces
from pettingzoo.test import parallel_api_test, parallel_seed_test

from kerasrl.errors import EnvError
from kerasrl.unity import parallel_env
from tests.unity.support import agent, step

A, B, RED = "A?team=0", "B?team=0", "A?team=1"
PAIR = {A: [agent(1), agent(2)]}
FIRST, SECOND, THIRD = "A_team0_0", "A_team0_1", "A_team0_2"


def act(env, value=0.5):
    return env.step({name: [value] for name in env.agents})


def test_a_finished_agent_leaves_with_its_last_observation_and_idles_afterwards(unity_editor):
    env = unity_editor.open(
        parallel_env,
        [PAIR, PAIR],
        PAIR,
        {A: [agent(1, reward=3, done=True), agent(1, reward=9), agent(2, reward=1)]},
        {A: [agent(1, reward=9), agent(2, reward=2, done=True, truncated=True)]},
    )
    env.reset()

    observations, rewards, terminated, truncated, _ = act(env)
    assert observations[FIRST].tolist() == [1, 3]
    assert rewards == {FIRST: 3, SECOND: 1}
    assert (terminated, truncated) == ({FIRST: True, SECOND: False}, {FIRST: False, SECOND: False})
    assert env.agents == [SECOND]

    assert act(env)[1:4] == ({SECOND: 2}, {SECOND: False}, {SECOND: True})
    assert unity_editor.last_actions(A) == [[0], [0.5]]
    assert env.agents == []
    assert act(env) == ({}, {}, {}, {}, {})


def test_agents_that_take_turns_are_known_at_once_and_paid_once(unity_editor):
    turns = [{A: [agent(1)]}, {RED: [agent(2)]}, {A: [agent(1, reward=4)]}]
    env = unity_editor.open(parallel_env, turns, *turns, {RED: [agent(2, reward=5)]})
    assert env.possible_agents == [FIRST, "A_team1_0"]
    assert list(env.reset()[0]) == [FIRST]

    *_, infos = env.step({FIRST: [0.25]})
    assert [info["needs_action"] for info in infos.values()] == [False, True]
    assert env.step({"A_team1_0": [1]})[1] == {FIRST: 4, "A_team1_0": 0}

    observations, rewards, *_ = env.step({FIRST: [-1], "A_team1_0": [1]})
    assert rewards == {FIRST: 0, "A_team1_0": 5}
    assert observations[FIRST].tolist() == [1, 4]
    assert unity_editor.last_actions(A) == [[-1]]


def test_a_newcomer_joins_but_a_replacement_and_a_stray_end_do_not(unity_editor):
    env = unity_editor.open(
        parallel_env,
        [PAIR, PAIR],
        PAIR,
        {A: [agent(1, done=True), agent(8, done=True)]},
        {A: [agent(3), agent(2)]},
        {A: [agent(4, reward=7), agent(3), agent(2)]},
    )
    env.reset()

    assert act(env)[2] == {FIRST: True, SECOND: False}
    assert act(env)[1] == {SECOND: 0, THIRD: 0}
    assert env.possible_agents == [FIRST, SECOND, THIRD]


def test_an_agent_keeps_its_name_over_a_reset_and_a_new_id_takes_the_free_one(unity_editor):
    env = unity_editor.open(parallel_env, [PAIR, PAIR], {A: [agent(2), agent(7)]})

    infos = env.reset()[1]

    assert {name: info["agent_id"] for name, info in infos.items()} == {FIRST: 7, SECOND: 2}


def test_endless_gives_each_episode_a_name(unity_editor):
    one = {A: [agent(1)]}
    again = {A: [agent(1, reward=2, done=True), agent(1)]}
    later = [{A: [agent(1, reward=3, done=True)]}, {A: [agent(5)]}]
    env = unity_editor.open(parallel_env, [one], again, *later, endless=True)
    env.reset()

    assert act(env)[1:3] == ({FIRST: 2, SECOND: 0}, {FIRST: True, SECOND: False})
    assert act(env)[1:3] == ({SECOND: 3, THIRD: 0}, {SECOND: True, THIRD: False})
    assert env.agents == [THIRD]
    assert env.action_space(THIRD).shape == (1,)


def test_a_behavior_that_appears_late_has_its_own_spaces(unity_editor):
    late = step({B: [agent(9, sees=[1, 2, 3])]}, announce=[B], actions=(0, (4,)))
    env = unity_editor.open(parallel_env, [PAIR, PAIR], PAIR, late)
    env.reset()

    assert act(env)[4]["B_team0_0"]["behavior"] == "B"
    assert env.observation_space("B_team0_0").shape == (3,)
    assert env.action_space("B_team0_0") == spaces.Discrete(4)


def test_a_groups_reward_is_in_the_reward_and_in_the_info(unity_editor):
    # The helper pays a group half of its number.
    paid = {A: [agent(1, reward=1, group=6), agent(2)]}
    env = unity_editor.open(parallel_env, [PAIR, PAIR], PAIR, paid)
    env.reset()

    _, rewards, _, _, infos = act(env)

    assert rewards == {FIRST: 1 + 3, SECOND: 0}
    assert (infos[FIRST]["group_id"], infos[FIRST]["group_reward"]) == (6, 3)


def test_a_missing_action_is_named_and_loses_nothing(unity_editor):
    env = unity_editor.open(parallel_env, [PAIR, PAIR], PAIR, PAIR)
    env.reset()

    with pytest.raises(EnvError, match=f"no action for {SECOND}"):
        env.step({FIRST: [0]})

    act(env)
    assert unity_editor.last_actions(A) == [[0.5], [0.5]]


def test_a_change_of_behavior_within_an_episode_is_refused(unity_editor):
    env = unity_editor.open(parallel_env, [PAIR, PAIR], PAIR, {B: [agent(1)]})
    env.reset()

    with pytest.raises(EnvError, match="changed from the behavior 'A' to 'B'"):
        act(env)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("game", "endless"), [("Rescue", False), ("Rescue", True), ("Duel", False), ("Pick", False)]
)
def test_pettingzoos_checker_passes_without_a_warning(build, game, endless):
    env = build(parallel_env, game, "--areas", "3", seed=0, endless=endless)
    if endless:
        with pytest.warns(UserWarning, match="possible_agents"):
            parallel_api_test(env, num_cycles=50)
    else:
        parallel_api_test(env, num_cycles=50)


@pytest.mark.slow
def test_pettingzoos_seed_test_passes(build):
    parallel_seed_test(lambda: build(parallel_env, "Balance", "--areas", "2", seed=42))
