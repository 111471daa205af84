import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from kerasrl.errors import EnvError
from kerasrl.unity import gym_env, vector_env
from tests.unity.support import agent, listening_addresses

A, B, RED = "A?team=0", "B?team=0", "A?team=1"
STEP, RESET = 0, 1
ONE, PAIR = {A: [agent(1)]}, {A: [agent(1), agent(2)]}


def test_one_agent_ends_on_its_last_observation_and_may_return_with_another_id(unity_editor):
    end = {A: [agent(1, reward=2, done=True, truncated=True), agent(5)]}
    env = unity_editor.open(gym_env, [ONE], end, {A: [agent(5, reward=1)]})
    env.reset()

    observation, *outcome, _ = env.step([0.5])
    assert (observation.tolist(), outcome) == ([1, 2], [2, False, True])
    with pytest.raises(EnvError, match=r"Call reset\(\)"):
        env.step([0.5])

    assert env.reset()[0].tolist() == [5, 0]
    assert env.step([0.25])[1:4] == (1, False, False)
    assert unity_editor.last_actions(A) == [[0.25]]


@pytest.mark.parametrize("has_news", [False, True])
def test_a_reset_goes_on_to_the_episode_that_unity_began_if_it_can(unity_editor, has_news):
    end = {A: [agent(1, done=True)]}
    env = unity_editor.open(gym_env, [ONE], end, {A: [agent(1, sees=[7, 7])]})
    env.reset()
    env.step([0])

    observation, _ = env.reset(options={"environment_parameters": {"g": 1} if has_news else {}})

    assert observation.tolist() == [7, 7]
    commands = [reply.unity_input.rl_input.command for reply in unity_editor.replies[1:]]
    assert commands == [RESET, STEP, RESET if has_news else STEP]


def test_a_second_agent_is_refused_when_it_comes(unity_editor):
    env = unity_editor.open(gym_env, [ONE], {A: [agent(2)]})
    env.reset()

    with pytest.raises(EnvError, match="the game has 2"):
        env.step([0])


@pytest.mark.parametrize(
    "exchanges",
    [
        pytest.param(
            [{A: [agent(2, reward=1), agent(1, reward=3, done=True, truncated=True), agent(1)]}],
            id="in one exchange",
        ),
        pytest.param(
            [
                {A: [agent(1, reward=3, done=True, truncated=True)]},
                {A: [agent(1, reward=8, done=True)]},
                {A: [agent(2, reward=1), agent(1, reward=9, sees=[1, 0])]},
            ],
            id="between decisions, twice",
        ),
        pytest.param(
            [
                {A: [agent(1, reward=3, done=True, truncated=True)]},
                {A: [agent(2, reward=1), agent(7, sees=[1, 0])]},
            ],
            id="with a new id",
        ),
    ],
)
def test_a_copy_is_reset_in_the_step_that_ends_it(unity_editor, exchanges):
    ends = {A: [agent(1, done=True), agent(7, done=True), agent(2, done=True), agent(8), agent(9)]}
    env = unity_editor.open(vector_env, [PAIR], *exchanges, ends)
    env.reset()

    observations, rewards, terminated, truncated, infos = env.step(np.zeros((2, 1)))

    assert observations.tolist() == [[1, 0], [2, 1]]
    assert rewards.tolist() == [3, 1]
    assert (terminated.tolist(), truncated.tolist()) == ([False, False], [True, False])
    assert infos["final_obs"][0].tolist() == [1, 3]
    assert infos["_final_obs"].tolist() == [True, False]

    # Unity lists the second copy first.
    assert env.step(np.array([[0.25], [0.5]]))[2].all()
    assert unity_editor.last_actions(A) == [[0.5], [0.25]]


def test_teams_are_copies_too_and_masks_are_one_table(unity_editor):
    teams = {RED: [agent(1, mask=[1, 0, 0, 0, 1])], A: [agent(2)]}
    env = unity_editor.open(vector_env, [teams], actions=(0, (2, 3)))

    infos = env.reset()[1]

    assert infos["team"].tolist() == [0, 1]
    assert infos["action_mask"].tolist() == [[1, 1, 1, 1, 1], [0, 1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("make", "opening", "reason"),
    [
        (gym_env, [PAIR], "the game has 2, of A"),
        (vector_env, [ONE | {B: [agent(2)]}], "behaviors 'A' and 'B'"),
        (vector_env, [ONE | {RED: [agent(2, sees=[0])]}], "differ in their spaces"),
    ],
)
def test_a_game_that_does_not_fit_is_refused_and_let_go(unity_editor, make, opening, reason):
    with pytest.raises(EnvError, match=f"{reason}.*parallel_env"):
        unity_editor.open(make, opening)

    assert not listening_addresses(unity_editor.port)


@pytest.mark.parametrize(
    "agents",
    [
        pytest.param([agent(1, done=True), agent(2)], id="one stays away"),
        pytest.param([agent(1), agent(2), agent(3)], id="one joins"),
        pytest.param([agent(1), agent(3)], id="one stands in"),
        pytest.param([agent(2)], id="they decide at different times"),
    ],
)
def test_copies_that_come_and_go_are_refused(unity_editor, agents):
    env = unity_editor.open(vector_env, [PAIR], {A: agents})
    env.reset()

    with pytest.raises(EnvError, match="no vector environment"):
        env.step(np.zeros((2, 1)))
    with pytest.raises(EnvError, match=r"Call reset\(\)"):
        env.step(np.zeros((2, 1)))


def test_what_a_vector_environment_cannot_do_is_explained(unity_editor):
    env = unity_editor.open(vector_env, [PAIR])
    env.reset()

    with pytest.raises(EnvError, match="one for each of the 2 agents"):
        env.step(np.zeros((3, 1)))
    with pytest.raises(EnvError, match="all of its agents or none"):
        env.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(EnvError, match="one seed"):
        env.reset(seed=[1, 2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*infinity")
def test_gymnasiums_checker_passes_on_a_camera_with_masks(build):
    env = build(gym_env, "Grid", "--areas", "1")
    # Only with a spec does the checker compare the observations of seeded resets.
    env.spec = EnvSpec("Grid-v0")

    check_env(env, skip_render_check=True, skip_close_check=True)


@pytest.mark.slow
def test_the_right_answers_to_entities_earn_each_copy_the_full_reward(build):
    env = RecordEpisodeStatistics(build(vector_env, "Pick", seed=0))
    observations, _ = env.reset()

    for _ in range(3):
        assert observations in env.observation_space
        marked = observations[observations[:, :, 1] == 1]
        choices = np.stack([marked[:, 2:].argmax(1), marked[:, 0] > 0], axis=1)
        observations, *_, infos = env.step({"continuous": marked[:, :1], "discrete": choices})

        np.testing.assert_allclose(infos["episode"]["r"], np.ones(16))


@pytest.mark.slow
def test_a_reset_loses_no_episode_in_a_scene_that_swaps_its_model_as_one_begins(build):
    env, returns = build(gym_env, "Swap", seed=1), []
    for _ in range(60):
        (seen, _), total, is_over = env.reset(), 0.0, False
        while not is_over:  # Heading straight for the target always earns 1.
            way = seen[[3, 5]] - seen[[0, 2]]
            seen, reward, terminated, truncated, _ = env.step(0.3 * way / np.linalg.norm(way))
            total, is_over = total + reward, terminated or truncated
        returns.append(total)
    # The game itself ends an episode that begins on a decision's tick (1 in 5) and swaps (2 in 3).
    # After a RESET, every episode would begin on such a tick, and 2 in 3 would be lost.
    assert np.mean(returns) > 2 / 3
