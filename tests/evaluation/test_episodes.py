import itertools

import numpy as np
import pytest

from kerasrl.evaluation.episodes import play_evaluation
from kerasrl.rollout.choices import UniformPolicy
from kerasrl.rollout.requests import RolloutRequest
from kerasrl.rollout.worker import Worker
from kerasrl.settings import EnvSettings
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment

UNITY, GYMNASIUM = None, "gym:Any"


def evaluation(script, *, kind=GYMNASIUM, episodes=4, max_length=100, **options):
    """`script` begins again at each reset."""
    policies = {KEY: UniformPolicy(SPEC, 0, np.random.default_rng(0))}

    def reset():
        worker = Worker(ScriptedEnvironment(script()))
        return lambda n: worker.collect(
            RolloutRequest(policies=policies, max_decisions=n, scoring=True)
        )

    options |= {"episodes": episodes, "max_length": max_length}
    return play_evaluation(reset, EnvSettings(env_path=kind), is_scored=KEY.__eq__, **options)


def inherited_lead():
    """Agents with episodes of 1 and of 7 steps. Each one's first is won by the model before."""
    for time in itertools.count():
        lengths = {0: 1, 1: 7}.items()
        ends = [
            Record(agent, reward=100 if time == length else length, end="terminated")
            for agent, length in lengths
            if time and time % length == 0
        ]
        yield [*ends, Record(0), Record(1)]


def test_in_unity_no_episode_counts_that_another_model_may_have_begun():
    assert sorted(evaluation(inherited_lead, kind=UNITY).episodes().rewards) == [1, 1, 7, 7]


@pytest.mark.parametrize("options", [{"kind": GYMNASIUM}, {"kind": UNITY, "is_first": True}])
def test_a_game_that_holds_nothing_of_another_model_counts_at_once(options):
    assert sorted(evaluation(inherited_lead, **options).episodes().rewards) == [1, 7, 100, 100]


@pytest.mark.parametrize("kind", [UNITY, GYMNASIUM])
def test_an_endless_episode_counts_up_to_the_limit(kind):
    def script():
        yield [Record(0), Record(1)]
        yield from itertools.repeat([Record(0, reward=1), Record(1, reward=1)])

    result = evaluation(script, kind=kind, episodes=3, max_length=25)
    assert (result.episodes().rewards.tolist(), result.cut) == ([25, 25, 25], 3)


def test_a_member_that_dies_early_does_not_lower_its_groups_score():
    def script():
        while True:
            yield [Record(0, group=1), Record(1, group=1)]
            yield [Record(0, reward=-1, group=1, end="terminated"), Record(1, group=1)]
            yield [Record(1, group=1, group_reward=10, end="terminated")]

    # Each of two games: a mean own reward of -0.5, and 10 for the group.
    assert evaluation(script).score() == (9.5, 0, 2, 4)


@pytest.mark.parametrize(
    ("kind", "groups", "error", "samples"),
    [
        # Results of 0, 0, 2, 2: as two samples the error is 1, and as four it is sqrt(1 / 3).
        (UNITY, (1, 1, 2, 2), 1, 2),
        (UNITY, (0, 0, 0, 0), 3**-0.5, 4),
        ("pettingzoo:any", (0, 0, 0, 0), 2 * 3**-0.5, 1),
    ],
)
def test_agents_of_one_game_are_not_taken_for_independent(kind, groups, error, samples):
    def script():
        agents = [Record(agent, group=group) for agent, group in enumerate(groups)]
        yield agents
        yield [x._replace(reward=x.agent // 2 * 2, end="terminated") for x in agents]

    assert evaluation(script, kind=kind, is_first=True).score() == pytest.approx(
        (1, error, samples, 4)
    )
