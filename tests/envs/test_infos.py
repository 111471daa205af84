import pytest

from kerasrl.envs.observations import InfoStatistics
from tests.envs.toys import Counter, Relay, exchanges_of, opened, watch


def reported(exchanges):
    return [statistic[:2] for exchange in exchanges for statistic in exchange.statistics]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("pay.speed", {"Info/pay.speed": 1}),
        ("pay/cost/fuel", {"Info/pay/cost/fuel": 2}),
        ("pay", {"Info/pay/speed": 1, "Info/pay/cost/fuel": 2}),
        ("TimeLimit.truncated", {"Info/TimeLimit.truncated": 0}),
        ("a:b", {"Info/a:b": 3}),
        ("pay.speed.absent", {}),
    ],
)
def test_a_key_may_lead_into_dicts(key, expected):
    infos = InfoStatistics([key])
    info = {"pay": {"speed": 1, "cost": {"fuel": 2}}, "TimeLimit.truncated": False, "a:b": 3}
    infos.add(info, 0, False)
    assert dict(statistic[:2] for statistic in infos.take()) == expected


class Scored(Counter):
    """Reports 4, 9, 2, and then nothing."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"x": x} if (x := {1: 4, 2: 9, 3: 2}.get(self.state[1])) else {}


@pytest.mark.parametrize(
    ("fold", "short", "long"), [("last", 9, 2), ("sum", 13, 15), ("max", 9, 9), ("min", 4, 2)]
)
def test_an_episode_counts_once_however_long_it_is(fold, short, long):
    lengths = iter([2, 4])
    exchanges = exchanges_of(5, lambda: Scored(next(lengths)), num_areas=2, info_keys=[f"x:{fold}"])
    assert reported(exchanges) == [(f"Info/x ({fold})", value) for value in (short, short, long)]


def test_an_episode_that_a_reset_drops_leaves_nothing_behind():
    with opened(Scored, info_keys=["x:sum"]) as environment:
        watch(environment, 2)
        environment.reset()
        assert reported(watch(environment, 3)) == [("Info/x (sum)", 4 + 9)]


def test_each_agent_has_episodes_of_its_own():
    class Counted(Relay):
        def step(self, actions):
            return *super().step(actions)[:4], {agent: {"steps": 1} for agent in actions}

    totals = [value for _, value in reported(exchanges_of(4, Counted, info_keys=["steps:sum"]))]
    assert totals == [1, 2, 2, 3]  # runner_0, runner_1, runner_2 and the judge


def test_a_key_that_never_appears_and_a_success_by_the_step_get_advice(warned):
    infos = InfoStatistics(["is_success", "sucess:last"])
    for step in range(400):
        infos.add({"is_success": True}, 0, step % 2 == 1)
    by_step, misspelt = warned
    assert "write is_success:last" in by_step
    assert "'sucess'] has not appeared" in misspelt
