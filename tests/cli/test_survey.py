import itertools

import pytest

from kerasrl.cli.init import BehaviorSurvey, Survey, find_teams, survey
from kerasrl.data.specs import TeamKey
from kerasrl.envs.protocol import Exchange
from tests.rollout.scripted import KEY, SPEC, Record, ScriptedEnvironment, make_records


@pytest.mark.parametrize("ends", [[], [Record(0, end="terminated", group=1)]])
def test_it_finds_late_teams_and_groups_but_no_behavior_that_never_decides(ends):
    alone, walkover = make_records([Record(0)]), make_records([Record(0, 0, 1, "terminated")])
    early = Exchange({KEY: alone, TeamKey("Idle"): walkover})
    late = Exchange({TeamKey(KEY.behavior, 1): make_records([*ends, Record(0, group=1)])})
    script = itertools.chain([[]] * 300, [early] * 150, itertools.repeat(late))
    found = survey(ScriptedEnvironment(script))
    assert found == Survey({KEY.behavior: BehaviorSurvey(SPEC, {0, 1}, True)})


@pytest.mark.parametrize(("rewards", "expected"), [((1, -1), True), ((1, 1), False)])
def test_nameless_agents_whose_ends_cancel_are_noticed(rewards, expected):
    playing = [Record(0), Record(1)]
    ends = [Record(agent, 0, reward, "terminated") for agent, reward in enumerate(rewards)]
    script = itertools.cycle([Exchange({KEY: make_records(x)}) for x in (playing, ends)])
    assert survey(ScriptedEnvironment(script)).has_opposite_ends == expected


@pytest.mark.parametrize(
    ("games", "teams"),
    [
        pytest.param([(1, -1), (0, 0), (-1, 1)], [0, 1], id="a duel with draws"),
        pytest.param([(2, -1, -1), (-1, 2, -1)], [0, 1, 2], id="each for itself"),
        pytest.param([(1, -1, 1, -1), (-1, 1, -1, 1)], [0, 1, 0, 1], id="two pairs"),
        pytest.param([(1, 1, -1), (-1, -1, 1)], [0, 0, 1], id="two against one"),
        pytest.param([(1, -1, 0)], [0, 1], id="an unpaid referee"),
        pytest.param([(0.95, -1.05), (-1.05, 0.95)] * 3, [0, 1], id="time costs a little"),
        pytest.param([(0.95, -1.05)], [], id="one near miss may be chance"),
        pytest.param([(1, 1), (-1, -1)] * 5, [], id="cooperative, with a mean of zero"),
        pytest.param([(1, -1), (1, 1), (-1, 1), (-1, -1)] * 3, [], id="independent"),
        pytest.param([(3, 3), (0, 5), (5, 0), (1, 1)] * 3, [], id="the prisoner's dilemma"),
        pytest.param([(0, 0)] * 9, [], id="nobody ever scores"),
        pytest.param([(float("nan"), 1)], [], id="not a number"),
        pytest.param([], [], id="no game ends"),
    ],
)
def test_only_a_zero_sum_game_has_teams(games, teams):
    found = find_teams([dict(zip("abcd", returns, strict=False)) for returns in games])
    assert found == dict(zip("abcd", teams, strict=False))
