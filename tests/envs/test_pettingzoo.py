import pickle
import sys

import pettingzoo
import pytest
from gymnasium import spaces

from kerasrl.data.specs import TeamKey
from kerasrl.envs.protocol import EnvRecipe
from kerasrl.errors import ConfigError, EnvError, UserCodeError
from kerasrl.rollout.service import Launch
from kerasrl.settings import AgentAssignment, EnvSettings
from tests.envs.toys import Relay, exchanges_of, only, opened, watch

RUNNERS = TeamKey("runner")


def test_agents_fall_vanish_join_and_run_out_of_time():
    exchanges = exchanges_of(4, Relay)
    assert set(exchanges[0].records) == {RUNNERS, TeamKey("judge")}
    seen = [
        (r.agent_ids.tolist(), r.observations[0][:, 0].tolist(), r.rewards.tolist(), [*r.truncated])
        for r in (exchange.records[RUNNERS] for exchange in exchanges)
    ]
    # The judge has id 2. What runner_2 earned on arrival is paid with its first action.
    assert seen == [
        ([0, 1], [0, 0], [0, 0], []),
        ([0, 1, 3], [1, 1, 1], [1, 1, 0], [False]),
        ([1, 3], [1, 2], [0, 2], [False]),
        ([3, 0, 1], [3, 0, 0], [1, 0, 0], [True]),
    ]
    assert exchanges[0].records[RUNNERS].action_masks.tolist() == [[1, 1], [0, 1]]
    assert exchanges[0].records[RUNNERS].group_ids is None


def test_groups_are_separate_in_each_copy_and_rewards_stay_with_their_agents():
    agents = {
        "runner_*": AgentAssignment(behavior="Fast", group=1),
        "runner_2": AgentAssignment(behavior="Fast", team=1, group=1),
    }
    exchanges = exchanges_of(2, Relay, agents=agents, num_areas=2)
    assert exchanges[0].records[TeamKey("Fast")].group_ids.tolist() == [1, 1, 2, 2]
    assert exchanges[1].records[TeamKey("Fast", 1)].group_ids.tolist() == [3, 4]
    after_a_step = exchanges[1].records[TeamKey("Fast")]
    assert after_a_step.rewards.tolist() == [1] * 4
    assert not after_a_step.group_rewards.any()


def test_a_shared_prefix_with_other_spaces_is_another_behavior():
    class Uneven(Relay):
        def action_space(self, agent):
            return spaces.Discrete(2 if agent in ("runner_1", "runner_2") else 3)

    behaviors = [{key.behavior for key in e.records} for e in exchanges_of(3, Uneven)]
    assert behaviors[0] == {"runner", "runner_1", "judge"}
    assert behaviors[2] == {"runner_1", "judge"}


