import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.data.specs import TeamKey
from kerasrl.errors import ConfigError, EnvError, UserCodeError
from kerasrl.settings import ConstantSampler, UniformSampler
from tests.envs.toys import Counter, exchanges_of, only, opened, watch


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.Autoreset])
def test_no_step_leads_across_a_reset(wrap):
    lengths = iter([3, 2])
    exchanges = exchanges_of(4, lambda: wrap(Counter(next(lengths))), num_areas=2)
    seen = [
        (r.num_ended, r.agent_ids.tolist(), r.observations[0].tolist(), r.rewards.tolist())
        for r in map(only, exchanges)
    ]
    assert seen == [
        (0, [0, 1], [[1, 0], [1, 0]], [0, 0]),
        (0, [0, 1], [[1, 1], [1, 1]], [1, 1]),
        (1, [1, 0, 1], [[1, 2], [1, 2], [2, 0]], [2, 2, 0]),
        (1, [0, 0, 1], [[1, 3], [2, 0], [2, 1]], [3, 0, 1]),
    ]


@pytest.mark.parametrize(("length", "is_truncated"), [(5, True), (2, False)])
def test_a_time_limit_truncates_unless_the_episode_also_ended(length, is_truncated):
    exchanges = exchanges_of(3, lambda: gymnasium.wrappers.TimeLimit(Counter(length), 2))
    assert only(exchanges[2]).truncated.tolist() == [is_truncated]


def test_a_pause_resumes_and_a_reset_starts_anew():
    with opened(lambda: Counter(9)) as environment:
        watch(environment, 1)
        assert only(watch(environment, 1)[0]).observations[0].tolist() == [[1, 1]]
        environment.reset()
        fresh = only(watch(environment, 1)[0])
    assert (fresh.num_ended, fresh.observations[0].tolist()) == (0, [[2, 0]])


def test_each_copy_of_each_worker_is_seeded_once_and_repeatably():
    def seeds(seed, worker_id):
        log = []
        exchanges_of(3, lambda: Counter(log=log), num_areas=3, seed=seed, worker_id=worker_id)
        assert log[3:] == [{"seed": None, "options": None}] * 3
        return [entry["seed"] for entry in log[:3]]

    assert seeds(7, 0) == seeds(7, 0)
    assert len({*seeds(7, 0), *seeds(8, 1), *seeds(7, 1), *seeds(8, 0)}) == 12


def test_parameters_are_drawn_anew_at_each_reset_and_lesson():
    log = []
    wind = UniformSampler(min_value=2.0, max_value=3.0, seed=1)
    with opened(lambda: Counter(1, log)) as environment:
        for size in (4.0, 5.0):
            environment.set_parameters({"wind": wind, "size": ConstantSampler(value=size)})
            watch(environment, 2)
    drawn = [entry["options"]["environment_parameters"] for entry in log]
    assert [values["size"] for values in drawn] == [4, 4, 5, 5]
    assert len({values["wind"] for values in drawn}) == 4
    assert all(2 <= values["wind"] <= 3 for values in drawn)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "Acrobot-v1"])
def test_parameters_leave_built_in_environments_as_they_are(name):
    (plain,) = exchanges_of(1, env_path=f"gym:{name}")
    with opened(env_path=f"gym:{name}") as environment:
        environment.set_parameters({"low": ConstantSampler(value=0.01)})
        (given,) = watch(environment, 1)
    assert list(given.records) == [TeamKey(name)]
    np.testing.assert_array_equal(only(given).observations[0], only(plain).observations[0])


def test_masks_belong_to_the_step_that_waits():
    class Masked(Counter):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": np.int8([0, 0, 1])}

        def step(self, action):
            *result, info = super().step(action)
            return *result, {**info, "action_mask": np.int8([0, 1, 0])}

    exchanges = exchanges_of(3, Masked, info_keys=("action",))
    assert [only(exchange).action_masks.tolist() for exchange in exchanges] == [
        [[0, 0, 1]],
        [[0, 1, 0]],
        [[1, 1, 1], [0, 0, 1]],
    ]
    # The space starts at 5.
    statistics = [statistic[:2] for exchange in exchanges for statistic in exchange.statistics]
    assert statistics == [("Info/action", 7), ("Info/action", 6)]


def test_an_info_that_is_no_number_warns_once(monkeypatch):
    warnings = []
    monkeypatch.setattr("kerasrl.envs.observations.remarks.warning", lambda *a: warnings.append(a))
    exchanges = exchanges_of(4, Counter, info_keys=("note", "absent"))
    assert not any(exchange.statistics for exchange in exchanges)
    assert len(warnings) == 1


def test_the_environment_may_write_to_its_action_and_pay_in_an_array():
    class Greedy(Counter):
        action_space = spaces.Box(1, 2, (1,))

        def step(self, action):
            action *= 3
            return self.state, action, False, False, {}

    assert only(exchanges_of(2, Greedy)[1]).rewards.tolist() == [3]


def test_a_module_registers_its_id_and_gets_the_kwargs(tmp_path, monkeypatch):
    (tmp_path / "counting_games.py").write_text(
        "import gymnasium\ngymnasium.register('mine/Counter-v0', 'tests.envs.toys:Counter')\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = "gym:counting_games:mine/Counter-v0"
    exchanges = exchanges_of(2, env_path=path, env_kwargs={"length": 1})
    assert exchanges[1].records[TeamKey("mine/Counter-v0")].num_ended == 1


def test_the_users_error_comes_with_its_own_traceback():
    class Broken(Counter):
        def step(self, action):
            return 1 / 0

    with pytest.raises(UserCodeError, match=r"(?s)Stepping Broken.*return 1 / 0") as error:
        exchanges_of(2, Broken)
    assert "single_agent.py" not in str(error.value)


def test_a_reset_without_info_is_explained():
    class Old(Counter):
        def reset(self, **arguments):
            return self.state

    with pytest.raises(EnvError, match=r"\(observation, info\)"):
        exchanges_of(1, Old)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"env_path": "gym:CartPol-v1"}, "Did you mean: `CartPole`"),
        ({"env_path": "gym:no such id"}, "like gym:CartPole-v1"),
        ({"env_path": "gym:absent_module:Game-v0"}, "no module 'absent_module'"),
        ({"factory": lambda: [Counter()]}, "makes the copies itself"),
    ],
)
def test_a_wrong_name_gets_advice(arguments, advice):
    with pytest.raises(ConfigError, match=advice):
        opened(**arguments)


class Adapter(gymnasium.Env):
    def __init__(self, env):
        self.env = env


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.wrappers.Autoreset, Adapter])
def test_one_game_is_refused_as_several_copies_however_it_is_wrapped(wrap):
    one = Counter()
    with pytest.raises(ConfigError, match=r"same Counter object.*new environment at each call"):
        opened(lambda: wrap(one), num_areas=2)


def test_an_existing_game_serves_as_the_only_copy():
    one = Counter()
    assert len(exchanges_of(2, lambda: one)) == 2


@pytest.mark.parametrize("method", ["__init__", "reset", "step"])
def test_a_call_of_sys_exit_is_an_error_that_says_where(method):
    def close_the_window(*_, **__):
        sys.exit()

    game = type("Window", (Counter,), {method: close_the_window, "close": close_the_window})
    with pytest.raises(UserCodeError, match=r"(?s)asked to exit.*in close_the_window"):
        exchanges_of(2, game)