def test_a_reset_drops_the_episodes_under_way():
    with opened(Relay) as environment:
        watch(environment, 2)
        environment.reset()
        records = watch(environment, 1)[0].records[RUNNERS]
    assert (records.num_ended, records.agent_ids.tolist()) == (0, [0, 1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("module", ["tictactoe_v3", "pettingzoo.classic.tictactoe_v3"])
def test_a_turn_based_game_ends_for_both_sides_at_once(module):
    agents = {"player_2": AgentAssignment(team=1)}
    exchanges = exchanges_of(8, env_path=f"pettingzoo:{module}", agents=agents)
    crosses, noughts = TeamKey("player", 0), TeamKey("player", 1)
    assert [list(e.records) for e in exchanges[:7]] == [[crosses], [noughts]] * 3 + [[crosses]]
    third = exchanges[2].records[crosses]
    assert [sensor.name for sensor in third.spec.sensors] == ["observation"]
    assert third.action_masks.tolist() == [[0, 0, 1, 1, 1, 1, 1, 1, 1]]
    # Taking the squares in order, the first player completes 2, 4, 6 with the seventh move.
    winner, loser = exchanges[7].records[crosses], exchanges[7].records[noughts]
    assert (winner.num_ended, winner.rewards.tolist()) == (1, [1, 0])
    assert winner.observations[0].sum(axis=1).tolist() == [7, 0]
    assert (loser.num_ended, loser.rewards.tolist()) == (1, [-1])


def test_a_parallel_module_gets_its_kwargs():
    kwargs = {"N": 2, "max_cycles": 2}
    exchanges = exchanges_of(3, env_path="pettingzoo:mpe2.simple_spread_v4", env_kwargs=kwargs)
    records = exchanges[2].records[TeamKey("agent")]
    assert (records.agent_ids.tolist(), records.truncated.tolist()) == ([0, 1, 0, 1], [True] * 2)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"agents": {"walker_*": AgentAssignment()}}, "matches no agent.*runner_0"),
        ({"agents": {"*": AgentAssignment(behavior="All")}}, "'judge'.*cannot share"),
        ({"env_path": "pettingzoo:tictactoe_v1"}, "pettingzoo.classic.tictactoe_v3"),
        ({"env_path": "pettingzoo:classic/tictactoe-v1"}, "mean pettingzoo:classic/tictactoe-v3"),
        ({"env_path": "pettingzoo:mine/Absent-v0"}, "write pettingzoo:MODULE:mine/Absent-v0"),
        ({"env_path": "pettingzoo:rps"}, "no module 'rps'"),
        ({"env_path": "pettingzoo:json:rps"}, "has no 'rps'"),
        ({"env_path": "pettingzoo:json"}, "no parallel_env"),
        ({"env_path": "pettingzoo:"}, "no module name"),
    ],
)
def test_wrong_settings_get_advice(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        exchanges_of(1, **{"env_path": "pettingzoo:tests.envs.toys:Relay", **settings})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_turn_based_game_may_end_by_emptying_its_list_of_agents():
    from pettingzoo.classic import tictactoe_v3

    class Abrupt(tictactoe_v3.raw_env):
        def step(self, action):
            super().step(action)
            self.agents = [] if any(self.terminations.values()) else self.agents

    last = exchanges_of(8, Abrupt)[7].records[TeamKey("player")]
    assert (last.num_ended, last.rewards.tolist()) == (2, [1, -1, 0])
    assert not last.truncated.any()


@pytest.mark.parametrize("name", ["classic/tictactoe-v3", "classic/tictactoe", "tictactoe-v3"])
def test_an_id_in_the_registry_names_a_game(name):
    assert only(exchanges_of(1, env_path=f"pettingzoo:{name}")[0]).spec.actions.branches == (9,)


def test_an_id_is_played_in_parallel_if_it_can_be_and_gets_its_kwargs():
    path, kwargs = "pettingzoo:classic/rps-v2", {"num_actions": 5}
    records = only(exchanges_of(1, env_path=path, env_kwargs=kwargs)[0])
    assert (records.agent_ids.tolist(), records.spec.actions.branches) == ([0, 1], (5,))


@pytest.fixture
def registered_relay():
    pettingzoo.register("parallel", "mine/Race-v0", Relay)
    yield
    del pettingzoo.parallel_registry["mine/Race-v0"]


@pytest.mark.parametrize("name", ["mine/Race-v0", "Race", "json:mine/Race-v0", "json:Race"])
def test_a_users_own_id_works_too(name, registered_relay):
    assert RUNNERS in exchanges_of(1, env_path=f"pettingzoo:{name}")[0].records


def test_an_id_that_only_the_program_knows_travels_to_its_workers(registered_relay):
    recipe = EnvRecipe(settings=EnvSettings(env_path="pettingzoo:mine/Race-v0"))
    _, entries = pickle.loads(Launch.of(recipe, 0).recipe)
    assert [(place[1], entry.id) for place, entry in entries] == [
        ("parallel_registry", "mine/Race-v0")
    ]


def test_spaces_may_come_with_the_reset_or_with_the_agent():
    class Late(Relay):
        def action_space(self, agent):
            if not self.clock and agent == "runner_2":  # The reset starts the clock.
                raise KeyError(agent)
            return super().action_space(agent)

    assert exchanges_of(2, Late)[1].records[RUNNERS].agent_ids.tolist() == [0, 1, 3]


class Pair(pettingzoo.ParallelEnv):
    """Written loosely: one space for all, no options, one flag, and nothing to see at the end."""

    possible_agents = ("a_0", "a_1")
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, seed=None):
        self.agents = list(self.possible_agents)
        return {"a_0": 0, "a_1": 1}, {}

    def step(self, actions):
        return dict.fromkeys(actions), dict(actions), True, False, None


def test_a_loosely_written_game_is_read():
    records = only(exchanges_of(2, Pair)[1])
    assert (records.num_ended, records.truncated.any()) == (2, False)
    assert records.observations[0].tolist() == [[1, 0], [0, 1]] * 2


@pytest.mark.parametrize(
    "method",
    [
        lambda self, agent: [agent == "a_0", agent == "a_1"],
        lambda self: {"a_0": [1, 0], "a_1": [0, 1]},
    ],
)
def test_a_mask_method_takes_the_agent_or_answers_for_all(method):
    exchanges = exchanges_of(1, type("Masked", (Pair,), {"action_masks": method}))
    assert only(exchanges[0]).action_masks.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("result", "complaint"),
    [(({}, {}, {}, {}), "four values"), (({}, [1, 1], {}, {}, {}), "a list for the rewards")],
)
def test_a_wrong_result_of_step_is_named(result, complaint):
    with pytest.raises(EnvError, match=complaint):
        exchanges_of(2, type("Odd", (Pair,), {"step": lambda *_: result}))


def test_a_fault_in_an_observation_says_whose_it_is(warned):
    exchanges_of(1, type("Narrow", (Pair,), {"observation_space": spaces.Discrete(1)}))
    assert warned[0].startswith("a: The observation holds 1, outside 0 to 0")
    with pytest.raises(EnvError, match=r"^a_0: The observation has shape"):
        exchanges_of(1, type("Wide", (Pair,), {"observation_space": spaces.Box(0, 1, (2,))}))


def test_a_modules_game_needs_no_registry(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo.env_registry", None)
    assert exchanges_of(1, env_path="pettingzoo:tests.envs.toys:Relay")
    with pytest.raises(ConfigError, match="too old to know ids"):
        exchanges_of(1, env_path="pettingzoo:classic/rps-v2")


def test_a_game_for_an_older_pettingzoo_is_told_the_new_name():
    def make():
        from pettingzoo.utils import agent_selector

        return agent_selector(["player_0"])

    with pytest.raises(UserCodeError, match="to AgentSelector"):
        exchanges_of(1, make)
